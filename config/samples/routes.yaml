# Slow reports get a breaker of their own, so that they cannot stop other calls to the same Service.
apiVersion: fusebox.dev/v1alpha1
kind: CircuitBreakerPolicy
metadata:
  name: accounts
spec:
  targetRef:
    name: accounts
  timeouts:
    connect: 1s
    response: 2s
  retry:
    maxAttempts: 2
  routes:
  - name: reports
    match:
      pathPrefix: /reports      # /reports and /reports/2030, but not /reports-old
      methods: [GET]
    timeouts:
      response: 60s             # connect is inherited
    retry:
      disabled: true
