#!/usr/bin/env bash
# Packs the gateway as a .deb and a tarball, and prints their paths.
set -euo pipefail
umask 022

usage() {
    cat <<'TEXT'
Usage: scripts/package.sh [OUT_DIR]

Writes a .deb and a tarball for this machine's architecture to OUT_DIR (default: target/packages).

  ARQ_GATEWAY     a binary to pack, in place of a release build
  ARQ_MAINTAINER  the .deb's maintainer, as "Name <address>"
  ARQ_GZIP_LEVEL  from 1 to 9 (the default)
TEXT
}

die() {
    echo "package.sh: $*" >&2
    exit 1
}

case ${1-} in
-h | --help) usage && exit ;;
-*) usage >&2 && exit 2 ;;
esac
(($# <= 1)) || { usage >&2 && exit 2; }

root=$(cd "$(dirname "$0")/.." && pwd)
target=$(realpath -m "${CARGO_TARGET_DIR:-$root/target}")
out=$(realpath -m "${1:-$target/packages}")
level=${ARQ_GZIP_LEVEL:-9}
maintainer=${ARQ_MAINTAINER:-arq-gateway maintainers <maintainers@example.com>}

for tool in dpkg-deb dpkg-shlibdeps strip; do
    command -v "$tool" >/dev/null || die "$tool is missing: install Debian's dpkg-dev"
done
if [[ -n ${ARQ_GATEWAY-} ]]; then
    binary=$(realpath -m "$ARQ_GATEWAY")
    [[ -f $binary && -x $binary ]] || die "ARQ_GATEWAY names $binary, which is not a program"
else
    (cd "$root" && cargo build --release --locked -p arq-gateway --target-dir "$target")
    binary=$target/release/arq-gateway
fi
version=$("$binary" --version)
version=${version##* }
# One commit and one binary give the same bytes.
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git -C "$root" log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Fills a folder with all that goes under a prefix such as /usr, but for the unit.
stage() {
    mkdir -p "$1"/{bin,share/{man/man1,bash-completion/completions,fish/vendor_completions.d,zsh/site-functions}}
    strip -o "$1/bin/arq-gateway" "$binary"
    chmod 755 "$1/bin/arq-gateway"
    install -D "$root/packaging/setup.sh" "$1/libexec/arq-gateway/setup"
    "$binary" man "$1/share/man/man1" >/dev/null
    gzip -9n "$1"/share/man/man1/*.1
    "$binary" completions bash >"$1/share/bash-completion/completions/arq-gateway"
    "$binary" completions fish >"$1/share/fish/vendor_completions.d/arq-gateway.fish"
    "$binary" completions zsh >"$1/share/zsh/site-functions/_arq-gateway"
    install -D -m 644 -t "$1/share/doc/arq-gateway" "$root/README.md"
    install -D -m 644 -t "$1/share/doc/arq-gateway/docs" "$root"/docs/*.{md,svg}
}

pack_tarball() {
    local name tree=$work/tarball
    name=arq-gateway-$version-linux-$(uname -m)
    mkdir "$tree"
    cp -a "$work/prefix" "$tree/$name"
    mkdir -p "$tree/$name/lib/systemd/system"
    sed 's|/usr/bin/arq-gateway|/usr/local/bin/arq-gateway|' "$root/packaging/arq-gateway.service" \
        >"$tree/$name/lib/systemd/system/arq-gateway.service"
    tar -c -C "$tree" --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" "$name" |
        gzip -n "-$level" >"$out/$name.tar.gz"
    echo "$out/$name.tar.gz"
}

# dpkg-shlibdeps runs only in a source package, so it gets an empty one.
libraries() {
    mkdir -p "$work/source/debian"
    touch "$work/source/debian/control"
    (cd "$work/source" && dpkg-shlibdeps -O "$1" | sed 's/^shlibs:Depends=//')
}

pack_deb() {
    # To dpkg, `~` is what sorts a pre-release before its release.
    local tree=$work/deb version=${version/-/\~} architecture control depends script
    architecture=$(dpkg --print-architecture)
    mkdir -p "$tree/DEBIAN"
    cp -a "$work/prefix" "$tree/usr"
    depends=$(libraries "$tree/usr/bin/arq-gateway")
    mv "$tree"/usr/share/zsh/{site-functions,vendor-completions}
    install -D -m 644 -t "$tree/lib/systemd/system" "$root/packaging/arq-gateway.service"
    printf 'arq-gateway (%s) unstable; urgency=medium\n\n  * Version %s.\n\n -- %s  %s\n' \
        "$version" "$version" "$maintainer" "$(date -uR -d "@$SOURCE_DATE_EPOCH")" |
        gzip -9n >"$tree/usr/share/doc/arq-gateway/changelog.gz"

    control=$(<"$root/packaging/debian/control")
    control=${control/@VERSION@/"$version"}
    control=${control/@ARCHITECTURE@/"$architecture"}
    control=${control/@MAINTAINER@/"$maintainer"}
    control=${control/@SIZE@/"$(du -sk --apparent-size "$tree" | cut -f1)"}
    echo "${control/@LIBRARIES@/"$depends"}" >"$tree/DEBIAN/control"
    for script in postinst prerm postrm; do
        install "$root/packaging/debian/$script.sh" "$tree/DEBIAN/$script"
    done
    (cd "$tree" && find lib usr -type f | LC_ALL=C sort | xargs md5sum >DEBIAN/md5sums)

    local deb=$out/arq-gateway_${version}_$architecture.deb
    dpkg-deb --root-owner-group -Zgzip "-z$level" --build "$tree" "$deb" >/dev/null
    echo "$deb"
}

mkdir -p "$out"
stage "$work/prefix"
pack_deb
pack_tarball
