package resolve

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
)

// PortChoice is the outcome for one pod on one port.
type PortChoice struct {
	// Port is zero for every port of a Service that lists none.
	Port int32
	Name string
	// Winner is nil if no policy applies.
	Winner *v1alpha1.CircuitBreakerPolicy
	Losers []Loser
}

// Loser is a policy that is not in force, with a sentence that says why.
type Loser struct {
	Policy *v1alpha1.CircuitBreakerPolicy
	Why    string
}

// Load reads a Service, and resolves those of the policies that target it. That is enough for Explain: it reads no
// endpoint, fallback Service or CA, so it needs no permission for them, and Verdict.Degraded means nothing.
func Load(ctx context.Context, reader client.Reader, service types.NamespacedName, policies []*v1alpha1.CircuitBreakerPolicy, clusterDomain string) (*Target, error) {
	in := Inputs{Key: service, Service: &corev1.Service{}, ClusterDomain: clusterDomain}
	if err := reader.Get(ctx, service, in.Service); err != nil {
		return nil, err
	}
	in.Policies = slices.DeleteFunc(slices.Clone(policies), func(p *v1alpha1.CircuitBreakerPolicy) bool { return p.Target() != service })
	return Resolve(in), nil
}

// Explain tells, for each TCP port, which policy a pod gets and why it does not get the others.
func (t *Target) Explain(namespace string, labels map[string]string) []PortChoice {
	audience := t.Audience(namespace, labels)
	var choices []PortChoice
	for _, p := range t.ports {
		choice := PortChoice{Port: p.number, Name: p.name}
		winner := t.winner(audience, p)
		for _, verdict := range t.Verdicts {
			if winner != nil && verdict == winner.Verdict {
				choice.Winner = verdict.Policy
			} else {
				choice.Losers = append(choice.Losers, Loser{Policy: verdict.Policy, Why: t.whyNot(verdict, winner, p, namespace, labels)})
			}
		}
		choices = append(choices, choice)
	}
	return choices
}

func (t *Target) whyNot(verdict *Verdict, winner *candidate, p port, namespace string, labels map[string]string) string {
	if verdict.Refused != nil {
		return verdict.Refused.Message
	}
	switch c := t.ranked[slices.IndexFunc(t.ranked, func(c *candidate) bool { return c.Verdict == verdict })]; {
	case !c.reachesNamespace(namespace):
		return fmt.Sprintf("It applies only to pods in its own namespace, %s.", c.Policy.Namespace)
	case !c.reaches(namespace, labels):
		return fmt.Sprintf("The pod's labels do not match its callers (%s).", c.callers)
	case !c.covers(p):
		return fmt.Sprintf("It is for port %s.", c.Spec.TargetRef.Port)
	default:
		_, why := precedence(winner, c)
		return fmt.Sprintf("%s takes its place: %s.", Key(winner.Policy), why)
	}
}
