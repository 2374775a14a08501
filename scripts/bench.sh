#!/usr/bin/env bash
# Measures a release build of the gateway against sshd, or under load and faults.
set -euo pipefail
cd "$(dirname "$0")/.."

usage() {
    cat <<'TEXT'
Usage: scripts/bench.sh [--load] [FILTER] | --kubernetes

  (no option)   compare speed and memory with sshd; FILTER is memory, commands, echo, bulk,
                sandboxes, agents, git or checkpoints
  --load        run the load and fault tests at their full sizes; FILTER is a file of tests/suite/load
  --kubernetes  measure the gateway as deployed on a cluster of one node, which is started in a container

ARQ_GATEWAY names another binary to measure. Run it on a machine that does nothing else.
TEXT
}

load=false
kubernetes=false
case ${1-} in
--load) load=true && shift ;;
--kubernetes) kubernetes=true && shift ;;
-h | --help) usage && exit ;;
esac
if (($# > 1)) || [[ ${1-} == -* ]] || { $kubernetes && (($#)); }; then
    usage >&2
    exit 2
fi

if $load && [[ $# == 1 && ($1 == mod || ! -f tests/suite/load/$1.rs) ]]; then
    echo "bench.sh: there is no tests/suite/load/$1.rs with tests" >&2
    exit 2
fi

scripts/test.sh --setup-only
tests/image/build.sh >/dev/null
if [[ -z ${ARQ_GATEWAY-} ]]; then
    cargo build --locked --release -p arq-gateway
    ARQ_GATEWAY=${CARGO_TARGET_DIR:-target}/release/arq-gateway
fi
ARQ_GATEWAY=$(realpath "$ARQ_GATEWAY")

export ARQ_GATEWAY ARQ_TEST_RUN=$EPOCHSECONDS-$$
if $kubernetes; then
    # shellcheck source=tests/cluster/cluster.sh
    source tests/cluster/cluster.sh
    cluster_open '' true
    cluster_cut_off drop
    cluster_run bench cargo test --locked --workspace --bench speed
    exit
fi
unset ARQ_TEST_KUBECONFIG
trap 'tests/janitor.sh "$ARQ_TEST_RUN" </dev/null' EXIT

if $load; then
    # The filter would also match with_engine::reload.
    ARQ_LOAD=full cargo test --locked -p arq-tests --test suite -- \
        "load::${1-}" --skip with_engine:: --nocapture --test-threads=1
else
    cargo test --locked --workspace --bench speed -- "$@"
fi
