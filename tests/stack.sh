#!/usr/bin/env bash
# Runs the quickstart as a new user would, in a copy of the checkout with a home, a project name
# and a port of its own, and checks what that user is promised.
#
# ARQ_GATEWAY names a binary to put in the gateway's image, which spares compiling it there.
set -euo pipefail
cd "$(dirname "$0")/.."

scratch=$(mktemp -d)
export COMPOSE_PROJECT_NAME=arq-stack-test-$$ ARQ_SANDBOX_NAME=arq-stack-test-$$-sandbox ARQ_PORT=0
export RUSTUP_HOME=${RUSTUP_HOME:-$HOME/.rustup} DOCKER_CONFIG=${DOCKER_CONFIG:-$HOME/.docker}
export HOME=$scratch/home ARQ_AGENTS_IMAGE=$COMPOSE_PROJECT_NAME-agents
export ARQ_BUILD_PROFILE=${ARQ_BUILD_PROFILE:-unoptimised}
passed=0

# Images lose their tags and keep their layers, which are the next run's cache.
clean_up() {
    local label=label=com.docker.compose.project=$COMPOSE_PROJECT_NAME
    local sandboxes=label=arq.instance=$COMPOSE_PROJECT_NAME filter
    for filter in "$label" "$sandboxes"; do
        docker ps -aq --filter "$filter" | xargs -r docker rm -fv
        docker volume ls -q --filter "$filter" | xargs -r docker volume rm
    done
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
if [[ -n ${ARQ_GATEWAY-} ]]; then
    cp "$ARQ_GATEWAY" "$scratch/clone/gateway/prebuilt"
    sed -i -e '/ AS plan$/,/ AS build$/{/ AS build$/!d}' \
        -e '/^ARG PROFILE/,/&& mv /c COPY gateway/prebuilt /arq-gateway' "$scratch/clone/gateway/Dockerfile"
fi
cd "$scratch/clone"
sed -i "s/\"agent-sandbox\"/\"$ARQ_SANDBOX_NAME\"/" config/gateway.toml
sed -i "1i instance = \"$COMPOSE_PROJECT_NAME\"" config/gateway.toml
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

shipped=$(sha256sum config/gateway.toml config/profiles/*)
scripts/enable-agents.sh
expect "enabling the agents changes no shipped file" "$shipped" "$(sha256sum config/gateway.toml config/profiles/*)"
expect "the claude profile has Claude Code" "(Claude Code)" "$(runner -n claude.a@arq-runner claude --version)"
expect "its link is a socket, with no setting" '"kind":"socket"' "$(runner -n arq@arq-runner inspect claude.a --json | tr -d ' \n')"
expect "the codex profile has Codex" "codex-cli" "$(runner -n codex.a@arq-runner codex --version)"
expect "the tmp profile has its skeleton" "tmp@example.com" "$(runner -n tmp@arq-runner git config user.email)"
expect "the claude-sub profile has its skeleton" "claude@example.com" "$(runner -n claude-sub@arq-runner git config user.email)"
expect "an agent without its key is told how to set it" "secret set" "$(runner -n -tt claude.a@arq-runner 2>&1)"
echo not-a-real-key | runner -T arq@arq-runner secret set anthropic
expect "a user's secret is kept" "anthropic" "$(runner -n arq@arq-runner secret ls)"

runner -n claude.a@arq-runner 'echo previewed >index.html; setsid python3 -m http.server 8000 </dev/null >/dev/null 2>&1 &'
url=$(runner -n arq@arq-runner preview claude.a 8000 --wait 30s)
authority=${url#http://}
# -W opens the same channel as -L, and needs no free port.
page=$({ printf 'GET / HTTP/1.1\r\nHost: %s\r\nConnection: close\r\n\r\n' "${authority%/}" && sleep 2; } |
    runner -W 127.0.0.1:2280 arq@arq-runner)
expect "a preview is served through ssh" "previewed" "$page"

# The gateway's container sees none of these paths.
host="$scratch/on the, host"
mkdir -p "$host/dev/private"
chmod 777 "$host/dev"
echo from-the-host >"$host/dev/note"
touch "$host/dev/private/key"
cat >>config/local.toml <<CONFIG

[profiles.mounted]
image = "$ARQ_AGENTS_IMAGE"
mounts = [
  { source = "$host/{user}", target = "/workspace", mode = "rw" },
  { target = "/workspace/private", mode = "hidden" },
]

[profiles.missing]
image = "$ARQ_AGENTS_IMAGE"
mounts = [{ source = "$host/absent/{user}", target = "/data" }]
CONFIG
before=$(sha256sum config/local.toml .env)
scripts/enable-agents.sh
expect "enabling the agents again keeps the operator's changes" "$before" "$(sha256sum config/local.toml .env)"
expect "a sandbox reads a host folder" "from-the-host" "$(runner -n mounted@arq-runner 'echo from-inside >reply; cat note')"
expect "a sandbox writes a host folder" "from-inside" "$(<"$host/dev/reply")"
expect "a hidden folder shows nothing" "[]" "[$(runner -n mounted@arq-runner 'ls -A private 2>/dev/null')]"
runner -n missing@arq-runner true 2>"$scratch/out" && status=0 || status=$?
expect "a missing source is refused" "[125]" "[$status]"
expect "the refusal names the source" "$host/absent" "$(<"$scratch/out")"
expect "a missing source is not created" "[dev]" "[$(ls "$host")]"

# Last, because the restarted gateway has another port.
gateway=$(docker ps -q --filter "label=com.docker.compose.project=$COMPOSE_PROJECT_NAME" --filter label=com.docker.compose.service=gateway)
docker exec "$gateway" sh -c 'kill -TERM 1' || true
for _ in {1..60}; do
    restarts=$(docker inspect --format '{{.RestartCount}} {{.State.Status}}' "$gateway")
    [[ $restarts != "1 running" ]] || break
    sleep 0.5
done
expect "a gateway that was reloaded is restarted when it ends" "[1 running]" "[$restarts]"

echo "$passed passed, 0 failed"
