#!/usr/bin/env bash
# Prints the name of one of the node's images, building it first if its sources have changed.
#
# Usage: build.sh [node | pause]
set -euo pipefail
cd "$(dirname "$0")/node"

stage=${1:-node}
image=arq-tests-$stage:$(find . -type f | LC_ALL=C sort | xargs sha256sum | sha256sum | cut -c1-12)
if ! docker image inspect "$image" >/dev/null 2>&1; then
    base=$(../../../scripts/base-images.sh debian)
    network=$(../../../scripts/base-images.sh network)
    docker build --force-rm --network "$network" --build-arg "BASE=$base" \
        --target "$stage" --tag "$image" . >&2
fi
echo "$image"
