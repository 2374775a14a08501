#!/usr/bin/env bash
# Prints the folder that holds the programs of Kubernetes, installing them first if need be.
set -euo pipefail
cd "$(dirname "$0")/../.."

packages=(kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34 etcd cni-plugins)
tools=$(realpath -m "${CARGO_TARGET_DIR:-target}/kubernetes-$(sha256sum <<<"${packages[*]}" | cut -c1-12)")

if [[ ! -e $tools/complete ]]; then
    if ! command -v micromamba >/dev/null; then
        echo "tools.sh: the test cluster's programs come from conda-forge: install micromamba, and run again" >&2
        exit 1
    fi
    echo "tools.sh: installing ${packages[*]}" >&2
    rm -rf "$tools"
    micromamba create --quiet --yes --prefix "$tools" --override-channels --channel conda-forge "${packages[@]}" >&2
    touch "$tools/complete"
fi
echo "$tools"
