#!/usr/bin/env bash
# Prints the name of a test image, building it first if its sources have changed.
#
# Usage: build.sh [debian | busybox]
set -euo pipefail
cd "$(dirname "$0")"

sources=(Dockerfile start-sshd.sh)
if [[ ${1-} == busybox ]]; then sources=(busybox.Dockerfile); fi

image=arq-tests:$(cat "${sources[@]}" | sha256sum | cut -c1-12)
if ! docker image inspect "$image" >/dev/null 2>&1; then
    base=$(../../scripts/base-images.sh debian)
    network=$(../../scripts/base-images.sh network)
    docker build --force-rm --network "$network" --build-arg "BASE=$base" \
        --file "${sources[0]}" --tag "$image" . >&2
fi
echo "$image"
