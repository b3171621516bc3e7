# Generated from mldiag_schema.resources by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: profilecaptures.mldiagnostics.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: mldiagnostics.dev
  scope: Namespaced
  names:
    kind: ProfileCapture
    singular: profilecapture
    plural: profilecaptures
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Run
      type: string
      jsonPath: .spec.run
      priority: 0
    - name: Phase
      type: string
      jsonPath: .status.phase
      priority: 0
    - name: Succeeded
      type: integer
      jsonPath: .status.hosts.succeeded
      priority: 0
    - name: Hosts
      type: integer
      jsonPath: .status.hosts.total
      priority: 0
    - name: Location
      type: string
      jsonPath: .status.location
      priority: 0
    - name: Message
      type: string
      jsonPath: .status.message
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    schema:
      openAPIV3Schema:
        description: A request for one XProf profile of a run, started at the same instant on its hosts.
        properties:
          spec:
            properties:
              duration:
                default: 2s
                description: 'How long to trace, at most 5m. Unset: 2s.'
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a positive duration of at most 5m, such as 500ms, 2s or 1m30s
                  rule: self.matches('^(([0-9]+(?:[.][0-9]+)?)(ms|s|m|h))+$') && duration(self) >= duration('1ms')
                    && duration(self) <= duration('300s')
              hostTracerLevel:
                maximum: 3
                minimum: 0
                type: integer
                description: '0 traces nothing on the host, 1 annotations, 2 also costly operations, 3
                  all. Unset: 2.'
              deviceTracerLevel:
                maximum: 1
                minimum: 0
                type: integer
                description: '0 leaves the accelerators out. Unset: 1.'
              pythonTracerLevel:
                maximum: 1
                minimum: 0
                type: integer
                description: '1 traces every Python call, which slows call-heavy code several times. Unset:
                  0.'
              ranks:
                items:
                  minimum: 0
                  type: integer
                maxItems: 4096
                minItems: 1
                type: array
                description: 'Capture the hosts of these ranks. Without ranks, pods or allHosts: up to
                  16, evenly spread.'
              pods:
                items:
                  maxLength: 253
                  type: string
                  x-kubernetes-validations:
                  - message: 'must be a pod''s name: lower-case letters, digits, ''-'' and ''.'', with
                      a letter or digit at each end'
                    rule: self.matches('^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$')
                maxItems: 4096
                minItems: 1
                type: array
                description: Capture these pods.
              allHosts:
                type: boolean
                description: 'Capture every training host. Unset: false.'
              run:
                description: An MLRun, or a workload's name for its newest run.
                maxLength: 253
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: must hold no control characters, such as a line break or a tab
                  rule: '!self.matches(r''\p{Cc}'')'
            required:
            - run
            type: object
            x-kubernetes-validations:
            - message: set at most one of ranks, pods and allHosts
              rule: '[has(self.ranks), has(self.pods), has(self.allHosts) && self.allHosts].filter(x,
                x).size() <= 1'
            - message: spec is immutable; create another ProfileCapture
              rule: self == oldSelf
            description: What to capture. Immutable.
          status:
            properties:
              phase:
                enum:
                - Pending
                - Capturing
                - Uploading
                - Succeeded
                - PartiallySucceeded
                - Failed
                type: string
                description: Succeeded only once every host's file is valid and stored.
              message:
                type: string
                description: What is happening, or what went wrong and what to do.
              run:
                type: string
                description: The MLRun that spec.run stands for.
              session:
                type: string
                description: 'The name in XProf: the trigger''s id or this resource''s name, numbered
                  if that was taken.'
              hosts:
                properties:
                  total:
                    default: 0
                    description: Hosts that were asked for.
                    type: integer
                  succeeded:
                    default: 0
                    description: Hosts whose profile is valid and stored.
                    type: integer
                  failed:
                    default: 0
                    description: Hosts that gave none.
                    type: integer
                type: object
                description: Counts of hosts. `mldiag describe` has each one's result.
              location:
                type: string
                description: "The session's folder. operator://\u2026 is on the operator's volume: use\
                  \ `mldiag download`."
              failures:
                items:
                  properties:
                    pod:
                      description: The host's pod.
                      type: string
                    reason:
                      description: The cause, in one word.
                      type: string
                    message:
                      description: The cause, and what to do about it.
                      type: string
                  required:
                  - pod
                  - reason
                  - message
                  type: object
                maxItems: 20
                type: array
                description: The first 20 hosts that failed.
            type: object
            description: Progress and result.
        required:
        - spec
        type: object
