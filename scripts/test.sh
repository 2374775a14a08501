#!/usr/bin/env bash
# Installs what the tests need, builds the gateway and runs every test.
set -euo pipefail
cd "$(dirname "$0")/.."

usage() {
    cat <<'TEXT'
Usage: scripts/test.sh [--no-docker] [--setup-only] [FILTER...]

  --no-docker   run only the tests that need no Docker engine
  --setup-only  install the tools and run nothing
  FILTER        run the tests whose names hold it; options go to the test runner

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

docker=true
setup_only=false
runner_args=()
for arg; do
    case $arg in
    --no-docker) docker=false ;;
    --setup-only) setup_only=true ;;
    -h | --help) usage && exit ;;
    *) runner_args+=("$arg") ;;
    esac
done

command -v cargo >/dev/null || die "cargo is missing: install Rust from https://rustup.rs"
if $docker && ! $setup_only && ! timeout 30 docker version >/dev/null; then
    die "no Docker engine answers. Start one, or use --no-docker for the tests that need none."
fi
install_packages
install_python_tools
if $setup_only; then exit; fi

if $docker; then
    # These mostly wait, so the compiler runs beside them.
    { tests/image/build.sh && tests/clients/build.sh && tests/suite/agents/build.sh; } >/dev/null &
    images=$!
else
    echo "test.sh: leaving out the tests that need Docker (agents::, clients::, conformance::, load::, terminals::, with_engine::)" >&2
    runner_args+=(--skip agents:: --skip clients:: --skip conformance:: --skip load:: --skip terminals:: --skip with_engine::)
fi

# The suite starts a janitor too; this one is waited for, so nothing is left once the script ends.
export ARQ_TEST_RUN=$EPOCHSECONDS-$$
trap 'tests/janitor.sh "$ARQ_TEST_RUN" </dev/null' EXIT

# Most tests wait, so more of them run at once than there are cores.
export RUST_TEST_THREADS=${RUST_TEST_THREADS:-8}

# With `--all-targets` the binary and the tests share one build of the dependencies.
cargo build --locked --workspace --all-targets
if $docker; then wait "$images"; fi
cargo test --locked --workspace --no-fail-fast -- "${runner_args[@]}"
