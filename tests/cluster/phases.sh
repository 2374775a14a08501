# shellcheck shell=bash
# Which tests of the suite run on a cluster, and in what order. It builds on cluster.sh.

NEEDS_CLUSTER='^(kubernetes|with_engine::pods)::'
# These change the node, or make objects outside the run's namespace.
NEEDS_NODE='^kubernetes::node::|::quota_that_has_no_room_|::runtime_is_a_runtime_class$'
ON_EITHER_ENGINE='^(conformance::.*::sandbox$|terminals::|with_engine::egress::'
ON_EITHER_ENGINE+='|with_engine::sandboxes::(lifecycle|ephemeral|control|idle|homes|git)::)'

suite=(cargo test --locked --workspace --test suite --)

# suite_names [RUNNER_ARG...]
suite_names() {
    "${suite[@]}" --list "$@" | sed -n 's/: test$//p'
}

# run_phases [RUNNER_ARG...]
run_phases() {
    local names name arg deployed=() shared=() options=() status=0
    for arg; do
        if [[ $arg == -* && $arg != --skip* && $arg != --exact ]]; then options+=("$arg"); fi
    done

    names=$(suite_names "$@") || return
    for name in $names; do
        if ! [[ $name =~ $NEEDS_CLUSTER || $name =~ $ON_EITHER_ENGINE ]]; then
            continue
        elif [[ $name == *on_docker* ]]; then
            echo "test.sh: leaving out $name, which needs the Docker engine" >&2
        elif [[ -z ${ARQ_TEST_NODE-} && $name =~ $NEEDS_NODE ]]; then
            echo "test.sh: leaving out $name, which needs a cluster of the run's own" >&2
        elif [[ $name == kubernetes::* ]]; then
            deployed+=("$name")
        else
            shared+=("$name")
        fi
    done
    if ((${#deployed[@]} + ${#shared[@]} == 0)); then
        echo "test.sh: no test that runs on Kubernetes matches: $*" >&2
        return 1
    fi

    run_phase a "${deployed[@]}" || status=$?
    run_phase b "${shared[@]}" || status=$?
    return "$status"
}

# run_phase NAME [TEST...]
run_phase() {
    (($# > 1)) || return 0
    cluster_cut_off reject &&
        cluster_run "$1" "${suite[@]}" "${options[@]}" --exact "${@:2}"
}
