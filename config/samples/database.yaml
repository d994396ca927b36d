# A database, or anything else over TCP or TLS. A call is one connection: when the breaker is open,
# new connections fail at once and established ones carry on.
apiVersion: fusebox.dev/v1alpha1
kind: CircuitBreakerPolicy
metadata:
  name: postgres
spec:
  targetRef:
    name: postgres
    port: 5432
  protocol: TCP
  thresholds:
    consecutiveFailures: 3      # a pool opens too few connections for a rate
  backoff:
    initial: 5s
    max: 30s
  recovery:
    probes: 1
  timeouts:
    connect: 1s
