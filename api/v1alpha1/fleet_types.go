package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Fleet makes the callers in each namespace open, probe and close together.
type Fleet struct {
	// The share of the callers in the pooled window that must have seen the trouble themselves. At least two must.
	// Default: `50`.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100
	QuorumPercent *int32 `json:"quorumPercent,omitempty"`
}

// FleetStatus is the pooled breaker of one namespace's callers.
type FleetStatus struct {
	// The callers' namespace.
	Namespace string `json:"namespace"`

	// The route. It is absent for calls that match none.
	// +optional
	Route string `json:"route,omitempty"`

	// `Open` or `HalfOpen`.
	State State `json:"state"`

	// When the fleet opened. Failed probes do not change it.
	OpenedAt metav1.Time `json:"openedAt"`

	// When an Open fleet will let probes through.
	// +optional
	NextProbe *metav1.Time `json:"nextProbe,omitempty"`

	// The evidence, such as "61 of 120 calls failed (50%) in 44 of 70 callers".
	Cause string `json:"cause"`
}
