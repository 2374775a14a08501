#!/usr/bin/env bash
# Builds the gateway and its guest for arm64, and prints the path of a script that runs it emulated.
set -euo pipefail
cd "$(dirname "$0")/../.."

emulator=$(tests/engines/root.sh engines)/usr/bin/qemu-aarch64
root=$(tests/engines/root.sh arm64)
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")/arm64
mkdir -p "$target"
cargo fetch --locked

ARQ_ENGINE_ROOT=$root unshare --mount --net tests/engines/enter.sh "$PWD:$target:${CARGO_HOME:-$HOME/.cargo}" \
    env --chdir "$PWD" CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc CARGO_INCREMENTAL=0 \
    cargo build --frozen -p arq-gateway --target aarch64-unknown-linux-gnu --target-dir "$target" >&2

printf '#!/usr/bin/env bash\nexec %q -L %q %q "$@"\n' "$emulator" "$root/usr/aarch64-linux-gnu" \
    "$target/aarch64-unknown-linux-gnu/debug/arq-gateway" >"$target/arq-gateway"
chmod +x "$target/arq-gateway"
echo "$target/arq-gateway"
