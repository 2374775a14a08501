# No traffic to or from the Pods that the gateway makes. It reaches them through the API server.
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
