#!/usr/bin/env bash
# From a fresh clone to the sandbox: builds and starts the stack, sets up SSH, and connects.
set -euo pipefail

cd "$(dirname "${BASH_SOURCE[0]}")/.."
# shellcheck source=scripts/lib/report.sh
source scripts/lib/report.sh
# shellcheck source=scripts/lib/engine.sh
source scripts/lib/engine.sh
# shellcheck source=scripts/lib/stack.sh
source scripts/lib/stack.sh

usage() {
    cat <<'USAGE'
Usage: scripts/quickstart.sh [COMMAND]

Builds and starts the compose stack, runs scripts/setup-ssh.sh, then runs `ssh arq-runner [COMMAND]`
and exits with its status. Without COMMAND you get the demo agent. Progress goes to stderr.

Settings, from the environment or .env:
  ARQ_PORT, ARQ_BIND   Where the gateway listens on this machine (2222, 127.0.0.1)
  ARQ_WORKSPACE        The folder mounted at /workspace (./test-workspace)
docker-compose.yml shows the rest.
USAGE
}

case ${1-} in
-h | --help)
    usage
    exit
    ;;
-*)
    say "unknown option '$1'"
    usage >&2
    exit 2
    ;;
esac

need ssh "install OpenSSH's client"
open_stack
start_stack
scripts/setup-ssh.sh </dev/null >&2

# -F, because ssh finds its config through the password database and not through $HOME.
exec ssh -F "$HOME/.ssh/arqbound_config" arq-runner "$@"
