//go:build e2e

package e2e

import (
	"errors"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/test/app"
	"github.com/fusebox-dev/fusebox/test/policytest"
)

// Pieces of a spec.
const (
	// staysOpen outlasts the suite, so that a test can count on it however slow the machine is.
	staysOpen = "backoff: {initial: 1h}\n"
	// recoversSoon has a flat backoff.
	recoversSoon = "backoff: {initial: 2s, multiplier: 1}\n"
	// tripsOnFive needs no more than five failures in a row, whatever came before.
	tripsOnFive = "window: {calls: 5}\nthresholds: {failureRatePercent: 100}\n"
	// noEjection lets a test count calls exactly.
	noEjection = "ejection: {maxPercent: 0}\n"
)

// protect creates or replaces the Service's policy, which has its name, and waits until the sidecars run it.
func (s *service) protect(t *testing.T, spec string) {
	t.Helper()
	must(t, policytest.Apply(t.Context(), kube, s.policy(), spec))
	s.awaitReady(t)
}

// policy returns no more than the policy's name.
func (s *service) policy() *v1alpha1.CircuitBreakerPolicy {
	return policytest.Named(s.Namespace, s.Name)
}

func (s *service) awaitPolicy(t *testing.T, what string, done func(*v1alpha1.CircuitBreakerPolicy) bool) v1alpha1.PolicyStatus {
	t.Helper()
	var policy *v1alpha1.CircuitBreakerPolicy
	eventually(t, func() error {
		policy = s.policy()
		err := kube.Get(t.Context(), client.ObjectKeyFromObject(policy), policy)
		status, _ := yaml.Marshal(policy.Status)
		return errors.Join(err, unless(done(policy), "want policy %s %s; at generation %d its status is\n%s", s.Name, what, policy.Generation, status))
	})
	return policy.Status
}

func (s *service) awaitReady(t *testing.T) {
	t.Helper()
	s.awaitPolicy(t, "Ready", policytest.Ready)
}

func (s *service) awaitState(t *testing.T, state v1alpha1.State) v1alpha1.PolicyStatus {
	t.Helper()
	return s.awaitPolicy(t, string(state), func(p *v1alpha1.CircuitBreakerPolicy) bool { return p.Status.State == state })
}

// eventsOf returns an object's Events as "Type Reason", oldest first.
func eventsOf(t *testing.T, namespace, kind, name string) (list []string) {
	t.Helper()
	var events corev1.EventList
	must(t, kube.List(t.Context(), &events, client.InNamespace(namespace), client.MatchingFields{"involvedObject.kind": kind, "involvedObject.name": name}))
	slices.SortFunc(events.Items, func(a, b corev1.Event) int {
		order, _ := resourceversion.CompareResourceVersion(a.ResourceVersion, b.ResourceVersion)
		return order
	})
	for _, event := range events.Items {
		list = append(list, event.Type+" "+event.Reason)
	}
	return list
}

func (s *service) awaitEvents(t *testing.T, want ...string) {
	t.Helper()
	eventually(t, func() error {
		got := eventsOf(t, s.Namespace, v1alpha1.Kind, s.Name)
		return unless(slices.Equal(got, want), "the Events of %s are %q, want %q", s.Name, got, want)
	})
}

// trip breaks the backends, and shows that five calls reach them and no more. The policy must have tripsOnFive
// and noEjection, and no failure in its window.
func (s *service) trip(t *testing.T, caller pod, load app.Load) {
	t.Helper()
	s.set(t, s.broken())
	s.hits(t)
	want := app.Outcomes{failed[s.protocol]: 5}
	want[rejected[s.protocol]] += 5
	caller.expect(t, load, want)
	s.expectHits(t, 5)
}

// mend heals the backends, and shows that the breaker closes. The policy must have recoversSoon.
func (s *service) mend(t *testing.T, caller pod, load app.Load) {
	t.Helper()
	s.set(t, app.Fault{})
	caller.awaitOutcome(t, load, app.OK)
	caller.expect(t, load, app.Outcomes{app.OK: 10})
}
