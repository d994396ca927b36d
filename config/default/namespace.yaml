apiVersion: v1
kind: Namespace
metadata:
  name: fusebox-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
