# A policy as users may have stored it, with every field of spec. Add to it; never take from it.
# Zeros, false and empty lists are here on purpose, because they differ from unset.
apiVersion: fusebox.dev/v1alpha1
kind: CircuitBreakerPolicy
metadata:
  name: every-field
spec:
  targetRef: {kind: Service, name: payments, namespace: shop, port: http}
  callers:
    matchLabels: {app.kubernetes.io/name: orders, canary: ""}
    matchExpressions:
    - {key: tier, operator: In, values: [web, api]}
  protocol: Auto
  mode: DryRun
  window: {duration: 1m30s}
  thresholds:
    failureRatePercent: 40
    minimumCalls: 10
    consecutiveFailures: 5
    slowCalls: {longerThan: 1.5s, ratePercent: 70}
  backoff: {initial: 10s, multiplier: 1.5, max: 2m, jitterPercent: 20, resetAfter: 90s, honorRetryAfter: true}
  recovery: {probes: 5, successes: 4, ramp: 20s}
  failures:
    httpStatuses: [429, "408", "500-599"]
    ignoredHTTPStatuses: [501]
    grpcCodes: [UNAVAILABLE, INTERNAL]
    ignoredGRPCCodes: [CANCELLED]
    abandonedAfter: 500ms
  timeouts: {connect: 1s, response: 3s}
  retry:
    disabled: false
    maxAttempts: 3
    backoff: 50ms
    deadline: 15s
    budgetPercent: 10
    count: Call
    methods: [POST]
    requireHeader: Idempotency-Key
  bulkhead: {disabled: false, maxConcurrent: 10, maxQueued: 20, maxWait: 2s}
  fallback:
    disabled: false
    when: RejectedOrFailed
    methods: [POST]
    cache: {maxAge: 10m, keyHeaders: [X-Tenant]}
    service: {name: payments-backup, port: 80}
    response:
      status: 200
      headers: {Content-Type: application/json; charset=utf-8, X-Empty: ""}
      body: "{\"note\": \"später\"}\n"
    grpcResponse: {code: UNAVAILABLE, message: try later}
  routes:
  - name: zeros
    match: {pathPrefix: /reports, methods: []}
    window: {calls: 50}
    thresholds: {consecutiveFailures: 0, slowCalls: {longerThan: 0s}}
    backoff: {multiplier: 1, jitterPercent: 0, honorRetryAfter: false}
    recovery: {ramp: 0s}
    failures: {httpStatuses: [], ignoredHTTPStatuses: [], grpcCodes: [], ignoredGRPCCodes: []}
    timeouts: {response: 0s}
    retry: {budgetPercent: 0, methods: []}
    bulkhead: {maxQueued: 0}
    fallback: {methods: [], cache: {keyHeaders: []}}
  - name: off-switches
    match: {methods: [PUT, DELETE]}
    retry: {disabled: true}
    bulkhead: {disabled: true}
    fallback: {disabled: true}
  ejection: {consecutiveFailures: 3, maxPercent: 0}
  tls: {originate: false, port: 443, caConfigMapRef: {name: private-ca, key: root.pem}}
  fleet: {quorumPercent: 30}
  override: {state: Bypass, until: "2030-01-01T01:00:00+01:00", reason: migration}
