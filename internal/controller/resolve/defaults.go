package resolve

import (
	"cmp"
	"encoding/json"

	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
)

// DefaultResponseTimeout holds for plain HTTP while timeouts.response is unset. Effective leaves that field unset,
// because gRPC and event streams then have limits of their own, which no value can express.
const DefaultResponseTimeout v1alpha1.Duration = "10s"

// defaults returns every default that does not depend on another field. Those of optional features are included,
// and count only once the feature is given.
func defaults() v1alpha1.PolicySpec {
	return v1alpha1.PolicySpec{
		TargetRef: v1alpha1.TargetRef{Kind: "Service"},
		Protocol:  v1alpha1.ProtocolAuto,
		Mode:      v1alpha1.ModeEnforce,
		Ejection:  &v1alpha1.Ejection{ConsecutiveFailures: new(int32(5)), MaxPercent: new(int32(50))},
		TLS:       &v1alpha1.TLS{CAConfigMapRef: &v1alpha1.ConfigMapKeyRef{Key: "ca.crt"}},
		Fleet:     &v1alpha1.Fleet{QuorumPercent: new(int32(50))},
		Rules: v1alpha1.Rules{
			Window: &v1alpha1.Window{Duration: "60s"},
			Thresholds: &v1alpha1.Thresholds{
				FailureRatePercent:  new(int32(50)),
				MinimumCalls:        new(int32(20)),
				ConsecutiveFailures: new(int32(0)),
				SlowCalls:           &v1alpha1.SlowCalls{RatePercent: new(int32(80))},
			},
			Backoff: &v1alpha1.Backoff{
				Initial:         "30s",
				Multiplier:      new(2.0),
				Max:             "5m",
				JitterPercent:   new(int32(10)),
				ResetAfter:      "60s",
				HonorRetryAfter: new(false),
			},
			Recovery: &v1alpha1.Recovery{Probes: new(int32(3)), Ramp: "0s"},
			Failures: &v1alpha1.Failures{
				HTTPStatuses:        v1alpha1.HTTPStatuses{intstr.FromString("500-599")},
				IgnoredHTTPStatuses: v1alpha1.HTTPStatuses{},
				GRPCCodes:           []v1alpha1.GRPCCode{"UNKNOWN", "DEADLINE_EXCEEDED", "INTERNAL", "UNAVAILABLE", "DATA_LOSS"},
				IgnoredGRPCCodes:    []v1alpha1.GRPCCode{},
				AbandonedAfter:      "250ms",
			},
			Timeouts: &v1alpha1.Timeouts{Connect: "2s"},
			Retry: &v1alpha1.Retry{
				MaxAttempts:   new(int32(2)),
				Backoff:       "25ms",
				Deadline:      "0s",
				BudgetPercent: new(int32(20)),
				Count:         v1alpha1.CountAttempt,
			},
			Bulkhead: &v1alpha1.Bulkhead{MaxQueued: new(int32(0)), MaxWait: "1s"},
			Fallback: &v1alpha1.Fallback{When: v1alpha1.WhenRejected, Cache: &v1alpha1.FallbackCache{MaxAge: "5m"}},
		},
	}
}

// Effective returns the spec as it is enforced: with defaults filled in, each route complete, and values clamped.
// A feature that is off is absent.
func Effective(spec v1alpha1.PolicySpec) v1alpha1.PolicySpec {
	effective := defaults()
	overlay(&effective, spec)
	effective.Rules = effectiveRules(spec.Rules)
	for i, route := range spec.Routes {
		effective.Routes[i].Rules = effectiveRules(spec.Rules, route.Rules)
	}
	if spec.Fleet == nil {
		effective.Fleet = nil
	}
	switch {
	case spec.TLS == nil || !spec.TLS.Originate:
		effective.TLS = nil
	case spec.TLS.CAConfigMapRef == nil:
		effective.TLS.CAConfigMapRef = nil
	}
	return effective
}

// effectiveRules lays each of the layers over the last, and all of them over the defaults.
func effectiveRules(layers ...v1alpha1.Rules) v1alpha1.Rules {
	var given v1alpha1.Rules
	for _, layer := range layers {
		inherit(&given, layer)
	}
	rules := defaults().Rules
	inherit(&rules, given)
	dropUnused(&rules, given)

	if calls := rules.Window.Calls; calls != nil {
		rules.Thresholds.MinimumCalls = new(min(*rules.Thresholds.MinimumCalls, *calls))
	}
	probes := *rules.Recovery.Probes
	rules.Recovery.Successes = new(min(*cmp.Or(rules.Recovery.Successes, new(probes/2+1)), probes))
	clampBackoff(rules.Backoff, layers)
	return rules
}

// inherit sets in rules each field that layer sets.
func inherit(rules *v1alpha1.Rules, layer v1alpha1.Rules) {
	if layer.Window != nil && *layer.Window != (v1alpha1.Window{}) {
		rules.Window = nil
	}
	if rules.Fallback != nil && layer.Fallback != nil {
		if layer.Fallback.Response != nil {
			rules.Fallback.Response = nil
		}
		if layer.Fallback.GRPCResponse != nil {
			rules.Fallback.GRPCResponse = nil
		}
	}
	overlay(rules, layer)
}

// overlay relies on JSON: unset fields are not encoded, and decoding merges objects and replaces all else.
// So a new field is inherited with no code here.
func overlay[T v1alpha1.Rules | v1alpha1.PolicySpec](base *T, layer T) {
	encoded, _ := json.Marshal(layer) // it was decoded from JSON
	_ = json.Unmarshal(encoded, base)
}

// dropUnused removes the features that were not given, or were disabled.
func dropUnused(rules *v1alpha1.Rules, given v1alpha1.Rules) {
	if rules.Thresholds.SlowCalls.LongerThan == "" {
		rules.Thresholds.SlowCalls = nil
	}
	if given.Retry == nil || ptr.Deref(given.Retry.Disabled, false) {
		rules.Retry = nil
	}
	if given.Bulkhead == nil || ptr.Deref(given.Bulkhead.Disabled, false) || given.Bulkhead.MaxConcurrent == nil {
		rules.Bulkhead = nil
	}
	switch {
	case given.Fallback == nil || ptr.Deref(given.Fallback.Disabled, false):
		rules.Fallback = nil
	case given.Fallback.Cache == nil:
		rules.Fallback.Cache = nil
	}
}

// clampBackoff mends an initial above max: of the two, the one that was set closer to the call stands.
func clampBackoff(backoff *v1alpha1.Backoff, layers []v1alpha1.Rules) {
	initial, errInitial := backoff.Initial.Parse()
	limit, errMax := backoff.Max.Parse()
	if initial <= limit || errInitial != nil || errMax != nil {
		return // translation reports the errors
	}
	var standing v1alpha1.Duration
	for _, layer := range layers {
		if layer.Backoff != nil {
			standing = cmp.Or(layer.Backoff.Max, layer.Backoff.Initial, standing)
		}
	}
	backoff.Initial, backoff.Max = standing, standing
}
