package plugin

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/agent/agenttest"
	"github.com/fusebox-dev/fusebox/internal/manager/managertest"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

const quickToTrip = "{targetRef: {name: payments}, thresholds: {minimumCalls: 4}, backoff: {initial: 1h}}"

func wantCalls(t *testing.T, call func() int, statuses ...int) {
	t.Helper()
	for i, want := range statuses {
		if got := call(); got != want {
			t.Fatalf("call %d got %d, want %d", i+1, got, want)
		}
	}
}

func decode[T any](t *testing.T, o outcome) (report T) {
	t.Helper()
	must(t, json.Unmarshal([]byte(o.out), &report))
	return report
}

// Each command returns only once the sidecar has the change, so the very next call shows it.
func TestSteeringARealSidecar(t *testing.T) {
	t.Parallel()
	shop := newTenant(t)
	payments := shop.backend()
	p := shop.policy("payments", quickToTrip)
	call := shop.caller("orders", payments)
	shop.await("status payments", 0, "State: Closed")
	override := func() *v1alpha1.Override {
		stored := &policy{}
		must(t, shared.Client.Get(t.Context(), client.ObjectKeyFromObject(p), stored))
		return stored.Spec.Override
	}

	before := time.Now()
	shop.run("open payments --for 30m", "--reason", `say "hi"`).want(t, 0, "done "+shop.name+`/payments: Open until 20… (say "hi")`)
	wantCalls(t, call, 503)
	if until, _ := override().Until.Parse(); until.Before(before.Add(30*time.Minute-time.Second)) || until.After(time.Now().Add(30*time.Minute+time.Second)) {
		t.Errorf("until is %v", until)
	}
	shop.run("status payments").want(t, 0, "State: Open", "Override: Open until…; ends in …m")
	shop.run("reset payments").want(t, 0, "done", "warning: …keeps its override")
	wantCalls(t, call, 503)

	payments.status.Store(http.StatusInternalServerError)
	shop.run("close svc/payments").want(t, 0, "done …Closed until `kubectl fusebox resume`")
	if diff := cmp.Diff(&v1alpha1.Override{State: v1alpha1.OverrideClosed}, override()); diff != "" {
		t.Errorf("the earlier override left something:\n%s", diff)
	}
	wantCalls(t, call, 500, 500, 500, 500, 500, 500)

	shop.run("resume payments").want(t, 0, "done …no override")
	wantCalls(t, call, 500, 500, 500, 500, 503)
	shop.await("status payments", 0, "State: Open for", "Callers: 1 open, 0 half-open, 0 closed", "POD STATE SINCE NEXT PROBE CAUSE",
		shop.name+"/orders Open …in 5…m 4 of 4 calls failed (100%)", "Opened Open in 1 of 1 callers")
	status := decode[statusReport](t, run("status -o json payments."+shop.name+".svc.cluster.local").want(t, 0))
	if got := status.Policies[0]; !got.Ready || got.Status.Breakers[0].NextProbe == nil || len(got.Events) == 0 {
		t.Errorf("got %+v", got)
	}

	shop.run("reset payments").want(t, 0, "done …reset")
	wantCalls(t, call, 500, 500, 500, 500, 503)
	shop.run("bypass payments").want(t, 0, "done …Bypass")
	wantCalls(t, call, 500, 500, 500, 500, 500)
}

func TestSteeringNamesWhatItMissed(t *testing.T) {
	t.Parallel()
	shop, batch := newTenant(t), newTenant(t)
	shop.create("ledger", &corev1.Service{Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}}})
	shop.policy("ledger", "{targetRef: {name: ledger}, callers: {matchLabels: {app: stuck}}}")
	batch.policy("own", "{targetRef: {name: ledger, namespace: "+shop.name+"}, mode: DryRun}")
	shop.run("open ledger").want(t, 0,
		"written "+batch.name+"/own: Open…NoSidecars", "written "+shop.name+"/ledger: Open",
		batch.name+"/own is in DryRun mode", "other calls still go through…app=stuck", "no call is affected yet")

	editor := shop.allow("get,list,patch")
	shop.run("resume ledger"+editor).want(t, 0, "written "+shop.name+"/ledger", "outside "+shop.name+" were missed")
	shop.kubectl("create clusterrolebinding " + shop.name + " --clusterrole=fusebox-view --user=" + strings.TrimPrefix(editor, " --as="))
	shop.await("resume ledger"+editor, 1, "missed "+batch.name+"/own: …cannot patch", "written "+shop.name+"/ledger")

	var hung sync.RWMutex
	stuck := agenttest.New()
	stuck.OnApply = func(*wire.Update) { hung.RLock(); defer hung.RUnlock() }
	shop.connect(shop.pod("stuck", map[string]string{"app": "stuck"}), stuck, true)
	shop.await("close ledger", 0, "done "+shop.name+"/ledger")
	hung.Lock()
	defer hung.Unlock()
	shop.await("open ledger --timeout 1s", 1, "missed "+shop.name+"/ledger: written, but not confirmed. The sidecar of "+shop.name+"/stuck")
	shop.run("reset ledger --timeout 1s").want(t, 1, "missed "+shop.name+"/ledger: written, but not confirmed")
	shop.run("bypass ledger --timeout 0").want(t, 0, "written "+shop.name+"/ledger: Bypass")
}

