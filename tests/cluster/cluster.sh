# shellcheck shell=bash
# The life of a run's cluster, for scripts that have set ARQ_TEST_RUN and are in the repository's root.

# cluster_open KUBECONFIG COMMAND...: makes a cluster with the gateway deployed, for as long as the
# script runs. KUBECONFIG is empty for a new node. COMMAND builds the gateway, while the node starts.
cluster_open() {
    unset ARQ_TEST_KUBECONFIG
    trap cluster_close EXIT
    cluster_name "$1"
    # This janitor waits for the script's end, so it works after a SIGKILL too.
    exec {cluster_janitor}> >(trap '' INT TERM HUP && exec tests/janitor.sh "$ARQ_TEST_RUN")
    cluster_start &
    cluster_starting=$!
    "${@:2}"
    wait "$cluster_starting"
    cluster_starting=
    cluster_deploy
    echo "the cluster is ready after $SECONDS s" >&2
}

# cluster_run NAME COMMAND...: a test binary's janitor removes all that has its run's id, so the
# command gets an id apart from the cluster's.
cluster_run() {
    local run=$ARQ_TEST_RUN$1 status=0
    ARQ_TEST_RUN=$run "${@:2}" || status=$?
    tests/janitor.sh "$run" </dev/null
    return "$status"
}

# Fills the caches that a new node is made from.
cluster_build() {
    { tests/cluster/tools.sh && tests/cluster/build.sh && tests/cluster/build.sh pause; } >/dev/null
}

# cluster_name [KUBECONFIG]: exports where the cluster will be, which is a new node unless one is named.
cluster_name() {
    local tools
    cluster_dir=/tmp/arq-test-$ARQ_TEST_RUN
    mkdir -m 700 "$cluster_dir"
    export ARQ_TEST_KEY=$cluster_dir/key ARQ_TEST_GATEWAY_KUBECONFIG=$cluster_dir/gateway.kubeconfig
    if [[ -n ${1-} ]]; then
        ARQ_TEST_KUBECONFIG=$(realpath -e "$1")
        ARQ_TEST_NAMESPACE=arq-test-$ARQ_TEST_RUN
        unset ARQ_TEST_NODE
    else
        ARQ_TEST_KUBECONFIG=$cluster_dir/admin.kubeconfig
        ARQ_TEST_NAMESPACE=arq
        export ARQ_TEST_NODE=arq-test-$ARQ_TEST_RUN-node
    fi
    export ARQ_TEST_KUBECONFIG ARQ_TEST_NAMESPACE
    if [[ -n ${ARQ_TEST_NODE-} ]] || ! command -v kubectl >/dev/null; then
        tools=$(tests/cluster/tools.sh)
        mkdir "$cluster_dir/bin"
        ln -s "$tools/bin/kubectl" "$cluster_dir/bin/"
        PATH=$cluster_dir/bin:$PATH
    fi
}

cluster_kubectl() {
    kubectl --kubeconfig "$ARQ_TEST_KUBECONFIG" --namespace "$ARQ_TEST_NAMESPACE" "$@"
}

cluster_load() {
    if [[ -n ${ARQ_TEST_NODE-} ]]; then
        tests/cluster/load.sh "$ARQ_TEST_NODE" "$@"
    else
        sh -c "$ARQ_TEST_LOAD \"\$@\"" sh "$@" >&2
    fi
}

# All that needs no gateway yet, so that it can run beside the compiler.
cluster_start() {
    local debian busybox clients
    debian=$(tests/image/build.sh)
    busybox=$(tests/image/build.sh busybox)
    clients=$(tests/clients/build.sh)
    if [[ -n ${ARQ_TEST_NODE-} ]]; then tests/cluster/start.sh "$ARQ_TEST_NODE" "$ARQ_TEST_KUBECONFIG"; fi
    cluster_load "$debian" "$busybox" "$clients"
}

cluster_deploy() {
    local token as_gateway=(kubectl --kubeconfig "$ARQ_TEST_GATEWAY_KUBECONFIG" config)
    ARQ_TEST_GATEWAY_IMAGE=$(tests/cluster/pack.sh)
    export ARQ_TEST_GATEWAY_IMAGE
    cluster_load "$ARQ_TEST_GATEWAY_IMAGE"
    ssh-keygen -q -t ed25519 -N '' -f "$ARQ_TEST_KEY"
    tests/cluster/deploy.sh "$ARQ_TEST_NAMESPACE"

    token=$(cluster_kubectl create token arq-gateway --duration 12h)
    cluster_kubectl config view --minify --flatten >"$ARQ_TEST_GATEWAY_KUBECONFIG"
    "${as_gateway[@]}" unset users >/dev/null
    "${as_gateway[@]}" set-credentials arq-gateway --token "$token" >/dev/null
    "${as_gateway[@]}" set-context --current --user arq-gateway --namespace "$ARQ_TEST_NAMESPACE" >/dev/null
}

# cluster_cut_off drop|reject. A cluster that was named enforces the NetworkPolicy by itself.
cluster_cut_off() {
    if [[ -n ${ARQ_TEST_NODE-} ]]; then docker exec "$ARQ_TEST_NODE" network.sh "$1"; fi
}

cluster_close() {
    # A node that is still starting would appear after the janitor's round.
    if [[ -n ${cluster_starting-} ]]; then wait "$cluster_starting" || true; fi
    tests/janitor.sh "$ARQ_TEST_RUN" </dev/null
    if [[ -n ${cluster_janitor-} ]]; then exec {cluster_janitor}>&-; fi
}
