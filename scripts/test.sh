#!/usr/bin/env bash
# Installs what the tests need, builds the gateway and runs every test.
set -euo pipefail
caller=$PWD
cd "$(dirname "$0")/.."

# shellcheck source=tests/cluster/cluster.sh
source tests/cluster/cluster.sh
# shellcheck source=scripts/lib/marks.sh
source scripts/lib/marks.sh

usage() {
    cat <<'TEXT'
Usage: scripts/test.sh [--no-docker | --projects | --engine NAME | --kubernetes [--kubeconfig FILE]]
                       [--setup-only] [FILTER...]

  --no-docker        run only the tests that need no Docker engine
  --projects         also run the sample projects, whose images take 3 GB
  --engine NAME      run on docker28, gvisor, podman, rootless, rootless-v2, podman-v2, docker-xfs,
                     podman-xfs or arm64, set up from Debian's packages; without a FILTER, the tests
                     that docs/operations.md lists
  --kubernetes       run the tests of sandboxes on a cluster of one node, which is started in a
                     container; its programs are installed with micromamba
  --kubeconfig FILE  use the cluster of that file's current context instead
  --setup-only       install the tools and run nothing
  FILTER             run the tests whose names hold it; options go to the test runner, and with
                     --kubernetes take their values as --OPTION=VALUE

A cluster that is named must enforce NetworkPolicy, have room for 60 Pods, and have a default
storage class `arq-test` that gives 500 claims, ReadWriteMany ones too. The run makes a namespace
arq-test-RUN there, works only in it, and deletes it. ARQ_TEST_LOAD must be a command that puts the
Docker images which follow it on the nodes under the same names, as `kind load docker-image` does.

ARQ_GATEWAY names another binary to test; RUST_TEST_THREADS, how many tests run at once.
ARQ_TEST_LINK=exec gives sandboxes the exec link; skip upgrade:: then, as older gateways lack that key.
TEXT
}

die() {
    echo "test.sh: $*" >&2
    exit 1
}

# Debian's packages install their modules for the system's Python, which PATH may hide.
python=/usr/bin/python3
venv=${CARGO_TARGET_DIR:-target}/venv

install_packages() {
    local missing=() pair as_root=()
    local programs=(ssh:openssh-client git:git rsync:rsync cc:build-essential shellcheck:shellcheck)
    # The screen model's tests record these.
    programs+=(tmux:tmux vi:vim-tiny less:less top:procps)
    local modules=(ensurepip:python3-venv asyncssh:python3-asyncssh)
    if $docker; then
        # None of these packages starts a service.
        programs+=(plink:putty-tools dbclient:dropbear-bin ansible-playbook:ansible-core)
        programs+=(curl:curl openssl:openssl bzip2:bzip2 xz:xz-utils zstd:zstd restic:restic)
        modules+=(paramiko:python3-paramiko)
    fi
    for pair in "${programs[@]}"; do
        command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
    done
    for pair in "${modules[@]}"; do
        "$python" -W ignore -c "import ${pair%:*}" 2>/dev/null || missing+=("${pair#*:}")
    done
    ((${#missing[@]})) || return 0

    ((EUID == 0)) || as_root=(sudo)
    if ! command -v apt-get >/dev/null || ! "${as_root[@]}" true; then
        die "install these Debian packages, or their equivalents, and run again: ${missing[*]}"
    fi
    echo "test.sh: installing ${missing[*]}" >&2
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq -y --no-install-recommends -o DPkg::Lock::Timeout=300 "${missing[@]}"
}

install_python_tools() {
    if cmp -s tests/requirements.txt "$venv/requirements.txt" && [[ -x $venv/bin/python ]]; then
        return
    fi
    echo "test.sh: installing tests/requirements.txt into $venv" >&2
    "$python" -m venv --clear --system-site-packages "$venv"
    "$venv/bin/pip" install --quiet --ignore-installed --requirement tests/requirements.txt
    cp tests/requirements.txt "$venv/requirements.txt"
}

# A failure's message lies among logs and the results of other tests, so it is repeated at the end.
with_summary() {
    local log status=0
    log=$(mktemp)
    "$@" | tee "$log" || status=$?
    if ((status)); then
        grep -av '^ *$' "$log" | grep -a -A25 '^thread .* panicked at' | cut -c -300 >&2 || true
    fi
    rm -f "$log"
    return "$status"
}

# run_on_cluster PHASE MARK...: runs those of $tests that have one of these marks.
run_on_cluster() {
    local chosen arg options=()
    mapfile -t chosen < <(with_marks "${@:2}" <<<"$tests" | names)
    ((${#chosen[@]})) || return 0
    for arg in "${runner_args[@]}"; do
        if [[ $arg == -* && $arg != --skip* && $arg != --exact ]]; then options+=("$arg"); fi
    done
    cluster_cut_off reject &&
        cluster_run "$1" "${cargo_test[@]}" --lib --test suite -- "${options[@]}" --exact "${chosen[@]}"
}

# Tests that may disturb the cluster run before the others, not beside them.
run_both_phases() {
    local status=0
    run_on_cluster a "${disturbing[@]}" || status=$?
    run_on_cluster b "${harmless[@]}" || status=$?
    return "$status"
}

docker=true
projects=false
kubernetes=false
kubeconfig=
engine=
setup_only=false
runner_args=()
while (($#)); do
    case $1 in
    --no-docker) docker=false ;;
    --projects) projects=true ;;
    --kubernetes) kubernetes=true ;;
    --kubeconfig)
        kubeconfig=$(cd "$caller" && realpath -e -- "${2-}") || die "--kubeconfig needs a file"
        kubernetes=true
        shift
        ;;
    --engine)
        engine=${2:?--engine needs a name}
        shift
        ;;
    --setup-only) setup_only=true ;;
    -h | --help) usage && exit ;;
    *) runner_args+=("$1") ;;
    esac
    shift
