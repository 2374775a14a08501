#!/usr/bin/env bash
# Copies images from the engine to the node, under the same names.
#
# Usage: load.sh NODE IMAGE...
set -euo pipefail

docker save "${@:2}" | docker exec --interactive "$1" ctr --namespace k8s.io images import - >/dev/null
