# Prometheus alerting rules. This is a rule file, and also the spec of a PrometheusRule.
# Policies in DryRun mode raise no alert.
groups:
- name: fusebox
  rules:
  # Looking back bridges the moments of HalfOpen in an outage. HalfOpen itself does not count,
  # because a caller with no traffic stays in it.
  - alert: FuseboxBreakerOpen
    expr: |
      sum by (policy_namespace, policy, route) (
        max_over_time(fusebox_breaker_state{state="open"}[2m])
        unless ignoring (route, state) max_over_time(fusebox_dry_run[2m]) == 1
      ) > 0
    labels:
      severity: warning
    annotations:
      summary: A circuit breaker is open.
      description: >-
        {{ $labels.policy_namespace }}/{{ $labels.policy }}{{ with $labels.route }}, route {{ . }},{{ end }}
        was open in {{ $value }} of its callers in the last 2 minutes.
        See `kubectl describe circuitbreaker -n {{ $labels.policy_namespace }} {{ $labels.policy }}`.

  # One long outage leaves Closed once, however many probes fail.
  - alert: FuseboxBreakerFlapping
    expr: |
      max by (policy_namespace, policy, route) (
        changes(fusebox_breaker_state{state="closed"}[30m])
        unless ignoring (route, state) max_over_time(fusebox_dry_run[30m]) == 1
      ) >= 6
    labels:
      severity: warning
    annotations:
      summary: A circuit breaker keeps opening and closing.
      description: >-
        {{ $labels.policy_namespace }}/{{ $labels.policy }}{{ with $labels.route }}, route {{ . }},{{ end }}
        opened or closed {{ $value }} times in 30 minutes. The Service may pass probes but not full traffic:
        try recovery.ramp, more probes or a longer backoff.resetAfter.

  - alert: FuseboxCallsRejected
    expr: |
      sum by (policy_namespace, policy) (rate(fusebox_rejections_total[5m]))
        / sum by (policy_namespace, policy) (rate(fusebox_requests_total[5m])) > 0.1
    for: 5m
    labels:
      severity: critical
    annotations:
      summary: More than a tenth of the calls to a Service are being rejected.
      description: >-
        {{ $labels.policy_namespace }}/{{ $labels.policy }} rejects {{ $value | humanizePercentage }} of its calls,
        because a breaker is open or a bulkhead is full.

  # The least number of calls keeps one failure in a quiet window from counting.
  - alert: FuseboxNearThreshold
    expr: |
      max by (policy_namespace, policy, route) (
        fusebox_breaker_failure_ratio >= 0.8 * fusebox_breaker_failure_threshold_ratio
        and fusebox_breaker_window_calls >= 10
        and ignoring (state) fusebox_breaker_state{state="closed"} == 1
        unless ignoring (route) fusebox_dry_run == 1
      )
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: A circuit breaker is close to opening.
      description: >-
        {{ $labels.policy_namespace }}/{{ $labels.policy }}{{ with $labels.route }}, route {{ . }},{{ end }}
        sees {{ $value | humanizePercentage }} of calls fail, which is at least four fifths of its threshold.

  - alert: FuseboxUnprotectedPods
    expr: max by (namespace, reason) (fusebox_unprotected_pods) > 0
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: Pods that opted in to Fusebox are not protected.
      description: >-
        {{ $labels.reason }} affects {{ $value }} of the pods in {{ $labels.namespace }}.
        See `kubectl fusebox check -n {{ $labels.namespace }}`.

  - alert: FuseboxManagerDown
    expr: absent(fusebox_manager_leader == 1)
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: No Fusebox manager is leading.
      description: >-
        Running sidecars keep their policies, but status is stale and new pods may get no sidecar.
        See `kubectl fusebox check`.
