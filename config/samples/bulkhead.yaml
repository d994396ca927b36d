# A slow dependency may hold at most 10 of a caller's workers, and 20 more for half a second.
# The breaker also opens if most calls are slow.
apiVersion: fusebox.dev/v1alpha1
kind: CircuitBreakerPolicy
metadata:
  name: pdf-renderer
spec:
  targetRef:
    name: pdf-renderer
  bulkhead:
    maxConcurrent: 10
    maxQueued: 20
    maxWait: 500ms
  thresholds:
    slowCalls:
      longerThan: 2s
      ratePercent: 80
