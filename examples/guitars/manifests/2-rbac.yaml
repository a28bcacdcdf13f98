apiVersion: v1
kind: ServiceAccount
metadata:
  name: guitar-operator
  namespace: guitars
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: guitar-operator
  namespace: guitars
rules:
  # The informer lists and watches. The finalizer patches.
  - apiGroups: [example.com]
    resources: [guitars]
    verbs: [list, watch, patch]
  - apiGroups: [example.com]
    resources: [guitars/status]
    verbs: [patch]
  # The setups.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch, create, update]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [guitar-catalog]
    verbs: [patch]
  # `record_event`.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  # The election. RBAC cannot limit `create` to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [guitar-operator]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: guitar-operator
  namespace: guitars
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: guitar-operator}
subjects:
  - {kind: ServiceAccount, name: guitar-operator, namespace: guitars}
