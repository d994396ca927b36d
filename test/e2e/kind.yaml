# The cluster of `make test-e2e-kind`: one node, with IPv4 and IPv6.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
networking:
  ipFamily: dual
