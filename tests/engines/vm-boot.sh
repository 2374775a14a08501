#!/usr/bin/env bash
# Runs in the machine of vm.sh: starts the engine as a user's service, and offers it on port 2375.
#
# Usage: vm-boot.sh docker | podman
set -euo pipefail
exec >/dev/console 2>&1
trap 'journalctl --boot --priority warning --no-pager' ERR

ip link set eth0 up
ip address add 10.0.2.15/24 dev eth0
systemctl start dbus.service systemd-logind.service
systemctl start user@4711.service

socket=/run/user/4711/engine.sock
case $1 in
docker)
    engine=(rootlesskit --net slirp4netns --disable-host-loopback --copy-up /etc --copy-up /run
        --propagation rslave dockerd --host "unix://$socket")
    ;;
podman) engine=(podman system service --time 0 "unix://$socket") ;;
esac
# Under emulation, containerd may start too slowly for dockerd until its files are cached.
for _ in 1 2 3; do
    systemd-run --user --machine engine@ --property Delegate=yes --pipe --setenv PATH=/usr/sbin:/usr/bin \
        "${engine[@]}" || true
done &
until [[ -S $socket ]]; do sleep 1; done
# A client may end its input long before the output ends.
exec socat -t 3600 TCP-LISTEN:2375,fork,nodelay,backlog=64 "UNIX-CONNECT:$socket"
