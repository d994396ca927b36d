# A Deployment's pod, with no name yet and none of the lists and maps that the patch adds to.
metadata: {generateName: orders-}
spec:
  containers:
  - name: app
    resources: {requests: {cpu: 100m}}
