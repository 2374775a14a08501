#!/usr/bin/env bash
# Makes sure that a base image exists and prints its name: the real one where a registry answers,
# otherwise a stand-in bootstrapped on this machine.
set -euo pipefail

lib=$(dirname "${BASH_SOURCE[0]}")/lib
# shellcheck source=scripts/lib/report.sh
source "$lib/report.sh"
# shellcheck source=scripts/lib/engine.sh
source "$lib/engine.sh"
# shellcheck source=scripts/lib/standins.sh
source "$lib/standins.sh"

# Keep these equal to the defaults in the Dockerfiles and docker-compose.yml.
DEBIAN=debian:bookworm-slim
UBUNTU=ubuntu:24.04
RUST=rust:1.95-slim-bookworm

REGISTRY_PATIENCE_SECONDS=20

usage() {
    cat <<'USAGE'
Usage: scripts/base-images.sh debian|ubuntu|rust|network

  debian, ubuntu, rust   Pull or bootstrap that base image, and print its name
  network                Print the value for `docker build --network` that reaches Debian's mirror

ARQ_DEBIAN_MIRROR names the mirror that stand-ins are made from.
USAGE
}

have_image() {
    docker image inspect "$1" >/dev/null 2>&1
}

# The deadline is on the registry's first answer only: a slow download is not a missing registry.
pull() {
    local log=$scratch/pull.log deadline=$((SECONDS + REGISTRY_PATIENCE_SECONDS)) pid
    : >"$log"
    docker pull "$1" >"$log" 2>"$scratch/pull.err" &
    pid=$!
    while kill -0 "$pid" 2>/dev/null && [[ ! -s $log ]]; do
        ((SECONDS < deadline)) || kill "$pid" 2>/dev/null || true
        sleep 0.1
    done
    [[ ! -s $log ]] || say "pulling $1"
    wait "$pid" 2>/dev/null
}

# ensure_standin NAME BOOTSTRAP [ARG...]: of several runs at once, one builds and the rest wait.
ensure_standin() {
    local name=$1 bootstrap=$2
    shift 2
    have_image "$name" && return
    [[ $(uname -s) == Linux ]] || die "no image registry answers, and stand-ins can be made only on Linux"
    need flock "install util-linux"
    {
        flock 9
        if ! have_image "$name"; then
            say "bootstrapping $name from Debian's packages; this happens once"
            "$bootstrap" "$name" "$@" 9>&-
        fi
    } 9>>"/tmp/arq-$bootstrap.$EUID.lock"
}

# Sets $image to the base image of one kind.
resolve() {
    local real standin
    case $1 in
    debian) real=$DEBIAN ;;
    ubuntu) real=$UBUNTU ;;
    rust) real=$RUST ;;
    esac
    if have_image "$real" || pull "$real"; then
        image=$real
        return
    fi
    [[ ! -s $scratch/pull.log ]] || die "the pull of $real broke off: $(<"$scratch/pull.err")"

    ensure_standin "$STANDIN_DEBIAN" bootstrap_debian
    case $1 in
    debian) standin=$STANDIN_DEBIAN ;;
    ubuntu)
        standin=arq/standin-ubuntu:$STANDIN_SUITE
        ensure_standin "$standin" bootstrap_ubuntu
        ;;
    rust)
        need rustc "no registry offers $real, so a stand-in needs this machine's toolchain: see https://rustup.rs"
        standin=arq/standin-rust:$(rustc --version | cut -d' ' -f2)
        have_image "$standin" || ensure_standin "$standin" bootstrap_rust "$(build_network "$STANDIN_DEBIAN")"
        ;;
    esac
    say "no image registry offers $real; using the stand-in $standin"
    image=$standin
}

# build_network IMAGE: "host" only where that helps, as it gives RUN steps the machine's network.
build_network() {
    if ! reaches_mirror bridge "$1" && reaches_mirror host "$1"; then echo host; else echo default; fi
}

reaches_mirror() {
    docker run --rm --network "$1" "$2" timeout 10 \
        apt-get update -o APT::Update::Error-Mode=any -o Acquire::Retries=0 \
        -o Acquire::IndexTargets::deb::Packages::DefaultEnabled=false -o Acquire::Languages=none \
        >/dev/null 2>&1
}

case $#:${1-} in
1:debian | 1:ubuntu | 1:rust | 1:network) ;;
1:-h | 1:--help)
    usage
    exit
    ;;
*)
    say "expected one of debian, ubuntu, rust or network, but got '$*'"
    usage >&2
    exit 2
    ;;
esac

need_engine
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

if [[ $1 == network ]]; then
    resolve debian
    build_network "$image"
else
    resolve "$1"
    echo "$image"
fi
