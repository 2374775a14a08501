#!/usr/bin/env bash
# Prints the path of a Debian root, bootstrapping it first if need be.
#
# Usage: root.sh engines | arm64    The first has current engines, and the second a cross-compiler.
set -euo pipefail

case ${1-} in
engines)
    packages=(docker.io docker-cli docker-compose docker-buildx containerd runc podman crun catatonit
        rootlesskit slirp4netns uidmap iptables nftables iproute2 procps ca-certificates
        # To boot it on cgroup v2 or with XFS, and to run programs for arm64.
        linux-image-cloud-amd64 initramfs-tools systemd-sysv dbus-user-session socat xfsprogs qemu-system-x86 qemu-user
        # Debian 13's, since unstable's build of it panics by itself.
        runsc/trixie)
    ;;
arm64) packages=(cargo gcc libc6-dev gcc-aarch64-linux-gnu libc6-dev-arm64-cross libstd-rust-dev:arm64) ;;
*) echo "usage: root.sh engines | arm64" >&2 && exit 2 ;;
esac

root=/var/cache/arq-engines/$(sha256sum <<<"${packages[*]}" | cut -c1-12)
if [[ ! -d $root ]]; then
    echo "root.sh: bootstrapping Debian unstable into $root; this happens once" >&2
    command -v mmdebstrap >/dev/null || apt-get install -qq -y --no-install-recommends mmdebstrap >&2
    mkdir -p "${root%/*}"
    rm -rf --one-file-system "$root.partial"
    # A mirror may be a snapshot, whose index of unstable is signed but past its week.
    # shellcheck disable=SC2016
    mmdebstrap --mode=root --variant=minbase --architectures=amd64,arm64 --include="${packages[*]}" \
        --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/doc/*' \
        --keyring=/usr/share/keyrings/debian-archive-keyring.gpg \
        --aptopt='Acquire::Check-Valid-Until "false"' \
        --setup-hook='sed -i "p; s/ unstable / trixie /" "$1/etc/apt/sources.list"' \
        --customize-hook='chroot "$1" useradd --uid 4711 --create-home engine' \
        unstable "$root.partial" ${ARQ_DEBIAN_MIRROR:+"$ARQ_DEBIAN_MIRROR"} >&2
    mv "$root.partial" "$root"
fi
echo "$root"
