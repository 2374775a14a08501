# shellcheck shell=sh
# Runs one session's program in a container, and tells the gateway what Docker's exec cannot.
#
# Arguments: MARK WORKDIR SIZE MODE. SIZE is empty without a terminal. The program's words come
# quoted in ARQ_WORDS, where `pgrep -f` does not find them, and terminal settings in ARQ_STTY.
# A note to the gateway is the byte 0367, MARK, a text and ";". The first gives the process ids or
# what went wrong. The last gives the exit status, after the program's last byte.

arq_mark=$1 arq_workdir=$2 arq_size=$3 arq_mode=$4 arq_stty=${ARQ_STTY-}
eval "set -- ${ARQ_WORDS-}"
unset ARQ_WRAPPER ARQ_WORDS ARQ_STTY

arq_note() { printf '\367%s%s;' "$arq_mark" "$1"; }
arq_refuse() { arq_note "!$1"; exit 1; }

# The session's stderr is 3 and its stdout 4. This shell's remarks, such as "Killed", go nowhere.
exec 3>&2 4>&1 2>/dev/null
umask 022

while read -r arq_field arq_uid _; do
  [ "$arq_field" = Uid: ] && break
done </proc/self/status
USER=$arq_uid SHELL=
while IFS=: read -r arq_name _ arq_field _ _ _ arq_shell || [ -n "$arq_name" ]; do
  [ "$arq_field" = "$arq_uid" ] && USER=$arq_name SHELL=$arq_shell && break
done </etc/passwd
for SHELL in "$SHELL" /bin/bash /bin/sh; do
  case $SHELL in */nologin | */false) continue ;; esac
  [ -x "$SHELL" ] && break
done
export USER LOGNAME="$USER" SHELL

case $arq_workdir in \~*) arq_workdir=$HOME${arq_workdir#?} ;; esac
[ -z "$arq_workdir" ] || cd "$arq_workdir" || arq_refuse workdir
unset OLDPWD SHLVL

case $arq_mode in
  login) set -- "$SHELL" -l ;;
  shell) set -- "$SHELL" -c "$1" ;;
  *)
    case $1 in
      */*) [ -f "$1" ] && [ -x "$1" ] ;;
      *) command -v "$1" >/dev/null ;;
    esac || arq_refuse command
    ;;
esac
if [ -n "${ARQ_REHEARSAL-}" ]; then set -- "$SHELL" -c :; fi

# Signals go to the whole process group. A caught one is back to its default in the program.
arq_signals='HUP INT QUIT ABRT ALRM FPE ILL SEGV TERM USR1 USR2 TSTP'
# shellcheck disable=SC2064,SC2086
arq_trap() { trap "$1" $arq_signals; }
arq_trap :

# A shell of its own, because a subshell cannot learn its process id.
arq_run() {
  # shellcheck disable=SC2016
  sh -c 'exec 2>&3 3>&- 4>&- 5>&-; printf "\367%s%s %s;" "$0" "$1" $$; shift; unset SHLVL; exec "$@"' "$arq_mark" $$ "$@"
}
arq_relay() { arq_trap ''; exec cat 3>&- 4>&- 5>&-; }

if [ -n "$arq_size" ]; then
  # The engine can size a terminal only after the program has started.
  stty columns "${arq_size%x*}" rows "${arq_size#*x}"
  eval "stty $arq_stty"
  SSH_TTY=$(tty) && export SSH_TTY
  arq_run "$@"
  arq_status=$?
elif command -v cat >/dev/null; then
  # The relays end when the last writer does, so a background job's output is not cut off.
  arq_status=$(
    arq_trap :
    exec 5>&1
    {
      arq_trap :
      { arq_trap :; arq_run "$@" 3>&6 6>&-; echo $? >&5; } | arq_relay >&4 6>&-
    } 6>&1 | arq_relay >&3
  )
else
  arq_run "$@"
  arq_status=$?
fi

# The engine drops unread output two seconds after this shell ends, so it stays until the gateway
# has read the last note and sends PIPE, or for a day and a half. The note is repeated because
# Ctrl-C empties a terminal's queue.
trap '' TTOU
arq_pause=1
while [ "$arq_pause" -lt 100000 ]; do
  sleep "$arq_pause" >/dev/null 3>&- 4>&- &
  trap 'kill -9 $!; wait; exit' PIPE
  arq_note "=$arq_status"
  [ -n "$arq_size" ] || arq_note "=$arq_status" >&3
  wait $! || kill -9 $!
  arq_pause=$((arq_pause * 2))
done
