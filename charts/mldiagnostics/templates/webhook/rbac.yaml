{{- include "mldiag.cleanValues" . -}}
{{ include "mldiag.identity" (list . "webhook") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mldiag-webhook
  namespace: {{ .Release.Namespace | quote }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [mldiag-webhook-tls], verbs: [get]}
  - {apiGroups: [""], resources: [services], resourceNames: [mldiag-operator], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "mldiag.clusterName" . }}-webhook
rules:
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "mldiag.clusterName" . }}-webhook-workloads
rules:
  {{- include "mldiag.ownerRules" . | nindent 2 }}
  - {apiGroups: [""], resources: [limitranges], verbs: [list]}
