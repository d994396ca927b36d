# The one image that holds the manager and the sidecar.
image: localhost/fusebox:dev
imagePullPolicy: IfNotPresent
# Names of pull secrets. Injected pods get them too, so each opted-in namespace needs a copy.
imagePullSecrets: []
clusterDomain: cluster.local

manager:
  replicas: 2
  resources:
    requests: {cpu: 50m, memory: 128Mi}
  priorityClassName: ""
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: []
  affinity: {}
  podAnnotations: {}
  extraArgs: []

sidecar:
  # nftables or proxy-env, where neither the pod nor its namespace decides.
  defaultCapture: nftables
  # Requests and limits for cpu and memory, each in place of the built-in value.
  resources: {}

monitoring:
  # These two need the Prometheus Operator.
  podMonitors: false
  alerts: false
  # A ConfigMap that Grafana's dashboard sidecar picks up.
  dashboard: false
  # Labels for all three, such as the one by which your Prometheus selects them.
  labels: {}
