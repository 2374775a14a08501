#!/usr/bin/env bash
# Runs a command with DOCKER_HOST at another engine, which has the test images. Needs root.
#
# Usage: run.sh docker28 | gvisor | podman | rootless COMMAND...
#
# Engine and command share namespaces of their own. So they have no network but loopback, leave the
# machine's engine alone, and end together.
set -euo pipefail
here=$(realpath "$(dirname "$0")")
engine=${1-}

die() {
    echo "run.sh: $*" >&2
    exit 2
}

[[ $# -ge 2 && $engine =~ ^(docker28|gvisor|podman|rootless)$ ]] ||
    die "usage: run.sh docker28 | gvisor | podman | rootless COMMAND..."
((EUID == 0)) || die "run this as root"

if (($$ != 1)); then
    ARQ_ENGINE_ROOT=$("$here/root.sh")
    ARQ_ENGINE_IMAGES="$("$here/../image/build.sh") $("$here/../image/build.sh" busybox)"
    ARQ_ENGINE_IMAGES+=" $("$here/../clients/build.sh") $("$here/../suite/agents/build.sh")"
    export ARQ_ENGINE_ROOT ARQ_ENGINE_IMAGES
    exec unshare --mount --net --pid --fork --kill-child --mount-proc "$0" "$@"
fi

# Only the images are kept from run to run. Engine and gateway must know this folder by one name.
data=${ARQ_ENGINE_ROOT%/*}/$engine
run=$data/run
mkdir -p "$run"
exec 9>"$data/lock"
flock --nonblock 9 || die "another run has $engine"
mount -t tmpfs tmpfs "$run"
ip link set lo up

dockerd=(dockerd --host "unix://$run/engine.sock" --data-root "$data/docker" --cgroup-parent arq-engines)
case $engine in
docker28)
    daemon=("${dockerd[@]}" --feature containerd-snapshotter)
    ;;
gvisor)
    echo '{"default-runtime": "runsc", "runtimes": {
        "runsc": {"path": "/usr/bin/runsc", "runtimeArgs": ["--network=none", "--overlay2=none"]},
        "runsc-bare": {"path": "/usr/bin/runsc"}}}' >"$run/daemon.json"
    daemon=("${dockerd[@]}" --config-file "$run/daemon.json")
    ;;
podman)
    daemon=(podman --root "$data/podman" --runtime runc --cgroup-manager cgroupfs --events-backend file
        system service --time 0 "unix://$run/engine.sock")
    ;;
rootless)
    chown 4711 "$data" "$run"
    # With the mode that udev gives it, in these namespaces only.
    mount -t tmpfs tmpfs /dev/net
    mknod -m 666 /dev/net/tun c 10 200
    daemon=(setpriv --reuid 4711 --regid 4711 --clear-groups env HOME=/home/engine "XDG_RUNTIME_DIR=$run"
        rootlesskit --net slirp4netns --disable-host-loopback --copy-up /etc --copy-up /run --propagation rslave
        "${dockerd[@]}")
    ;;
esac
unshare --mount "$here/enter.sh" "$data" "${daemon[@]}" >"$data/log" 2>&1 &

answers() { docker --host "unix://$run/engine.sock" version >/dev/null 2>&1; }
for _ in {1..120}; do answers || sleep 0.5; done
answers || die "the engine did not start: $(tail -n 20 "$data/log")"
for image in $ARQ_ENGINE_IMAGES; do
    if ! docker --host "unix://$run/engine.sock" image inspect "$image" >/dev/null 2>&1; then
        docker save "$image" | docker --host "unix://$run/engine.sock" load >&2
    fi
done

# This shell stays, to reap orphans as the namespace's first process.
DOCKER_HOST=unix://$run/engine.sock ARQ_TEST_ENGINE=$engine "${@:2}" 9>&-
