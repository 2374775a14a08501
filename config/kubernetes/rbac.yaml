apiVersion: v1
kind: ServiceAccount
metadata:
  name: arq-gateway
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: arq-gateway
rules:
  - apiGroups: [""]
    resources: [pods, persistentvolumeclaims]
    verbs: [get, list, create, delete]
  # An exec over WebSocket is a `get`, and newer servers check `create` too.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
  # For the last lines of a service's output.
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # Events say why a Pod does not start.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: arq-gateway
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: arq-gateway
subjects:
  - kind: ServiceAccount
    name: arq-gateway
