#!/usr/bin/env bash
# Applies config/kubernetes to the cluster of ARQ_TEST_KUBECONFIG, with ARQ_TEST_GATEWAY_IMAGE, the
# test image and the key ARQ_TEST_KEY, and waits until the gateway is ready.
#
# Usage: deploy.sh NAMESPACE [ENGINE_SETTING]
set -euo pipefail
namespace=$1 here=$(dirname "$0")
kubectl=(kubectl --kubeconfig "${ARQ_TEST_KUBECONFIG:?}" --namespace "$namespace")

overlay=$(mktemp -d)
trap 'rm -rf "$overlay"' EXIT
cp -r "$here/../../config/kubernetes" "$overlay/shipped"
cp "${ARQ_TEST_KEY:?}.pub" "$overlay/admin"

link=${ARQ_TEST_LINK:+"link = '$ARQ_TEST_LINK'"}
image=$("$here/../image/build.sh")
{
    sed -e "s/^request_percent = .*/request_percent = 1\n$link\n${2-}/" -e "s/^image = .*/image = '$image'/" \
        "$overlay/shipped/gateway.toml"
    cat <<PROFILES
workdir = "~"
agent_forwarding = true

[profiles.kept]
image = "$image"
detachable = true
PROFILES
} >"$overlay/gateway.toml"

cat >"$overlay/kustomization.yaml" <<OVERLAY
namespace: $namespace
resources: [shipped]
images:
  - name: registry.example.com/arq-gateway
    newName: ${ARQ_TEST_GATEWAY_IMAGE%:*}
    newTag: "${ARQ_TEST_GATEWAY_IMAGE##*:}"
configMapGenerator:
  - { name: arq-config, behavior: replace, files: [gateway.toml] }
  - { name: arq-keys, behavior: replace, files: [admin] }
OVERLAY
if [[ -n ${ARQ_TEST_NODE-} && $namespace == "${ARQ_TEST_NAMESPACE-}" ]]; then
    cat >>"$overlay/kustomization.yaml" <<'OVERLAY'
patches:
  - target: { kind: Service }
    patch: |
      - { op: replace, path: /spec/type, value: NodePort }
      - { op: add, path: /spec/ports/0/nodePort, value: 30022 }
OVERLAY
fi

"${kubectl[@]}" apply --warnings-as-errors --kustomize "$overlay" >/dev/null
if ! "${kubectl[@]}" rollout status --timeout 100s statefulset/arq-gateway >/dev/null; then
    "${kubectl[@]}" describe pod arq-gateway-0 >&2
    "${kubectl[@]}" logs --tail 20 arq-gateway-0 >&2
    exit 1
fi
