# Only logs and app get the variables: migrate ends before the sidecar starts, and legacy has a proxy.
metadata:
  annotations: {fusebox.dev/capture: " Proxy-Env ", fusebox.dev/exclude-cidrs: 10.1.0.0/16}
spec:
  initContainers:
  - {name: migrate}
  - {name: logs, restartPolicy: Always}
  containers:
  - {name: app, env: [{name: NO_PROXY, value: .corp.example}]}
  - {name: legacy, env: [{name: https_proxy, value: "http://gateway:3128"}]}
