#!/usr/bin/env bash
# The default storage class, `arq-test`: each claim gets a new folder, whatever its size and mode.
set -euo pipefail

kubectl apply --validate=false --filename - <<'CLASS'
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: arq-test
  annotations: { storageclass.kubernetes.io/is-default-class: "true" }
provisioner: arq.test/folders
reclaimPolicy: Retain
CLASS

fields='{.status.phase} {.spec.storageClassName} {.metadata.namespace} {.metadata.name} {.metadata.uid}'
fields+=' {.spec.resources.requests.storage} {.spec.accessModes}{"\n"}'
kubectl get persistentvolumeclaims --all-namespaces --watch --output "jsonpath=$fields" |
    while read -r phase class namespace name uid size modes; do
        folder=/var/lib/claims/$uid
        [[ $phase == Pending && $class == arq-test && ! -d $folder ]] || continue
        mkdir "$folder"
        api.sh /api/v1/persistentvolumes --output /dev/null --retry 30 --retry-delay 1 --retry-connrefused \
            --header 'Content-Type: application/yaml' --data-binary @- <<VOLUME
apiVersion: v1
kind: PersistentVolume
metadata: { name: "$uid" }
spec:
  storageClassName: arq-test
  capacity: { storage: "$size" }
  accessModes: $modes
  claimRef: { namespace: "$namespace", name: "$name", uid: "$uid" }
  local: { path: "$folder" }
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions: [{ key: kubernetes.io/hostname, operator: Exists }]
VOLUME
    done
