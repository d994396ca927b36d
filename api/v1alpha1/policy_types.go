package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// CircuitBreakerPolicy makes calls to one Service fail fast while that Service is failing.
// Every calling pod keeps its own breaker.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=circuitbreakers;circuitbreaker;cb
// +kubebuilder:printcolumn:name="Service",type=string,JSONPath=`.spec.targetRef.name`
// +kubebuilder:printcolumn:name="Mode",type=string,JSONPath=`.status.mode`
// +kubebuilder:printcolumn:name="State",type=string,JSONPath=`.status.state`
// +kubebuilder:printcolumn:name="Open",type=string,JSONPath=`.status.open`,description="Callers with an open breaker, out of all callers"
// +kubebuilder:printcolumn:name="Failures",type=string,JSONPath=`.status.failureRate`
// +kubebuilder:printcolumn:name="Since",type=date,JSONPath=`.status.since`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Override",type=string,priority=1,JSONPath=`.status.override.state`
// +kubebuilder:printcolumn:name="Reason",type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
type CircuitBreakerPolicy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// What to protect, and how. Only `targetRef.name` is required.
	// +required
	Spec PolicySpec `json:"spec"`

	// What the callers' breakers are doing.
	// +optional
	Status PolicyStatus `json:"status,omitzero"`
}

// CircuitBreakerPolicyList is a list of policies.
//
// +kubebuilder:object:root=true
type CircuitBreakerPolicyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []CircuitBreakerPolicy `json:"items"`
}

