#!/usr/bin/env bash
# Installs what the tests need, builds the gateway and runs every test.
set -euo pipefail
caller=$PWD
cd "$(dirname "$0")/.."

# shellcheck source=tests/cluster/cluster.sh
source tests/cluster/cluster.sh
# shellcheck source=tests/cluster/phases.sh
source tests/cluster/phases.sh

usage() {
    cat <<'TEXT'
Usage: scripts/test.sh [--no-docker | --kubernetes [--kubeconfig FILE]] [--setup-only] [FILTER...]

  --no-docker        run only the tests that need no Docker engine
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
    local modules=(ensurepip:python3-venv asyncssh:python3-asyncssh)
    if $docker; then
        # None of these packages starts a service.
        programs+=(plink:putty-tools dbclient:dropbear-bin ansible-playbook:ansible-core tmux:tmux)
        programs+=(curl:curl openssl:openssl)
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
    if ((status)); then grep -a -A8 '^thread .* panicked at' "$log" | cut -c -300 >&2 || true; fi
    rm -f "$log"
    return "$status"
}

docker=true
kubernetes=false
kubeconfig=
setup_only=false
runner_args=()
while (($#)); do
    case $1 in
    --no-docker) docker=false ;;
    --kubernetes) kubernetes=true ;;
    --kubeconfig)
        kubeconfig=$(cd "$caller" && realpath -e -- "${2-}") || die "--kubeconfig needs a file"
        kubernetes=true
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

export ARQ_TEST_RUN=$EPOCHSECONDS-$$

# Most tests wait, so more of them run at once than there are cores.
export RUST_TEST_THREADS=${RUST_TEST_THREADS:-8}

# With `--all-targets` the binary and the tests share one build of the dependencies.
build=(cargo build --locked --workspace --all-targets)

if $kubernetes; then
    cluster_open "$kubeconfig" "${build[@]}"
    with_summary run_phases "${runner_args[@]}"
    exit
fi
unset ARQ_TEST_KUBECONFIG

if $docker; then
    # These mostly wait, so the compiler runs beside them.
    {
        tests/image/build.sh
        tests/image/build.sh busybox
        tests/clients/build.sh
        tests/suite/agents/build.sh
    } >/dev/null &
    images=$!
else
    echo "test.sh: leaving out the tests that need Docker (agents::, clients::, conformance::, load::, terminals::, with_engine::)" >&2
    runner_args+=(--skip agents:: --skip clients:: --skip conformance:: --skip load:: --skip terminals:: --skip with_engine::)
fi

# The suite starts a janitor too; this one is waited for, so nothing is left once the script ends.
trap 'tests/janitor.sh "$ARQ_TEST_RUN" </dev/null' EXIT

"${build[@]}"

# By their whole names, as `--skip kubernetes::` would take that engine's unit tests too.
echo "test.sh: leaving out the tests that need --kubernetes (kubernetes::, with_engine::pods::)" >&2
for name in $(suite_names | grep -E "$NEEDS_CLUSTER"); do runner_args+=(--skip "$name"); done

if $docker; then wait "$images"; fi
with_summary cargo test --locked --workspace --no-fail-fast -- "${runner_args[@]}"
