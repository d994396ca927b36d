# An HTTPS API outside the cluster. The app calls http://api.example.com, and the sidecar adds TLS,
# so the breaker can see statuses. If the app speaks TLS itself, leave out tls and failures,
# and list port 443.
apiVersion: v1
kind: Service
metadata:
  name: card-gateway
spec:
  type: ExternalName
  externalName: api.example.com
  ports:
  - name: http
    port: 80
---
apiVersion: fusebox.dev/v1alpha1
kind: CircuitBreakerPolicy
metadata:
  name: card-gateway
spec:
  targetRef:
    name: card-gateway
  tls:
    originate: true
    port: 443                   # for a private CA, add caConfigMapRef: {name: my-ca}
  failures:
    httpStatuses: [429, "500-599"]
  backoff:
    honorRetryAfter: true       # stay open for as long as the provider asks
