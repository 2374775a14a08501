#!/usr/bin/env bash
# Prints the path of the released gateway, building it first if need be.
#
# Usage: build.sh [--check]    With --check it only tells whether this clone has the released commit.
set -euo pipefail
cd "$(dirname "$0")/../../.."

RELEASED=469b4c2530c9db230127f5a6745c939268806761
CRATES=(gateway sandbox/guest sandbox/wire)

if ! git cat-file -e "$RELEASED^{commit}" 2>/dev/null; then
    echo "build.sh: the upgrade test cannot run: this clone lacks the released commit ${RELEASED:0:7}." \
        "Fetch its history, as with \`git fetch --unshallow\`." >&2
    exit 1
fi
[[ ${1-} != --check ]] || exit 0

target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
cache=$target/released-${RELEASED:0:7}
workspace=$cache/workspace

# Cargo reuses a compiled dependency only with the same version, profile and features. So the released
# sources join a workspace that has today's lock file and profiles, and an empty crate with the
# dependencies of each of today's crates.
lay_out() {
    local crate members=
    rm -rf "$workspace"
    mkdir -p "$workspace/released"
    git archive "$RELEASED" "${CRATES[@]}" config | tar -xm -C "$workspace/released"
    for crate in "${CRATES[@]}" sandbox/files tests; do
        mkdir -p "$workspace/today/$crate/src"
        touch "$workspace/today/$crate/src/lib.rs"
        awk '/^\[/ { skip = /^\[\[/ } !skip && !/^arq-/' "$crate/Cargo.toml" |
            sed 's/^name = "arq-/name = "today-/' >"$workspace/today/$crate/Cargo.toml"
        members+="\"today/$crate\", "
    done
    for crate in "${CRATES[@]}"; do members+="\"released/$crate\", "; done
    sed -e "s|^members = .*|members = [$members]|" -e 's/^version = .*/version = "0.1.0"/' \
        -e '/^arq-test/d' Cargo.toml >"$workspace/Cargo.toml"
    cp Cargo.lock "$workspace/"
}

mkdir -p "$cache"
exec 9>"$cache/lock"
flock 9
if [[ ! -x $cache/arq-gateway ]]; then
    echo "build.sh: building the released commit ${RELEASED:0:7}; this happens once" >&2
    lay_out
    # The build folder is shared, and the binary lands in another, so it replaces none under test.
    # There are no examples, but asking for them turns on the features that tests turn on.
    unset RUSTC_WORKSPACE_WRAPPER
    CARGO_INCREMENTAL=0 CARGO_BUILD_BUILD_DIR=$target cargo build --manifest-path "$workspace/Cargo.toml" \
        --target-dir "$workspace/target" --workspace --bin arq-gateway --examples >&2
    mv "$workspace/target/debug/arq-gateway" "$cache/"
    rm -rf "$workspace"
fi
echo "$cache/arq-gateway"
