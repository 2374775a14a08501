# shellcheck shell=bash
# Builds, starts and queries the compose stack. Needs report.sh and engine.sh, and the repository's
# root as the working folder.

GATEWAY_START_SECONDS=30
# With the containerd image store, an attestation gives each build a new id, and its containers are replaced.
export BUILDX_NO_DEFAULT_ATTESTATIONS=1

# setting NAME [DEFAULT]: the value that Compose will see, from the environment or else from .env.
setting() {
    local value=${!1-}
    if [[ -z $value && -f .env ]]; then
        value=$(sed -nE "s/^(export +)?$1=[\"']?([^\"'#]*[^\"'#[:space:]]).*/\2/p" .env | tail -n 1)
    fi
    printf '%s\n' "${value:-${2-}}"
}

# Checks the engine and the settings, and sets $compose_command, $config_dir and $config_file.
open_stack() {
    local port workspace
    need_engine
    [[ $(docker info --format '{{.DockerRootDir}}') != /var/snap/* ]] ||
        die "the snap of Docker cannot start a container with no-new-privileges; install Docker from a .deb"
    if docker compose version >/dev/null 2>&1; then
        compose_command=(docker compose)
    else
        need docker-compose "see https://docs.docker.com/compose/install/"
        compose_command=(docker-compose)
    fi

    port=$(setting ARQ_PORT 2222)
    [[ $port =~ ^(0|[1-9][0-9]{0,4})$ && $port -le 65535 ]] ||
        die "ARQ_PORT must be a number from 0 to 65535, but is '$port'"
    config_dir=$(setting ARQ_CONFIG_DIR ./config)
    config_file=$config_dir/$(setting ARQ_CONFIG_FILE gateway.toml)
    [[ -f $config_file ]] || die "$config_file does not exist; check ARQ_CONFIG_DIR and ARQ_CONFIG_FILE"
    # The engine would create a missing one, as root's.
    workspace=$(setting ARQ_WORKSPACE ./test-workspace)
    [[ -d $workspace ]] || die "the workspace $workspace is not a folder; create it, or check ARQ_WORKSPACE"
}

# Stdin and stdout are kept for the user's SSH session.
compose() {
    "${compose_command[@]}" "$@" </dev/null >&2
}

# Prints the id of a service's container, if it has one.
container_of() {
    "${compose_command[@]}" ps -q "$1" </dev/null
}

gateway_answers() {
    local gateway
    gateway=$(container_of gateway)
    [[ -n $gateway ]] && docker exec "$gateway" arq-gateway health --address 127.0.0.1:2222 >/dev/null 2>&1
}

# choose_base VARIABLE KIND: an image that the user named is kept. A stand-in is noted in .env, so
# that Compose finds it when run by hand.
choose_base() {
    local current image others
    current=$(setting "$1")
    [[ -z $current || $current == arq/standin-* ]] || return 0
    image=$(scripts/base-images.sh "$2") || exit
    export "$1=$image"
    [[ $image != "$current" && $current$image == arq/standin-* ]] || return 0

    others=$(grep -sv "^$1=arq/standin-" .env || true)
    {
        [[ -z $others ]] || printf '%s\n' "$others"
        [[ $image != arq/standin-* ]] || printf '%s=%s\n' "$1" "$image"
    } >.env
}

check_sandbox_name() {
    local name holder
    name=$(setting ARQ_SANDBOX_NAME agent-sandbox)
    if [[ $name != agent-sandbox ]] && ! grep -qF "\"$name\"" "$config_file"; then
        die "ARQ_SANDBOX_NAME is '$name', but no profile in $config_file has container = \"$name\""
    fi
    holder=$(docker container inspect --format '{{.Id}}' "$name" 2>/dev/null) || return 0
    [[ $(docker container inspect --format '{{.State.Running}}' "$name") == true ]] || return 0
    [[ $holder == "$(container_of agent-sandbox)" ]] ||
        die "a container named $name already runs outside this stack; take its stack down, or set ARQ_SANDBOX_NAME and change gateway.toml to match"
}

await_gateway() {
    local deadline=$((SECONDS + GATEWAY_START_SECONDS)) state
    until gateway_answers; do
        state=$(docker container inspect --format '{{.State.Status}}' "$(container_of gateway)" 2>/dev/null || true)
        if [[ $state != running ]] || ((SECONDS >= deadline)); then
            compose logs --no-color --tail 10 gateway
            die "the gateway did not start; its log is above"
        fi
        sleep 0.3
    done
}

start_stack() {
    check_sandbox_name
    choose_base ARQ_DEBIAN_IMAGE debian
    choose_base ARQ_UBUNTU_IMAGE ubuntu
    choose_base ARQ_RUST_IMAGE rust
    if [[ -z $(setting ARQ_BUILD_NETWORK) ]]; then
        ARQ_BUILD_NETWORK=$(scripts/base-images.sh network 2>/dev/null) || ARQ_BUILD_NETWORK=default
        export ARQ_BUILD_NETWORK
    fi

    say "building the images; the first build compiles the gateway and takes several minutes"
    compose build || die "the images did not build; the cause is above"
    compose up -d || die "the stack did not start; if port $(setting ARQ_PORT 2222) is taken, choose another with ARQ_PORT"
    await_gateway
}
