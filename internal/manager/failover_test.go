package manager_test

import (
	"testing"
	"time"

	"github.com/fusebox-dev/fusebox/internal/agent"
	"github.com/fusebox-dev/fusebox/internal/manager/managertest"
)

const leads = "fusebox_manager_leader"

// pair starts a leader and a follower, and a Service that leads to the follower.
func pair(t *testing.T, linger time.Duration) (leader, follower *replica, service *managertest.Relay) {
	t.Helper()
	leader = startReplica(t, linger)
	leader.awaitMetric(t, leads, 1)
	follower = startReplica(t, linger)
	service, err := managertest.NewRelay(t.Context(), follower.StreamAddress)
	must(t, err)
	return leader, follower, service
}

func TestFailoverKeepsStatusTrue(t *testing.T) {
	leader, follower, service := pair(t, patience)
	s := newStory(t, service.Address, "")
	s.policy.await("Closed 0/0 Accepted Ready")
	lateService, err := managertest.NewRelay(t.Context(), follower.StreamAddress)
	must(t, err)
	late := connect(t, lateService.Address, managertest.Pod(s.namespace, "late", s.labels))
	leader.awaitMetric(t, "fusebox_manager_sidecars", 2)
	follower.awaitMetric(t, "fusebox_manager_sidecars", 0)
	equal(t, "losses on the way to the leader", 0, s.sidecar.Losses()+late.Losses())
	s.sidecar.Change(s.policy.report(closed, 0, 20))
	late.Change(s.policy.report(open, 20, 20))
	s.policy.await("Open 1/2 Accepted Ready")
	updates := len(s.sidecar.Updates())

	// The leader dies with the lease in its hands, and the one Open sidecar is slow to return.
	lateService.Route()
	leader.api.Route()
	leader.api.Cut()
	leader.stop()
	follower.awaitMetric(t, "fusebox_manager_sidecars", 1)
	equal(t, "updates after a reconnect that changed nothing", updates, len(s.sidecar.Updates()))
	s.policy.edit("spec: {recovery: {probes: 7}}")
	eventually(t, "config from the follower", 7, func() uint32 {
		return s.sidecar.Policies()[s.policy.key()].GetRules().GetBreaker().GetProbes()
	})
	follower.awaitMetric(t, leads, 1)
	s.policy.await("Open 1/2 Accepted Ready") // written by the new leader, for the new generation

	lateService.Route(follower.StreamAddress)
	late.Change(s.policy.report(halfOpen, 20, 20))
	s.policy.await("HalfOpen 0/2 Accepted Ready")
	awaitEvents(t, s.policy, "Normal Closed", "Warning Opened", "Normal HalfOpened")
}

func TestOutagesThatSayNothing(t *testing.T) {
	r := startReplica(t, patience)
	service, err := managertest.NewRelay(t.Context(), r.StreamAddress)
	must(t, err)
	s := newStory(t, service.Address, "")
	s.policy.await("Closed 0/0 Accepted Ready")
	s.sidecar.Change(s.policy.report(open, 20, 20))
	s.policy.await("Open 1/1 Accepted Ready")

	t.Log("the stream is cut without a FIN")
	losses := s.sidecar.Losses()
	service.Cut()
	s.policy.edit("spec: {recovery: {probes: 7}}")
	s.policy.await("Open 1/1 Accepted Ready")
	equal(t, "probes", 7, s.sidecar.Policies()[s.policy.key()].GetRules().GetBreaker().GetProbes())
	equal(t, "the sidecar noticed", true, s.sidecar.Losses() > losses)

	t.Log("the API server is out of reach")
	r.api.Route()
	r.api.Cut()
	r.awaitMetric(t, leads, 0)
	eventually(t, "endpoints are trusted", false, s.sidecar.Connected)
	s.sidecar.awaitPolicy(s.service, s.policy.key())
	s.sidecar.Change(s.policy.report(halfOpen, 20, 20))

	r.api.Route(apiAddress())
	r.api.Reset()
	eventually(t, "endpoints are trusted", true, s.sidecar.Connected)
	s.policy.await("HalfOpen 0/1 Accepted Ready")
	awaitEvents(t, s.policy, "Normal Closed", "Warning Opened", "Normal HalfOpened")
}

func TestASidecarOutlivesAllManagers(t *testing.T) {
	r := startReplica(t, time.Second)
	service, err := managertest.NewRelay(t.Context(), r.StreamAddress)
	must(t, err)
	s := newStory(t, service.Address, "override: {state: Open}")
	orphan := connect(t, service.Address, managertest.Pod(s.namespace, "orphan", s.labels), func(o *agent.Options) { o.OrphanAfter = time.Second })
	slice := newSlice(t, s.service, map[string]string{"192.0.2.1": "old"})
	s.sidecar.awaitEndpoints(s.service, "192.0.2.1")
	_, callers := own(s.namespace)
	billing := newService(t, s.namespace, "billing")
	doomed := newPolicy(t, s.namespace, "billing", "targetRef: {name: billing}\n"+callers)
	s.sidecar.awaitPolicy(billing, doomed.key())
	forced := func(car *sidecar) func() bool {
		return func() bool { return car.Policies()[s.policy.key()].GetOverride().GetUntil() == 0 }
	}

	r.stop()
	eventually(t, "connected", false, s.sidecar.Connected)
	eventually(t, "the orphan is forced Open", false, forced(orphan))
	equal(t, "the other is forced Open", true, forced(s.sidecar)())
	must(t, cluster.Client.Delete(t.Context(), slice))
	must(t, cluster.Client.Delete(t.Context(), doomed.CircuitBreakerPolicy))
	newSlice(t, s.service, map[string]string{"192.0.2.2": "new"})
	updates := len(s.sidecar.Updates())

	service.Route(startReplica(t, time.Second).StreamAddress)
	eventually(t, "connected", true, s.sidecar.Connected)
	equal(t, "updates, so no partial config came first", updates+1, len(s.sidecar.Updates()))
	equal(t, "endpoints", []string{"192.0.2.2"}, s.sidecar.port(s.service).GetEndpoints()[0].GetIps())
	equal(t, "the deleted policy", nil, s.sidecar.Policies()[doomed.key()])
	eventually(t, "the orphan is forced Open", true, forced(orphan))
}

func unheardBreaker(t *testing.T, r *replica) {
	s := newStory(t, r.StreamAddress, "")
	s.policy.await("Closed 0/0 Accepted Ready")
	pod := create(t, managertest.Pod(s.namespace, "cut-off", s.labels))
	run(t, pod, "192.0.2.9")
	trip := s.policy.report(open, 20, 20)
	tripAndVanish := func() {
		car := connect(t, r.StreamAddress, pod)
		car.Change(trip)
		s.policy.await("Open 1/1 Accepted Ready")
		car.stop()
		last := s.policy.await("Unknown 0/0 Accepted Ready").Breakers
		equal(t, "the last report is kept and marked", true, len(last) == 1 && last[0].Disconnected)
	}
	tripAndVanish()
	tripAndVanish()

	must(t, cluster.Client.Delete(t.Context(), pod))
	equal(t, "breakers", 0, len(s.policy.await("Closed 0/0 Accepted Ready").Breakers))
	awaitEvents(t, s.policy, "Normal Closed", "Warning Opened", "Normal StateUnknown", "Normal Opened", "Normal StateUnknown", "Normal Closed")
}
