#!/usr/bin/env bash
# Makes the database if there is none, and runs its arguments.
set -euo pipefail

chmod 00700 "$PGDATA"
mkdir -p /var/run/postgresql
if [[ ! -s $PGDATA/PG_VERSION ]]; then
    initdb --username postgres --auth scram-sha-256 --pwfile <(echo "$POSTGRES_PASSWORD")
fi
exec "$@"
