//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/test/app"
	"github.com/fusebox-dev/fusebox/test/policytest"
)

// outage is the scene in which the control plane fails.
type outage struct {
	*fixture
	node pod
	// healthy gets steady traffic.
	healthy []*service
	// stuck's breaker is Open from start to end, and its status must never say Closed.
	stuck *service
	// history is stuck's Events. Every change of state is one.
	history []string
	// flaky is broken and healed to show that breakers still work.
	flaky *service
}

const flakySpec = tripsOnFive + noEjection + recoversSoon

func TestControlPlaneOutage(t *testing.T) {
	install(t)
	node := createPod(t, ownNamespace(t, nil), "node", onNode)
	o := &outage{fixture: own(t, rootWith("NET_ADMIN")), node: node.await(t)}
	o.healthy, o.stuck, o.flaky = o.protectedServices(t), o.service(t, app.HTTP), o.service(t, app.HTTP)
	o.flaky.protect(t, flakySpec)
	o.stuck.protect(t, tripsOnFive+noEjection+staysOpen)
	o.stuck.trip(t, o.caller, o.stuck.load())
	o.stuck.awaitState(t, v1alpha1.StateOpen)
	o.history = []string{"Normal Closed", "Warning Opened"}

	for _, c := range []struct {
		name    string
		disturb func(*testing.T)
	}{
		{"leader killed", o.killLeader},
		{"managers stopped and backends replaced", o.stopManagersAndReplaceBackends},
		{"API server paused", o.pauseAPIServer},
		{"stream cut without a FIN", o.cutStream},
		{"1000 edits", o.edit},
	} {
		t.Run(c.name, func(t *testing.T) {
			calls := o.caller.startSteady(t, o.healthy...)
			c.disturb(t)
			o.expectTruth(t)
			calls.expectNoLoss(t)
		})
	}
}

func (o *outage) tripAndRecover(t *testing.T) {
	t.Helper()
	o.flaky.trip(t, o.caller, o.flaky.load())
	o.flaky.mend(t, o.caller, o.flaky.load())
}

// expectTruth shows that config and reports flow again, and that status told no lie meanwhile.
func (o *outage) expectTruth(t *testing.T) {
	t.Helper()
	o.caller.awaitConnected(t, true)
	o.flaky.protect(t, tripsOnFive+noEjection+staysOpen+"override: {state: Open}")
	o.caller.awaitOutcome(t, o.flaky.load(), "503 open")
	must(t, kube.Delete(t.Context(), o.flaky.policy()))
	o.flaky.protect(t, flakySpec)
	o.flaky.trip(t, o.caller, o.flaky.load())
	o.flaky.awaitState(t, v1alpha1.StateHalfOpen)
	o.flaky.mend(t, o.caller, o.flaky.load())
	o.flaky.awaitState(t, v1alpha1.StateClosed)

	o.caller.expect(t, o.stuck.load(), app.Outcomes{"503 open": 3})
	if status := o.stuck.awaitState(t, v1alpha1.StateOpen); status.Open != "1/1" {
		t.Errorf("the stuck breaker shows as %s", status.Open)
	}
	o.stuck.awaitEvents(t, o.history...)
	for _, s := range o.healthy {
		s.awaitReady(t)
		if events := eventsOf(t, s.Namespace, v1alpha1.Kind, s.Name); slices.Contains(events, "Warning Opened") {
			t.Errorf("the Events of healthy %s are %q", s.Name, events)
		}
	}
	if restarts := o.caller.sidecar(t).RestartCount; restarts > 0 {
		t.Errorf("the sidecar restarted %d times", restarts)
	}
}

func (o *outage) killLeader(t *testing.T) {
	leader, err := findLeader(t.Context())
	must(t, err)
	ask(t, o.node, app.Kill, containerID(leader.Status.ContainerStatuses[0]))
	// Left in place, the pod would restart and take up its own lease.
	must(t, kube.Delete(t.Context(), leader, client.GracePeriodSeconds(0)))
	began := time.Now()
	o.tripAndRecover(t)
	awaitManagers(t)
	t.Logf("another replica led within %s", time.Since(began).Round(time.Second))
}

