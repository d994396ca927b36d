package manager_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/manager/managertest"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

const payments = "targetRef: {name: payments}\n"

// own selects the pods of one story, since a policy in its Service's namespace reaches every story's sidecars.
func own(namespace string) (labels map[string]string, callers string) {
	return map[string]string{"story": namespace}, "callers: {matchLabels: {story: " + namespace + "}}\n"
}

// story is a namespace with the Service payments, a policy for it, and one sidecar that runs it.
type story struct {
	namespace string
	labels    map[string]string
	service   *corev1.Service
	policy    policy
	sidecar   *sidecar
}

func newStory(t *testing.T, address, spec string) story {
	t.Helper()
	s := story{namespace: newNamespace(t, nil)}
	var callers string
	s.labels, callers = own(s.namespace)
	s.service = newService(t, s.namespace, "payments")
	s.sidecar = connect(t, address, managertest.Pod(s.namespace, "orders", s.labels))
	s.policy = newPolicy(t, s.namespace, "payments", payments+callers+spec)
	s.sidecar.awaitPolicy(s.service, s.policy.key())
	return s
}

func TestPolicies(t *testing.T) {
	together(t, startReplica(t, time.Second), map[string]func(*testing.T, *replica){
		"a trip and its recovery reach status, Events and metrics": tripAndRecovery,
		"a Service appears, changes and vanishes":                  serviceComesAndGoes,
		"the stronger policy wins, until it goes":                  precedence,
		"a pod's new labels change its config":                     relabelling,
		"a policy moves to another Service":                        retargeting,
		"steady traffic and idle pods cause no write":              steadyTraffic,
		"an override shows until it expires":                       overrideExpiry,
		"a reset is acknowledged":                                  reset,
		"a dry run raises no Warning":                              dryRun,
		"missing references degrade a policy":                      missingReferences,
		"odd timings are warned of once":                           oddTimings,
		"the longest names work":                                   longestNames,
		"silence does not close a breaker, but its pod's end does": unheardBreaker,
		"a burst of edits ends at the last":                        burstOfEdits,
	})
}

func tripAndRecovery(t *testing.T, r *replica) {
	s := newStory(t, r.StreamAddress, "")
	other := connect(t, r.StreamAddress, managertest.Pod(s.namespace, "cart", s.labels))
	s.policy.await("Closed 0/0 Accepted Ready")

	tripped := s.policy.report(open, 12, 20)
	tripped.Breakers[0].Since, tripped.Breakers[0].NextProbe = 1_800_000_000_400, 1_800_000_030_400
	tripped.Ejected = []*wire.EjectedEndpoint{{Address: "192.0.2.1:8080", Name: "payments-0", Until: 1_800_000_060_000}}
	s.sidecar.Change(tripped)
	other.Change(s.policy.report(closed, 0, 20))
	status := s.policy.await("Open 1/2 Accepted Ready")
	equal(t, "failure rate", "30%", status.FailureRate)
	equal(t, "breakers", []v1alpha1.BreakerStatus{{
		Pod: s.namespace + "/orders", State: "Open", Cause: "12 of 20 calls failed",
		Since: metav1.Unix(1_800_000_000, 0), NextProbe: new(metav1.Unix(1_800_000_030, 0)),
	}}, status.Breakers)
	equal(t, "ejected", []v1alpha1.EjectedEndpoint{{Address: "192.0.2.1:8080", Name: "payments-0", Callers: 1, Until: new(metav1.Unix(1_800_000_060, 0))}}, status.Ejected)
	labels := fmt.Sprintf(`{namespace=%q,policy="payments"`, s.namespace)
	r.awaitMetric(t, "fusebox_policy_calls_total"+labels+"}", 40)
	r.awaitMetric(t, "fusebox_policy_failure_ratio"+labels+"}", 0.3)
	r.awaitMetric(t, "fusebox_policy_callers"+labels+`,state="open"}`, 1)

	s.sidecar.Change(s.policy.report(halfOpen, 12, 20))
	s.policy.await("HalfOpen 0/2 Accepted Ready")
	s.sidecar.Change(s.policy.report(closed, 0, 0))
	s.policy.await("Closed 0/2 Accepted Ready")
	s.sidecar.stop()
	other.stop()
	s.policy.await("Unknown - Accepted NoSidecars")
	awaitEvents(t, s.policy, "Normal Closed", "Warning Opened", "Normal HalfOpened", "Normal Closed", "Normal StateUnknown")
}