done
if $kubernetes && ! $docker; then die "--kubernetes needs Docker, which builds its images"; fi
if [[ -n $kubeconfig && -z ${ARQ_TEST_LOAD-} ]]; then die "--kubeconfig needs ARQ_TEST_LOAD: see --help"; fi

command -v cargo >/dev/null || die "cargo is missing: install Rust from https://rustup.rs"
if $docker && ! $setup_only && ! timeout 30 docker version >/dev/null; then
    die "no Docker engine answers. Start one, or use --no-docker for the tests that need none."
fi
install_packages
install_python_tools
if $setup_only; then
    if $kubernetes && [[ -z $kubeconfig ]]; then cluster_build; fi
    exit
fi

if [[ -n $engine ]]; then
    # That engine's namespaces have no network.
    cargo fetch --locked
    filters=$(tests/engines/filters.sh "$engine")
    if ((${#runner_args[@]} == 0)); then read -ra runner_args <<<"$filters"; fi
    # An emulated machine cannot carry more.
    if [[ $engine == *-v2 || $engine == *-xfs ]]; then export RUST_TEST_THREADS=${RUST_TEST_THREADS:-2}; fi
    exec tests/engines/run.sh "$engine" scripts/test.sh "${runner_args[@]}"
fi

export ARQ_TEST_RUN=$EPOCHSECONDS-$$

# Most tests wait, so more of them run at once than there are cores.
export RUST_TEST_THREADS=${RUST_TEST_THREADS:-8}

# With `--all-targets` the binary and the tests share one build of the dependencies.
build=(cargo build --locked --workspace --all-targets)

if $kubernetes; then
    cluster_open "$kubeconfig" "${build[@]}"
    ARQ_TEST_IMAGE=$(tests/image/build.sh)
    export ARQ_TEST_IMAGE
    disturbing=(deployment)
    harmless=(any_engine kubernetes)
    if [[ -z $kubeconfig ]]; then
        disturbing+=(deployment_own_node)
        harmless+=(any_engine_own_node kubernetes_own_node)
    fi
    tests=$(marked_tests "${runner_args[@]}")
    without_marks "${disturbing[@]}" "${harmless[@]}" <<<"$tests" | report_left_out
    if [[ -z $(with_marks "${disturbing[@]}" "${harmless[@]}" <<<"$tests") ]]; then
        die "no test that runs on Kubernetes matches: ${runner_args[*]}"
    fi
    with_summary run_both_phases
    exit
fi
unset ARQ_TEST_KUBECONFIG

marks=(no_engine)
if $docker; then
    marks+=(docker any_engine any_engine_own_node)
    if tests/suite/upgrade/build.sh --check; then marks+=(docker_history); fi
    if [[ ${ARQ_TEST_ENGINE-} == gvisor ]]; then marks+=(docker_gvisor); fi
    if [[ ${ARQ_TEST_ENGINE-} == *-xfs ]]; then marks+=(docker_xfs); fi
    if $projects; then marks+=(docker_projects); fi
    # These mostly wait, so the compiler runs beside them.
    {
        # tests/engines/run.sh has loaded what its engine needs, which has no network to build more.
        [[ -z ${ARQ_TEST_ENGINE-} ]] || exit 0
        tests/image/build.sh
        tests/image/build.sh busybox
        tests/clients/build.sh
        tests/suite/agents/build.sh
        if $projects; then
            for file in tests/projects/images/*.Dockerfile; do
                tests/projects/images/build.sh "$(basename "$file" .Dockerfile)"
            done
        fi
    } >/dev/null &
    images=$!
fi

# The suite starts a janitor too; this one is waited for, so nothing is left once the script ends.
trap 'tests/janitor.sh "$ARQ_TEST_RUN" </dev/null' EXIT

"${build[@]}"

tests=$(marked_tests)
without_marks "${marks[@]}" <<<"$tests" | report_left_out
for name in $(without_marks "${marks[@]}" <<<"$tests" | names); do runner_args+=(--skip "$name"); done

# The test would build it too, but beside others that have deadlines.
released=$(marked_tests "${runner_args[@]}" | with_marks docker_history)
if [[ -n $released ]]; then tests/suite/upgrade/build.sh >/dev/null; fi

if $docker; then
    wait "$images"
    ARQ_TEST_IMAGE=$(tests/image/build.sh)
    export ARQ_TEST_IMAGE
fi
with_summary "${cargo_test[@]}" -- "${runner_args[@]}"
