// Package resolve turns a Service and its policies into the config that each calling pod gets.
// It is the one home of defaults, scope and precedence, and Resolve does no I/O.
package resolve

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

// Past these limits one Service's config would weigh on every sidecar in the cluster.
const (
	maxPorts = 1000
	// maxPolicies holds for each namespace, so that none can crowd out another's.
	maxPolicies = 100
	// maxEndpoints counts an endpoint once for each protected port.
	maxEndpoints = 20_000
)

// Inputs is all that the config of one Service depends on. Resolve keeps it and does not modify it.
type Inputs struct {
	Key types.NamespacedName
	// Service is nil if it does not exist.
	Service *corev1.Service
	// Policies all target the Service.
	Policies []*v1alpha1.CircuitBreakerPolicy
	Slices   []*discoveryv1.EndpointSlice
	// Pods holds the pods of the Service's namespace that Slices name.
	Pods map[types.NamespacedName]*corev1.Pod
	// Fallbacks and ConfigMaps hold what FallbackServices and CAConfigMaps name.
	Fallbacks     map[types.NamespacedName]*corev1.Service
	ConfigMaps    map[types.NamespacedName]*corev1.ConfigMap
	ClusterDomain string
}

// Problem is a reason from the API's vocabulary, with a sentence for people.
type Problem struct {
	Reason, Message string
}

func problem(reason, format string, args ...any) *Problem {
	return &Problem{Reason: reason, Message: fmt.Sprintf("%.800s", fmt.Sprintf(format, args...))}
}

// Invalid is the problem of a stored policy that today's schema would refuse.
func Invalid(err error) *Problem {
	return problem(v1alpha1.ReasonInvalid, "The policy cannot be used: %v.", err)
}

// Verdict is what became of one version of a policy.
type Verdict struct {
	Policy *v1alpha1.CircuitBreakerPolicy
	// Spec is the effective spec.
	Spec    v1alpha1.PolicySpec
	ResetAt string
	// Refused is nil if the policy is accepted.
	Refused *Problem
	// Degraded is set if the policy is in force without something that it refers to.
	Degraded *Problem
	Warnings []Problem
}

// Target is a resolved Service. It never changes.
type Target struct {
	// Verdicts has one entry for each of the policies.
	Verdicts []*Verdict

	in    Inputs
	ports []port
	// ranked holds the accepted policies, strongest first.
	ranked []*candidate
}

// Key names a policy in config and reports.
func Key(policy *v1alpha1.CircuitBreakerPolicy) string {
	return policy.Namespace + "/" + policy.Name
}

// Resolve judges each policy of a Service, and ranks those that it accepts.
func Resolve(in Inputs) *Target {
	// Replicas must arrive at the same bytes, in whatever order their caches list slices.
	in.Slices = slices.SortedFunc(slices.Values(in.Slices), func(a, b *discoveryv1.EndpointSlice) int { return strings.Compare(a.Name, b.Name) })
	t := &Target{in: in}
	if in.Service != nil {
		t.ports = callablePorts(in.Service, in.Policies)
	}
	var candidates []*candidate
	for _, policy := range in.Policies {
		c := &candidate{Verdict: &Verdict{Policy: policy, Spec: Effective(policy.Spec), ResetAt: ResetAt(policy)}}
		t.Verdicts = append(t.Verdicts, c.Verdict)
		if c.Refused = t.admit(c); c.Refused == nil {
			candidates = append(candidates, c)
		}
	}
	slices.SortFunc(candidates, func(a, b *candidate) int { order, _ := precedence(a, b); return order })
	accepted := map[string]int{}
	for _, c := range candidates {
		if accepted[c.Policy.Namespace] == maxPolicies {
			c.Refused = problem(v1alpha1.ReasonConflicted, "This namespace has %d stronger policies for the Service, which is the limit.", maxPolicies)
		} else if c.Refused = t.conflict(c); c.Refused == nil {
			accepted[c.Policy.Namespace]++
			t.ranked = append(t.ranked, c)
		}
	}
	return t
}

// admit completes a candidate, or says why it cannot take effect.
func (t *Target) admit(c *candidate) *Problem {
	c.foreign = c.Policy.Namespace != t.in.Key.Namespace
	if refusal := t.checkTarget(c); refusal != nil {
		return refusal
	}
	var err error
	if c.callers, err = c.Spec.Callers.Selector(); err != nil {
		return Invalid(fmt.Errorf("callers: %w", err))
	}
	if c.config, err = translate(&t.in, c.Policy, c.Verdict); err != nil {
		return Invalid(err)
	}
	return nil
}

