# No traffic from the Pods that the gateway makes, and none to them but the gateway's own links.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: arq-sandboxes
spec:
  podSelector:
    matchExpressions:
      - key: arq.role
        operator: Exists
  policyTypes: [Ingress, Egress]
  ingress:
    # If the gateway is in another namespace, add a namespaceSelector beside this podSelector.
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: arq-gateway
      ports:
        - { protocol: TCP, port: 61022 }
