// Package policytest writes and reads policies for the end-to-end tests, the soak test and the demo.
package policytest

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
)

// Named returns a policy that has no more than its name.
func Named(namespace, name string) *v1alpha1.CircuitBreakerPolicy {
	return &v1alpha1.CircuitBreakerPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
}

// Apply creates or replaces a policy for the Service of the same name. The spec is YAML, without a targetRef.
func Apply(ctx context.Context, c client.Client, policy *v1alpha1.CircuitBreakerPolicy, spec string) error {
	fields, err := yaml.YAMLToJSONStrict(fmt.Appendf(nil, "targetRef: {name: %s}\n%s", policy.Name, spec))
	if err != nil {
		return err
	}
	manifest := fmt.Appendf(nil, `{"apiVersion": %q, "kind": %q, "metadata": {"name": %q}, "spec": %s}`, v1alpha1.GroupVersion, v1alpha1.Kind, policy.Name, fields)
	return c.Patch(ctx, policy, client.RawPatch(types.ApplyPatchType, manifest), client.FieldOwner("policytest"), client.ForceOwnership)
}

// Ready tells whether the sidecars run the policy as it now stands.
func Ready(policy *v1alpha1.CircuitBreakerPolicy) bool {
	ready := meta.FindStatusCondition(policy.Status.Conditions, v1alpha1.ConditionReady)
	return ready != nil && ready.Status == metav1.ConditionTrue && ready.ObservedGeneration == policy.Generation
}
