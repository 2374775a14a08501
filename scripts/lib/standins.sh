# shellcheck shell=bash
# Bootstraps stand-ins for the base images from Debian's packages, for machines that reach no
# image registry. Needs report.sh, and a scratch folder in $scratch.

STANDIN_SUITE=bookworm
STANDIN_DEBIAN=arq/standin-debian:$STANDIN_SUITE

# Runs a noisy step, and shows its output only if it fails.
quietly() {
    local log=${scratch:?}/step.log
    "$@" >"$log" 2>&1 && return
    tail -n 30 "$log" >&2
    return 1
}

as_root() {
    if [[ $EUID -eq 0 ]]; then "$@"; else sudo "$@"; fi
}

install_mmdebstrap() {
    command -v mmdebstrap >/dev/null && return
    command -v apt-get >/dev/null ||
        die "stand-in images need mmdebstrap, and this machine has no apt-get to install it; give Docker access to a registry"
    say "installing mmdebstrap"
    # A third-party source that does not answer fails the update but not the install.
    as_root apt-get update >/dev/null 2>&1 || true
    quietly as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        -o DPkg::Lock::Timeout=300 mmdebstrap debian-archive-keyring ||
        die "could not install mmdebstrap; install it as root and run this again"
}

bootstrap_debian() {
    local bundle=${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}
    local options=(--variant=minbase --include=ca-certificates
        --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/doc/*'
        --dpkgopt=force-unsafe-io)
    install_mmdebstrap

    # A machine without a registry often reaches packages through a cache with a private CA.
    if [[ -r $bundle ]]; then
        options+=(--customize-hook="upload '$bundle' /usr/local/share/ca-certificates/host.crt"
            --customize-hook="upload '$bundle' /etc/ssl/certs/ca-certificates.crt")
    fi
    quietly mmdebstrap "${options[@]}" "$STANDIN_SUITE" "$scratch/root.tar" \
        ${ARQ_DEBIAN_MIRROR:+"$ARQ_DEBIAN_MIRROR"} ||
        die "mmdebstrap failed; if Debian's mirror is out of reach, name another in ARQ_DEBIAN_MIRROR"
    quietly docker import \
        --change 'ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' \
        --change 'CMD ["bash"]' "$scratch/root.tar" "$1" || die "could not import $1"
    rm -f "$scratch/root.tar"
}

# Debian, with the one trait of Ubuntu's image that a Dockerfile must cope with: UID 1000 is taken.
bootstrap_ubuntu() {
    quietly docker build --force-rm --network none --tag "$1" - <<DOCKERFILE || die "could not build $1"
FROM $STANDIN_DEBIAN
RUN useradd --uid 1000 --create-home --shell /bin/bash ubuntu
DOCKERFILE
}

# bootstrap_rust NAME NETWORK: Debian, a C compiler and a copy of this machine's toolchain.
bootstrap_rust() {
    local sysroot
    sysroot=$(rustc --print sysroot)
    [[ -x $sysroot/bin/cargo && -f $sysroot/lib/rustlib/components ]] ||
        die "the Rust toolchain in $sysroot is not self-contained; install one with rustup"
    cat >"$scratch/Dockerfile" <<DOCKERFILE
FROM $STANDIN_DEBIAN
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*
ENV CARGO_HOME=/usr/local/cargo PATH=/opt/rust/bin:\$PATH
COPY . /opt/rust/
DOCKERFILE
    tar -cf "$scratch/context.tar" -C "$scratch" Dockerfile -C "$sysroot" bin/cargo bin/rustc lib ||
        die "could not copy the Rust toolchain from $sysroot"
    quietly docker build --force-rm --network "$2" --tag "$1" - <"$scratch/context.tar" ||
        die "could not build $1"
}
