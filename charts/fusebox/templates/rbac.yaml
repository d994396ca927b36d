apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "fusebox.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fusebox-manager
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fusebox-manager}
subjects:
- {kind: ServiceAccount, name: fusebox-manager, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "fusebox.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fusebox-manager}
subjects:
- {kind: ServiceAccount, name: fusebox-manager, namespace: {{ .Release.Namespace | quote }}}
---
# Whoever may view or edit a namespace may do the same with its policies.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fusebox-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
- apiGroups: [fusebox.dev]
  resources: [circuitbreakerpolicies]
  verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fusebox-edit
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
- apiGroups: [fusebox.dev]
  resources: [circuitbreakerpolicies]
  verbs: [get, list, watch, create, update, patch, delete, deletecollection]