// PolicySpec is what a user asks for.
//
// +kubebuilder:validation:XValidation:rule="!has(self.protocol) || self.protocol != 'TCP' || !has(self.routes)",fieldPath=".routes",message="TCP connections have no path or method: remove routes, or change protocol"
// +kubebuilder:validation:XValidation:rule="!has(self.protocol) || self.protocol != 'TCP' || !has(self.failures)",fieldPath=".failures",message="TCP connections have no status or code: remove failures, or change protocol"
// +kubebuilder:validation:XValidation:rule="!has(self.protocol) || self.protocol != 'TCP' || !has(self.fallback)",fieldPath=".fallback",message="a fallback needs HTTP or gRPC: remove fallback, or change protocol"
// +kubebuilder:validation:XValidation:rule="!has(self.protocol) || self.protocol != 'TCP' || !has(self.timeouts) || !has(self.timeouts.response)",fieldPath=".timeouts.response",message="TCP connections have no response to wait for: use timeouts.connect, or change protocol"
// +kubebuilder:validation:XValidation:rule="!has(self.protocol) || self.protocol != 'TCP' || !has(self.thresholds) || !has(self.thresholds.slowCalls)",fieldPath=".thresholds.slowCalls",message="TCP connections have no response to time: remove slowCalls, or change protocol"
// +kubebuilder:validation:XValidation:rule="!has(self.protocol) || self.protocol != 'TCP' || !has(self.backoff) || !has(self.backoff.honorRetryAfter) || !self.backoff.honorRetryAfter",fieldPath=".backoff.honorRetryAfter",message="TCP connections have no Retry-After header: remove honorRetryAfter, or change protocol"
// +kubebuilder:validation:XValidation:rule="!has(self.protocol) || self.protocol != 'TCP' || !has(self.retry) || !(has(self.retry.methods) || has(self.retry.requireHeader))",fieldPath=".retry",message="TCP connections have no method or header: remove retry.methods and retry.requireHeader, or change protocol"
// +kubebuilder:validation:XValidation:rule="!has(self.protocol) || self.protocol != 'GRPC' || !((has(self.fallback) && (has(self.fallback.response) || has(self.fallback.cache))) || (has(self.routes) && self.routes.exists(r, has(r.fallback) && (has(r.fallback.response) || has(r.fallback.cache)))))",fieldPath=".protocol",message="fallback.response and fallback.cache never answer a gRPC call: use fallback.grpcResponse or fallback.service, or change protocol"
// +kubebuilder:validation:XValidation:rule="!has(self.bulkhead) || has(self.bulkhead.maxConcurrent) || (has(self.bulkhead.disabled) && self.bulkhead.disabled)",fieldPath=".bulkhead.maxConcurrent",message="set maxConcurrent to the number of calls that may run at once"
// +kubebuilder:validation:XValidation:rule="!has(self.routes) || (has(self.bulkhead) && has(self.bulkhead.maxConcurrent)) || self.routes.all(r, !has(r.bulkhead) || has(r.bulkhead.maxConcurrent) || (has(r.bulkhead.disabled) && r.bulkhead.disabled))",fieldPath=".routes",message="a route's bulkhead has no maxConcurrent to inherit: set bulkhead.maxConcurrent in the route or in spec"
// +kubebuilder:validation:XValidation:rule="!has(self.thresholds) || !has(self.thresholds.slowCalls) || has(self.thresholds.slowCalls.longerThan)",fieldPath=".thresholds.slowCalls.longerThan",message="set longerThan to the time after which a call is slow, such as 2s"
// +kubebuilder:validation:XValidation:rule="!has(self.routes) || (has(self.thresholds) && has(self.thresholds.slowCalls)) || self.routes.all(r, !has(r.thresholds) || !has(r.thresholds.slowCalls) || has(r.thresholds.slowCalls.longerThan))",fieldPath=".routes",message="a route's slowCalls has no longerThan to inherit: set thresholds.slowCalls.longerThan in the route or in spec"
// +kubebuilder:validation:XValidation:rule="!has(self.fallback) || has(self.fallback.cache) || has(self.fallback.service) || has(self.fallback.response) || has(self.fallback.grpcResponse) || (has(self.fallback.disabled) && self.fallback.disabled)",fieldPath=".fallback",message="there is nothing to fall back on: set cache, service, response or grpcResponse"
// +kubebuilder:validation:XValidation:rule="!has(self.routes) || (has(self.fallback) && (has(self.fallback.cache) || has(self.fallback.service) || has(self.fallback.response) || has(self.fallback.grpcResponse))) || self.routes.all(r, !has(r.fallback) || has(r.fallback.cache) || has(r.fallback.service) || has(r.fallback.response) || has(r.fallback.grpcResponse) || (has(r.fallback.disabled) && r.fallback.disabled))",fieldPath=".routes",message="a route's fallback has nothing to fall back on: set cache, service, response or grpcResponse in the route or in spec"
// +kubebuilder:validation:XValidation:rule="!has(self.tls) || !self.tls.originate || !has(self.mode) || self.mode != 'DryRun'",fieldPath=".mode",message="a dry run adds no TLS, so calls would leave unencrypted: to keep the breaker from opening use override.state Closed, or else remove tls"
// +kubebuilder:validation:XValidation:rule="!has(self.tls) || !self.tls.originate || !has(self.override) || self.override.state != 'Bypass'",fieldPath=".override.state",message="Bypass would turn off tls.originate, so calls would leave unencrypted: use Closed, or remove tls"
type PolicySpec struct {
	// The Service whose callers are protected. A policy in the Service's namespace applies to callers in every
	// namespace. A policy in another namespace applies only to the pods of its own.
	// +required
	TargetRef TargetRef `json:"targetRef"`

	// Limits the policy to calling pods with these labels. Default: every pod with a sidecar.
	// +optional
	Callers *PodSelector `json:"callers,omitempty"`

	// What the port speaks. `Auto` goes by the port's `appProtocol`, and failing that by a connection's first bytes.
	// With `TCP`, a call is one connection. Default: `Auto`.
	// +optional
	Protocol Protocol `json:"protocol,omitempty"`

	// `DryRun` changes no traffic, and reports what `Enforce` would do. Changing the mode resets the breakers.
	// Default: `Enforce`.
	// +optional
	Mode Mode `json:"mode,omitempty"`

	Rules `json:",inline"`

	// Groups of calls with a breaker of their own. The first match wins, and other calls use the settings in `spec`.
	// A route inherits from `spec` each field that it does not set.
	// +optional
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=32
	Routes []Route `json:"routes,omitzero"`

	// Takes a failing endpoint out of use, so that one bad pod does not open the breaker for the whole Service.
	// It stays out for as long as `backoff` prescribes.
	// +optional
	Ejection *Ejection `json:"ejection,omitempty"`

	// Lets the app speak plain HTTP while the sidecar encrypts, so that the breaker sees an HTTPS API's statuses.
	// +optional
	TLS *TLS `json:"tls,omitempty"`

	// Pools the evidence of all callers in a namespace, so that they open together, new pods too, and share one
	// budget of `recovery.probes`. Each route has a pool of its own. Every caller keeps its own breaker as well.
	// +optional
	Fleet *Fleet `json:"fleet,omitempty"`

	// Takes manual control of all the policy's breakers.
	// +optional
	Override *Override `json:"override,omitempty"`
}

// Protocol is what a port speaks.
//
// +kubebuilder:validation:Enum=Auto;HTTP;GRPC;TCP
type Protocol string

// The protocols.
const (
	ProtocolAuto Protocol = "Auto"
	ProtocolHTTP Protocol = "HTTP"
	ProtocolGRPC Protocol = "GRPC"
	ProtocolTCP  Protocol = "TCP"
)

// Mode tells whether a policy acts on traffic.
//
// +kubebuilder:validation:Enum=Enforce;DryRun
type Mode string

// The modes.
const (
	ModeEnforce Mode = "Enforce"
	ModeDryRun  Mode = "DryRun"
)

