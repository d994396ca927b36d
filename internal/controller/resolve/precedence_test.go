package resolve_test

import (
	"flag"
	"fmt"
	"os"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"pgregory.net/rapid"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/controller/resolve"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	os.Exit(m.Run())
}

func TestExplainNamesTheRuleThatDecided(t *testing.T) {
	// Selectors differ, so that no policy is Conflicted.
	const orders, tier = "callers: {matchLabels: {app: orders}}", "callers: {matchLabels: {tier: web}}"
	young := policy("shop/a", orders)
	young.CreationTimestamp = metav1.Unix(1, 0)
	for _, test := range []struct {
		winner, loser *v1alpha1.CircuitBreakerPolicy
		why           string
	}{
		{policy("shop/b", orders), policy("web/a", "mode: DryRun"), "shop/b takes its place: Enforce wins over DryRun."},
		{policy("web/b", "{}"), policy("shop/a", orders), "web/b takes its place: a policy in the caller's namespace wins over one in the Service's."},
		{policy("shop/b", orders), policy("shop/a", "targetRef: {port: 80}"), "shop/b takes its place: a policy with callers wins over one without."},
		{policy("shop/b", "targetRef: {port: http}"), policy("shop/a", "callers: {}"), "shop/b takes its place: a policy with a port wins over one without."},
		{policy("shop/b", tier), young, "shop/b takes its place: the older policy wins."},
		{policy("shop/a", tier), policy("shop/b", orders), "shop/a takes its place: of two policies of the same age, the first by name wins."},
		{policy("shop/b", "{}"), policy("shop/a", "mode: DryRun"), "shop/b takes its place for every caller: Enforce wins over DryRun."},
		{policy("shop/b", "{}"), policy("other/a", "{}"), "It applies only to pods in its own namespace, other."},
		{policy("shop/b", "{}"), policy("shop/a", "callers: {matchLabels: {app: cart}}"), "The pod's labels do not match its callers (app=cart)."},
		{policy("shop/b", "{}"), policy("shop/a", "targetRef: {port: db}"), "It is for port db."},
	} {
		got := resolve.Resolve(inputs(twoPorts, test.loser, test.winner)).Explain("web", map[string]string{"app": "orders", "tier": "web"})
		equal(t, resolve.PortChoice{Port: 80, Name: "http", Winner: test.winner, Losers: []resolve.Loser{{Policy: test.loser, Why: test.why}}}, got[0])
	}
}

// The naive model knows nothing of conflicts, so this also shows that no pod misses a Conflicted policy.
func TestWinnersAgreeWithANaiveModel(t *testing.T) {
	selectors := []string{
		"null", "{matchLabels: {app: a}}", "{matchLabels: {app: a, tier: b}}", "{matchExpressions: [{key: app, operator: Exists}]}",
		"{matchExpressions: [{key: app, operator: In, values: [a, b]}]}", "{matchExpressions: [{key: app, operator: NotIn, values: [b]}]}",
	}
	pods := []map[string]string{nil, {"app": "a"}, {"app": "b"}, {"app": "c"}, {"app": "a", "tier": "b"}}
	rapid.Check(t, func(t *rapid.T) {
		pick := func(options ...string) string { return rapid.SampledFrom(options).Draw(t, "choice") }
		var policies []*v1alpha1.CircuitBreakerPolicy
		for i := range rapid.IntRange(1, 10).Draw(t, "policies") {
			spec := fmt.Sprintf("{mode: %s, callers: %s, targetRef: {port: %s}}", pick("Enforce", "DryRun"), pick(selectors...), pick("null", "80", "db"))
			policies = append(policies, policy(fmt.Sprintf("%s/p%d", pick("shop", "web"), i), spec))
		}
		target := resolve.Resolve(inputs(twoPorts, policies...))
		for _, namespace := range []string{"shop", "web", "other"} {
			for _, labels := range pods {
				got := map[uint32]string{}
				for _, port := range target.Service(target.Audience(namespace, labels)).GetPorts() {
					got[port.GetNumber()] = port.GetPolicy()
				}
				for number, ref := range map[uint32]string{80: "80", 5432: "db"} {
					if want := naiveWinner(policies, namespace, labels, ref); got[number] != want {
						t.Fatalf("%s %v port %d: got %q, want %q", namespace, labels, number, got[number], want)
					}
				}
			}
		}
	})
}

func naiveWinner(policies []*v1alpha1.CircuitBreakerPolicy, namespace string, pod labels.Set, port string) (winner string) {
	best := ""
	for _, p := range policies {
		selector, _ := p.Spec.Callers.Selector()
		ref := p.Spec.TargetRef.Port
		if (p.Namespace != "shop" && p.Namespace != namespace) || !selector.Matches(pod) || (ref != nil && ref.String() != port) {
			continue
		}
		// "false" sorts before "true".
		rank := fmt.Sprint(p.Spec.Mode == "DryRun", p.Namespace != namespace, p.Spec.Callers == nil, ref == nil, p.Name)
		if best == "" || rank < best {
			best, winner = rank, resolve.Key(p)
		}
	}
	return winner
}

func TestConflicts(t *testing.T) {
	const in = "callers: {matchExpressions: [{key: app, operator: In, values: [a, b]}]}"
	for _, test := range []struct {
		stronger []string
		weaker   string
		want     bool
	}{
		{[]string{"{}"}, "{}", true},
		{[]string{"targetRef: {port: 80}"}, "{}", false},
		{[]string{"targetRef: {port: 80}", "targetRef: {port: db}"}, "{}", true},
		{[]string{in}, "callers: {matchLabels: {app: a, tier: b}}", true},
		{[]string{"callers: {matchLabels: {app: a}}"}, in, false},
	} {
		policies := []*v1alpha1.CircuitBreakerPolicy{policy("shop/weaker", test.weaker)}
		for i, spec := range test.stronger {
			policies = append(policies, policy(fmt.Sprint("shop/stronger-", i), spec))
		}
		if refused := resolve.Resolve(inputs(twoPorts, policies...)).Verdicts[0].Refused; (refused != nil) != test.want {
			t.Errorf("%v over %s: got %v", test.stronger, test.weaker, refused)
		}
	}
}

func TestPoliciesElsewhereNeverChangeAPodsConfig(t *testing.T) {
	var crowd []*v1alpha1.CircuitBreakerPolicy
	for i := range 1001 {
		crowd = append(crowd, policy(fmt.Sprintf("other/p%04d", i), fmt.Sprintf("targetRef: {port: %d}", i+1)))
	}
	for _, service := range []string{
		twoPorts,
		"spec: {clusterIP: None}",
		"spec: {type: ExternalName, externalName: example.com}",
		"spec: {type: ExternalName, externalName: example.com, ports: [{port: 443}]}",
	} {
		alone := inputs(service, policy("shop/p", "{}"))
		crowded := inputs(service, append(crowd, alone.Policies...)...)
		for _, namespace := range []string{"shop", "web"} {
			equal(t, serviceFor(alone, namespace), serviceFor(crowded, namespace))
		}
	}
	equal(t, 100, len(resolve.Resolve(inputs("spec: {clusterIP: None}", crowd...)).Policies()))
}
