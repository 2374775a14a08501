#!/bin/bash
# A demo agent: a prompt with a few commands and no model behind it, to show a terminal program
# running in the sandbox.

PROMPT='agent> '

# Each shell line gets a shell of its own, which Ctrl-C can end whatever it is doing. The folder and
# the exported variables carry over in files under $1.
# shellcheck disable=SC2016
RUN_LINE='source "$1/exports" 2>/dev/null
trap "export -p >${1@Q}/exports; pwd >${1@Q}/folder" EXIT
eval "set --; $2"'

show_help() {
    cat <<'HELP'
  help               Show this list
  status             Show the Python, Node and OS versions
  create FILE TEXT   Write TEXT to FILE, exactly as typed
  read FILE          Print FILE
  exit [STATUS]      Leave (or press Ctrl-D)
Any other line runs as a shell command; `bash` opens a full shell. Ctrl-C stops a command.
HELP
}

show_status() {
    printf '%-8s%s\n' \
        Python: "$(python3 --version 2>/dev/null || echo 'not installed')" \
        Node: "$(node --version 2>/dev/null || echo 'not installed')" \
        OS: "$(sed -n 's/^PRETTY_NAME="\(.*\)"/\1/p' /etc/os-release) ($(uname -srm))" \
        User: "$(id)" \
        Folder: "$PWD"
}

complain() {
    printf 'agent: %s\n' "$*" >&2
    return 1
}

# Splits $1 into $file, which may be quoted, and the untouched $text that follows it.
split_file_and_text() {
    local pattern="^(\"([^\"]+)\"|'([^']+)'|([^[:space:]\"'][^[:space:]]*))([[:space:]](.*))?$"
    [[ $1 =~ $pattern ]] || return 1
    file=${BASH_REMATCH[2]}${BASH_REMATCH[3]}${BASH_REMATCH[4]}
    text=${BASH_REMATCH[6]}
    [[ $file != \~/* ]] || file=$HOME/${file:2}
}

create_file() {
    local file text problem
    split_file_and_text "$1" || complain "usage: create FILE TEXT" || return
    problem=$({ mkdir -p -- "$(dirname -- "$file")" && printf '%s' "${text:+$text$'\n'}" >"$file"; } 2>&1) ||
        complain "cannot create $file: ${problem##*: }" || return
    echo "Created $file"
}

read_file() {
    local file text
    split_file_and_text "$1" && [[ -z ${text//[[:space:]]/} ]] || complain "usage: read FILE" || return
    [[ -e $file ]] || complain "cannot read $file: no such file" || return
    [[ -f $file ]] || complain "cannot read $file: not a regular file" || return
    [[ -r $file ]] || complain "cannot read $file: permission denied" || return
    # awk ends the last line, which keeps the prompt off it.
    awk 1 <"$file"
}

run_in_shell() {
    local status=0
    bash -c "$RUN_LINE" bash "$state" "$1" || status=$?
    if [[ -s $state/folder ]]; then
        cd -- "$(<"$state/folder")" 2>/dev/null || true
    fi
    # A program that was killed may have left the terminal raw.
    [[ -z $terminal_modes ]] || stty "$terminal_modes"
    case $status in
    0) ;;
    130) echo ;;
    *) echo "[exit $status]" >&2 ;;
    esac
}

dispatch() {
    local verb rest
    [[ $1 =~ ^[[:space:]]*([^[:space:]]+)[[:space:]]*(.*)$ ]] || return 0
    verb=${BASH_REMATCH[1]} rest=${BASH_REMATCH[2]}
    history -s -- "$1"
    case $verb in
    help) show_help ;;
    status) show_status ;;
    create) create_file "$rest" ;;
    read) read_file "$rest" ;;
    exit)
        [[ $rest =~ ^([0-9]{0,3})[[:space:]]*$ ]] || complain "usage: exit [STATUS]" || return
        exit "${BASH_REMATCH[1]:-0}"
        ;;
    *) run_in_shell "$1" ;;
    esac
}

# Run in a subshell, which Ctrl-C ends: under a trap, `read -e` would keep the half-typed line.
read_line() {
    local line
    IFS= read -e -r -p "$PROMPT" line || [[ -n $line ]] || return
    printf '%s' "$line"
}

# The client may ask for a locale that this image lacks, which would break editing of non-ASCII text.
if [[ $(locale charmap 2>&1) != UTF-8 ]]; then
    unset "${!LC_@}"
    export LANG=C.UTF-8
fi

state=$(mktemp -d) || complain "cannot make a scratch folder; /tmp must be writable" || exit
terminal_modes=$(stty -g 2>/dev/null)
trap 'rm -rf "$state"' EXIT
trap : INT QUIT
# There is no job control here to resume a suspended command.
trap '' TSTP

echo "ArqBound Remote Exec demo agent (a shell script, not an AI) in $PWD"
echo "Type 'help' for its commands."
while true; do
    line=$(read_line)
    case $? in
    0) dispatch "$line" ;;
    130 | 131) echo ;;
    *)
        [[ -z $terminal_modes ]] || echo exit
        exit 0
        ;;
    esac
done
