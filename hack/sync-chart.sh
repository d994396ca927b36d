#!/usr/bin/env bash
# Keeps the Helm chart and the kustomize config the same: the chart takes the CRD, the roles and the
# monitoring files from config/, and config/ takes all else from the chart's templates, at their default values.
set -euo pipefail
chart=charts/fusebox

cat config/crd/bases/*.yaml >$chart/files/crd.yaml
cp config/rbac/role.yaml config/monitoring/{podmonitor.yaml,rules.yaml,dashboard.json} $chart/files/

render() { # TEMPLATE OUTPUT
  {
    echo "# Code generated from $chart/templates/$1 by \`make manifests\`. DO NOT EDIT."
    bin/helm template fusebox $chart --namespace fusebox-system --kube-version 1.34.0 --show-only "templates/$1" | grep -v -e '^# Source: ' -e '^$'
  } >"$2"
}
render manager.yaml config/manager/manager.yaml
render rbac.yaml config/rbac/access.yaml
render webhook.yaml config/webhook/manifests.yaml
