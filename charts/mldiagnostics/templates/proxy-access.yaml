{{- include "mldiag.cleanValues" . -}}
# This only opens the way to the operator, which checks a token of its own with each request.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mldiag-proxy
  namespace: {{ .Release.Namespace | quote }}
rules:
  - {apiGroups: [""], resources: [services/proxy], resourceNames: ["https:mldiag-operator:443"], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mldiag-proxy
  namespace: {{ .Release.Namespace | quote }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: mldiag-proxy}
subjects: {{ include "mldiag.proxySubjects" . }}
---
# RBAC has no subject for "whoever may edit some namespace". But whoever may can act as a service account
# there, so `mldiag` goes through as mldiag-reader. Pods can reach the operator's Service in any case.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mldiag-proxy-editors
  namespace: {{ .Release.Namespace | quote }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: mldiag-proxy}
subjects:
  {{- if not (include "mldiag.proxyForEditors" .) }} []
  {{- else }}
  {{- range .Values.watchNamespaces }}
  - {kind: ServiceAccount, name: mldiag-reader, namespace: {{ quote . }}}
  {{- else }}
  - {kind: Group, apiGroup: rbac.authorization.k8s.io, name: "system:serviceaccounts"}
  {{- end }}
  {{- end }}
