package manager_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/agent"
	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/manager/managertest"
	"github.com/fusebox-dev/fusebox/internal/sidecar/sidecartest"
	"github.com/fusebox-dev/fusebox/test/app"
)

// fleet is a Service on loopback under a policy with a fleet, and ten callers with real sidecars.
type fleet struct {
	policy
	backend *app.Backend
	address string
	callers []*sidecartest.Sidecar
}

func newFleet(t *testing.T, r *replica, openFor string) *fleet {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	namespace, port := newNamespace(t, nil), sidecartest.AddrPort(listener.Addr()).Port()
	f := &fleet{backend: app.Serve("payments", app.HTTP, listener), address: fmt.Sprintf("payments.%s:%d", namespace, port)}
	t.Cleanup(f.backend.Stop)
	create(t, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "payments"},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: "localhost", Ports: []corev1.ServicePort{{Port: int32(port)}}},
	})
	f.policy = newPolicy(t, namespace, "payments", fmt.Sprintf(
		"{targetRef: {name: payments}, fleet: {}, timeouts: {response: 1m}, backoff: {initial: %s, multiplier: 1}}", openFor))
	f.await("Unknown - Accepted NoSidecars")
	for range 10 {
		f.callers = append(f.callers, f.join(r, namespace))
	}
	return f
}

// join returns when a pod's app would start.
func (f *fleet) join(r *replica, namespace string) *sidecartest.Sidecar {
	t := f.t
	token, err := cluster.TokenFile(t.Context(), create(t, managertest.Pod(namespace, fmt.Sprint("orders-", serial.Add(1)), nil)))
	must(t, err)
	ca, err := cluster.CA(t.Context())
	must(t, err)
	s := sidecartest.Start(t)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := agent.Run(ctx, agent.Options{Manager: r.StreamAddress, CA: ca, TokenFile: token, Capturing: true, Log: slog.New(logs)}, s); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(func() { cancel(); running.Wait() })
	select {
	case <-s.Configured():
	case <-time.After(patience):
		t.Fatal("the sidecar got no config")
	}
	return s
}

func (f *fleet) load(from *sidecartest.Sidecar, calls int) app.Load {
	return app.Load{Address: f.address, Proxy: from.Addr.String(), Calls: calls, Pause: 20 * time.Millisecond, Timeout: patience}
}

func (f *fleet) expect(from *sidecartest.Sidecar, want app.Outcomes) {
	f.t.Helper()
	tally, err := f.load(from, want.Total()).Do(f.t.Context())
	must(f.t, err)
	equal(f.t, "the outcomes", want, tally.Outcomes)
}

// trip fails two calls in each caller, which makes minimumCalls between them.
func (f *fleet) trip() {
	f.backend.Set(app.Fault{Status: 500})
	for _, s := range f.callers {
		f.expect(s, app.Outcomes{"500": 2})
	}
	for _, s := range f.callers {
		eventually(f.t, "what opened the breaker", breaker.Followed, func() breaker.Trigger { return s.Route("").Status.Cause.Trigger })
	}
	f.backend.TakeHits()
}

func (f *fleet) startTraffic() (runs []*app.Run) {
	for _, s := range f.callers {
		run, err := f.load(s, 0).Start()
		must(f.t, err)
		f.t.Cleanup(func() { f.backend.Set(app.Fault{}); run.Stop() })
		runs = append(runs, run)
	}
	return runs
}

func (f *fleet) awaitRecovery(runs []*app.Run) {
	eventually(f.t, "some caller is still shut out", false, func() bool {
		return slices.ContainsFunc(runs, func(r *app.Run) bool { return r.Tally().Outcomes[app.OK] <= 3 })
	})
}

func TestFleet(t *testing.T) {
	leader := startReplica(t, time.Second)
	leader.awaitMetric(t, "fusebox_manager_leader", 1)
	follower := startReplica(t, time.Second)
	together(t, follower, map[string]func(*testing.T, *replica){
		"quiet callers open together": quietCallersOpenTogether,
		"they share three probes":     callersShareThreeProbes,
	})

	f := newFleet(t, leader, "2s")
	f.trip()
	follower.stop()
	leader.stop()
	f.backend.Set(app.Fault{})
	f.awaitRecovery(f.startTraffic())
}

func quietCallersOpenTogether(t *testing.T, follower *replica) {
	f := newFleet(t, follower, "1h")
	f.trip()
	const evidence = "20 of 20 calls failed (100%) in 10 of 10 callers"
	status := f.await("Open 10/10 Accepted Ready")
	if len(status.Fleets) != 1 || status.Fleets[0].NextProbe == nil || time.Since(status.Fleets[0].OpenedAt.Time).Abs() > patience {
		t.Fatalf("the fleets are %+v", status.Fleets)
	}
	got := status.Fleets[0]
	equal(t, "the fleet", v1alpha1.FleetStatus{Namespace: f.Namespace, State: v1alpha1.StateOpen, OpenedAt: got.OpenedAt, NextProbe: got.NextProbe, Cause: evidence}, got)
	equal(t, "a breaker's cause", "opened by the fleet: "+evidence, status.Breakers[0].Cause)

	f.expect(f.join(follower, f.Namespace), app.Outcomes{"503 open": 1})
	f.expect(f.join(follower, newNamespace(t, nil)), app.Outcomes{"500": 1})

	f.edit(`{metadata: {annotations: {fusebox.dev/reset-at: now}}}`)
	equal(t, "the fleets after a reset", nil, f.await("Closed 0/12 Accepted Ready").Fleets)
	f.expect(f.callers[0], app.Outcomes{"500": 1})
}

func callersShareThreeProbes(t *testing.T, r *replica) {
	f := newFleet(t, r, "2s")
	f.trip()
	f.backend.Set(app.Fault{Hang: true})
	runs, hits := f.startTraffic(), 0
	eventually(t, "probes", 3, func() int { hits += f.backend.TakeHits(); return hits })
	rejected := func() (n int) {
		for _, run := range runs {
			n += run.Tally().Outcomes["503 open"]
		}
		return n
	}
	enough := rejected() + 500
	eventually(t, "the others keep trying", true, func() bool { return rejected() > enough })
	equal(t, "more probes", 0, f.backend.TakeHits())
	f.await("HalfOpen 0/10 Accepted Ready")

	f.backend.Set(app.Fault{})
	f.awaitRecovery(runs)
	equal(t, "the fleets", nil, f.await("Closed 0/10 Accepted Ready").Fleets)
}
