#!/usr/bin/env bash
# Runs a whole cluster in this container. Each program logs to /var/lib/kubelet/node/NAME.log.
set -euo pipefail

address=10.250.0.1
logs=/var/lib/kubelet/node

prepare_container() {
    local mount setting
    for mount in $(findmnt --list --noheadings --types cgroup,cgroup2 --output TARGET); do
        mount -o remount,bind,rw "$mount"
    done
    mount --bind /proc/sys/net /proc/sys/net
    mount -o remount,bind,rw /proc/sys/net
    # These are the host's. kubelet writes them unless it reads the values that it wants.
    for setting in kernel/panic=10 kernel/panic_on_oops=1 vm/overcommit_memory=1; do
        echo "${setting#*=}" >"$(basename "${setting%=*}")"
        mount --bind "$(basename "${setting%=*}")" "/proc/sys/${setting%=*}"
    done
    mount --make-rshared /
    ln -sf /dev/null /dev/kmsg
    ip link add node type bridge
    ip address add "$address/32" dev node
    ip link set node up
    # These start several times for each container, and the image may be behind FUSE.
    cp /usr/sbin/runc /usr/bin/containerd-shim-runc-v2 /run/bin/
}

# With cgroup v2, a group that holds processes cannot hand controllers to its children.
leave_root_cgroup() {
    [[ -f /sys/fs/cgroup/cgroup.controllers ]] || return 0
    mkdir /sys/fs/cgroup/node
    echo 1 >/sys/fs/cgroup/node/cgroup.procs
    echo $$ >/sys/fs/cgroup/node/cgroup.procs
    sed -E 's/[a-z_]+/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
}

# One certificate serves every program, as server and as administrator.
make_credentials() {
    local new=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 30)
    "${new[@]}" -subj /CN=arq-test-ca -keyout ca.key -out ca.crt
    "${new[@]}" -subj /O=system:masters/CN=admin -keyout node.key -out node.crt -CA ca.crt -CAkey ca.key \
        -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth \
        -addext "subjectAltName=IP:127.0.0.1,IP:$address,IP:10.96.0.1,DNS:kubernetes.default.svc"
    openssl ecparam -name prime256v1 -genkey -noout -out tokens.key
    cat >"$KUBECONFIG" <<CONFIG
apiVersion: v1
kind: Config
current-context: test
contexts: [{ name: test, context: { cluster: test, user: admin } }]
clusters:
  - name: test
    cluster:
      server: https://127.0.0.1:6443
      certificate-authority-data: $(base64 -w0 ca.crt)
users:
  - name: admin
    user:
      client-certificate-data: $(base64 -w0 node.crt)
      client-key-data: $(base64 -w0 node.key)
CONFIG
}

# Starts a program again whenever it ends, unless NAME.held exists.
keep() {
    while true; do
        if [[ ! -e $1.held ]]; then
            "$@" >>"$logs/$1.log" 2>&1 &
            echo $! >"$1.pid"
            wait $! || echo "$1 ended with $?: $(tail -n 3 "$logs/$1.log")"
        fi
        sleep 0.5
    done &
}

mkdir -p /run/node /run/bin "$logs"
cd /run/node
prepare_container
leave_root_cgroup
make_credentials
network.sh open

# Memory is cheaper here than the collector's time.
export GOGC=400
keep containerd --config /node/containerd.toml --log-level warn
keep etcd --data-dir /run/etcd --logger zap --log-level warn
keep kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "$address" \
    --tls-cert-file node.crt --tls-private-key-file node.key --client-ca-file ca.crt \
    --kubelet-client-certificate node.crt --kubelet-client-key node.key \
    --kubelet-preferred-address-types InternalIP --authorization-mode RBAC \
    --service-account-issuer https://kubernetes.default.svc --service-cluster-ip-range 10.96.0.0/24 \
    --service-account-key-file tokens.key --service-account-signing-key-file tokens.key \
    --enable-priority-and-fairness=false --profiling=false
until api.sh /readyz >/dev/null 2>&1; do sleep 0.2; done

client=(--kubeconfig "$KUBECONFIG" --kube-api-qps 500 --kube-api-burst 1000)
keep kube-controller-manager "${client[@]}" --leader-elect=false --secure-port 0 \
    --root-ca-file ca.crt --service-account-private-key-file tokens.key --node-monitor-grace-period 10m
keep kube-scheduler "${client[@]}" --leader-elect=false --secure-port 0
keep kubelet --kubeconfig "$KUBECONFIG" --config /node/kubelet.yaml --hostname-override node \
    --node-ip "$address" --housekeeping-interval 50s
keep kube-proxy "${client[@]}" --proxy-mode nftables --hostname-override node --oom-score-adj 0 \
    --nodeport-addresses 0.0.0.0/0 --conntrack-max-per-core 0 \
    --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
keep provision.sh
wait