func (o *outage) stopManagersAndReplaceBackends(t *testing.T) {
	forced := o.service(t, app.HTTP)
	until := time.Now().Add(35 * time.Second)
	forced.protect(t, fmt.Sprintf("override: {state: Open, until: %q}", until.Format(time.RFC3339)))
	startManagers := stopManagers(t)
	o.caller.awaitConnected(t, false)
	o.caller.expect(t, forced.load(), app.Outcomes{"503 open": 5})

	o.backends.roll(t)
	o.tripAndRecover(t)

	t.Run("an override expires", func(t *testing.T) {
		o.caller.awaitOutcome(t, forced.load(), app.OK)
		if early := time.Until(until); early > 2*time.Second {
			t.Errorf("it ended %s early", early)
		}
		o.caller.expect(t, forced.load(), app.Outcomes{app.OK: 10})
	})
	startManagers()
	forced.awaitPolicy(t, "Closed with no override", func(p *v1alpha1.CircuitBreakerPolicy) bool {
		return p.Status.State == v1alpha1.StateClosed && p.Status.Override == nil
	})
}

func (o *outage) pauseAPIServer(t *testing.T) {
	const pause = 20 * time.Second // twice the manager's lease
	var api discoveryv1.EndpointSlice
	must(t, kube.Get(t.Context(), client.ObjectKey{Namespace: "default", Name: "kubernetes"}, &api))
	before := managerPods(t)

	// Pods cannot be reached during the pause, so the backends fail and heal by the clock.
	calls := o.caller.start(t, paced(o.flaky.load()))
	o.flaky.set(t, app.Fault{Status: 500, After: 8 * time.Second, For: 4 * time.Second})
	ask(t, o.node, app.PauseAPIServer, app.Pause{Address: api.Endpoints[0].Addresses[0], For: pause})
	eventually(t, func() error {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		err := kube.Get(ctx, client.ObjectKeyFromObject(&api), &api)
		return unless(errors.Is(err, context.DeadlineExceeded), "the API server is not paused: %v", err)
	})
	tally := calls.stop(t) // answered when the pause ends
	if last := tally.Streaks[len(tally.Streaks)-1]; tally.Outcomes["503 open"] == 0 || last.Outcome != app.OK || last.First > pause {
		t.Errorf("want a trip and a recovery during the pause; the caller saw %+v", tally.Streaks)
	}

	awaitManagers(t)
	for i, p := range managerPods(t) {
		if p.UID != before[i].UID || p.Status.ContainerStatuses[0].RestartCount != before[i].Status.ContainerStatuses[0].RestartCount {
			t.Errorf("manager %s did not outlive the pause", before[i].Name)
		}
	}
}

// cutStream lasts until the manager has noticed too, while it hears from a sidecar that has no open breaker.
func (o *outage) cutStream(t *testing.T) {
	createPod(t, o.namespace, "bystander").await(t)
	ask(t, o.caller, app.DropAll, streamPort)
	began := time.Now()
	o.caller.awaitConnected(t, false)
	t.Logf("the sidecar noticed after %s", time.Since(began).Round(100*time.Millisecond))
	o.tripAndRecover(t)
	eventually(t, func() error {
		events := eventsOf(t, o.namespace, "Pod", o.caller.Name)
		return unless(slices.Contains(events, "Warning Disconnected"), "the pod's Events are %q", events)
	})
	t.Logf("the manager gave the sidecar up after %s", time.Since(began).Round(time.Second))
	o.stuck.awaitState(t, v1alpha1.StateUnknown)
	o.history = append(o.history, "Normal StateUnknown", "Normal Opened")
	ask(t, o.caller, app.DropOld, streamPort)
}

// edit changes the very policies that carry the steady traffic, and the one whose breaker is Open.
func (o *outage) edit(t *testing.T) {
	shapes := []string{"", "window: {calls: 50}\n", "retry: {maxAttempts: 2}\n", "mode: DryRun\n", "bulkhead: {maxConcurrent: 50}\n", "override: {state: Bypass}\n", noEjection}
	for i := range 1000 {
		s, spec := o.stuck, tripsOnFive+noEjection+staysOpen
		if n := i % 4; n < len(o.healthy) {
			s, spec = o.healthy[n], shapes[i%len(shapes)]
		}
		if s.protocol == app.TCP && spec == shapes[2] {
			spec = "protocol: TCP\n"
		}
		must(t, policytest.Apply(t.Context(), kube, s.policy(), fmt.Sprintf("%stimeouts: {connect: %dms}", spec, 2000+i)))
	}
	o.stuck.awaitReady(t)
}
