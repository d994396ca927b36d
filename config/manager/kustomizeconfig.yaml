# An overlay's `images` also changes SIDECAR_IMAGE, so that manager and sidecar stay one version.
images:
- kind: Deployment
  path: spec/template/spec/containers[]/env[]/value
