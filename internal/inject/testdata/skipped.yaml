metadata:
  labels: {fusebox.dev/injected: "true"}
spec:
  hostNetwork: true
  containers: [{name: app}]
