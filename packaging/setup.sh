#!/bin/sh
# Makes the service's user and folders. What exists is left as it is.
set -eu

if ! getent passwd arq >/dev/null; then
    getent group arq >/dev/null || groupadd --system arq
    useradd --system --gid arq --home-dir /var/lib/arq --shell /usr/sbin/nologin arq
fi

# With the setgid bit, the service can read what root writes here. It can change none of it.
[ -d /etc/arq ] || install -d -o root -g arq -m 2750 /etc/arq
[ -d /var/lib/arq ] || install -d -o arq -g arq -m 0700 /var/lib/arq

# Once there is a config, the user's groups are the operator's choice.
[ ! -e /etc/arq/gateway.toml ] || exit 0

if getent group docker >/dev/null; then
    usermod --append --groups docker arq
else
    echo "There is no group docker. Once Docker is installed: usermod -aG docker arq"
fi
cat <<'TEXT'
To start arq-gateway:
  sudo arq-gateway init /etc/arq --state-dir /var/lib/arq --image IMAGE --key FILE.pub
  sudo systemctl enable --now arq-gateway
TEXT
