package hub

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/fleet"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

// fleets are the pools of one spell as the leader, and their fleet.Owner. Hub.mu guards them.
type fleets struct {
	hub   *Hub
	began time.Time
	pools *fleet.Pools
}

// Fleet is a pooled breaker that is not Closed.
type Fleet struct {
	Namespace, Route string
	State            breaker.State
	// NextProbe is meaningful while it is Open.
	Since, NextProbe time.Time
	Cause            string
}

// LeadFleets pools the evidence of callers and gives them orders, until ctx ends. It opens nothing until the
// sidecars have had as long to come as a vanished one is waited for.
func (h *Hub) LeadFleets(ctx context.Context) {
	f := &fleets{hub: h, began: time.Now()}
	f.pools = fleet.New(f, h.linger)
	h.mu.Lock()
	h.setFleets(f)
	h.mu.Unlock()
	ticker := time.NewTicker(fleet.TickInterval)
	defer ticker.Stop()
	for leading := true; leading; {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			leading = false
		}
		h.mu.Lock()
		if leading {
			f.pools.Tick(f.now())
		} else if h.fleets == f { // else the next spell has begun
			h.setFleets(nil)
		}
		h.mu.Unlock()
	}
}

func (h *Hub) setFleets(f *fleets) {
	h.fleets = f
	for _, s := range h.sidecars {
		s.resendOrders()
	}
}

func (s *sidecar) resendOrders() {
	if s != nil && s.session != nil {
		s.session.ordersChanged.Store(true)
		s.session.wake()
	}
}

// withOrders returns the heartbeat for one pod.
func (h *Hub) withOrders(beat *wire.Heartbeat, pod Identity) *wire.Heartbeat {
	h.mu.Lock()
	defer h.mu.Unlock()
	f := h.fleets
	if f == nil {
		return beat
	}
	return &wire.Heartbeat{Leader: beat.GetLeader(), Stale: beat.GetStale(), Fleet: f.pools.Orders(f.now(), pod.caller())}
}

func (pod Identity) caller() fleet.Caller {
	return fleet.Caller{Namespace: pod.Namespace, UID: pod.UID}
}

func (f *fleets) now() time.Duration { return time.Since(f.began) }

// These three do nothing on a follower, where f is nil.

func (f *fleets) report(pod Identity, report *wire.PolicyReport) {
	if f != nil {
		f.pools.Report(f.now(), pod.caller(), report)
	}
}

func (f *fleets) leave(pod Identity) {
	if f != nil {
		f.pools.Leave(pod.caller())
	}
}

func (f *fleets) tripped(policy string) (list []Fleet) {
	if f == nil || f.Policy(policy).GetFleet() == nil {
		return nil
	}
	for _, s := range f.pools.Tripped(f.now(), policy) {
		list = append(list, Fleet{s.Namespace, s.Route, s.State, f.began.Add(s.Since), f.began.Add(s.OpenUntil), s.Cause})
	}
	return list
}

func (f *fleets) Random() float64 { return rand.Float64() }

func (f *fleets) Policy(key string) *wire.Policy {
	if state := f.hub.policies[key]; state != nil {
		return state.target.policies[key].config
	}
	return nil
}

func (f *fleets) Moved(policy, namespace string) {
	for _, s := range f.hub.sidecars {
		if s.pod.Namespace == namespace {
			s.resendOrders()
		}
	}
	f.hub.observer.Reported(policy, true)
}

func (f *fleets) Leased(uid string) { f.hub.sidecars[uid].resendOrders() }
