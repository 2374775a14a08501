#!/usr/bin/env bash
# Starts a cluster of one node in a container, and writes an administrator's kubeconfig.
# The janitor of ARQ_TEST_RUN removes it.
#
# Usage: start.sh NAME KUBECONFIG
set -euo pipefail
node=$1 kubeconfig=$2 here=$(dirname "$0")

tools=$("$here/tools.sh")
image=$("$here/build.sh")
pause=$("$here/build.sh" pause)

# 30022 is the node port that deploy.sh gives the gateway's Service.
docker run --detach --name "$node" --hostname node --label "arq-test-run=${ARQ_TEST_RUN:?}" \
    --init --cgroupns private --cap-add SYS_ADMIN --cap-add NET_ADMIN --cap-add SYS_PTRACE \
    --security-opt seccomp=unconfined --security-opt apparmor=unconfined --tmpfs /run:exec \
    --volume /var/lib/containerd --volume /var/lib/kubelet --volume /var/lib/claims \
    --volume "$tools:/opt/kubernetes:ro" --publish 127.0.0.1::6443 --publish 127.0.0.1::30022 \
    "$image" >/dev/null

await() {
    local deadline=$((SECONDS + 180))
    until docker exec "$node" "$@" >/dev/null 2>&1; do
        if ((SECONDS > deadline)) || [[ $(docker inspect --format '{{.State.Running}}' "$node") != true ]]; then
            docker logs --tail 30 "$node" >&2
            echo "start.sh: the node never passed: $*" >&2
            exit 1
        fi
        sleep 0.5
    done
}

await test -S /run/containerd/containerd.sock
"$here/load.sh" "$node" "$pause"
docker exec "$node" ctr --namespace k8s.io images tag \
    "docker.io/library/$pause" docker.io/library/arq-tests-pause:node >/dev/null
await api.sh /apis/storage.k8s.io/v1/storageclasses/arq-test
await kubectl wait --for condition=Ready node/node

umask 077
docker exec "$node" cat /run/node/kubeconfig | sed "s/127.0.0.1:6443/$(docker port "$node" 6443)/" >"$kubeconfig"
