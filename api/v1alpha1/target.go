package v1alpha1

import (
	"cmp"

	"k8s.io/apimachinery/pkg/types"
)

// Target returns the namespace and name of the Service that the policy protects.
func (p *CircuitBreakerPolicy) Target() types.NamespacedName {
	return types.NamespacedName{Namespace: cmp.Or(p.Spec.TargetRef.Namespace, p.Namespace), Name: p.Spec.TargetRef.Name}
}
