{{- include "mldiag.cleanValues" . -}}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "mldiag.clusterName" . }}
  labels: {{- include "mldiag.labels" . | nindent 4 }}
webhooks:
  - name: inject.mldiagnostics.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    # A job must start even when we cannot answer.
    failurePolicy: Ignore
    timeoutSeconds: 3
    # Lets us repair our sidecar after an older webhook has dropped its restartPolicy.
    reinvocationPolicy: IfNeeded
    clientConfig:
      # The operator adds the caBundle.
      service: {name: mldiag-webhook, namespace: {{ .Release.Namespace | quote }}, path: /inject}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: {{ include "mldiag.systemNamespaces" . }}
        {{- with .Values.watchNamespaces }}
        - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
        {{- end }}
    # A workload's label does not reach its pods, so those of the kinds that train are all looked at.
    matchConditions:
      - name: may-belong-to-a-run
        expression: >-
          has(object.metadata.labels) &&
          ['managed-mldiagnostics-gke', 'batch.kubernetes.io/job-name', 'jobset.sigs.k8s.io/jobset-name',
           'leaderworkerset.sigs.k8s.io/name', 'ray.io/cluster', 'training.kubeflow.org/job-name'
          ].exists(key, key in object.metadata.labels)
