#!/usr/bin/env bash
# Makes a key, authorizes it in the compose stack and adds the SSH host `arq-runner`.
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
Usage: scripts/setup-ssh.sh

Makes ~/.ssh/arqbound_test_key unless it exists, adds it to config/keys/dev, and writes the host
`arq-runner` to ~/.ssh/arqbound_config, which one Include line in ~/.ssh/config pulls in.
The host key is read from the gateway, so the stack is started if it is not running.
USAGE
}

make_key() {
    [[ ! -e $key && ! -L $key ]] || return 0
    [[ ! -e $key.pub ]] || die "$key.pub exists without its private key; restore that key or remove the file"
    ssh-keygen -q -t ed25519 -N '' -C arqbound-test-key -f "$key" </dev/null || die "could not make $key"
    say "made the key $key"
}

# The private key is asked first, as a .pub file beside it may be stale. One with a passphrase
# cannot be read unattended.
public_key() {
    local problem
    ssh-keygen -y -P '' -f "$key" 2>/dev/null && return
    problem=$(ssh-keygen -y -P '' -f "$key" 2>&1 | tr -d '\r' | tail -n 1 || true)
    [[ $problem == *passphrase* ]] || die "$key is not a usable private key (its mode must be 600): $problem"
    [[ -r $key.pub ]] || die "$key has a passphrase and no .pub file; run: ssh-keygen -y -f $key >$key.pub"
    cat "$key.pub"
}

authorize_key() {
    local file=$config_dir/keys/dev line blob
    line=$(public_key) || exit
    read -r _ blob _ <<<"$line"
    mkdir -p "$config_dir/keys"
    if [[ -f $file ]]; then
        awk -v blob="$blob" '!/^[ \t]*#/ && index($0, blob) { found = 1 } END { exit !found }' "$file" && return
        [[ -z $(tail -c 1 "$file") ]] || echo >>"$file"
    fi
    printf '%s\n' "$line" >>"$file"
    say "authorized it in $file"
}

write_host() {
    local gateway published address block pin
    gateway=$(container_of gateway)
    published=$(docker port "$gateway" 2222/tcp | sed -n 1p)
    address=${published%:*}
    address=${address//[][]/}
    case $address in
    0.0.0.0) address=127.0.0.1 ;;
    ::) address=::1 ;;
    esac

    pin=$(docker exec "$gateway" arq-gateway ssh-config --host arq-runner --only known-hosts) ||
        die "the gateway did not print its host key"
    block=$(docker exec "$gateway" arq-gateway ssh-config --host arq-runner --only config \
        --hostname "$address" --port "${published##*:}" --identity "$key" --known-hosts "$known_hosts") ||
        die "the gateway did not print its Host block"
    printf '%s\n' "$pin" >"$known_hosts"
    printf '%s\n' "# Written by scripts/setup-ssh.sh, which replaces it at each run." "$block" >"$host_config"
}

# The line goes first, as an Include below a Host line applies to that host alone. The file is
# rewritten in place, which keeps its mode and any symlink to it.
include_host() {
    local config=$ssh_dir/config line="Include \"$host_config\"" draft
    grep -qsF "$line" <(grep -sv '^[[:space:]]*#' "$config") && return
    [[ ! -e $config || -w $config ]] || die "$config is read-only; add this as its first line: $line"
    draft=$(mktemp "$config.XXXXXX")
    echo "$line" >"$draft"
    [[ ! -e $config ]] || cat "$config" >>"$draft"
    cat "$draft" >"$config" || die "could not write $config; its intended content is in $draft"
    rm "$draft"
    say "added an Include line to $config"
}

case $#:${1-} in
0:) ;;
1:-h | 1:--help)
    usage
    exit
    ;;
*)
    say "takes no arguments, but got '$*'"
    usage >&2
    exit 2
    ;;
esac

[[ ${HOME-} == /* && -d $HOME ]] || die "HOME must be the absolute path of a folder, but is '${HOME-}'"
ssh_dir=$HOME/.ssh
key=$ssh_dir/arqbound_test_key
host_config=$ssh_dir/arqbound_config
known_hosts=$ssh_dir/arqbound_known_hosts

need ssh-keygen "install OpenSSH's client"
open_stack
(
    umask 077
    mkdir -p "$ssh_dir"
    make_key
)
authorize_key
gateway_answers || start_stack
umask 077
write_host
include_host
say "ready: ssh arq-runner"