func serviceComesAndGoes(t *testing.T, r *replica) {
	namespace := newNamespace(t, nil)
	labels, callers := own(namespace)
	s := connect(t, r.StreamAddress, managertest.Pod(namespace, "orders", labels))
	p := newPolicy(t, namespace, "payments", "targetRef: {name: payments, port: http}\n"+callers)
	p.await("Unknown - TargetNotFound NotAccepted")

	service := newService(t, namespace, "payments")
	newService(t, namespace, "unprotected")
	slice := newSlice(t, service, map[string]string{"192.0.2.1": "a", "192.0.2.2": "b"})
	s.awaitEndpoints(service, "192.0.2.1", "192.0.2.2")
	equal(t, "cluster IPs", service.Spec.ClusterIPs, s.Services()[namespace+"/payments"].GetClusterIps())
	p.await("Closed 0/0 Accepted Ready")
	must(t, cluster.Client.Delete(t.Context(), slice))
	s.awaitEndpoints(service)

	patch(t, service, "spec: {ports: [{name: web, port: 80}]}")
	p.await("Unknown - PortNotFound NotAccepted")
	s.awaitPolicy(service, "")
	must(t, cluster.Client.Delete(t.Context(), service))
	p.await("Unknown - TargetNotFound NotAccepted")
	for _, update := range s.Updates() {
		if strings.Contains(update.String(), "unprotected") {
			t.Errorf("a Service without a policy was sent: %v", update)
		}
	}
}

func precedence(t *testing.T, r *replica) {
	s := newStory(t, r.StreamAddress, "")
	_, callers := own(s.namespace)
	stronger := newPolicy(t, s.namespace, "stronger", "targetRef: {name: payments, port: 80}\n"+callers)
	s.sidecar.awaitPolicy(s.service, stronger.key())
	s.policy.await("Unknown - Conflicted NotAccepted")
	equal(t, "the loser's config", nil, s.sidecar.Policies()[s.policy.key()])

	must(t, cluster.Client.Delete(t.Context(), stronger.CircuitBreakerPolicy))
	s.sidecar.awaitPolicy(s.service, s.policy.key())
	s.policy.await("Closed 0/0 Accepted Ready")
	must(t, cluster.Client.Delete(t.Context(), s.policy.CircuitBreakerPolicy))
	s.sidecar.awaitPolicy(s.service, "")
	equal(t, "a deleted policy's config", nil, s.sidecar.Policies()[s.policy.key()])
}

func relabelling(t *testing.T, r *replica) {
	s := newStory(t, r.StreamAddress, "")
	s.sidecar.Change(s.policy.report(open, 20, 20))
	s.policy.await("Open 1/1 Accepted Ready")
	patch(t, s.sidecar.pod, "metadata: {labels: {story: none}}")
	s.sidecar.awaitPolicy(s.service, "")
	s.policy.await("Unknown - Accepted NoSidecars")
	patch(t, s.sidecar.pod, "metadata: {labels: {story: "+s.namespace+"}}")
	s.sidecar.awaitPolicy(s.service, s.policy.key())
}

func retargeting(t *testing.T, r *replica) {
	s := newStory(t, r.StreamAddress, "")
	from, to := s.service, newService(t, s.namespace, "billing")
	for range 5 {
		s.policy.edit("spec: {targetRef: {name: " + to.Name + "}}")
		s.sidecar.awaitPolicy(to, s.policy.key())
		equal(t, "the old Service", nil, s.sidecar.port(from))
		equal(t, "generation", s.policy.Generation, s.sidecar.Policies()[s.policy.key()].GetGeneration())
		from, to = to, from
	}
	s.policy.await("Closed 0/0 Accepted Ready")
}

func steadyTraffic(t *testing.T, r *replica) {
	s := newStory(t, r.StreamAddress, "")
	s.sidecar.Change(s.policy.report(closed, 10, 100))
	s.policy.await("Closed 0/1 Accepted Ready")
	before := s.policy.stored().ResourceVersion
	for i := range uint32(2) {
		idle := connect(t, r.StreamAddress, managertest.Pod(s.namespace, fmt.Sprint("idle-", i), s.labels))
		s.sidecar.Count(s.policy.report(closed, 12+i, 101+i))
		r.awaitMetric(t, fmt.Sprintf(`fusebox_policy_calls_total{namespace=%q,policy="payments"}`, s.namespace), float64(101+i))
		idle.stop()
	}
	time.Sleep(3 * time.Second) // a write that is due comes within 2 s
	equal(t, "resource version", before, s.policy.stored().ResourceVersion)
}

