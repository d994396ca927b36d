package resolve

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"k8s.io/utils/ptr"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

// maxResetAt bounds what an annotation, which the schema cannot limit, adds to config and status.
const maxResetAt = 128

// translator turns one policy's effective spec into its wire form, and collects what is wrong on the way.
type translator struct {
	in      *Inputs
	policy  *v1alpha1.CircuitBreakerPolicy
	verdict *Verdict
	err     error
}

func translate(in *Inputs, policy *v1alpha1.CircuitBreakerPolicy, verdict *Verdict) (*wire.Policy, error) {
	t := &translator{in: in, policy: policy, verdict: verdict}
	spec := verdict.Spec
	out := &wire.Policy{
		Key:        Key(policy),
		Uid:        string(policy.UID),
		Generation: policy.Generation,
		DryRun:     spec.Mode == v1alpha1.ModeDryRun,
		Rules:      t.rules(spec.Rules, "spec"),
		Ejection:   &wire.Ejection{ConsecutiveFailures: count(spec.Ejection.ConsecutiveFailures), MaxPercent: count(spec.Ejection.MaxPercent)},
		Tls:        t.tls(spec.TLS),
		Override:   t.override(spec.Override),
		ResetAt:    verdict.ResetAt,
	}
	if spec.Fleet != nil {
		out.Fleet = &wire.Fleet{QuorumPercent: count(spec.Fleet.QuorumPercent)}
	}
	for _, route := range spec.Routes {
		out.Routes = append(out.Routes, &wire.Route{
			Name:       route.Name,
			PathPrefix: route.Match.PathPrefix,
			Methods:    texts(route.Match.Methods),
			Rules:      t.rules(route.Rules, "route "+route.Name),
		})
	}
	if size := proto.Size(out); size > wire.MaxEntry {
		t.fail(fmt.Errorf("with what its routes inherit it takes %d bytes, and the limit is %d: shorten fallback.response", size, wire.MaxEntry))
	}
	return out, t.err
}

// ResetAt returns the policy's reset-at annotation as sidecars and status get it. A long one becomes its hash.
func ResetAt(policy *v1alpha1.CircuitBreakerPolicy) string {
	value := policy.Annotations[v1alpha1.AnnotationResetAt]
	if len(value) > maxResetAt {
		return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(value)))
	}
	return value
}

// fail keeps the first error.
func (t *translator) fail(err error) {
	t.err = cmp.Or(t.err, err)
}

func (t *translator) duration(d v1alpha1.Duration) int64 {
	parsed, err := cmp.Or(d, "0s").Parse()
	t.fail(err)
	return int64(parsed)
}

func count(n *int32) uint32 {
	return uint32(max(ptr.Deref(n, 0), 0))
}

func texts[T ~string](values []T) []string {
	var out []string
	for _, value := range values {
		out = append(out, string(value))
	}
	return out
}

func (t *translator) rules(r v1alpha1.Rules, where string) *wire.Rules {
	out := &wire.Rules{
		Breaker:  t.breaker(r),
		Failures: t.failures(r.Failures),
		Timeouts: &wire.Timeouts{
			Connect:           t.duration(r.Timeouts.Connect),
			Response:          t.duration(cmp.Or(r.Timeouts.Response, DefaultResponseTimeout)),
			ResponseIsDefault: r.Timeouts.Response == "",
		},
		Retry:    t.retry(r.Retry),
		Fallback: t.fallback(r.Fallback),
	}
	if b := r.Bulkhead; b != nil {
		out.Bulkhead = &wire.Bulkhead{MaxConcurrent: count(b.MaxConcurrent), MaxQueued: count(b.MaxQueued), MaxWait: t.duration(b.MaxWait)}
	}
	t.warn(out, where)
	return out
}

func (t *translator) breaker(r v1alpha1.Rules) *wire.Breaker {
	out := &wire.Breaker{
		WindowDuration:       t.duration(r.Window.Duration),
		WindowCalls:          count(r.Window.Calls),
		FailureRatePercent:   count(r.Thresholds.FailureRatePercent),
		MinimumCalls:         count(r.Thresholds.MinimumCalls),
		ConsecutiveFailures:  count(r.Thresholds.ConsecutiveFailures),
		BackoffInitial:       t.duration(r.Backoff.Initial),
		BackoffMultiplier:    *r.Backoff.Multiplier,
		BackoffMax:           t.duration(r.Backoff.Max),
		BackoffJitterPercent: count(r.Backoff.JitterPercent),
		BackoffResetAfter:    t.duration(r.Backoff.ResetAfter),
		HonorRetryAfter:      *r.Backoff.HonorRetryAfter,
		Probes:               count(r.Recovery.Probes),
		Successes:            count(r.Recovery.Successes),
		Ramp:                 t.duration(r.Recovery.Ramp),
	}
	if slow := r.Thresholds.SlowCalls; slow != nil && t.duration(slow.LongerThan) > 0 {
		out.SlowLongerThan, out.SlowRatePercent = t.duration(slow.LongerThan), count(slow.RatePercent)
	}
	if (out.GetWindowDuration() == 0) == (out.GetWindowCalls() == 0) {
		t.fail(errors.New("window needs either duration or calls"))
	}
	return out
}

