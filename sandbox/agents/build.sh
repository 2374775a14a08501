#!/usr/bin/env bash
# Builds the agents' image and prints its name. The engine's cache makes a second run quick.
#
# Usage: build.sh [OPTION...]    The options go to `docker build`.
# ARQ_AGENTS_IMAGE names the image, ARQ_DEBIAN_IMAGE its base, ARQ_BUILD_NETWORK the build's network.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"

image=${ARQ_AGENTS_IMAGE:-arq/agents}
base=${ARQ_DEBIAN_IMAGE:-$(../../scripts/base-images.sh debian)}
network=${ARQ_BUILD_NETWORK:-$(../../scripts/base-images.sh network)}
# With the containerd image store, an attestation would give each build a new id.
export BUILDX_NO_DEFAULT_ATTESTATIONS=1
docker build --force-rm --network "$network" --build-arg "DEBIAN_IMAGE=$base" --tag "$image" "$@" . >&2
echo "$image"
