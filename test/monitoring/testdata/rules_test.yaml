# Unit tests for promtool. Each has series that must raise the alert and series that must not.
rule_files: [../../../config/monitoring/rules.yaml]
evaluation_interval: 1m
tests:
- name: open
  interval: 1m
  input_series:
  - {series: 'fusebox_breaker_state{pod="a",policy_namespace="shop",policy="pay",state="open"}', values: 0 0 1 0 1 1 0x9}
  - {series: 'fusebox_breaker_state{pod="b",policy_namespace="shop",policy="pay",state="open"}', values: 0 0 1 1 1 1 0x9}
  - {series: 'fusebox_breaker_state{pod="b",policy_namespace="shop",policy="pay",state="half_open"}', values: 0x5 1x9}
  - {series: 'fusebox_breaker_state{pod="a",policy_namespace="shop",policy="pay",route="reports",state="open"}', values: 0 0 1 1 0x11}
  - {series: 'fusebox_dry_run{pod="a",policy_namespace="shop",policy="pay"}', values: 0x15}
  - {series: 'fusebox_breaker_state{pod="a",policy_namespace="shop",policy="trial",state="open"}', values: 1x15}
  - {series: 'fusebox_dry_run{pod="a",policy_namespace="shop",policy="trial"}', values: 1x15}
  alert_rule_test:
  - {alertname: FuseboxBreakerOpen, eval_time: 1m}
  - alertname: FuseboxBreakerOpen
    eval_time: 3m
    exp_alerts:
    - exp_labels: {severity: warning, policy_namespace: shop, policy: pay}
      exp_annotations:
        summary: A circuit breaker is open.
        description: shop/pay was open in 2 of its callers in the last 2 minutes. See `kubectl describe circuitbreaker -n shop pay`.
    - exp_labels: {severity: warning, policy_namespace: shop, policy: pay, route: reports}
      exp_annotations:
        summary: A circuit breaker is open.
        description: shop/pay, route reports, was open in 1 of its callers in the last 2 minutes. See `kubectl describe circuitbreaker -n shop pay`.
  - {alertname: FuseboxBreakerOpen, eval_time: 9m}

- name: flapping
  interval: 1m
  input_series:
  - {series: 'fusebox_breaker_state{pod="a",policy_namespace="shop",policy="pay",state="closed"}', values: 1 0 1 0 1 0 1x40}
  - {series: 'fusebox_breaker_state{pod="a",policy_namespace="shop",policy="down",state="closed"}', values: 1 0x45}
  - {series: 'fusebox_breaker_state{pod="a",policy_namespace="shop",policy="down",state="open"}', values: 0 1 0 1 0 1 0 1x38}
  - {series: 'fusebox_breaker_state{pod="a",policy_namespace="shop",policy="trial",state="closed"}', values: 1 0 1 0 1 0 1x40}
  - {series: 'fusebox_dry_run{pod="a",policy_namespace="shop",policy="trial"}', values: 1x46}
  alert_rule_test:
  - {alertname: FuseboxBreakerFlapping, eval_time: 5m}
  - alertname: FuseboxBreakerFlapping
    eval_time: 10m
    exp_alerts:
    - exp_labels: {severity: warning, policy_namespace: shop, policy: pay}
      exp_annotations:
        summary: A circuit breaker keeps opening and closing.
        description: "shop/pay opened or closed 6 times in 30 minutes. The Service may pass probes but not full traffic: try recovery.ramp, more probes or a longer backoff.resetAfter."
  - {alertname: FuseboxBreakerFlapping, eval_time: 40m}

