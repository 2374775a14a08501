#!/usr/bin/env bash
# Does by hand what the node's network plugin does not: it accepts a NetworkPolicy and ignores it.
#
# Usage: network.sh open | drop | reject | deny-all
#   open          Pods reach each other
#   drop, reject  a Pod can call only the API server and the guests' port; its other packets vanish,
#                 or are refused. The real policy opens that port to the gateway alone.
#   deny-all      as drop, with the guests' port shut too
# No Pod ever calls beyond the node.
set -euo pipefail

guests=accept
case ${1-} in
open) verdict=accept ;;
drop | reject) verdict=$1 ;;
deny-all) verdict=drop guests=drop ;;
*) echo "usage: network.sh open | drop | reject | deny-all" >&2 && exit 2 ;;
esac

nft --file - <<RULES
add table ip pods
delete table ip pods
table ip pods {
    chain forward {
        type filter hook forward priority filter
        ct state established,related accept
        iifname "veth*" oifname != "veth*" reject
        iifname "veth*" tcp dport 61022 $guests
        iifname "veth*" $verdict
    }
    chain input {
        type filter hook input priority filter
        ct state established,related accept
        iifname "veth*" tcp dport != 6443 $verdict
    }
}
RULES
