package guard

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/clock"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

// orders are the leader's latest, which may come before the policies that they name.
type orders struct {
	at      time.Duration
	byRoute map[routeID]*wire.FleetOrder
}

type routeID struct{ uid, route string }

// Obey puts the leader's orders in force in place of all earlier ones. Without any, breakers are on their own.
func (g *Guard) Obey(all *wire.FleetOrders) {
	g.orders = orders{at: g.clock.Now(), byRoute: map[routeID]*wire.FleetOrder{}}
	for _, order := range all.GetOrders() {
		g.orders.byRoute[routeID{order.GetUid(), order.GetRoute()}] = order
	}
	for _, p := range g.policies {
		p.obey()
	}
}

// obey makes each route a member of its fleet, or not, as the policy has it. An override suspends the fleet.
func (p *policy) obey() {
	pooled := p.config.GetFleet() != nil && p.override == wire.Override_STATE_UNSPECIFIED
	for _, r := range p.routes {
		if !pooled {
			r.leaveFleet()
			continue
		}
		if r.member == nil {
			r.member = &member{route: r}
		}
		r.member.obey(p.guard.orders.byRoute[routeID{p.config.GetUid(), r.name}])
	}
}

func (r *route) leaveFleet() {
	if m := r.member; m != nil {
		m.obey(nil)
		r.policy.guard.clock.Stop(&m.timer)
		r.member = nil
	}
}

// member is one route's part in a fleet: it gathers evidence, and makes the route's breaker follow orders.
type member struct {
	route *route
	order *wire.FleetOrder // nil while the breaker is on its own
	void  uint64           // an epoch that a reset has overruled

	series  series
	last    *wire.FleetEvidence
	timer   clock.Timer // asks for a report
	pending bool        // the timer is running
}

// series is a run of outcomes under one order.
type series struct {
	number               int64 // 0 until it has begun
	began, latest, wrong time.Duration
	calls, failed, slow  uint64
	suspect              *endpoint
	retryAfter           time.Duration
}

func (m *member) obey(order *wire.FleetOrder) {
	if order.GetEpoch() == m.void {
		order = nil
	}
	r, was := m.route, m.order
	m.order = order
	if order.GetEpoch() != was.GetEpoch() {
		m.series = series{}
		m.follow()
	}
	r.breaker.Grant(r.now(), int(order.GetProbes()))
	if order.GetEpoch() != was.GetEpoch() || order.GetLease() != was.GetLease() {
		r.policy.notify()
	}
}

// follow acts on an order of a new epoch.
func (m *member) follow() {
	r, now := m.route, m.route.now()
	if m.order != nil && !m.order.GetRecovered() {
		r.fleetCause = m.order.GetCause()
		r.breaker.Follow(now, r.policy.guard.orders.at+time.Duration(m.order.GetOpenFor()))
		r.policy.guard.clock.Start(&r.timer, now, r) // the deadline may have moved
		return
	}
	switch {
	case r.breaker.Status(now).Cause.Trigger != breaker.Followed: // the fleet did not open it
	case m.order != nil:
		r.breaker.Recover(now)
	case r.traffic == nil: // it would wait in HalfOpen for a first call that may be days away
		r.breaker.Reset(now)
	default:
		r.breaker.Unfollow(now)
	}
}

// overrule makes the order in force void, so that a reset holds until the leader has heard of it too.
func (m *member) overrule() {
	if m.order != nil {
		m.void = m.order.GetEpoch()
	}
	m.order, m.series = nil, series{}
}

// witness notes what a call is about to add to the breaker.
func (c *Call) witness(counts breaker.Counts, retryAfter time.Duration) {
	r, m := c.route, c.route.member
	if m == nil || !r.breaker.Honors(&c.ticket) {
		return
	}
	if r.breaker.Following() { // the breaker counts its probes, and the fleet is waiting for them
		m.current().retryAfter = retryAfter
		r.policy.notify()
		return
	}
	m.add(counts, c.endpoint, retryAfter)
}

// entryFor is what an outcome adds to a window, given that a slow call is in it already.
func entryFor(outcome breaker.Outcome, slow bool) (counts breaker.Counts) {
	if !slow && outcome != breaker.Ignored {
		counts.Calls = 1
	}
	if outcome == breaker.Failure {
		counts.Failed = 1
	}
	return counts
}

func (m *member) window() time.Duration { return m.route.rules.GetBreaker().PooledWindow() }

func (m *member) current() *series {
	if m.series.number == 0 {
		// The calendar keeps the numbers rising when the sidecar restarts.
		now := m.route.now()
		m.series = series{number: max(m.last.GetSeries()+1, m.route.policy.guard.stamp(now)), began: now, latest: now}
	}
	return &m.series
}

func (m *member) add(counts breaker.Counts, e *endpoint, retryAfter time.Duration) {
	now, window := m.route.now(), m.window()
	if now-m.series.latest > window {
		m.series = series{}
	}
	s := m.current()
	if counts.Failed+counts.Slow > 0 {
		if first := s.failed+s.slow == 0 || now-s.wrong > window; !first && e != s.suspect {
			e = nil
		}
		s.suspect, s.wrong, s.retryAfter = e, now, retryAfter
	}
	s.latest = now
	s.calls += uint64(counts.Calls)
	s.failed += uint64(counts.Failed)
	s.slow += uint64(counts.Slow)
	if !m.pending {
		m.pending = true
		m.route.policy.guard.clock.Start(&m.timer, now+m.route.rules.GetBreaker().EvidenceGap(), m)
	}
}

// Ring asks for a report of the outcomes that have gathered.
func (m *member) Ring() {
	m.pending = false
	m.route.policy.notify()
}

func (m *member) evidence() *wire.FleetEvidence {
	if m == nil {
		return nil
	}
	r, s := m.route, m.current()
	e := &wire.FleetEvidence{
		Series: s.number, Sequence: m.last.GetSequence(), Young: r.now()-s.began <= m.window(), Epoch: m.order.GetEpoch(),
		Calls: s.calls, Failed: s.failed, Slow: s.slow, RetryAfter: int64(s.retryAfter), Lease: m.order.GetLease(),
	}
	if s.suspect != nil && s.suspect.dispensable(r.policy) {
		e.Suspect = s.suspect.address().String()
	}
	if probes := r.breaker.Probes(); r.breaker.Following() {
		e.ProbesAdmitted, e.ProbesPassed, e.ProbesFailed = count32(probes.Admitted), count32(probes.Passed), count32(probes.Failed)
	}
	if !proto.Equal(e, m.last) {
		e.Sequence++
	}
	m.last = e
	return e
}
