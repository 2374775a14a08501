# Keep it for the gateway alone: whoever can make a Pod here can mount any claim or Secret here.
# Deleting it, as `kubectl delete -k` does, deletes every sandbox's files and the host key.
apiVersion: v1
kind: Namespace
metadata:
  name: arq
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
