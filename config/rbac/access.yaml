# Code generated from charts/fusebox/templates/rbac.yaml by `make manifests`. DO NOT EDIT.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: fusebox-manager
  namespace: "fusebox-system"
  labels:
    app.kubernetes.io/name: fusebox
    app.kubernetes.io/component: manager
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fusebox-manager
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fusebox-manager}
subjects:
- {kind: ServiceAccount, name: fusebox-manager, namespace: "fusebox-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fusebox-manager
  namespace: "fusebox-system"
  labels:
    app.kubernetes.io/name: fusebox
    app.kubernetes.io/component: manager
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fusebox-manager}
subjects:
- {kind: ServiceAccount, name: fusebox-manager, namespace: "fusebox-system"}
