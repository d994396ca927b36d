package v1alpha1

// Rules are the settings that a policy has for all its calls, and that a route may set anew.
type Rules struct {
	// The recent calls by which a breaker judges.
	// +optional
	Window *Window `json:"window,omitempty"`

	// When a breaker opens. Reaching any one threshold is enough.
	// +optional
	Thresholds *Thresholds `json:"thresholds,omitempty"`

	// How long a breaker stays Open.
	// +optional
	Backoff *Backoff `json:"backoff,omitempty"`

	// How a breaker finds out that the Service is back.
	// +optional
	Recovery *Recovery `json:"recovery,omitempty"`

	// Which answers are failures. A failed connect, a timeout and a broken answer always are.
	// +optional
	Failures *Failures `json:"failures,omitempty"`

	// How long one attempt may take.
	// +optional
	Timeouts *Timeouts `json:"timeouts,omitempty"`

	// Tries a failed call again, but never against an open breaker. Default: off.
	// +optional
	Retry *Retry `json:"retry,omitempty"`

	// Limits the calls that each calling pod has in flight. Default: off.
	// +optional
	Bulkhead *Bulkhead `json:"bulkhead,omitempty"`

	// Answers in place of an error: from `cache`, else from `service`, else with `response` or `grpcResponse`.
	// Default: off.
	// +optional
	Fallback *Fallback `json:"fallback,omitempty"`
}

// Window is a span of time or a number of calls. A route that sets either kind inherits neither.
//
// +kubebuilder:validation:XValidation:rule="!(has(self.duration) && has(self.calls))",message="set duration or calls, not both"
type Window struct {
	// Judge by the calls of this last span of time, from `1s` to `1h`. Default: `60s`.
	// +optional
	// +kubebuilder:validation:XValidation:rule="!self.matches('^([0-9.]+(ms|s|m|h))+$') || (duration(self) >= duration('1s') && duration(self) <= duration('1h'))",message="must be from 1s to 1h"
	Duration Duration `json:"duration,omitempty"`

	// Judge by this many last calls instead, however old they are.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=10000
	Calls *int32 `json:"calls,omitempty"`
}

// Thresholds open a breaker.
type Thresholds struct {
	// Opens when at least this share of the window's calls failed. Default: `50`.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100
	FailureRatePercent *int32 `json:"failureRatePercent,omitempty"`

	// The calls that the window must hold before a rate counts. It is capped at `window.calls`. Default: `20`.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000000
	MinimumCalls *int32 `json:"minimumCalls,omitempty"`

	// Opens after this many failures in a row, whatever `minimumCalls` is. Default: `0`, which is off.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1000000
	ConsecutiveFailures *int32 `json:"consecutiveFailures,omitempty"`

	// Opens when too many calls are slow, even if they succeed. Default: off.
	// +optional
	SlowCalls *SlowCalls `json:"slowCalls,omitempty"`
}

// SlowCalls is the threshold on latency.
type SlowCalls struct {
	// A call is slow once it has gone unanswered for this long. `0s` turns the threshold off.
	// Required, unless a route inherits it.
	// +optional
	LongerThan Duration `json:"longerThan,omitempty"`

	// Opens when at least this share of the window's calls were slow. Default: `80`.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100
	RatePercent *int32 `json:"ratePercent,omitempty"`
}

// Backoff is the schedule of open times.
//
// +kubebuilder:validation:XValidation:rule="!has(self.initial) || !has(self.max) || ![self.initial, self.max].all(d, d.matches('^([0-9.]+(ms|s|m|h))+$')) || duration(self.initial) <= duration(self.max)",fieldPath=".initial",message="must not be longer than max: lower initial or raise max"
type Backoff struct {
	// The open time after the first trip. Default: `30s`.
	// +optional
	// +kubebuilder:validation:XValidation:rule="self.matches('[1-9]')",message="must be longer than 0s"
	Initial Duration `json:"initial,omitempty"`

	// Each further trip multiplies the open time by this. `1` keeps it constant. Default: `2`.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100
	Multiplier *float64 `json:"multiplier,omitempty"`

	// The longest open time. Default: `5m`, or `initial` if that is longer.
	// +optional
	// +kubebuilder:validation:XValidation:rule="self.matches('[1-9]')",message="must be longer than 0s"
	Max Duration `json:"max,omitempty"`

	// Shortens each open time by a random share up to this, so that callers do not all probe at once. Default: `10`.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	JitterPercent *int32 `json:"jitterPercent,omitempty"`

	// Once the breaker has been Closed for this long, the next trip starts from `initial` again. Default: `60s`.
	// +optional
	ResetAfter Duration `json:"resetAfter,omitempty"`

	// Takes the open time from the `Retry-After` header of the answer that trips the breaker, up to `max`.
	// Default: `false`.
	// +optional
	HonorRetryAfter *bool `json:"honorRetryAfter,omitempty"`
}