// TargetRef names a Service.
type TargetRef struct {
	// The kind of the target. Default: `Service`.
	// +optional
	// +kubebuilder:validation:Enum=Service
	Kind string `json:"kind,omitempty"`

	// The Service's name.
	// +required
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:XValidation:rule="self.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')",message="must be a Service's bare name in lower case, such as payments; its namespace and port have fields of their own, and an outside host needs an ExternalName Service"
	Name string `json:"name"`

	// The Service's namespace. Default: the policy's.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:XValidation:rule="self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')",message="must be a namespace's name in lower case, such as shop"
	Namespace string `json:"namespace,omitempty"`

	// One of the Service's ports, by name or number. Default: all its TCP ports.
	// +optional
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:XValidation:rule="type(self) in [int] ? self >= 1 && self <= 65535 : self.matches('^[-a-z0-9]*[a-z][-a-z0-9]*$')",message="must be a number from 1 to 65535 without quotes, or a port's name in lower case"
	Port *intstr.IntOrString `json:"port,omitempty"`
}

// Route is a group of calls with its own breaker.
type Route struct {
	// Names the route in status and metrics.
	// +required
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:XValidation:rule="self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')",message="must be lower-case letters, digits and inner hyphens, such as monthly-reports"
	Name string `json:"name"`

	// The calls that belong to the route. All the conditions that are set must hold.
	// +required
	Match RouteMatch `json:"match"`

	Rules `json:",inline"`
}

// RouteMatch selects calls.
//
// +kubebuilder:validation:XValidation:rule="has(self.pathPrefix) || (has(self.methods) && size(self.methods) > 0)",message="set pathPrefix, methods or both"
type RouteMatch struct {
	// Matches whole path segments: `/a` matches `/a` and `/a/b`, but not `/ab`.
	// A gRPC call's path is `/package.Service/Method`. Default: every path.
	// +optional
	// +kubebuilder:validation:MaxLength=256
	// +kubebuilder:validation:XValidation:rule="self.matches('^/[!-~]*$') && !self.matches('[?#*]')",message="must start with / and have no query, wildcard or space, such as /reports; percent-encode characters outside ASCII"
	PathPrefix string `json:"pathPrefix,omitempty"`

	// Matches any of these methods. Default: every method.
	// +optional
	Methods Methods `json:"methods,omitzero"`
}

// Ejection takes failing endpoints out of use.
type Ejection struct {
	// The failures in a row that eject an endpoint. Default: `5`.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000
	ConsecutiveFailures *int32 `json:"consecutiveFailures,omitempty"`

	// The share of endpoints that may be out at once, rounded down. One endpoint always stays.
	// `0` turns ejection off. Default: `50`.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	MaxPercent *int32 `json:"maxPercent,omitempty"`
}

// TLS configures TLS from the sidecar to the target.
type TLS struct {
	// Whether the sidecar encrypts calls. It always verifies the server's certificate.
	// +required
	Originate bool `json:"originate"`

	// The port on which the server speaks TLS. Default: the port that the call would go to anyway.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	Port *int32 `json:"port,omitempty"`

	// The certificate authorities to trust, as PEM in a ConfigMap of the policy's namespace.
	// Default: the public ones.
	// +optional
	CAConfigMapRef *ConfigMapKeyRef `json:"caConfigMapRef,omitempty"`
}

// ConfigMapKeyRef names one entry of a ConfigMap.
type ConfigMapKeyRef struct {
	// The ConfigMap's name.
	// +required
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:XValidation:rule="self.matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')",message="must be a ConfigMap's name in lower case, without a namespace"
	Name string `json:"name"`

	// The entry's key. Default: `ca.crt`.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:XValidation:rule="self.matches('^[-._a-zA-Z0-9]+$')",message="must be a ConfigMap key, such as ca.crt"
	Key string `json:"key,omitempty"`
}

// Override is manual control of a policy.
type Override struct {
	// `Open` rejects every call. `Closed` counts calls but never trips. `Bypass` turns the whole policy off.
	// +required
	State OverrideState `json:"state"`

	// When the override ends, by each sidecar's own clock. After `Open` the breakers probe; after the others they
	// start with an empty window. Default: when it is removed.
	// +optional
	Until Timestamp `json:"until,omitempty"`

	// A note for whoever looks next.
	// +optional
	// +kubebuilder:validation:MaxLength=256
	// +kubebuilder:validation:XValidation:rule="!self.matches('[[:cntrl:]]')",message="must be one line without control characters"
	Reason string `json:"reason,omitempty"`
}

// OverrideState is what an override forces.
//
// +kubebuilder:validation:Enum=Open;Closed;Bypass
type OverrideState string

// The override states.
const (
	OverrideOpen   OverrideState = "Open"
	OverrideClosed OverrideState = "Closed"
	OverrideBypass OverrideState = "Bypass"
)
