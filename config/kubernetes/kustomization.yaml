# Set the image below, put your public key in keys/admin, then: kubectl apply -k config/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: arq

resources:
  - namespace.yaml
  - rbac.yaml
  - network-policy.yaml
  - gateway.yaml
  - service.yaml

# Built from gateway/Dockerfile. Sandboxes take their guest from the same image.
images:
  - name: arq-gateway
    newName: registry.example.com/arq-gateway
    newTag: "1"

configMapGenerator:
  # Its name holds a hash of the file, so applying a change restarts the gateway.
  - name: arq-config
    files:
      - gateway.toml
  # One file for each user. A change needs no restart, and arrives in a minute or two.
  - name: arq-keys
    files:
      - keys/admin
    options:
      disableNameSuffixHash: true
