# Narrows who can reach the manager:
#   kubectl apply -f config/network-policy/manager.yaml
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: fusebox-manager
  namespace: fusebox-system
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: fusebox, app.kubernetes.io/component: manager}
  policyTypes: [Ingress]
  ingress:
  # The API server calls the webhook, from addresses that no selector can name.
  - ports:
    - {protocol: TCP, port: 9443}
  - from:
    - namespaceSelector: {}
      podSelector:
        matchLabels: {fusebox.dev/injected: "true"}
    ports:
    - {protocol: TCP, port: 4752}
  # Change the namespace to the one that Prometheus runs in.
  - from:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
    ports:
    - {protocol: TCP, port: 8080}
