#!/usr/bin/env bash
# Prints the path of a Debian root that has current engines, bootstrapping it first if need be.
set -euo pipefail

packages=(docker.io docker-cli docker-compose docker-buildx containerd runc podman crun catatonit
    rootlesskit slirp4netns uidmap iptables nftables iproute2 procps ca-certificates
    # Debian 13's, since unstable's build of it panics by itself.
    runsc/trixie)

root=/var/cache/arq-engines/$(sha256sum <<<"${packages[*]}" | cut -c1-12)
if [[ ! -d $root ]]; then
    echo "root.sh: bootstrapping Debian unstable into $root; this happens once" >&2
    command -v mmdebstrap >/dev/null || apt-get install -qq -y --no-install-recommends mmdebstrap >&2
    mkdir -p "${root%/*}"
    rm -rf --one-file-system "$root.partial"
    # A mirror may be a snapshot, whose index of unstable is signed but past its week.
    # shellcheck disable=SC2016
    mmdebstrap --mode=root --variant=minbase --include="${packages[*]}" \
        --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/doc/*' \
        --keyring=/usr/share/keyrings/debian-archive-keyring.gpg \
        --aptopt='Acquire::Check-Valid-Until "false"' \
        --setup-hook='sed -i "p; s/ unstable / trixie /" "$1/etc/apt/sources.list"' \
        --customize-hook='chroot "$1" useradd --uid 4711 --create-home engine' \
        unstable "$root.partial" ${ARQ_DEBIAN_MIRROR:+"$ARQ_DEBIAN_MIRROR"} >&2
    mv "$root.partial" "$root"
fi
echo "$root"
