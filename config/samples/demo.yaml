# The policy of `make demo`: quick to open and quick to recover.
apiVersion: fusebox.dev/v1alpha1
kind: CircuitBreakerPolicy
metadata:
  name: payments
spec:
  targetRef:
    name: payments
  thresholds:
    failureRatePercent: 50
    minimumCalls: 10
  backoff:
    initial: 5s
  timeouts:
    response: 1s
  bulkhead:
    maxConcurrent: 4