func overrideExpiry(t *testing.T, r *replica) {
	s := newStory(t, r.StreamAddress, "override: {state: Open, reason: maintenance}")
	equal(t, "override", &v1alpha1.Override{State: "Open", Reason: "maintenance"}, s.policy.await("Open 0/0 Accepted Ready").Override)
	until := v1alpha1.NewTimestamp(time.Now().Add(3 * time.Second))
	s.policy.edit(fmt.Sprintf("spec: {override: {until: %q}}", until))
	equal(t, "override", nil, s.policy.await("Closed 0/0 Accepted Ready").Override)
	equal(t, "spec", until, s.policy.stored().Spec.Override.Until)
}

func reset(t *testing.T, r *replica) {
	s := newStory(t, r.StreamAddress, "")
	s.policy.edit("metadata: {annotations: {fusebox.dev/reset-at: now}}")
	eventually(t, "status.resetAt", "now", func() string { return s.policy.stored().Status.ResetAt })
	equal(t, "the sidecar's value", "now", s.sidecar.Policies()[s.policy.key()].GetResetAt())
}

func dryRun(t *testing.T, r *replica) {
	s := newStory(t, r.StreamAddress, "mode: DryRun")
	s.policy.await("Closed 0/0 Accepted Ready")
	s.sidecar.Change(s.policy.report(open, 20, 20))
	equal(t, "mode", v1alpha1.ModeDryRun, s.policy.await("Open 1/1 Accepted Ready").Mode)
	awaitEvents(t, s.policy, "Normal Closed", "Normal Opened")
}

func missingReferences(t *testing.T, r *replica) {
	s := newStory(t, r.StreamAddress, "fallback: {service: {name: backup, port: http}}\ntls: {originate: true, caConfigMapRef: {name: ca}}")
	s.policy.await("Closed 0/0 Accepted FallbackNotFound")
	backup := newService(t, s.namespace, "backup")
	s.policy.await("Closed 0/0 Accepted CANotFound")
	ca, err := cluster.CA(t.Context())
	must(t, err)
	create(t, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: "ca"}, Data: map[string]string{"ca.crt": string(ca)}})
	eventually(t, "CA", ca, func() []byte { return s.sidecar.Policies()[s.policy.key()].GetTls().GetCa() })
	s.policy.await("Closed 0/0 Accepted Ready")
	equal(t, "fallback", &wire.FallbackService{ClusterIps: backup.Spec.ClusterIPs, Port: 80}, s.sidecar.Policies()[s.policy.key()].GetRules().GetFallback().GetService())
	awaitEvents(t, s.policy, "Normal Closed", "Warning FallbackNotFound", "Warning CANotFound")
}

func oddTimings(t *testing.T, r *replica) {
	s := newStory(t, r.StreamAddress, "window: {duration: 2s}\nretry: {deadline: 5s}")
	s.policy.await("Closed 0/0 Accepted Ready")
	s.policy.edit("spec: {recovery: {probes: 5}}")
	s.policy.await("Closed 0/0 Accepted Ready")
	s.sidecar.Change(s.policy.report(open, 20, 20))
	awaitEvents(t, s.policy, "Normal Closed", "Warning TimeoutExceedsDeadline", "Warning DeadlineExceedsWindow", "Warning Opened")
}

func longestNames(t *testing.T, r *replica) {
	namespace, name := newNamespace(t, nil), strings.Repeat("a.", 126)+"a"
	labels, callers := own(namespace)
	service := newService(t, namespace, "payments")
	s := connect(t, r.StreamAddress, managertest.Pod(namespace, name, labels))
	p := newPolicy(t, namespace, name, payments+callers)
	s.awaitPolicy(service, p.key())
	p.await("Closed 0/0 Accepted Ready")
	s.Change(p.report(open, 20, 20))
	awaitEvents(t, p, "Normal Closed", "Warning Opened")
	r.awaitMetric(t, fmt.Sprintf(`fusebox_policy_callers{namespace=%q,policy=%q,state="open"}`, namespace, name), 1)
}

func burstOfEdits(t *testing.T, r *replica) {
	s := newStory(t, r.StreamAddress, "")
	s.policy.await("Closed 0/0 Accepted Ready")
	s.sidecar.Change(s.policy.report(open, 20, 20))
	s.policy.await("Open 1/1 Accepted Ready")
	for i := range 100 {
		s.policy.edit(fmt.Sprintf("spec: {thresholds: {minimumCalls: %d}}", i+1))
	}
	s.policy.await("Open 1/1 Accepted Ready")
	equal(t, "minimum calls", 100, s.sidecar.Policies()[s.policy.key()].GetRules().GetBreaker().GetMinimumCalls())
	awaitEvents(t, s.policy, "Normal Closed", "Warning Opened")
}
