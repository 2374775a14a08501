#!/usr/bin/env bash
# Prints the name of a new image like gateway/Dockerfile's, around the binary under test.
# The janitor of ARQ_TEST_RUN removes it.
set -euo pipefail
root=$(dirname "$0")/../..

binary=${ARQ_GATEWAY:-${CARGO_TARGET_DIR:-$root/target}/debug/arq-gateway}
image=arq-tests-gateway:${ARQ_TEST_RUN:?}
base=$("$root/scripts/base-images.sh" debian)

container=$(docker create --label "arq-test-run=$ARQ_TEST_RUN" --env ARQ_CONFIG=/etc/arq/gateway.toml \
    --entrypoint arq-gateway "$base" serve)
docker cp --follow-link "$binary" "$container:/usr/local/bin/arq-gateway" >&2
docker commit "$container" "$image" >/dev/null
docker rm "$container" >/dev/null
echo "$image"
