# shellcheck shell=bash
# Progress and failure messages, on stderr so that stdout carries only a script's result.

say() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
}

die() {
    say "$@"
    exit 1
}

# need PROGRAM REMEDY
need() {
    command -v "$1" >/dev/null || die "$1 is not installed; $2"
}