func TestAnOrderThatIsUndoneIsMissed(t *testing.T) {
	opening := order{override: &v1alpha1.Override{State: v1alpha1.OverrideOpen}}
	if outcome, message, settled := opening.progress(&policy{}); outcome != resultMissed || !settled || !strings.Contains(message, "GitOps") {
		t.Errorf("got %s, %q, %v", outcome, message, settled)
	}
}

func TestAnOrderThatNoSidecarHasIsNotDone(t *testing.T) {
	t.Parallel()
	shop := newTenant(t)
	payments := shop.backend()
	shop.policy("payments", "{targetRef: {name: payments}, callers: {matchLabels: {app: late}}, fallback: {service: {name: absent, port: 80}}}")
	shop.run("open payments").want(t, 0, "written …no sidecar runs this policy", "no call is affected yet")
	shop.caller("late", payments)
	shop.await("open payments", 0, "done …FallbackNotFound")
}

func TestATrippedPodThatIsOutOfReachIsMissed(t *testing.T) {
	lost := v1alpha1.BreakerStatus{Pod: "shop/lost", State: v1alpha1.StateOpen, Disconnected: true}
	for _, ready := range []metav1.Condition{
		{Type: v1alpha1.ConditionReady, Status: metav1.ConditionTrue},
		{Type: v1alpha1.ConditionReady, Status: metav1.ConditionFalse, Reason: v1alpha1.ReasonNoSidecars},
	} {
		p := &policy{Status: v1alpha1.PolicyStatus{
			Conditions: []metav1.Condition{{Type: v1alpha1.ConditionAccepted, Status: metav1.ConditionTrue}, ready},
			Breakers:   []v1alpha1.BreakerStatus{{Pod: "shop/near", State: v1alpha1.StateOpen}, lost, lost},
		}}
		if outcome, message, settled := (order{}).progress(p); outcome != resultMissed || !settled || !strings.Contains(message, "force in shop/lost,") {
			t.Errorf("got %s, %q, %v", outcome, message, settled)
		}
	}
}

func TestStatusShowsTheFleetsEvidence(t *testing.T) {
	const evidence = "61 of 120 calls failed (50%) in 44 of 70 callers"
	p := &page{now: time.Now()}
	r := statusReport{Policies: []policyStatus{{Status: v1alpha1.PolicyStatus{Fleets: []v1alpha1.FleetStatus{{
		Namespace: "shop", State: v1alpha1.StateOpen, Cause: evidence,
		OpenedAt: metav1.NewTime(p.now.Add(-12 * time.Second)), NextProbe: new(metav1.NewTime(p.now.Add(17 * time.Second))),
	}}}}}}
	r.render(p)
	outcome{out: strings.Join(p.lines, "\n")}.want(t, 0,
		"Opened by the fleet:\n NAMESPACE STATE OPENED NEXT PROBE EVIDENCE\n shop Open 12s in 17s "+evidence)
}

