package resolve

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

// candidate is a policy that could take effect.
type candidate struct {
	*Verdict
	// foreign is true outside the Service's namespace.
	foreign bool
	callers labels.Selector
	config  *wire.Policy
}

func (c *candidate) covers(p port) bool {
	if ref := c.Spec.TargetRef.Port; ref != nil {
		return p.is(*ref)
	}
	return !p.extra
}

func (c *candidate) reachesNamespace(namespace string) bool {
	return !c.foreign || c.Policy.Namespace == namespace
}

func (c *candidate) reaches(namespace string, podLabels map[string]string) bool {
	return c.reachesNamespace(namespace) && c.callers.Matches(labels.Set(podLabels))
}

// preferences are tried in order. A foreign policy reaches only its own namespace, which is then the caller's.
var preferences = []struct {
	holds func(*candidate) bool
	why   string
}{
	{func(c *candidate) bool { return c.Spec.Mode == v1alpha1.ModeEnforce }, "Enforce wins over DryRun"},
	{func(c *candidate) bool { return c.foreign }, "a policy in the caller's namespace wins over one in the Service's"},
	{func(c *candidate) bool { return !c.callers.Empty() }, "a policy with callers wins over one without"},
	{func(c *candidate) bool { return c.Spec.TargetRef.Port != nil }, "a policy with a port wins over one without"},
}

// precedence is negative if a wins and positive if b does, and names the rule that decided.
func precedence(a, b *candidate) (order int, why string) {
	for _, preference := range preferences {
		switch forA, forB := preference.holds(a), preference.holds(b); {
		case forA && !forB:
			return -1, preference.why
		case forB && !forA:
			return 1, preference.why
		}
	}
	if order := a.Policy.CreationTimestamp.Compare(b.Policy.CreationTimestamp.Time); order != 0 {
		return order, "the older policy wins"
	}
	return strings.Compare(Key(a.Policy), Key(b.Policy)), "of two policies of the same age, the first by name wins"
}

// conflict says so if on each of c's ports a stronger policy reaches every pod that c does.
func (t *Target) conflict(c *candidate) *Problem {
	var rival *candidate
	for _, p := range t.ports {
		if !c.covers(p) {
			continue
		}
		i := slices.IndexFunc(t.ranked, func(other *candidate) bool { return other.covers(p) && other.shadows(c) })
		if i < 0 {
			return nil
		}
		rival = t.ranked[i]
	}
	_, why := precedence(rival, c)
	return problem(v1alpha1.ReasonConflicted, "%s takes its place for every caller: %s.", Key(rival.Policy), why)
}

// shadows tells whether c is sure to reach every pod that other does.
func (c *candidate) shadows(other *candidate) bool {
	if c.foreign && c.Policy.Namespace != other.Policy.Namespace {
		return false
	}
	own, _ := c.callers.Requirements()
	others, _ := other.callers.Requirements()
	for _, need := range own {
		if !slices.ContainsFunc(others, func(given labels.Requirement) bool { return implies(given, need) }) {
			return false
		}
	}
	return true
}

// implies tells whether every pod that meets given meets need. Requirements tell apart only the values that they
// list, any other value, and no value, so trying each of those settles it.
func implies(given, need labels.Requirement) bool {
	if given.Key() != need.Key() {
		return false
	}
	pods := []labels.Set{{}, {given.Key(): "(any other)"}}
	for _, value := range slices.Concat(given.ValuesUnsorted(), need.ValuesUnsorted()) {
		pods = append(pods, labels.Set{given.Key(): value})
	}
	return !slices.ContainsFunc(pods, func(pod labels.Set) bool { return given.Matches(pod) && !need.Matches(pod) })
}
