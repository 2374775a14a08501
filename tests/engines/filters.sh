#!/usr/bin/env bash
# Prints the test runner's arguments for an engine's row in docs/operations.md.
#
# Usage: filters.sh ENGINE
set -euo pipefail

conformance=::sandbox::
# These reach the engine through a proxy of its Unix socket.
local_only=(--skip files_outlast_an_engine_outage)
# These are about what only Docker has: its runtime for each container, its builders, the anonymous volumes that
# version 1 left there, its lock on volumes, and its trust in every registry on loopback.
docker_only=(--skip every_helper_has_the_profiles_runtime
    --skip an_engine_without_buildkit --skip anonymous_volumes_ --skip volumes_are_empty_by
    --skip sandboxes::registries::a_private_)

case ${1:?name an engine} in
gvisor)
    echo "$conformance" sandboxes::gvisor sandboxes::lifecycle egress::allowlist \
        egress::credentials checkpoints::turns agents::prompts past_its_disk tmp_counts
    ;;
podman)
    echo "$conformance" ::guest::docker with_engine::sandboxes:: egress::allowlist checkpoints::turns \
        team::disk agents::prompts "${docker_only[@]}"
    ;;
podman-v2) echo "$conformance" sandboxes::resources ;;
rootless-v2)
    echo "$conformance" sandboxes::{lifecycle,resources,hardening} follows_its_sandbox_with_its_data \
        a_service_has_its_limits "${local_only[@]}"
    ;;
docker-xfs) echo disk::a_quota_ past_its_disk towards_disk towards_the_sandboxs_disk ;;
# Under emulation, it takes over a test's minute to start a sandbox with a service.
podman-xfs) echo disk::a_quota_ past_its_disk towards_disk ;;
# Its engine has no cgroups, and so cannot pause.
arm64) echo "$conformance" sandboxes::lifecycle --skip paused_container ;;
*) echo "$conformance" with_engine::sandboxes:: ;;
esac
