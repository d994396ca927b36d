//go:build e2e

package e2e

import (
	"fmt"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/test/app"
)

var protocols = []app.Protocol{app.HTTP, app.GRPC, app.TCP}

func TestEachProtocolTripsAndRecovers(t *testing.T) {
	for _, protocol := range protocols {
		t.Run(string(protocol), func(t *testing.T) {
			f := shared(t)
			s := f.service(t, protocol)
			s.protect(t, tripsOnFive+noEjection+recoversSoon)
			f.caller.expect(t, s.load(), app.Outcomes{app.OK: 10})
			s.trip(t, f.caller, s.load())
			s.mend(t, f.caller, s.load())
			s.awaitPolicy(t, "Closed, and connectionLevel for TCP alone", func(p *v1alpha1.CircuitBreakerPolicy) bool {
				return p.Status.State == v1alpha1.StateClosed && p.Status.Open == "0/1" && p.Status.ConnectionLevel == (protocol == app.TCP)
			})
		})
	}
}

func TestGRPCNotFoundNeverOpens(t *testing.T) {
	f := shared(t)
	s := f.service(t, app.GRPC, onePod)
	s.protect(t, staysOpen)
	s.set(t, app.Fault{Code: codes.NotFound})
	f.caller.expect(t, s.load(), app.Outcomes{"NotFound": 20})
	s.set(t, app.Fault{Code: codes.Unavailable})
	f.caller.expect(t, s.load(), app.Outcomes{"Unavailable": 20, "Unavailable open": 10})
}

func TestOneBadPodOfThreeIsEjected(t *testing.T) {
	for _, workers := range []int{1, 64} {
		t.Run(fmt.Sprint("concurrency ", workers), func(t *testing.T) {
			f := shared(t)
			s, bad := f.service(t, app.HTTP), f.backends.pods[0]
			s.protect(t, "backoff: {initial: 5s, multiplier: 1}")
			s.set(t, s.broken(), bad)
			load := s.load()
			load.Workers, load.Reconnect = workers, workers == 1 // one connection would meet only one pod
			load.Pause = time.Duration(workers) * 4 * time.Millisecond
			calls := f.caller.start(t, load)
			s.awaitPolicy(t, "to show the bad pod ejected", func(p *v1alpha1.CircuitBreakerPolicy) bool {
				return len(p.Status.Ejected) == 1 && p.Status.Ejected[0].Name == bad.Name
			})
			calls.await(t, app.OK, 200)

			s.set(t, app.Fault{}, bad)
			eventually(t, func() error { return unless(calls.peek(t).Backends[bad.Name] > 0, "the healed pod gets no calls") })
			got, trips := calls.stop(t).Outcomes, f.caller.metric(t, "fusebox_breaker_trips_total", "policy="+s.Name)
			if got[app.OK]+got["500"] != got.Total() || got["500"] > got.Total()/6 || trips > 0 {
				t.Errorf("the caller saw %v and %v trips, want far fewer than a third to fail and none rejected", got, trips)
			}

			s.set(t, s.broken())
			calls = f.caller.start(t, load)
			calls.await(t, "503 open", 1)
			calls.stop(t)
		})
	}
}

func TestCallsToAPodsAddress(t *testing.T) {
	for name, options := range map[string][]serviceOption{"headless": {headless}, "with a cluster IP": nil} {
		t.Run(name, func(t *testing.T) {
			f := shared(t)
			s := f.service(t, app.HTTP, options...)
			s.protect(t, tripsOnFive+noEjection+recoversSoon)
			var load app.Load
			for _, p := range f.backends.pods {
				load = s.at(p.Status.PodIP, s.targetPort)
				load.Reconnect = true
				if got := f.caller.expect(t, load, app.Outcomes{app.OK: 6}).Backends; got[p.Name] != 6 {
					t.Errorf("calls to %s were answered by %v", p.Name, got)
				}
			}
			s.trip(t, f.caller, load)
			s.mend(t, f.caller, load)
		})
	}
}

func TestIPv6(t *testing.T) {
	f := shared(t)
	s := f.service(t, app.HTTP, families(corev1.IPv6Protocol))
	s.protect(t, tripsOnFive+noEjection+recoversSoon)
	s.trip(t, f.caller, s.load())
	s.mend(t, f.caller, s.load())
}

func TestDualStackServiceHasOneBreaker(t *testing.T) {
	f := shared(t)
	s := f.service(t, app.HTTP, families(corev1.IPv4Protocol, corev1.IPv6Protocol))
	s.protect(t, "window: {calls: 10}\n"+noEjection+staysOpen)
	v4, v6 := s.load(), s.at(s.Spec.ClusterIPs[1], servicePort)
	f.caller.expect(t, v4, app.Outcomes{app.OK: 3})
	f.caller.expect(t, v6, app.Outcomes{app.OK: 2})
	s.set(t, s.broken())
	f.caller.expect(t, v4, app.Outcomes{"500": 3})
	f.caller.expect(t, v6, app.Outcomes{"500": 2, "503 open": 5})
	f.caller.expect(t, v4, app.Outcomes{"503 open": 5})
	s.expectHits(t, 10)
}

func TestRollingUpdateLosesNoCall(t *testing.T) {
	t.Parallel()
	install(t)
	f := own(t)
	calls := f.caller.startSteady(t, f.protectedServices(t)...)
	f.backends.roll(t)
	calls.expectNoLoss(t)
}

// protectedServices returns one of each protocol, with the default policy.
func (f *fixture) protectedServices(t *testing.T) (list []*service) {
	t.Helper()
	for _, protocol := range protocols {
		s := f.service(t, protocol)
		s.protect(t, "")
		list = append(list, s)
	}
	return list
}