func TestStatusShowsRoutesAndEjections(t *testing.T) {
	t.Parallel()
	shop := newTenant(t)
	shop.create("search", &corev1.Service{Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}}})
	p := shop.policy("search", "{targetRef: {name: search, port: 80}, mode: DryRun, routes: [{name: slow, match: {pathPrefix: /slow}}]}")
	dataplane := agenttest.New()
	shop.connect(shop.pod("web", nil), dataplane, true)
	shop.await("status search", 0, "State: Closed")
	report := agenttest.NewReport(keyOf(p), string(p.UID), wire.BreakerState_BREAKER_STATE_HALF_OPEN, 12, 20)
	report.Breakers[0].Route, report.ConnectionLevel = "slow", true
	report.Ejected = []*wire.EjectedEndpoint{{Address: "10.0.0.7:8080", Name: "search-2", Until: time.Now().Add(time.Hour).UnixMilli()}}
	dataplane.Change(report)
	shop.await("status search", 0, "Only for: port 80", "State: HalfOpen …(dry run", "Failures: 60%", "only connection failures",
		"/web slow HalfOpen …12 of 20 calls failed", "10.0.0.7:8080 1 in 5…m search-2")
	shop.run("status search"+shop.allow("list")).want(t, 0, "State: HalfOpen", "Recent events: you may not list them")
}

func TestTopShowsRatesOrElseStates(t *testing.T) {
	t.Parallel()
	shop := newTenant(t)
	shop.run("top").want(t, 0, "no policies in namespace "+shop.name)
	payments := shop.backend()
	payments.status.Store(http.StatusBadGateway)
	shop.policy("payments", quickToTrip)
	shop.policy("absent", "{targetRef: {name: absent}}")
	call := shop.caller("orders", payments)
	var calling sync.WaitGroup
	calling.Go(func() {
		for pause(t.Context(), 50*time.Millisecond) {
			call()
		}
	})
	t.Cleanup(calling.Wait)
	shop.await("status payments", 0, "State: Open")

	shop.await("top --interval 100ms", 0, "NAME SERVICE STATE OPEN CALLS/S FAILURES SINCE WHY\npayments payments Open 1/1 …100% …4 of 4 calls failed",
		"absent absent Unknown …TargetNotFound")
	run("top -A --interval 100ms").want(t, 0, "NAMESPACE NAME", shop.name+" payments payments Open")
	// Calls are at least 50 ms apart, and a reading lags by at most one report.
	row := decode[topReport](t, shop.run("top -o json --interval 3s").want(t, 0)).Policies[0]
	if *row.CallsPerSecond <= 0 || *row.CallsPerSecond > 40 || *row.FailureRatio != 1 {
		t.Errorf("got %v calls a second and a ratio of %v", *row.CallsPerSecond, *row.FailureRatio)
	}
	shop.run("top"+shop.allow("list")).want(t, 0, "payments payments Open 1/1 100%", "no call rates: you may not get leases and pods/proxy")
}

func TestExplain(t *testing.T) {
	t.Parallel()
	shop, batch := newTenant(t), newTenant(t)
	shop.create("cards", &corev1.Service{Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Name: "http", Port: 80}, {Name: "grpc", Port: 90}}}})
	shop.policy("everyone", "{targetRef: {name: cards}, recovery: {probes: 5}, routes: [{name: r, match: {pathPrefix: /r}}]}")
	shop.policy("rpc", "{targetRef: {name: cards, port: grpc}}")
	shop.policy("admins", "{targetRef: {name: cards}, callers: {matchLabels: {app: admin}}}")
	batch.policy("own", "{targetRef: {name: cards, namespace: "+shop.name+"}}")
	shop.pod("orders-x2x4k", nil)
	batch.pod("bare", map[string]string{v1alpha1.LabelInject: v1alpha1.InjectDisabled})

	shop.run("explain orders-x2x4k cards").want(t, 0, "Capture: nftables",
		"Port: 80 (http)\nPolicy: "+shop.name+"/everyone", "Port: 90 (grpc)\nPolicy: "+shop.name+"/rpc",
		"/admins. The pod's labels do not match", "/own. It applies only to pods in its own namespace",
		"/everyone. …a policy with a port wins", "failureRatePercent: 50", "unset it is 10s for HTTP")
	report := decode[explainReport](t, shop.run("explain pod/orders-x2x4k cards -o json").want(t, 0))
	spec := report.Effective[shop.name+"/everyone"]
	if *spec.Routes[0].Recovery.Successes != 3 || spec.Failures.HTTPStatuses[0] != intstr.FromString("500-599") {
		t.Errorf("defaults are missing from %+v", spec)
	}
	batch.run("explain bare cards."+shop.name).want(t, 0, "Policy: "+batch.name+"/own", "warning: the pod has no sidecar")
	shop.backend()
	shop.run("explain po/orders-x2x4k payments").want(t, 0, "Policy: none applies")
	shop.run("explain orders cards").want(t, 1, "error: there is no Pod orders in namespace …; did you mean orders-x2x4k?")
	shop.run("explain orders-x2x4k crads").want(t, 1, "error: there is no Service crads …did you mean cards?")
}

