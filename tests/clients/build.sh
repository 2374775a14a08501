#!/usr/bin/env bash
# Prints the name of the clients' test image, building it first if its sources have changed.
set -euo pipefail
cd "$(dirname "$0")"

base=$(../image/build.sh)
image=arq-tests-clients:$(cat Dockerfile - <<<"$base" | sha256sum | cut -c1-12)
if ! docker image inspect "$image" >/dev/null 2>&1; then
    network=$(../../scripts/base-images.sh network)
    docker build --force-rm --network "$network" --build-arg "BASE=$base" --tag "$image" - \
        <Dockerfile >&2
fi
echo "$image"
