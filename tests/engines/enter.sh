#!/usr/bin/env bash
# Runs a command in ARQ_ENGINE_ROOT, which gets this machine's /tmp and FOLDERs under their own names.
# The caller gives it a mount namespace. `chroot` would not do: it forbids user namespaces.
#
# Usage: enter.sh FOLDER[:FOLDER...] COMMAND...
set -euo pipefail

mount --rbind "${ARQ_ENGINE_ROOT:?}" "$ARQ_ENGINE_ROOT"
cd "$ARQ_ENGINE_ROOT"
IFS=: read -ra folders <<<"$1"
for shared in /dev /proc /sys /tmp "${folders[@]}"; do
    mkdir -p ".$shared"
    mount --rbind "$shared" ".$shared"
done
mount -t tmpfs tmpfs run
pivot_root . mnt
hash -r
export PATH=/usr/sbin:/usr/bin
umount --lazy /mnt
mount --make-rshared /
exec "${@:2}"
