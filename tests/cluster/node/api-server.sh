#!/usr/bin/env bash
# Kills the API server and keeps it away, or lets it come back and waits until it is ready.
#
# Usage: api-server.sh stop | start
set -euo pipefail
cd /run/node

case ${1-} in
stop)
    touch kube-apiserver.held
    kill -KILL "$(<kube-apiserver.pid)"
    ;;
start)
    rm -f kube-apiserver.held
    until api.sh /readyz >/dev/null 2>&1; do sleep 0.2; done
    ;;
*) echo "usage: api-server.sh stop | start" >&2 && exit 2 ;;
esac
