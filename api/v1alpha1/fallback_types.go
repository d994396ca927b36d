package v1alpha1

import "k8s.io/apimachinery/pkg/util/intstr"

// Fallback answers in place of an error.
type Fallback struct {
	// Turns the fallback off, as for a route that would inherit it. Default: `false`.
	// +optional
	Disabled *bool `json:"disabled,omitempty"`

	// `Rejected` covers calls that the breaker or the bulkhead turned away. `RejectedOrFailed` also covers calls
	// that were tried and failed. Default: `Rejected`.
	// +optional
	When FallbackWhen `json:"when,omitempty"`

	// Methods that get a fallback, beside `GET` and `HEAD`. Listing one here does not allow sending it twice;
	// `retry.methods` does. Default: `[]`.
	// +optional
	Methods Methods `json:"methods,omitzero"`

	// Answers a `GET` with the last good answer to the same request.
	// +optional
	Cache *FallbackCache `json:"cache,omitempty"`

	// Sends the call to another Service. For gRPC, add `POST` to `methods`.
	// +optional
	Service *FallbackService `json:"service,omitempty"`

	// A fixed answer for HTTP calls. A route's `response` replaces the inherited one whole.
	// +optional
	Response *FallbackResponse `json:"response,omitempty"`

	// A fixed answer for gRPC calls, whatever `methods` says. A route's `grpcResponse` replaces the inherited one whole.
	// +optional
	GRPCResponse *FallbackGRPCResponse `json:"grpcResponse,omitempty"`
}

// FallbackWhen tells which calls get a fallback.
//
// +kubebuilder:validation:Enum=Rejected;RejectedOrFailed
type FallbackWhen string

// The occasions for a fallback.
const (
	WhenRejected         FallbackWhen = "Rejected"
	WhenRejectedOrFailed FallbackWhen = "RejectedOrFailed"
)

// FallbackCache keeps good answers.
type FallbackCache struct {
	// The oldest answer that may be served. Default: `5m`.
	// +optional
	// +kubebuilder:validation:XValidation:rule="self.matches('[1-9]')",message="must be longer than 0s"
	MaxAge Duration `json:"maxAge,omitempty"`

	// The request headers that tell one user's answer from another's, beside `Authorization`, `Cookie` and those
	// in the answer's `Vary`. Default: all headers but tracing headers and request ids.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	KeyHeaders []HeaderName `json:"keyHeaders,omitzero"`
}

// FallbackService names a Service with a cluster IP in the policy's namespace.
type FallbackService struct {
	// The name of a Service with a cluster IP in the policy's namespace.
	// +required
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:XValidation:rule="self.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')",message="must be the bare lower-case name of a Service in the policy's namespace"
	Name string `json:"name"`

	// One of its ports, by name or number.
	// +required
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[-a-z0-9]*[a-z][-a-z0-9]*$`
	// +kubebuilder:validation:XValidation:rule="type(self) in [int] ? self >= 1 && self <= 65535 : size(self) > 5 || self >= 'a'",message="must be a number from 1 to 65535 without quotes, or a port's name in lower case"
	Port intstr.IntOrString `json:"port"`
}

// FallbackResponse is a fixed HTTP answer.
//
// +kubebuilder:validation:XValidation:rule="!(self.status in [204, 205, 304]) || !has(self.body) || size(self.body) == 0",fieldPath=".body",message="an answer with status 204, 205 or 304 has no body: remove body, or use status 200"
type FallbackResponse struct {
	// The HTTP status.
	// +required
	// +kubebuilder:validation:Minimum=200
	// +kubebuilder:validation:Maximum=599
	Status int32 `json:"status"`

	// The headers. The sidecar sets `Content-Length`, the connection headers and `Fusebox-*` itself.
	// +optional
	// +kubebuilder:validation:MaxProperties=16
	// +kubebuilder:validation:XValidation:rule="self.all(name, name.matches('^[-A-Za-z0-9_.]{1,64}$'))",message="a header's name must be at most 64 letters, digits, hyphens, dots and underscores, such as Content-Type"
	// +kubebuilder:validation:XValidation:rule="self.all(name, !name.matches('^(?i)(content-length|transfer-encoding|connection|proxy-connection|keep-alive|upgrade|te|trailer|fusebox-.*)$'))",message="the sidecar owns Content-Length, Transfer-Encoding, Connection, Proxy-Connection, Keep-Alive, Upgrade, TE, Trailer and Fusebox-*: remove that header"
	Headers map[string]HeaderValue `json:"headers,omitempty"`

	// The body, as text. Default: empty.
	// +optional
	// +kubebuilder:validation:MaxLength=16384
	Body string `json:"body,omitempty"`
}

// FallbackGRPCResponse is a fixed gRPC answer.
type FallbackGRPCResponse struct {
	// The gRPC code. `OK` answers with one empty message, in which every field has its default.
	// +required
	Code GRPCCode `json:"code"`

	// The status message. Default: empty.
	// +optional
	// +kubebuilder:validation:MaxLength=1024
	Message string `json:"message,omitempty"`
}
