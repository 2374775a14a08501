#!/usr/bin/env bash
# A step of the image's build: installs each optional program whose NAME_VERSION is set, from a
# download that must match NAME_SHA256. Those downloads are untested.
set -euo pipefail

die() {
    echo "extras.sh: $*" >&2
    exit 1
}

# wanted NAME: whether it is asked for. Half a pin is an error.
wanted() {
    local version=$1_VERSION sum=$1_SHA256
    [[ -n ${!version-}${!sum-} ]] || return 1
    [[ -n ${!version-} ]] || die "$sum is set, so $version is required"
    [[ ${!sum-} =~ ^[0-9a-f]{64}$ ]] || die "$version is set, so $sum must be the SHA-256 of its download"
}

# verify NAME SHA256: checks the file in $download.
verify() {
    sha256sum --check --status <<<"$2  $download" || die "$1 does not have the SHA-256 $2"
}

# fetch URL SHA256: leaves the file in $download.
fetch() {
    curl --fail --silent --show-error --location --proto '=https' --retry 3 --output "$download" "$1"
    verify "$1" "$2"
}

case $(uname -m) in
x86_64) arch=x64 bun_arch=x64 ;;
aarch64) arch=arm64 bun_arch=aarch64 ;;
*) die "the image is for amd64 and arm64, not $(uname -m)" ;;
esac
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
download=$scratch/download.tgz

if wanted NODE; then
    fetch "https://nodejs.org/dist/v$NODE_VERSION/node-v$NODE_VERSION-linux-$arch.tar.gz" "$NODE_SHA256"
    tar -xzf "$download" --no-same-owner --strip-components 1 -C /usr/local
fi

if wanted BUN; then
    fetch "https://github.com/oven-sh/bun/releases/download/bun-v$BUN_VERSION/bun-linux-$bun_arch.zip" "$BUN_SHA256"
    rm /usr/local/bin/bun
    unzip -q -j "$download" '*/bun' -d /usr/local/bin
fi

if wanted PI; then
    packed=$(cd "$scratch" && npm pack --silent --cache "$scratch/npm" "@earendil-works/pi-coding-agent@$PI_VERSION")
    mv "$scratch/$packed" "$download"
    verify pi "$PI_SHA256"
    npm install --global --ignore-scripts --prefix /usr/local --cache "$scratch/npm" "$download"
fi

if wanted CURSOR_AGENT; then
    fetch "https://downloads.cursor.com/lab/$CURSOR_AGENT_VERSION/linux/$arch/agent-cli-package.tar.gz" "$CURSOR_AGENT_SHA256"
    mkdir /opt/agents/cursor
    tar -xzf "$download" --no-same-owner --strip-components 1 -C /opt/agents/cursor
    ln -s ../cursor/cursor-agent /opt/agents/bin/
    ln -s /opt/agents/bin/cursor-agent /usr/local/bin/
fi

if wanted HERDR; then
    fetch "https://github.com/herdrdev/herdr/releases/download/v$HERDR_VERSION/herdr-linux-$(uname -m)" "$HERDR_SHA256"
    install "$download" /usr/local/bin/herdr
elif [[ -n ${HERDR_CRATE-} ]]; then
    # Cargo checks each crate against the registry's checksum.
    export HOME=$scratch MAMBA_ROOT_PREFIX=$scratch/mamba CARGO_HTTP_CAINFO=/etc/ssl/certs/ca-certificates.crt
    micromamba create --yes --ssl-verify "$CARGO_HTTP_CAINFO" --prefix "$scratch/rust" --channel conda-forge rust
    micromamba run --prefix "$scratch/rust" \
        cargo install --quiet --locked --no-track --root /usr/local "herdr@$HERDR_CRATE"
fi