func (t *Target) checkTarget(c *candidate) *Problem {
	switch key := t.in.Key; {
	case t.in.Service == nil:
		return problem(v1alpha1.ReasonTargetNotFound, "There is no Service %s in the namespace %s.", key.Name, key.Namespace)
	case len(t.ports) == 0:
		return problem(v1alpha1.ReasonUnsupportedTarget, "The Service %s has no TCP port, and only TCP can be protected.", key)
	case len(t.in.Service.Spec.Ports) > maxPorts:
		return problem(v1alpha1.ReasonUnsupportedTarget, "The Service %s has more than %d ports.", key, maxPorts)
	case !slices.ContainsFunc(t.ports, c.covers):
		return problem(v1alpha1.ReasonPortNotFound, "The Service %s has no TCP port %s. Name a port of the Service, not its targetPort.", key, c.Spec.TargetRef.Port)
	case c.foreign && externalName(t.in.Service) != "" && c.Spec.Protocol == v1alpha1.ProtocolTCP:
		return problem(v1alpha1.ReasonUnsupportedTarget, "TCP calls to an ExternalName Service in another namespace cannot be recognised. Target one in the policy's own namespace.")
	default:
		return nil
	}
}

// Policies returns the config of the accepted policies.
func (t *Target) Policies() []*wire.Policy {
	policies := make([]*wire.Policy, len(t.ranked))
	for i, c := range t.ranked {
		policies[i] = c.config
	}
	return policies
}

// Audience returns the same value for pods that get the same config: one bit for "in the Service's namespace",
// and then one for each ranked policy that reaches the pod.
func (t *Target) Audience(namespace string, labels map[string]string) string {
	bits := make([]byte, len(t.ranked)/8+1)
	if namespace == t.in.Key.Namespace {
		bits[0] = 1
	}
	for i, c := range t.ranked {
		if c.reaches(namespace, labels) {
			bits[(i+1)/8] |= 1 << ((i + 1) % 8)
		}
	}
	return string(bits)
}

func bit(audience string, i int) bool {
	return audience[i/8]&(1<<(i%8)) != 0
}

// winner returns the policy in force on a port, or nil.
func (t *Target) winner(audience string, p port) *candidate {
	for i, c := range t.ranked {
		if bit(audience, i+1) && c.covers(p) {
			return c
		}
	}
	return nil
}

// Service returns what an audience gets, or nil if no policy reaches it.
func (t *Target) Service(audience string) *wire.Service {
	sameNamespace := bit(audience, 0)
	out := &wire.Service{Key: t.in.Key.String(), Hosts: t.in.hosts(sameNamespace)}
	var endpoints int
	for _, p := range t.ports {
		c := t.winner(audience, p)
		// A port that another policy named is, for the winner, just one of "any port".
		if c == nil || (!p.listed && p.number != 0 && c.Spec.TargetRef.Port == nil) {
			continue
		}
		next := &wire.Port{Number: uint32(p.number), Policy: c.config.GetKey(), Protocol: protocol(c, p)}
		if endpoints <= maxEndpoints && externalName(t.in.Service) == "" {
			var whole bool
			next.Endpoints, whole = t.in.endpoints(p, sameNamespace)
			// Choosing among some of the endpoints would load them with the share of the others.
			out.ClusterBalances = out.GetClusterBalances() || !whole
			endpoints += len(next.GetEndpoints())
		}
		out.Ports = append(out.Ports, next)
	}
	if len(out.GetPorts()) == 0 {
		return nil
	}
	out.ClusterIps = clusterIPs(t.in.Service)
	out.ClusterBalances = out.GetClusterBalances() || clusterBalances(t.in.Service)
	out.ExternalName = externalName(t.in.Service)
	// Its owner can point it at any host, so it speaks for that host in its own namespace alone.
	out.ClaimsExternalName = out.GetExternalName() != "" && sameNamespace
	if endpoints > maxEndpoints || proto.Size(out) > wire.MaxEntry {
		for _, p := range out.GetPorts() {
			p.Endpoints = nil
		}
	}
	return out
}