func TestCheck(t *testing.T) {
	t.Parallel()
	shop := newTenant(t)
	shop.policy("payments", quickToTrip)
	shop.caller("orders", shop.backend())
	shop.await("check", 0, "ok policies 1 of 1", "ok manager 2 of 2 replicas are ready, and manager-0 leads", "ok webhook",
		"ok injection …nftables mode", "ok pods The sidecar is in 1 pod", "ok sidecars", "0 faults, 0 warnings, 0 skipped")
	shop.run("check"+shop.allow("list")).want(t, 0, "ok policies", "skipped manager", "skipped pods", "5 skipped")

	shop.policy("typo", "{targetRef: {name: paymnets}}")
	shop.run("bypass payments --reason test").want(t, 0)
	node := managertest.Pod(shop.name, "on-node", nil)
	node.Spec.HostNetwork = true
	shop.create(node.Name, node)
	shop.kubectl("label namespace " + shop.name + " fusebox.dev/inject-")
	shop.pod("early", nil)
	shop.kubectl("label namespace " + shop.name + " fusebox.dev/inject=enabled")
	shop.connect(shop.pod("sandboxed", nil), agenttest.New(), false)
	crashing := shop.pod("crashing", nil)
	crashing.Status.InitContainerStatuses = []corev1.ContainerStatus{{
		Name: v1alpha1.SidecarContainer, State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}},
	}}
	must(t, shared.Client.Status().Update(t.Context(), crashing))

	item := "\n - " + shop.name + "/"
	shop.await("check", 1, "fault policies TargetNotFound…"+item+"typo", "warning policies Under manual control: Bypass…"+item+"payments",
		"fault pods HostNetwork…"+item+"on-node", "fault pods NotInjected…recreate it."+item+"early", "keeps exiting…"+item+"crashing",
		"fault sidecars NotCapturing in 1 pod…"+item+"sandboxed", "fault sidecars Disconnected in 1 pod…"+item+"crashing")
	run("check -A").want(t, 1, item+"on-node")
	if findings := decode[checkReport](t, shop.run("check -o json").want(t, 1)).Findings; findings[0].Check != "policies" {
		t.Errorf("got %+v", findings)
	}
	var pods corev1.PodList
	must(t, shared.Client.List(t.Context(), &pods, client.InNamespace(shop.name)))
	if len(pods.Items) != 5 {
		t.Errorf("a trial pod was kept: there are %d", len(pods.Items))
	}
}

func TestCheckFindsAClusterThatRefusesTheSidecar(t *testing.T) {
	t.Parallel()
	shop := newTenant(t)
	const rule = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  validations:
  - expression: "!has(object.spec.initContainers) || object.spec.initContainers.all(c, !has(c.securityContext.capabilities.add))"
    message: no capability may be added
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}
`
	_, err := kubectl(shared.Env, fmt.Sprintf(rule, shop.name), "apply", "-f", "-")
	must(t, err)
	shop.await("check", 1, "fault injection …refused with the sidecar…fusebox.dev/capture=proxy-env…no capability may be added")
	shop.kubectl("annotate namespace " + shop.name + " fusebox.dev/capture=proxy-env")
	shop.await("check", 0, "ok injection …proxy-env mode")
}

func TestCompletion(t *testing.T) {
	t.Parallel()
	shop := newTenant(t)
	shop.policy("a", "{targetRef: {name: payments}}")
	shop.policy("b", "{targetRef: {name: pager, namespace: ops}}")
	shop.policy("c", "{targetRef: {name: search}}")
	shop.pod("orders", nil)
	in := " -n " + shop.name
	run("__complete open"+in, "pa").want(t, 0, "pager.ops\npayments\n:4")
	run("__complete explain"+in, "").want(t, 0, "orders\n:4")
	run("__complete explain orders"+in, "s").want(t, 0, "search\n:4")
	run("__complete top -n", shop.name).want(t, 0, shop.name+"\n")
	run("__complete top --context", "").want(t, 0, "test\n:4")
}
