# shellcheck shell=bash
# Chooses tests by their marks, which tests/marks/src/lib.rs defines.

cargo_test=(cargo test --locked --workspace --no-fail-fast)

# marked_tests [RUNNER_ARG...]: prints "MARK NAME" for each test of the suite, and for each test of
# the engine contract that needs a real engine. Every other unit test needs none.
marked_tests() {
    "${cargo_test[@]}" --quiet --test suite -- --list "$@" | sed -nE 's/^(.*::(.*)): test$/\2 \1/p' &&
        "${cargo_test[@]}" --quiet --lib -- --list "$@" |
        sed -nE 's/^(engine::contract::(docker|kubernetes)::.*): test$/\2 \1/p'
}

# with_marks MARK... and without_marks MARK... filter the lines of marked_tests.
with_marks() {
    awk -v marks=" $* " 'NF && index(marks, " " $1 " ")'
}

without_marks() {
    awk -v marks=" $* " 'NF && !index(marks, " " $1 " ")'
}

names() {
    cut -d ' ' -f 2
}

# Counts the lines of marked_tests by mark, to say what a run leaves out and which run takes it.
report_left_out() {
    local count mark run
    cut -d ' ' -f 1 | sort | uniq -c | while read -r count mark; do
        case $mark in
        no_engine | docker | any_engine) run='scripts/test.sh' ;;
        any_engine_own_node) run='scripts/test.sh, with Docker or a cluster of its own' ;;
        docker_gvisor) run='scripts/test.sh --engine gvisor' ;;
        docker_xfs) run='scripts/test.sh --engine docker-xfs' ;;
        docker_history) run='scripts/test.sh, in a clone that has the whole history' ;;
        docker_projects) run='scripts/test.sh --projects' ;;
        kubernetes | deployment) run='scripts/test.sh --kubernetes' ;;
        kubernetes_own_node | deployment_own_node) run='scripts/test.sh --kubernetes, without --kubeconfig' ;;
        *)
            echo "test.sh: no run takes the $count tests whose names end in ::$mark: see tests/marks/src/lib.rs" >&2
            return 1
            ;;
        esac
        echo "test.sh: leaving out $count tests marked $mark; to run them: $run" >&2
    done
}
