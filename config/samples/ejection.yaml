# A Service with many pods. A failing pod is taken out of use, and the breaker stays closed for the rest.
apiVersion: fusebox.dev/v1alpha1
kind: CircuitBreakerPolicy
metadata:
  name: search
spec:
  targetRef:
    name: search
  ejection:
    consecutiveFailures: 3
    maxPercent: 34              # one pod of three; 0 turns ejection off
