#!/bin/sh
set -e

# The state holds the host key that clients have pinned, and the name by which sandboxes are found.
if [ "$1" = purge ]; then
    rm -f /etc/systemd/system/multi-user.target.wants/arq-gateway.service
    echo "Kept /etc/arq, /var/lib/arq, the user arq and all sandboxes."
fi
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
fi
