apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: 10.250.0.1
tlsCertFile: /run/node/node.crt
tlsPrivateKeyFile: /run/node/node.key
authentication:
  x509:
    clientCAFile: /run/node/ca.crt
  webhook:
    enabled: false
authorization:
  mode: AlwaysAllow
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
podLogsDir: /var/lib/kubelet/logs
resolvConf: ""
# Nothing answers there. Without one, kubelet warns about each Pod.
clusterDNS: [10.96.0.10]

# What running in a container calls for.
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
makeIPTablesUtilChains: false

# The disk is the host's, and a removed image could not be pulled again.
evictionHard:
  memory.available: 0%
  nodefs.available: 0%
  imagefs.available: 0%
imageGCHighThresholdPercent: 100
localStorageCapacityIsolation: false

maxPods: 250
kubeAPIQPS: 500
kubeAPIBurst: 1000
eventRecordQPS: 0
registryPullQPS: 0
serializeImagePulls: false
volumeStatsAggPeriod: -1s