// Recovery is the way from Open back to Closed.
//
// +kubebuilder:validation:XValidation:rule="!has(self.successes) || !has(self.probes) || self.successes <= self.probes",fieldPath=".successes",message="must not be more than probes: lower successes or raise probes"
type Recovery struct {
	// The calls that a HalfOpen breaker lets through. Default: `3`.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000
	Probes *int32 `json:"probes,omitempty"`

	// The probes that must succeed for the breaker to close. It is capped at `probes`.
	// Default: a majority of `probes`.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000
	Successes *int32 `json:"successes,omitempty"`

	// After closing, the share of calls let through rises to all of them over this time. Default: `0s`.
	// +optional
	Ramp Duration `json:"ramp,omitempty"`
}

// Failures classifies answers.
type Failures struct {
	// The HTTP statuses that are failures, as numbers or ranges. Any other is a success. Default: `["500-599"]`.
	// +optional
	HTTPStatuses HTTPStatuses `json:"httpStatuses,omitzero"`

	// The HTTP statuses that are neither failures nor successes. They win over `httpStatuses`. Default: `[]`.
	// +optional
	IgnoredHTTPStatuses HTTPStatuses `json:"ignoredHTTPStatuses,omitzero"`

	// The gRPC codes that are failures. Any other is a success.
	// Default: `[UNKNOWN, DEADLINE_EXCEEDED, INTERNAL, UNAVAILABLE, DATA_LOSS]`.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=17
	GRPCCodes []GRPCCode `json:"grpcCodes,omitzero"`

	// The gRPC codes that are neither failures nor successes. They win over `grpcCodes`. Default: `[]`.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=17
	IgnoredGRPCCodes []GRPCCode `json:"ignoredGRPCCodes,omitzero"`

	// A call that has a timeout is a failure if its caller gives up after waiting at least this long.
	// `0s` means never. Default: `250ms`.
	// +optional
	AbandonedAfter Duration `json:"abandonedAfter,omitempty"`
}

// Timeouts bound one attempt.
type Timeouts struct {
	// The time to establish a connection. `0s` means no limit. Default: `2s`.
	// +optional
	Connect Duration `json:"connect,omitempty"`

	// The time that the Service may keep a call waiting before its answer starts. A flowing upload and a started
	// answer are never cut. `0s` means no limit. Default: `10s` for HTTP, the caller's deadline for gRPC, and no
	// limit for `Accept: text/event-stream`.
	// +optional
	Response Duration `json:"response,omitempty"`
}

// Retry repeats failed calls.
type Retry struct {
	// Turns retries off, as for a route that would inherit them. Default: `false`.
	// +optional
	Disabled *bool `json:"disabled,omitempty"`

	// The attempts for one call, the first included. Default: `2`.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=10
	MaxAttempts *int32 `json:"maxAttempts,omitempty"`

	// The pause before the first retry. It doubles for each further one, with jitter. Default: `25ms`.
	// +optional
	Backoff Duration `json:"backoff,omitempty"`

	// The time for all the attempts of a call together. Default: `0s`, which is no limit.
	// +optional
	Deadline Duration `json:"deadline,omitempty"`

	// Limits retries to this share of the last 10 seconds' calls, plus 10 a second. Default: `20`.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	BudgetPercent *int32 `json:"budgetPercent,omitempty"`

	// What the breaker records: every `Attempt`, or only the last attempt of each `Call`. Default: `Attempt`.
	// +optional
	Count RetryCount `json:"count,omitempty"`

	// Methods that are safe to send twice, beside the idempotent ones. A gRPC call is a `POST`. Default: `[]`.
	// +optional
	Methods Methods `json:"methods,omitzero"`

	// Sends a request with one of `methods` twice only if it has this header, such as `Idempotency-Key`.
	// Default: no header is needed.
	// +optional
	RequireHeader HeaderName `json:"requireHeader,omitempty"`
}

// RetryCount tells which attempts a breaker records.
//
// +kubebuilder:validation:Enum=Attempt;Call
type RetryCount string

// The ways to count.
const (
	CountAttempt RetryCount = "Attempt"
	CountCall    RetryCount = "Call"
)

// Bulkhead limits concurrent calls.
type Bulkhead struct {
	// Turns the bulkhead off, as for a route that would inherit it. Default: `false`.
	// +optional
	Disabled *bool `json:"disabled,omitempty"`

	// The calls that may be in flight at once. Required, unless a route inherits it.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100000
	MaxConcurrent *int32 `json:"maxConcurrent,omitempty"`

	// The calls that may wait for a place. Any more are rejected. Default: `0`.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100000
	MaxQueued *int32 `json:"maxQueued,omitempty"`

	// How long a queued call waits before it is rejected. With `0s` no call waits. Default: `1s`.
	// +optional
	MaxWait Duration `json:"maxWait,omitempty"`
}
