#!/bin/sh
# Starts the reference sshd for the public key on stdin, and prints its host key.
set -eu

mkdir -p /run/sshd
cat >/etc/ssh/authorized_keys
ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/host_key
cat >/etc/ssh/sshd_config <<'CONFIG'
HostKey /etc/ssh/host_key
AuthorizedKeysFile /etc/ssh/authorized_keys
AuthenticationMethods publickey
AcceptEnv LANG LC_*
MaxStartups 200
MaxSessions 200
PrintMotd no
PrintLastLog no
Subsystem sftp internal-sftp
CONFIG
/usr/sbin/sshd
cat /etc/ssh/host_key.pub
