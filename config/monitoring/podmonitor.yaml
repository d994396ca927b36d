# Has the Prometheus Operator scrape the sidecars in every namespace, and the managers beside it.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: fusebox-sidecars
  namespace: fusebox-system
spec:
  namespaceSelector:
    any: true
  selector:
    matchLabels:
      fusebox.dev/injected: "true"
  podMetricsEndpoints:
  - port: fusebox-metrics
    # Shorter than the default open time, so that a scrape sees every trip.
    interval: 15s
    metricRelabelings:
    # These would be most of an idle sidecar's series.
    - sourceLabels: [__name__]
      regex: go_.*
      action: drop
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: fusebox-manager
  namespace: fusebox-system
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: fusebox
      app.kubernetes.io/component: manager
  podMetricsEndpoints:
  - port: metrics
    # The labels namespace and pod name what a series is about, not the manager that reports it.
    honorLabels: true
