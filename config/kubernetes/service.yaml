# Inside the cluster only. For users outside it, set the type to LoadBalancer or NodePort, with
# `externalTrafficPolicy: Local` so that the gateway sees their addresses.
apiVersion: v1
kind: Service
metadata:
  name: arq-gateway
spec:
  type: ClusterIP
  selector:
    app.kubernetes.io/name: arq-gateway
  ports:
    - name: ssh
      port: 22
      targetPort: ssh
