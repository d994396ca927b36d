package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ConditionAccepted tells whether the policy can take effect.
const (
	ConditionAccepted = "Accepted"

	ReasonAccepted          = "Accepted"
	ReasonTargetNotFound    = "TargetNotFound"
	ReasonPortNotFound      = "PortNotFound"
	ReasonUnsupportedTarget = "UnsupportedTarget"
	ReasonConflicted        = "Conflicted"
	ReasonInvalid           = "Invalid"
)

// ConditionReady tells whether every connected sidecar in the policy's scope runs its current generation.
const (
	ConditionReady = "Ready"

	ReasonReady         = "Ready"
	ReasonNotAccepted   = "NotAccepted"
	ReasonNoSidecars    = "NoSidecars"
	ReasonPending       = "Pending"
	ReasonSidecarTooOld = "SidecarTooOld"
	// With these two the breaker works, but without its fallback Service, or with no TLS server trusted.
	ReasonFallbackNotFound = "FallbackNotFound"
	ReasonCANotFound       = "CANotFound"
)

// The reasons of a policy's Events. The first four each mark a change of its state.
const (
	EventOpened       = "Opened"
	EventHalfOpened   = "HalfOpened"
	EventClosed       = "Closed"
	EventStateUnknown = "StateUnknown"
	// EventLongTimeout warns of a response timeout that the retry deadline cuts short.
	EventLongTimeout = "TimeoutExceedsDeadline"
	// EventLongDeadline warns of a retry deadline that outlasts the window.
	EventLongDeadline = "DeadlineExceedsWindow"
)

// MaxListed bounds the lists of breakers and endpoints in a status.
const MaxListed = 20

// State is the state of one breaker, or the worst of many.
type State string

// The states.
const (
	StateClosed   State = "Closed"
	StateOpen     State = "Open"
	StateHalfOpen State = "HalfOpen"
	StateUnknown  State = "Unknown"
)

// PolicyStatus sums up the breakers of all callers.
type PolicyStatus struct {
	// `Open` if any caller's breaker is, else `HalfOpen` if any is, else `Closed`. `Unknown` if the policy is not
	// accepted, if no sidecar in its scope is connected, or in place of `Closed` while a listed breaker is `disconnected`.
	// +optional
	State State `json:"state,omitempty"`

	// When `state` last changed.
	// +optional
	Since *metav1.Time `json:"since,omitempty"`

	// The mode in force.
	// +optional
	Mode Mode `json:"mode,omitempty"`

	// The pods that called the Service, or were rejected, in the last 10 minutes.
	// +optional
	Callers *CallerCounts `json:"callers,omitempty"`

	// The callers with an open breaker out of all callers, such as `2/3`.
	// +optional
	Open string `json:"open,omitempty"`

	// The share of failed calls in all callers' windows, such as `64%`. It is updated when it has moved 5 points.
	// +optional
	FailureRate string `json:"failureRate,omitempty"`

	// Up to 20 breakers that are not Closed.
	// +optional
	// +listType=atomic
	Breakers []BreakerStatus `json:"breakers,omitempty"`

	// Up to 20 pooled breakers that are not Closed, if the policy has `fleet`.
	// +optional
	// +listType=atomic
	Fleets []FleetStatus `json:"fleets,omitempty"`

	// Up to 20 endpoints that a caller has ejected.
	// +optional
	// +listType=atomic
	Ejected []EjectedEndpoint `json:"ejected,omitempty"`

	// The override in force. It is absent once `until` has passed.
	// +optional
	Override *Override `json:"override,omitempty"`

	// The last value of the `fusebox.dev/reset-at` annotation that all connected sidecars have acted on.
	// +optional
	ResetAt string `json:"resetAt,omitempty"`

	// Calls are TCP or TLS connections, of which only connection failures can be seen.
	// +optional
	ConnectionLevel bool `json:"connectionLevel,omitempty"`

	// No caller has enough traffic to reach `minimumCalls`, and no fleet has.
	// +optional
	LowTraffic bool `json:"lowTraffic,omitempty"`

	// `Accepted` tells whether the policy can take effect, and `Ready` whether the sidecars run it.
	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// CallerCounts counts calling pods by their worst breaker.
type CallerCounts struct {
	// All callers.
	Total int32 `json:"total"`
	// Callers with an Open breaker.
	Open int32 `json:"open"`
	// Callers with a HalfOpen breaker and no Open one.
	HalfOpen int32 `json:"halfOpen"`
}

// BreakerStatus is one breaker in one pod.
type BreakerStatus struct {
	// The calling pod, as `namespace/name`.
	Pod string `json:"pod"`

	// The route. It is absent for calls that match none.
	// +optional
	Route string `json:"route,omitempty"`

	// `Open` or `HalfOpen`.
	State State `json:"state"`

	// When the breaker entered that state.
	Since metav1.Time `json:"since"`

	// When an Open breaker will let probes through.
	// +optional
	NextProbe *metav1.Time `json:"nextProbe,omitempty"`

	// Why it opened, such as "12 of 20 calls failed (60%)".
	// +optional
	Cause string `json:"cause,omitempty"`

	// The pod still runs but its sidecar is not connected, so this is the last that was heard of the breaker.
	// +optional
	Disconnected bool `json:"disconnected,omitempty"`
}

// EjectedEndpoint is one endpoint that callers avoid.
type EjectedEndpoint struct {
	// The endpoint's address and port.
	Address string `json:"address"`

	// The name of its pod.
	// +optional
	Name string `json:"name,omitempty"`

	// The callers that have ejected it.
	Callers int32 `json:"callers"`

	// When the last of them will try it again.
	// +optional
	Until *metav1.Time `json:"until,omitempty"`
}
