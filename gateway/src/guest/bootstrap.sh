# shellcheck shell=sh
# Finds a private folder for the guest in a container, and runs the guest or installs it there.
#
# Arguments: MODE INSTANCE FILE SIZE. `connect` runs the guest, or prints "absent". `install` reads
# it from stdin, and prints "installed" or "nowhere".

exec 2>&1
arq_mode=$1 arq_instance=$2 arq_file=$3 arq_size=$4

while read -r arq_field arq_id _; do
  case $arq_field in
    Uid:) arq_uid=$arq_id ;;
    Gid:) arq_gid=$arq_id ;;
  esac
done </proc/self/status

# In a shared folder such as /tmp, another user could have made ours first.
# shellcheck disable=SC3067
arq_is_ours() { [ -d "$1" ] && [ ! -h "$1" ] && [ -O "$1" ]; }

arq_has_room() {
  command -v dd >/dev/null || return 0
  dd if=/dev/zero of="$1" bs=65536 count=$((arq_size / 65536 + 1))
}

arq_try() {
  arq_dir=${1%/}/.arq-$arq_instance-$arq_uid-$arq_gid
  # A socket's whole path must fit in 108 bytes.
  [ ${#arq_dir} -le 90 ] || return
  if [ "$arq_mode" = connect ]; then
    arq_is_ours "$arq_dir" && [ -x "$arq_dir/$arq_file" ] || return
    unset ARQ_BOOTSTRAP
    exec "$arq_dir/$arq_file" "$arq_dir" connect
  fi
  arq_new=$arq_dir/new-$$
  {
    [ -w "$1" ] || return
    mkdir -m 700 "$arq_dir"
    arq_is_ours "$arq_dir" || return
    # On a mount that forbids execution, no file counts as executable.
    if ! { arq_has_room "$arq_new" && true >"$arq_new" && chmod 700 "$arq_new" && [ -x "$arq_new" ]; }; then
      rm -f "$arq_new"
      rmdir "$arq_dir"
      return
    fi
  } >/dev/null 2>&1
  # Input also ends if the gateway dies, so the size decides whether the file is whole.
  if cat >"$arq_new" && [ "$(wc -c <"$arq_new")" -eq "$arq_size" ]; then
    rm -f "$arq_dir"/guest-*
    mv "$arq_new" "$arq_dir/$arq_file" && echo installed
  fi
  rm -f "$arq_new"
  exit
}

for arq_parent in /tmp /var/tmp /run /dev/shm "${HOME:-/}"; do
  arq_try "$arq_parent"
done
while read -r _ arq_parent _ arq_options _ <&3; do
  case $arq_parent,$arq_options in
    /proc* | /sys* | /dev*) ;;
    *,rw*) arq_try "$arq_parent" 3<&- ;;
  esac
done 3</proc/self/mounts
if [ "$arq_mode" = connect ]; then echo absent; else echo nowhere; fi
