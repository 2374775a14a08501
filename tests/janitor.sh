#!/usr/bin/env bash
# Removes what one test run made, as soon as stdin ends: that is, however the run ends.
#
# Usage: janitor.sh RUN_ID
# Each line of stdin is "+ GROUP" for a process group that began or "- GROUP" for one that ended.
set -u
run=${1:?usage: janitor.sh RUN_ID}

groups=()
while read -r sign group; do
    if [[ $sign == + ]]; then groups[group]=1; else unset 'groups[group]'; fi
done
for group in "${!groups[@]}"; do
    kill -KILL -- "-$group" 2>/dev/null
done

# What the run has on its cluster. This comes first, as the kubeconfig may be in the run's folder.
if [[ -f ${ARQ_TEST_KUBECONFIG-} && -n ${ARQ_TEST_NAMESPACE-} ]]; then
    kubectl=(timeout 30 kubectl --kubeconfig "$ARQ_TEST_KUBECONFIG") within=(--namespace "$ARQ_TEST_NAMESPACE")
    delete=("${kubectl[@]}" delete --wait=false --ignore-not-found)
    "${kubectl[@]}" "${within[@]}" get pods,persistentvolumeclaims --selector arq.instance --no-headers \
        --output 'custom-columns=:.kind,:.metadata.name,:.metadata.labels.arq\.instance' |
        awk -v ours="t-$run-" 'index($3, ours) == 1 { print $1 "/" $2 }' | xargs -r "${delete[@]}" "${within[@]}"
    if [[ -n ${ARQ_TEST_NODE-} ]]; then
        "${delete[@]}" namespaces,runtimeclasses --selector "arq-test-run=$run"
    elif [[ $ARQ_TEST_NAMESPACE == "arq-test-$run" ]]; then
        "${delete[@]}" namespace "$ARQ_TEST_NAMESPACE"
    fi
fi >/dev/null
rm -rf "/tmp/arq-test-$run"

# Prints the ids of a kind of object: those that the tests made, and those that their gateways did.
list() {
    local kind=$1 ls=(timeout 30 docker "$1" ls) id='{{.ID}}'
    if [[ $kind == container ]]; then ls+=(--all); fi
    if [[ $kind == volume ]]; then id='{{.Name}}'; fi
    "${ls[@]}" --quiet --filter "label=arq-test-run=$run"
    if [[ $kind == image ]]; then
        "${ls[@]}" --quiet --filter label=arq.instance | xargs -r timeout 30 \
            docker image inspect --format '{{.Id}} {{index .Config.Labels "arq.instance"}}'
    else
        "${ls[@]}" --filter label=arq.instance --format "$id {{.Label \"arq.instance\"}}"
    fi | awk -v ours="t-$run-" 'index($2, ours) == 1 { print $1 }'
}

# Removal is retried: it fails while another one is in progress, or while a volume is in use.
for kind in container volume network image; do
    remove=(docker "$kind" rm)
    if [[ $kind == container ]]; then remove+=(--force --volumes); fi
    if [[ $kind == image ]]; then remove+=(--force); fi
    for _ in {1..20}; do
        ids=$(list "$kind" 2>/dev/null)
        [[ -n $ids ]] || continue 2
        xargs timeout 60 "${remove[@]}" <<<"$ids" >/dev/null 2>&1 || sleep 0.5
    done
    echo "janitor: could not remove every $kind of the run $run" >&2
    exit 1
done
