// Package v1alpha1 holds the CircuitBreakerPolicy API: its types, the rules by which the API server validates
// them, and the names of labels, annotations, conditions and reasons.
//
// The schema has no defaults, because a stored default would hide a value that a route should inherit. Each
// field's comment states the default that the controller applies. A nil pointer, a nil list and an empty string
// all mean "unset"; zero and the empty list are values.
//
// +kubebuilder:object:generate=true
// +groupName=fusebox.dev
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The names under which the API server knows a policy.
const (
	Kind     = "CircuitBreakerPolicy"
	Resource = "circuitbreakerpolicies"
)

// GroupVersion is the API group and version of this package's types.
var GroupVersion = schema.GroupVersion{Group: "fusebox.dev", Version: "v1alpha1"}

// AddToScheme registers this package's types.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &CircuitBreakerPolicy{}, &CircuitBreakerPolicyList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
