// Package fleet is the leader's side of fleet breakers: it pools the evidence of callers, and tells them when to
// open, who may probe, and when to close.
//
// It is passive: it has no goroutine, no I/O and no lock. Every instant is passed in, as the time since the leader
// began, and must not run backwards.
package fleet

import (
	"cmp"
	"slices"
	"time"

	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

// TickInterval is how often Tick wants to be called.
const TickInterval = 50 * time.Millisecond

// Caller is a pod.
type Caller struct{ Namespace, UID string }

// Owner is what the pools need from their surroundings. Its methods must not call them.
type Owner interface {
	// Random returns a number in [0, 1).
	Random() float64
	// Policy returns the version of a policy that is in force, or nil.
	Policy(key string) *wire.Policy
	// Moved says that a pool of the policy has changed state, and with it the orders of every pod in the namespace.
	Moved(policy, namespace string)
	// Leased says that one pod's orders have changed.
	Leased(uid string)
}

// Pools holds one pool for each policy, route and calling namespace.
type Pools struct {
	owner       Owner
	warmUp      time.Duration
	epoch       uint64 // the latest, in any pool
	byNamespace map[string]map[poolID]*pool
}

type poolID struct{ policy, route string }

// New returns the pools of a leader that has just begun. They open nothing during warmUp, since the first callers
// to find a leader may be unlike the rest.
func New(owner Owner, warmUp time.Duration) *Pools {
	// No two leaders are to use the same epochs.
	return &Pools{owner: owner, warmUp: warmUp, epoch: uint64(owner.Random() * (1 << 62)), byNamespace: map[string]map[poolID]*pool{}}
}

// Report takes in a caller's report on a policy that applies to it. It may be late, or a repeat.
func (ps *Pools) Report(now time.Duration, from Caller, report *wire.PolicyReport) {
	policy := ps.owner.Policy(report.GetKey())
	if policy.GetFleet() == nil || policy.GetUid() != report.GetUid() {
		return
	}
	for _, b := range report.GetBreakers() {
		if b.GetFleet() == nil {
			continue
		}
		if p := ps.pool(now, from.Namespace, poolID{policy.GetKey(), b.GetRoute()}); p != nil {
			p.report(now, from.UID, b)
		}
	}
}

// pool returns nil if the policy has no such route.
func (ps *Pools) pool(now time.Duration, namespace string, id poolID) *pool {
	if p := ps.byNamespace[namespace][id]; p != nil {
		if p.refresh(now) {
			return p
		}
		ps.dissolve(p)
	}
	p := newPool(ps, now, namespace, id)
	if !p.refresh(now) {
		return nil
	}
	if ps.byNamespace[namespace] == nil {
		ps.byNamespace[namespace] = map[poolID]*pool{}
	}
	ps.byNamespace[namespace][id] = p
	return p
}

// dissolve leaves a pool's callers to their own breakers, until they make a new one.
func (ps *Pools) dissolve(p *pool) {
	if delete(ps.byNamespace[p.namespace], p.id); len(ps.byNamespace[p.namespace]) == 0 {
		delete(ps.byNamespace, p.namespace)
	}
	if p.epoch != 0 {
		ps.owner.Moved(p.id.policy, p.namespace)
	}
}

// Leave says that a caller's stream has ended. Its evidence stands, but its leases move on.
func (ps *Pools) Leave(caller Caller) {
	for _, p := range ps.byNamespace[caller.Namespace] {
		if m := p.members[caller.UID]; m != nil {
			m.left = true
			m.writeOff()
		}
	}
}

// Tick does all that is due by now.
func (ps *Pools) Tick(now time.Duration) {
	for _, pools := range ps.byNamespace {
		for _, p := range pools {
			if !p.refresh(now) || !p.tick(now) {
				ps.dissolve(p)
			}
		}
	}
}

// Orders returns all that is asked of a pod, whether or not it has called yet.
func (ps *Pools) Orders(now time.Duration, to Caller) *wire.FleetOrders {
	all := &wire.FleetOrders{}
	for _, p := range ps.byNamespace[to.Namespace] {
		if p.epoch != 0 {
			all.Orders = append(all.Orders, p.order(now, to.UID))
		}
	}
	slices.SortFunc(all.Orders, func(a, b *wire.FleetOrder) int {
		return cmp.Or(cmp.Compare(a.GetPolicy(), b.GetPolicy()), cmp.Compare(a.GetRoute(), b.GetRoute()))
	})
	return all
}

// Status describes a pool that is not Closed.
type Status struct {
	Namespace, Route string
	State            breaker.State
	// Since is when it last left Closed. OpenUntil is meaningful while it is Open.
	Since, OpenUntil time.Duration
	Cause            string
}

// Tripped lists a policy's pools that are not Closed, by namespace and route.
func (ps *Pools) Tripped(now time.Duration, policy string) (list []Status) {
	routes := []string{""}
	for _, route := range ps.owner.Policy(policy).GetRoutes() {
		routes = append(routes, route.GetName())
	}
	for namespace, pools := range ps.byNamespace {
		for _, route := range routes {
			if p := pools[poolID{policy, route}]; p != nil && p.breaker.State(now) != breaker.Closed {
				status := p.breaker.Status(now)
				list = append(list, Status{namespace, route, status.State, p.openedAt, status.OpenUntil, p.cause(status)})
			}
		}
	}
	slices.SortFunc(list, func(a, b Status) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Route, b.Route))
	})
	return list
}
