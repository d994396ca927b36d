# Retries that cannot pay twice: a POST is sent again only if it has an Idempotency-Key.
apiVersion: fusebox.dev/v1alpha1
kind: CircuitBreakerPolicy
metadata:
  name: billing
spec:
  targetRef:
    name: billing
  timeouts:
    response: 2s                # for each attempt
  retry:
    maxAttempts: 3              # the first attempt and two retries
    backoff: 50ms
    deadline: 5s                # for all attempts together
    budgetPercent: 10
    count: Call                 # the breaker sees a call's last attempt alone
    methods: [POST]
    requireHeader: Idempotency-Key
