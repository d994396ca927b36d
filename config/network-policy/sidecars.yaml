# For an opted-in namespace that already denies traffic by default:
#   kubectl -n NAMESPACE apply -f config/network-policy/sidecars.yaml
# In any other namespace it would cut the pods off from all that it does not list.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: fusebox-sidecars
spec:
  podSelector:
    matchLabels: {fusebox.dev/injected: "true"}
  policyTypes: [Egress, Ingress]
  egress:
  # Sidecars look up the manager's Service, and get their policies from its pods.
  - to:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: kube-system}
    ports:
    - {protocol: UDP, port: 53}
    - {protocol: TCP, port: 53}
  - to:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: fusebox-system}
      podSelector:
        matchLabels: {app.kubernetes.io/name: fusebox, app.kubernetes.io/component: manager}
    ports:
    - {protocol: TCP, port: 4752}
  ingress:
  # Prometheus scrapes them. Change the namespace to the one that it runs in.
  - from:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
    ports:
    - {protocol: TCP, port: fusebox-metrics}
