image:
  # `make image` builds it under this name. Set your own, if the nodes pull it from a registry.
  repository: localhost/postern
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

# Pods here start even while a node's agent is down. The release's own namespace is always exempt.
exemptNamespaces: [kube-system]

cluster:
  # The kubelet's clusterDomain.
  domain: cluster.local
  # The addresses of the cluster's resolvers. With none, those that the kubelet gives to pods.
  dns: []

cni:
  # Where the container runtime looks for plugins and their lists, on the node.
  binDir: /opt/cni/bin
  confDir: /etc/cni/net.d
  # Install a file of its own and leave the main CNI's list alone. It needs containerd 2.1.
  dropIn: false

# A kubernetes.io/tls Secret in the release's namespace, whose CA signs for `http` rules.
caSecret: ""
# A ConfigMap there, whose ca.crt replaces the public CAs with which those hosts are verified.
trustConfigMap: ""

# Prometheus metrics on each node's own network, without authentication.
metrics:
  enabled: false
  address: 0.0.0.0
  port: 9464

# The DaemonSet. A pod on a node where it does not run is not guarded.
node:
  resources:
    requests: {cpu: 20m, memory: 64Mi}
    limits: {memory: 512Mi}
  priorityClassName: system-node-critical
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{operator: Exists}]
  podAnnotations: {}
  # How many nodes are upgraded at once: a number or a percentage.
  maxSurge: 1

# The Deployment that writes each policy's conditions. Enforcement does not depend on it.
status:
  resources:
    requests: {cpu: 5m, memory: 32Mi}
    limits: {memory: 256Mi}
  priorityClassName: ""
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: []

uninstall:
  # How long the nodes may take to clean up. Give `helm uninstall --timeout` more than this.
  wait: 4m
