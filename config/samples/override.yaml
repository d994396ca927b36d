# Hold a breaker open during maintenance. `kubectl fusebox open mailer --for 30m` sets the same fields.
apiVersion: fusebox.dev/v1alpha1
kind: CircuitBreakerPolicy
metadata:
  name: mailer
spec:
  targetRef:
    name: mailer
  override:
    state: Open                 # or Closed (count, but never trip), or Bypass (policy off)
    until: "2030-01-01T06:00:00Z"
    reason: database migration
