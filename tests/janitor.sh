#!/usr/bin/env bash
# Removes what one test run made, as soon as stdin ends: that is, however the run ends.
#
# Usage: janitor.sh RUN_ID
# Each line of stdin is "+ GROUP" for a process group that began or "- GROUP" for one that ended.
set -u
run=${1:?usage: janitor.sh RUN_ID}

groups=()
while read -r sign group; do
    if [[ $sign == + ]]; then groups[group]=1; else unset 'groups[group]'; fi
done
for group in "${!groups[@]}"; do
    kill -KILL -- "-$group" 2>/dev/null
done
rm -rf "/tmp/arq-test-$run"

# Removal is retried: it fails while another one is in progress, or while a volume is in use.
for kind in container volume network; do
    list=(docker "$kind" ls --quiet --filter "label=arq-test-run=$run")
    remove=(docker "$kind" rm)
    if [[ $kind == container ]]; then
        list+=(--all)
        remove+=(--force --volumes)
    fi
    for _ in {1..20}; do
        ids=$(timeout 30 "${list[@]}" 2>/dev/null)
        [[ -n $ids ]] || continue 2
        xargs timeout 60 "${remove[@]}" <<<"$ids" >/dev/null 2>&1 || sleep 0.5
    done
    echo "janitor: could not remove every $kind labelled arq-test-run=$run" >&2
    exit 1
done
