# MaxText 0.2.7 on two TPU v5e-16 slices, with a helper job that uploads its logs to Vertex AI TensorBoard.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
nameSuffix: -maxtext
resources: [../base]
components: [../components/tpu, ../components/parameters]
images:
  - {name: training-image, newName: REGISTRY/maxtext-runner}
configMapGenerator:
  - {name: parameters, behavior: merge, envs: [parameters.env]}
patches:
  - {target: {kind: JobSet}, path: jobset-patch.yaml}
replacements:
  - source: {kind: ConfigMap, name: parameters, fieldPath: data.WID_KSA}
    targets:
      - select: {kind: JobSet}
        fieldPaths:
          - spec.replicatedJobs.[name=tensorboard].template.spec.template.spec.serviceAccountName
