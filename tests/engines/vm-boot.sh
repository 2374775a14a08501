#!/usr/bin/env bash
# Runs in the machine of vm.sh: starts the engine as a service, and offers it on port 2375.
#
# Usage: vm-boot.sh rootless-v2 | podman-v2 | docker-xfs | podman-xfs
set -euo pipefail
exec >/dev/console 2>&1
trap 'journalctl --boot --priority warning --no-pager' ERR

ip link set eth0 up
ip address add 10.0.2.15/24 dev eth0
systemctl start dbus.service systemd-logind.service

if [[ $1 == *-xfs ]]; then
    rm -f /xfs.img
    truncate --size 8G /xfs.img
    mkfs.xfs -q /xfs.img
    mount -o loop,prjquota /xfs.img /srv
    socket=/run/engine.sock
    manager=(--system)
else
    systemctl start user@4711.service
    socket=/run/user/4711/engine.sock
    manager=(--user --machine engine@)
fi
case $1 in
rootless-v2)
    engine=(rootlesskit --net slirp4netns --disable-host-loopback --copy-up /etc --copy-up /run
        --propagation rslave dockerd --host "unix://$socket")
    ;;
podman-v2) engine=(podman system service --time 0 "unix://$socket") ;;
docker-xfs) engine=(dockerd --data-root /srv/docker --host "unix://$socket") ;;
podman-xfs) engine=(podman --root /srv/podman system service --time 0 "unix://$socket") ;;
esac
# Under emulation, containerd may start too slowly for dockerd until its files are cached.
for _ in 1 2 3; do
    systemd-run "${manager[@]}" --property Delegate=yes --pipe --setenv PATH=/usr/sbin:/usr/bin \
        "${engine[@]}" || true
done &
until [[ -S $socket ]]; do sleep 1; done
# A client may end its input long before the output ends.
exec socat -t 3600 TCP-LISTEN:2375,fork,nodelay,backlog=64 "UNIX-CONNECT:$socket"