- name: rejected
  interval: 1m
  input_series:
  - {series: 'fusebox_requests_total{pod="a",policy_namespace="shop",policy="pay"}', values: 0+100x15}
  - {series: 'fusebox_rejections_total{pod="a",policy_namespace="shop",policy="pay",reason="open"}', values: 0+20x15}
  - {series: 'fusebox_rejections_total{pod="a",policy_namespace="shop",policy="pay",reason="bulkhead"}', values: 0+5x15}
  - {series: 'fusebox_requests_total{pod="a",policy_namespace="shop",policy="few"}', values: 0+100x15}
  - {series: 'fusebox_rejections_total{pod="a",policy_namespace="shop",policy="few",reason="open"}', values: 0+5x15}
  - {series: 'fusebox_requests_total{pod="a",policy_namespace="shop",policy="idle"}', values: 9x15}
  - {series: 'fusebox_rejections_total{pod="a",policy_namespace="shop",policy="idle",reason="open"}', values: 9x15}
  alert_rule_test:
  - {alertname: FuseboxCallsRejected, eval_time: 4m}
  - alertname: FuseboxCallsRejected
    eval_time: 12m
    exp_alerts:
    - exp_labels: {severity: critical, policy_namespace: shop, policy: pay}
      exp_annotations:
        summary: More than a tenth of the calls to a Service are being rejected.
        description: shop/pay rejects 25% of its calls, because a breaker is open or a bulkhead is full.

- name: near the threshold
  interval: 1m
  input_series:
  - {series: 'fusebox_breaker_failure_ratio{pod="a",policy_namespace="shop",policy="pay"}', values: 0.3x9 0.45x9 0.45x9 0.45x9 0.45x9}
  - {series: 'fusebox_breaker_failure_threshold_ratio{pod="a",policy_namespace="shop",policy="pay"}', values: 0.5x49}
  - {series: 'fusebox_breaker_window_calls{pod="a",policy_namespace="shop",policy="pay"}', values: 100x19 9x9 100x19}
  - {series: 'fusebox_breaker_state{pod="a",policy_namespace="shop",policy="pay",state="closed"}', values: 1x29 0x9 1x9}
  - {series: 'fusebox_dry_run{pod="a",policy_namespace="shop",policy="pay"}', values: 0x39 1x9}
  alert_rule_test:
  - {alertname: FuseboxNearThreshold, eval_time: 9m}  # too few failures
  - alertname: FuseboxNearThreshold
    eval_time: 19m
    exp_alerts:
    - exp_labels: {severity: warning, policy_namespace: shop, policy: pay}
      exp_annotations:
        summary: A circuit breaker is close to opening.
        description: shop/pay sees 45% of calls fail, which is at least four fifths of its threshold.
  - {alertname: FuseboxNearThreshold, eval_time: 29m} # too few calls
  - {alertname: FuseboxNearThreshold, eval_time: 39m} # open already
  - {alertname: FuseboxNearThreshold, eval_time: 49m} # a dry run

- name: unprotected pods
  interval: 1m
  input_series:
  - {series: 'fusebox_unprotected_pods{instance="a",namespace="shop",reason="NotInjected"}', values: 3x10 stale}
  - {series: 'fusebox_unprotected_pods{instance="b",namespace="shop",reason="NotInjected"}', values: _x10 3x10}
  - {series: 'fusebox_unprotected_pods{instance="a",namespace="rolling",reason="NotInjected"}', values: 2x5 stale}
  alert_rule_test:
  - {alertname: FuseboxUnprotectedPods, eval_time: 10m}
  - alertname: FuseboxUnprotectedPods
    eval_time: 16m
    exp_alerts:
    - exp_labels: {severity: warning, namespace: shop, reason: NotInjected}
      exp_annotations:
        summary: Pods that opted in to Fusebox are not protected.
        description: NotInjected affects 3 of the pods in shop. See `kubectl fusebox check -n shop`.

- name: manager down
  interval: 1m
  input_series:
  - {series: 'fusebox_manager_leader{instance="a"}', values: 1 1 0x20}
  - {series: 'fusebox_manager_leader{instance="b"}', values: 0 0 0 1x6 stale}
  alert_rule_test:
  - {alertname: FuseboxManagerDown, eval_time: 9m}
  - alertname: FuseboxManagerDown
    eval_time: 16m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: No Fusebox manager is leading.
        description: Running sidecars keep their policies, but status is stale and new pods may get no sidecar. See `kubectl fusebox check`.
