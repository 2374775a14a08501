#!/usr/bin/env bash
# Runs one target of fuzz/ under libFuzzer, on stable Rust. It needs a C++ compiler.
set -euo pipefail
cd "$(dirname "$0")/.."

target=${1-} seconds=${2:-60}
if [[ ! -f fuzz/targets/$target.rs || ! $seconds =~ ^[1-9][0-9]*$ ]]; then
    targets=$(basename -s .rs fuzz/targets/*.rs | xargs)
    echo "Usage: scripts/fuzz.sh TARGET [SECONDS], where TARGET is one of: $targets" >&2
    exit 2
fi

host=$(rustc --print host-tuple)
flags=(--cfg fuzzing -Cdebug-assertions -Cpasses=sancov-module)
flags+=(-Cllvm-args=-sanitizer-coverage-{level=4,inline-8bit-counters,pc-table,trace-compares})
RUSTFLAGS=${flags[*]} cargo build --locked --release --manifest-path fuzz/Cargo.toml \
    --target-dir target/fuzz --target "$host" --bin "$target"
mkdir -p "target/fuzz/corpus/$target"
exec "target/fuzz/$host/release/$target" -max_total_time="$seconds" \
    -artifact_prefix=target/fuzz/ "target/fuzz/corpus/$target"
