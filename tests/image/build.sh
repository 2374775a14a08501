#!/usr/bin/env bash
# Prints the name of the test image, building it first if its sources have changed.
set -euo pipefail
cd "$(dirname "$0")"

image=arq-tests:$(cat Dockerfile start-sshd.sh | sha256sum | cut -c1-12)
if ! docker image inspect "$image" >/dev/null 2>&1; then
    base=$(../../scripts/base-images.sh debian)
    network=$(../../scripts/base-images.sh network)
    docker build --force-rm --network "$network" --build-arg "BASE=$base" --tag "$image" . >&2
fi
echo "$image"
