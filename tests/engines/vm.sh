#!/usr/bin/env bash
# Boots a copy of ARQ_ENGINE_ROOT under software emulation, with an engine at 127.0.0.1:2375.
# The machine has systemd, cgroup v2 and no way out. Its disk is kept in FOLDER.
#
# Usage: vm.sh FOLDER ENGINE
set -euo pipefail
here=$(realpath "$(dirname "$0")")

disk=$1/$(cat "$here/vm-boot.sh" - <<<"${ARQ_ENGINE_ROOT:?}" | sha256sum | cut -c1-12).img
if [[ ! -e $disk ]]; then
    rm -f "$1"/*.img "$1"/*.partial
    mkfs.ext4 -q -d "$ARQ_ENGINE_ROOT" "$disk.partial" 16G
    debugfs -w -R "write $here/vm-boot.sh /vm-boot.sh" "$disk.partial"
    mv "$disk.partial" "$disk"
fi

kernel="root=/dev/vda rw console=ttyS0 quiet mitigations=off net.ifnames=0 apparmor=0"
kernel+=" systemd.run=\"/bin/bash /vm-boot.sh $2\""
exec unshare --mount "$here/enter.sh" "$1" qemu-system-x86_64 -accel tcg -smp 2 -m 4G \
    -display none -serial stdio -no-reboot -kernel /vmlinuz -initrd /initrd.img -append "$kernel" \
    -drive "file=$disk,format=raw,if=virtio,cache=unsafe" \
    -nic user,model=virtio,restrict=on,hostfwd=tcp:127.0.0.1:2375-:2375 </dev/null
