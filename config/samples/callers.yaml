# Settings for some callers of another team's Service. Outside the Service's namespace a policy applies
# only to pods in its own, and for them it wins over the Service's.
apiVersion: fusebox.dev/v1alpha1
kind: CircuitBreakerPolicy
metadata:
  name: ledger-from-batch
spec:
  targetRef:
    name: ledger
    namespace: finance
  callers:
    matchLabels:
      app: nightly-batch
  timeouts:
    response: 5m
