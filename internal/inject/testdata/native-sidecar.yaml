# The pod has a native sidecar, uses the sidecar's user and ports, and has marks copied from another pod.
metadata:
  labels: {app: orders}
  annotations:
    fusebox.dev/exclude-ports: 5432, 8000-8100
    fusebox.dev/exclude-cidrs: 10.1.2.3/16
    fusebox.dev/sidecar-memory-limit: 256Mi
    fusebox.dev/coverage-gap: "NoRoom: Stale."
spec:
  fieldFromTheFuture: true
  securityContext: {runAsUser: 47500}
  volumes: [{name: data}]
  initContainers:
  - {name: migrate, securityContext: {runAsUser: 47501}}
  - {name: logs, restartPolicy: Always}
  containers:
  - {name: app, ports: [{containerPort: 4750}, {containerPort: 4752}]}