func (t *translator) failures(f *v1alpha1.Failures) *wire.Failures {
	return &wire.Failures{
		HttpStatuses:        t.statuses(f.HTTPStatuses),
		IgnoredHttpStatuses: t.statuses(f.IgnoredHTTPStatuses),
		GrpcCodes:           t.codes(f.GRPCCodes...),
		IgnoredGrpcCodes:    t.codes(f.IgnoredGRPCCodes...),
		AbandonedAfter:      t.duration(f.AbandonedAfter),
	}
}

func (t *translator) statuses(items v1alpha1.HTTPStatuses) (ranges []*wire.StatusRange) {
	for _, item := range items {
		first, last, err := v1alpha1.ParseStatusRange(item)
		t.fail(err)
		ranges = append(ranges, &wire.StatusRange{First: first, Last: last})
	}
	return ranges
}

func (t *translator) codes(names ...v1alpha1.GRPCCode) (numbers []uint32) {
	for _, name := range names {
		number, err := name.Parse()
		t.fail(err)
		numbers = append(numbers, number)
	}
	return numbers
}

func (t *translator) retry(r *v1alpha1.Retry) *wire.Retry {
	if r == nil {
		return nil
	}
	return &wire.Retry{
		MaxAttempts:   count(r.MaxAttempts),
		Backoff:       t.duration(r.Backoff),
		Deadline:      t.duration(r.Deadline),
		BudgetPercent: count(r.BudgetPercent),
		CountCalls:    r.Count == v1alpha1.CountCall,
		Methods:       texts(r.Methods),
		RequireHeader: string(r.RequireHeader),
	}
}

func (t *translator) fallback(f *v1alpha1.Fallback) *wire.Fallback {
	if f == nil {
		return nil
	}
	out := &wire.Fallback{OnFailure: f.When == v1alpha1.WhenRejectedOrFailed, Methods: texts(f.Methods), Service: t.fallbackService(f.Service)}
	if c := f.Cache; c != nil {
		out.Cache = &wire.Cache{MaxAge: t.duration(c.MaxAge), KeyHeaders: texts(c.KeyHeaders)}
	}
	if r := f.Response; r != nil {
		out.Response = &wire.Response{Status: count(&r.Status), Body: []byte(r.Body)}
		for _, name := range slices.Sorted(maps.Keys(r.Headers)) {
			out.Response.Headers = append(out.Response.Headers, &wire.Header{Name: name, Value: string(r.Headers[name])})
		}
	}
	if r := f.GRPCResponse; r != nil {
		out.GrpcResponse = &wire.GrpcResponse{Code: t.codes(r.Code)[0], Message: r.Message}
	}
	return out
}

var overrideStates = map[v1alpha1.OverrideState]wire.Override_State{
	v1alpha1.OverrideOpen:   wire.Override_STATE_OPEN,
	v1alpha1.OverrideClosed: wire.Override_STATE_CLOSED,
	v1alpha1.OverrideBypass: wire.Override_STATE_BYPASS,
}

func (t *translator) override(o *v1alpha1.Override) *wire.Override {
	if o == nil {
		return nil
	}
	out := &wire.Override{State: overrideStates[o.State], Reason: o.Reason}
	if o.Until != "" {
		until, err := o.Until.Parse()
		t.fail(err)
		out.Until = max(until.UnixMilli(), 1) // zero would mean for ever
	}
	return out
}

// warn notes settings that are legal but unlikely to be meant, each kind once.
func (t *translator) warn(r *wire.Rules, where string) {
	deadline := time.Duration(r.GetRetry().GetDeadline())
	if deadline == 0 {
		return
	}
	add := func(reason, format string, other time.Duration) {
		if !slices.ContainsFunc(t.verdict.Warnings, func(p Problem) bool { return p.Reason == reason }) {
			t.verdict.Warnings = append(t.verdict.Warnings, *problem(reason, format, where, deadline, other))
		}
	}
	timeout := r.GetTimeouts().GetConnect()
	if t.verdict.Spec.Protocol != v1alpha1.ProtocolTCP {
		timeout = max(timeout, r.GetTimeouts().GetResponse())
	}
	if time.Duration(timeout) > deadline {
		add(v1alpha1.EventLongTimeout, "In %s, retry.deadline (%v) is shorter than a timeout (%v), so a call that hangs is never retried.", time.Duration(timeout))
	}
	if window := time.Duration(r.GetBreaker().GetWindowDuration()); window > 0 && deadline > window {
		add(v1alpha1.EventLongDeadline, "In %s, retry.deadline (%v) is longer than the window (%v), so a call's first failures may be forgotten before it ends.", window)
	}
}
