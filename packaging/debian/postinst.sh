#!/bin/sh
set -e

[ "$1" = configure ] || exit 0

/usr/libexec/arq-gateway/setup
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
    # Only a service that is running is restarted.
    deb-systemd-invoke try-restart arq-gateway.service || true
fi
