#!/usr/bin/env bash
# Prints the name of the tests' copy of the agents' image, building it first if its sources have
# changed. The user's own arq/agents is left alone.
set -euo pipefail
cd "$(dirname "$0")/../../../sandbox/agents"

export ARQ_AGENTS_IMAGE
ARQ_AGENTS_IMAGE=arq-tests-agents:$(find . -type f -print0 | LC_ALL=C sort -z | xargs -0 cat | sha256sum | cut -c1-12)
docker image inspect "$ARQ_AGENTS_IMAGE" >/dev/null 2>&1 || ./build.sh >/dev/null
echo "$ARQ_AGENTS_IMAGE"
