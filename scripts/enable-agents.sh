#!/usr/bin/env bash
# Builds the agents' image and adds the profiles in config/profiles to the compose stack.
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
Usage: scripts/enable-agents.sh [--build-arg NAME=VALUE]...

Builds the image arq/agents, adds the profiles claude, claude-sub, codex and tmp to the stack's
config, starts the stack and runs scripts/setup-ssh.sh. Options go to `docker build`; docs/agents.md
lists the build arguments.

The profiles go into config/local.toml, a copy of gateway.toml that git ignores and that the stack
reads from then on. A profile or skeleton that is already there is kept as it is.
USAGE
}

has_profile() {
    grep -qE "^[[:space:]]*\[profiles\.\"?$1\"?[].]" "$config_file"
}

use_local_config() {
    [[ $config_file == "$config_dir/gateway.toml" ]] || return 0
    [[ -z ${ARQ_CONFIG_FILE-} ]] || die "ARQ_CONFIG_FILE is set to gateway.toml in the environment; unset it"
    config_file=$config_dir/local.toml
    if [[ ! -e $config_file ]]; then
        sed '/^# scripts\/enable-agents.sh /d' "$config_dir/gateway.toml" >"$config_file"
    fi
    [[ ! -s .env || -z $(tail -c 1 .env) ]] || echo >>.env
    echo ARQ_CONFIG_FILE=local.toml >>.env
    say "the stack now reads $config_file, and no longer gateway.toml"
}

add_profile() {
    local name=$1 skeleton
    use_local_config
    # An earlier local.toml may have it.
    if has_profile "$name"; then return; fi
    skeleton=$(sed -n 's/^skeleton = "\(.*\)"$/\1/p' "config/profiles/$name.toml")
    if [[ ! -e $config_dir/$skeleton ]]; then
        mkdir -p "$config_dir/skeletons"
        cp -R "config/$skeleton" "$config_dir/skeletons/"
    fi
    printf '\n%s\n' "$(sed "s|\"arq/agents\"|\"$image\"|" "config/profiles/$name.toml")" >>"$config_file"
    say "added the profile $name"
}

case ${1-} in
-h | --help)
    usage
    exit
    ;;
'' | -*) ;;
*)
    say "unexpected argument '$1'"
    usage >&2
    exit 2
    ;;
esac

open_stack
say "building the agents' image; the first build takes a few minutes"
image=$(
    ARQ_AGENTS_IMAGE=$(setting ARQ_AGENTS_IMAGE) ARQ_DEBIAN_IMAGE=$(setting ARQ_DEBIAN_IMAGE) \
    ARQ_BUILD_NETWORK=$(setting ARQ_BUILD_NETWORK) sandbox/agents/build.sh "$@"
) || die "the image did not build; the cause is above"

for file in config/profiles/*.toml; do
    name=$(basename "$file" .toml)
    has_profile "$name" || add_profile "$name"
done

start_stack
# A gateway that Compose left running has yet to read the config. The signal is sent from inside,
# because Docker stops restarting a container once `docker kill` has sent it any signal.
compose exec -T gateway sh -c 'kill -HUP 1'
scripts/setup-ssh.sh </dev/null >&2
docker exec "$(container_of gateway)" arq-gateway check >&2 || die "the gateway's check failed; the cause is above"
say "done; try: ssh tmp@arq-runner"
say "for Claude Code: ssh -T arq@arq-runner secret set anthropic <key.txt, then ssh claude@arq-runner"
