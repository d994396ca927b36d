# The smallest policy. A caller's breaker opens when half of at least 20 calls in a minute fail,
# stays open for 30 seconds, and closes when 2 of 3 probes succeed.
apiVersion: fusebox.dev/v1alpha1
kind: CircuitBreakerPolicy
metadata:
  name: payments
spec:
  targetRef:
    name: payments
