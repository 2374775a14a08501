#!/bin/sh
# Calls the API server as an administrator, at a fraction of kubectl's cost.
#
# Usage: api.sh PATH [CURL_OPTION...]
path=$1
shift
exec curl --fail-with-body --silent --show-error --max-time 10 --noproxy '*' --cacert /run/node/ca.crt \
    --cert /run/node/node.crt --key /run/node/node.key "$@" "https://127.0.0.1:6443$path"
