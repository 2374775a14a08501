#!/bin/bash
# Gives `dev` the UID and GID of /workspace's owner, so that files made there are the host user's,
# then runs its arguments. It does so only when started as root, and needs only CAP_CHOWN.
set -euo pipefail

# Docker Desktop's shared folders show root as the owner, let anyone write, and give new files to
# the host's user by themselves.
ownership_is_emulated() {
    case $(findmnt --noheadings --output FSTYPE --target /workspace) in
    fakeowner | *grpcfuse | 9p) return 0 ;;
    *) return 1 ;;
    esac
}

# move_to_second_line FILE ENTRY: a look-up by number takes the first match, so `dev` goes ahead of
# any system account that shares its number, but stays behind root, which it must not disguise.
move_to_second_line() {
    sed -i -e '/^dev:/d' -e "1a $2" "$1"
}

adopt_workspace_owner() {
    local uid gid
    uid=$(stat -c %u /workspace)
    gid=$(stat -c %g /workspace)
    if [[ $uid == 0 ]]; then
        ownership_is_emulated && return
        echo "entrypoint: /workspace belongs to root, so dev has UID 0;" \
            "for a non-root dev, give the folder to another user and restart this container" >&2
    fi
    [[ $(id -u dev):$(id -g dev) != "$uid:$gid" ]] || return 0

    move_to_second_line /etc/passwd "dev:x:$uid:$gid::/home/dev:/bin/bash"
    move_to_second_line /etc/group "dev:x:$gid:"
    chown -R --no-dereference "$uid:$gid" /home/dev ||
        echo "entrypoint: part of /home/dev keeps its old owner; recreate this container for a fresh home" >&2
}

if [[ $EUID -eq 0 ]]; then
    adopt_workspace_owner
fi
exec "$@"
