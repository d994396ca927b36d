# Try thresholds on real traffic. Status, Events and metrics show what would happen, and no call is changed.
apiVersion: fusebox.dev/v1alpha1
kind: CircuitBreakerPolicy
metadata:
  name: shipping
spec:
  targetRef:
    name: shipping
  mode: DryRun
  thresholds:
    failureRatePercent: 30
