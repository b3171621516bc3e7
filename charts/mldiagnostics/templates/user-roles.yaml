apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "mldiag.clusterName" . }}-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [mldiagnostics.dev], resources: [mlruns, profilecaptures], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "mldiag.clusterName" . }}-edit
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
# No status: `mldiag` trusts status.server with a token.
rules:
  - {apiGroups: [mldiagnostics.dev], resources: [mlruns], verbs: [patch, update, delete, deletecollection]}
  - {apiGroups: [mldiagnostics.dev], resources: [profilecaptures], verbs: [create, patch, update, delete, deletecollection]}
