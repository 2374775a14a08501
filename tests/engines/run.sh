#!/usr/bin/env bash
# Runs a command with DOCKER_HOST at another engine, which has the test images. Needs root.
#
# Usage: run.sh ENGINE COMMAND...
#
# Engine and command share namespaces of their own. So they have no network but loopback, leave the
# machine's engine alone, and end together. Only docker28-online has a way out, for builds, and the
# root's Compose and buildx: `run.sh docker28-online tests/stack.sh` tests the quickstart.
set -euo pipefail
here=$(realpath "$(dirname "$0")")
engine=${1-}

die() {
    echo "run.sh: $*" >&2
    exit 2
}

engines='docker28|docker28-online|gvisor|podman|rootless|rootless-v2|podman-v2|docker-xfs|podman-xfs|arm64'
[[ $# -ge 2 && $engine =~ ^($engines)$ ]] || die "usage: run.sh $engines COMMAND..."
((EUID == 0)) || die "run this as root"

# Waits until this script has a network namespace of its own, and serves that until the script ends.
lend_network() {
    while [[ /proc/$$/ns/net -ef /proc/self/ns/net ]]; do sleep 0.1; done
    exec setpriv --pdeathsig KILL unshare --mount "$here/enter.sh" /tmp \
        slirp4netns --configure --mtu 65520 --disable-host-loopback $$ tap0 >/dev/null
}

if (($$ != 1)); then
    export ARQ_ENGINE_ROOT ARQ_ENGINE_IMAGES
    ARQ_ENGINE_ROOT=$("$here/root.sh" engines)
    ARQ_ENGINE_IMAGES="$("$here/../image/build.sh") $("$here/../image/build.sh" busybox)"
    case $engine in
    docker28-online)
        ARQ_ENGINE_IMAGES=
        lend_network &
        ;;
    *-v2 | *-xfs) ;;
    arm64) export ARQ_GATEWAY && ARQ_GATEWAY=$("$here/arm64.sh") ;;
    *) ARQ_ENGINE_IMAGES+=" $("$here/../clients/build.sh") $("$here/../suite/agents/build.sh")" ;;
    esac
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

host=unix://$run/engine.sock
# Some tests mount the gateway into a container, so the engine must see it.
builds=$(realpath -m "$(dirname "${ARQ_GATEWAY:-${CARGO_TARGET_DIR:-$here/../../target}/debug/arq-gateway}")")
mkdir -p "$builds"
enter=(unshare --mount "$here/enter.sh" "$data:$builds")
dockerd=(dockerd --host "$host" --data-root "$data/docker" --cgroup-parent arq-engines)
case $engine in
docker28)
    daemon=("${dockerd[@]}" --feature containerd-snapshotter)
    ;;
docker28-online)
    # The compose file mounts the usual socket, which here is the root's own.
    daemon=("${dockerd[@]}" --feature containerd-snapshotter --host unix:///run/docker.sock)
    # That of slirp4netns. The machine's own may be on its loopback.
    echo 'nameserver 10.0.2.3' >"$run/resolv.conf"
    for top in '' "$ARQ_ENGINE_ROOT"; do mount --bind "$run/resolv.conf" "$top/etc/resolv.conf"; done
    export DOCKER_CONFIG=$run/client
    mkdir "$DOCKER_CONFIG"
    ln -s "$ARQ_ENGINE_ROOT/usr/libexec/docker/cli-plugins" "$DOCKER_CONFIG/"
    ;;
gvisor)
    echo '{"default-runtime": "runsc", "runtimes": {
        "runsc": {"path": "/usr/bin/runsc", "runtimeArgs": ["--network=none", "--overlay2=none"]},
        "runsc-bare": {"path": "/usr/bin/runsc"}}}' >"$run/daemon.json"
    daemon=("${dockerd[@]}" --config-file "$run/daemon.json")
    ;;
podman)
    # As Docker does, it trusts a registry on loopback. Its builds would raise the limits of this shell.
    printf '[[registry]]\nlocation = "127.0.0.1"\ninsecure = true\n' >"$run/registries.conf"
    printf '[containers]\ndefault_ulimits = ["nofile=%s", "nproc=%s"]\n' "$(ulimit -Hn)" "$(ulimit -Hu)" >"$run/containers.conf"
    daemon=(env "CONTAINERS_REGISTRIES_CONF=$run/registries.conf" "CONTAINERS_CONF_OVERRIDE=$run/containers.conf"
        podman --root "$data/podman" --runtime runc --cgroup-manager cgroupfs --events-backend file
        system service --time 0 "$host")
    ;;
rootless | arm64)
    chown 4711 "$data" "$run"
    # With the mode that udev gives it, in these namespaces only.
    mount -t tmpfs tmpfs /dev/net
    mknod -m 666 /dev/net/tun c 10 200
    daemon=(setpriv --reuid 4711 --regid 4711 --clear-groups env HOME=/home/engine "XDG_RUNTIME_DIR=$run"
        rootlesskit --net slirp4netns --disable-host-loopback --copy-up /etc --copy-up /run --propagation rslave)
    if [[ $engine == arm64 ]]; then
        # Since Linux 6.7, what a user namespace registers holds only there.
        daemon+=(sh -ec 'mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
            cat /usr/share/qemu/binfmt.d/qemu-aarch64.conf >/proc/sys/fs/binfmt_misc/register
            exec "$@"' sh)
    fi
    daemon+=("${dockerd[@]}")
    ;;
*-v2 | *-xfs) host=tcp://127.0.0.1:2375 enter=() daemon=("$here/vm.sh" "$data" "$engine") ;;
esac
"${enter[@]}" "${daemon[@]}" >"$data/log" 2>&1 &
daemon_pid=$!

answers() { timeout 20 docker --host "$host" version >/dev/null 2>&1; }
until answers || ((SECONDS > 600)) || [[ ! -d /proc/$daemon_pid ]]; do sleep 0.5; done
answers || die "the engine did not start: $(tail -n 20 "$data/log")"
for image in $ARQ_ENGINE_IMAGES; do
    if ! docker --host "$host" image inspect "$image" >/dev/null 2>&1; then
        docker save "$image" | docker --host "$host" load >&2
    fi
done

# This shell stays, to reap orphans as the namespace's first process.
DOCKER_HOST=$host ARQ_TEST_ENGINE=$engine "${@:2}" 9>&-
