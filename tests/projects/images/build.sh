#!/usr/bin/env bash
# Prints the name of an image for the sample projects, building it first if its sources have changed.
#
# Usage: build.sh NAME, for the file NAME.Dockerfile
set -euo pipefail
cd "$(dirname "$0")"

name=${1:?name an image}
if [[ $name == editor || $name == herdr ]]; then
    base=AGENTS=$(../../suite/agents/build.sh)
else
    base=DEBIAN=$(../../../scripts/base-images.sh debian)
fi
image=arq-tests-$name:$(cat "$name".* - <<<"$base" | sha256sum | cut -c1-12)
if ! docker image inspect "$image" >/dev/null 2>&1; then
    docker build --force-rm --network "$(../../../scripts/base-images.sh network)" --build-arg "$base" \
        --file "$name.Dockerfile" --tag "$image" . >&2
fi
echo "$image"
