#!/usr/bin/env bash
# Stands in a Pod in the guest's place, and acts on words in its sandbox's name:
#   exec    the Pod gets no key, so the gateway links through the API server
#   puppet  links lead to the test's socket /tmp/puppet, until the test makes /tmp/honest

is_puppet() { [[ $HOSTNAME == *puppet* && ! -e /tmp/honest ]]; }

case $1 in
furnish)
    [[ $HOSTNAME != *exec* ]] || unset ARQ_GATEWAY_KEY
    # The gateway then has to ask with `probe`.
    unset ARQ_FORBIDDEN_ADDRESS
    ;;
probe)
    while is_puppet && [[ ! -S /tmp/puppet ]]; do sleep 0.1; done
    ;;
init)
    if is_puppet; then
        trap exit TERM
        cp /dev/shm/.arq-keys-v1 /tmp/keys
        socat TCP-LISTEN:61022,fork,reuseaddr UNIX:/tmp/puppet &
        while is_puppet; do sleep 0.1; done
        kill $!
        wait
    fi
    ;;
connect)
    if is_puppet; then exec socat - UNIX:/tmp/puppet; fi
    ;;
esac
exec /.arq/real "$@"
