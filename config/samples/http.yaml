# An HTTP Service with every part of the breaker tuned.
apiVersion: fusebox.dev/v1alpha1
kind: CircuitBreakerPolicy
metadata:
  name: checkout
spec:
  targetRef:
    name: checkout
    port: http                  # a name or a number; without it, all TCP ports
  protocol: HTTP
  window:
    duration: 30s               # or calls: 100
  thresholds:
    failureRatePercent: 40
    minimumCalls: 10
    consecutiveFailures: 5      # trips a quiet caller before it has made minimumCalls
  backoff:                      # open for 10s, 15s, 22.5s, ... 2m
    initial: 10s
    multiplier: 1.5
    max: 2m
  recovery:
    probes: 5
    successes: 4
    ramp: 30s                   # traffic returns gradually
  failures:
    httpStatuses: [429, "500-599"]
    ignoredHTTPStatuses: [501]  # neither a failure nor a success
  timeouts:
    connect: 1s
    response: 3s
