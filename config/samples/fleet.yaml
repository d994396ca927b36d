# Many callers that each call too seldom to judge. They pool what they see, open together, and share three probes.
apiVersion: fusebox.dev/v1alpha1
kind: CircuitBreakerPolicy
metadata:
  name: invoices
spec:
  targetRef:
    name: invoices
  fleet:
    quorumPercent: 50           # of the callers in the window must have seen the trouble themselves
  recovery:
    ramp: 30s                   # they all close at once, so let traffic rise gently
