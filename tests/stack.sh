#!/usr/bin/env bash
# Runs the quickstart as a new user would, in a copy of the checkout with a home, a project name
# and a port of its own, and checks what that user is promised.
set -euo pipefail
cd "$(dirname "$0")/.."

scratch=$(mktemp -d)
export COMPOSE_PROJECT_NAME=arq-stack-test-$$ ARQ_SANDBOX_NAME=arq-stack-test-$$-sandbox ARQ_PORT=0
export RUSTUP_HOME=${RUSTUP_HOME:-$HOME/.rustup} DOCKER_CONFIG=${DOCKER_CONFIG:-$HOME/.docker}
export HOME=$scratch/home
passed=0

# Images lose their tags and keep their layers, which are the next run's cache.
clean_up() {
    local label=label=com.docker.compose.project=$COMPOSE_PROJECT_NAME
    docker ps -aq --filter "$label" | xargs -r docker rm -fv
    docker volume ls -q --filter "$label" | xargs -r docker volume rm
    docker network ls -q --filter "$label" | xargs -r docker network rm
    docker images --format '{{.Repository}}' | sed -n "/^${COMPOSE_PROJECT_NAME}[-_]/p" | xargs -r docker rmi --no-prune
    rm -rf "$scratch"
} >/dev/null
trap clean_up EXIT

# expect CLAIM WANTED GOT
expect() {
    [[ $3 == *"$2"* ]] || { printf 'stack: %s: wanted "%s" in:\n%s\n' "$1" "$2" "$3" >&2 && exit 1; }
    echo "stack: $1 ... ok"
    passed=$((passed + 1))
}

runner() { timeout 120 ssh -F "$HOME/.ssh/config" "$@"; }

mkdir -p "$scratch/clone" "$HOME/.ssh"
git ls-files -z --cached --others --exclude-standard | tar --null -T - -c | tar -x -C "$scratch/clone"
cd "$scratch/clone"
sed -i "s/\"agent-sandbox\"/\"$ARQ_SANDBOX_NAME\"/" config/gateway.toml
((EUID != 0)) || chown 4242:4242 test-workspace
printf 'Host mine\n    HostName example.com\n' >"$HOME/.ssh/config"

scripts/quickstart.sh 'echo out; exit 7' >"$scratch/out" </dev/null && status=0 || status=$?
expect "quickstart gives the command's output and status" "[out 7]" "[$(<"$scratch/out") $status]"

session=$(printf '%s\n' 'create hello.py print("Hello", 6 * 7)' 'read hello.py' 'python3 hello.py' exit | runner -tt arq-runner)
expect "the demo agent writes and runs a file" "Hello 42" "$session"
expect "the file is the host user's" "[$(stat -c %u test-workspace)]" "[$(stat -c %u test-workspace/hello.py)]"
expect "commands run as dev in the workspace" "dev /workspace" "$(runner -n arq-runner 'id -un; pwd' | xargs)"

before=$(cat "$HOME"/.ssh/* config/keys/dev | sha256sum)
scripts/setup-ssh.sh
expect "a second set-up changes nothing" "$before" "$(cat "$HOME"/.ssh/* config/keys/dev | sha256sum)"
expect "the user's own config is intact" "[Host mine HostName example.com]" "[$(grep -v ^Include "$HOME/.ssh/config" | xargs)]"

port=$(runner -G arq-runner </dev/null | sed -n 's/^port //p')
cat >"$scratch/by-hand" <<CONFIG
Host arq-runner
    HostName localhost
    Port $port
    User dev
    IdentityFile $HOME/.ssh/arqbound_test_key
    RequestTTY yes
    StrictHostKeyChecking no
    UserKnownHostsFile /dev/null
CONFIG
expect "a hand-written entry works" "Linux" "$(runner -n -F "$scratch/by-hand" arq-runner uname 2>&1)"

echo "$passed passed, 0 failed"
