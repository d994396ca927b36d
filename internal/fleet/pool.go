package fleet

import (
	"maps"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/breaker/fromwire"
	"github.com/fusebox-dev/fusebox/internal/clock"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

// pool is the shared breaker of one namespace's callers on one route. Each caller is one source in its window.
type pool struct {
	pools     *Pools
	namespace string
	id        poolID

	policy *wire.Policy
	gap    time.Duration // the longest that a caller sits on an outcome
	config breaker.Config

	breaker  *breaker.Breaker
	now      time.Duration // for Changed, which is not told
	epoch    uint64        // 0 until it first opens
	openedAt time.Duration
	evidence string // on which it opened

	members map[string]*member // by pod UID
	sources breaker.Source     // the last one handed out

	pooledAt   time.Duration
	nextLook   time.Duration
	damning    time.Duration // since when the evidence has called for opening; clock.Never if it does not
	retryAfter time.Duration // of the latest failure
	countFrom  time.Duration // when the members' demand began to be counted
}

func newPool(pools *Pools, now time.Duration, namespace string, id poolID) *pool {
	p := &pool{pools: pools, namespace: namespace, id: id, members: map[string]*member{}, damning: clock.Never}
	p.breaker = breaker.New(now, breaker.Config{}, p)
	return p
}

// refresh takes up an edit of the policy. It is false if that ends the pool.
func (p *pool) refresh(now time.Duration) bool {
	old, policy := p.policy, p.pools.owner.Policy(p.id.policy)
	if p.now = now; policy == old {
		return policy != nil
	}
	rules := rulesOf(policy, p.id.route)
	if policy.GetFleet() == nil || rules == nil || old != nil && startsOver(old, policy) {
		return false
	}
	p.policy, p.gap, p.config = policy, rules.GetBreaker().EvidenceGap(), fromwire.Config(rules.GetBreaker())
	p.config.Window = breaker.Shape{Duration: rules.GetBreaker().PooledWindow()}
	p.breaker.Reconfigure(now, p.config)
	return true
}

func rulesOf(policy *wire.Policy, name string) *wire.Rules {
	if name == "" {
		return policy.GetRules()
	}
	for _, route := range policy.GetRoutes() {
		if route.GetName() == name {
			return route.GetRules()
		}
	}
	return nil
}

// startsOver reports whether an edit makes the sidecars reset their breakers, or takes those out of their hands.
func startsOver(old, policy *wire.Policy) bool {
	return policy.GetUid() != old.GetUid() || policy.GetDryRun() != old.GetDryRun() ||
		policy.GetResetAt() != "" && policy.GetResetAt() != old.GetResetAt() ||
		policy.GetOverride() != nil && !proto.Equal(policy.GetOverride(), old.GetOverride())
}

// Random implements breaker.Owner.
func (p *pool) Random() float64 { return p.pools.owner.Random() }

// Eject implements breaker.Owner. Callers are never ejected: the quorum deals with one that differs.
func (p *pool) Eject(breaker.Source) bool { return false }

// Changed implements breaker.Owner.
func (p *pool) Changed(to breaker.State) {
	if to != breaker.HalfOpen {
		p.pools.epoch++
		p.epoch, p.damning, p.countFrom = p.pools.epoch, clock.Never, p.now
		for _, m := range p.members {
			m.startOver(to)
		}
	}
	p.pools.owner.Moved(p.id.policy, p.namespace)
}

func (p *pool) report(now time.Duration, uid string, report *wire.BreakerReport) {
	m := p.members[uid]
	if m == nil {
		p.sources++
		m = &member{uid: uid, source: p.sources}
		p.members[uid] = m
	}
	news, fresh := m.hear(now, report)
	// What was gathered under another order was overtaken by this one.
	if !fresh || m.last.GetEpoch() != p.epoch {
		return
	}
	if news.Failed > 0 {
		p.retryAfter = time.Duration(m.last.GetRetryAfter())
	}
	switch p.breaker.State(now) {
	case breaker.Closed:
		if news.recovered { // which has emptied its own window
			p.breaker.Forget(m.source)
			m.unpooled = breaker.Counts{}
		} else {
			m.unpooled = m.unpooled.Plus(news.Counts)
		}
	case breaker.HalfOpen:
		m.confirm(now)
		p.countProbes(now, m, news)
	case breaker.Open:
	}
}

// tick is false when the pool has no more reason to exist.
func (p *pool) tick(now time.Duration) bool {
	if now-p.pooledAt >= p.step() {
		p.gather(now)
	}
	status := p.breaker.Status(now)
	if now >= p.nextLook {
		p.nextLook = now + p.gap
		p.forgetSilent(now, status.State)
		if status.State == breaker.Closed && now >= p.pools.warmUp {
			p.look(now, status.Window)
		}
	}
	switch status.State {
	case breaker.Closed:
		return len(p.members) > 0 || now-status.Since < max(p.config.Backoff.ResetAfter, p.config.Window.Duration)
	case breaker.HalfOpen:
		p.lease(now)
		return now-status.Since < p.probingLimit()
	default:
		return true
	}
}

// step is how far the window moves at a time.
func (p *pool) step() time.Duration { return p.config.Window.Duration / breaker.Slices }

// gather moves the members' evidence into the window, which then has one entry for each caller and step, however
// often they report.
func (p *pool) gather(now time.Duration) {
	p.pooledAt = now
	for _, m := range p.members {
		if m.unpooled != (breaker.Counts{}) {
			p.breaker.Pool(now, m.source, m.unpooled)
			m.unpooled = breaker.Counts{}
		}
	}
}

// forgetSilent keeps a member for as long as the window holds its evidence, or it might yet probe.
func (p *pool) forgetSilent(now time.Duration, state breaker.State) {
	maps.DeleteFunc(p.members, func(_ string, m *member) bool {
		return now-m.heard > p.config.Window.Duration+p.step() && (m.left || state == breaker.Closed)
	})
}

// look opens the pool once the evidence has called for that long enough for every caller to have had its say:
// a caller whose own breaker opens reports at once, and those that are well take their time.
func (p *pool) look(now time.Duration, window breaker.Counts) {
	for _, m := range p.members {
		window = window.Plus(m.unpooled)
	}
	v, damning := p.weigh(window)
	if !damning {
		p.damning = clock.Never
		return
	}
	if p.damning = min(p.damning, now); now-p.damning >= 2*p.gap {
		p.openedAt, p.evidence = now, v.String()
		if v.cause.Trigger != breaker.FailureRate { // the latest failure may be of any age
			p.retryAfter = 0
		}
		p.breaker.Trip(now, v.cause, p.retryAfter)
	}
}

func (p *pool) cause(status breaker.Status) string {
	if status.Cause.Trigger == breaker.FailedProbes {
		return p.evidence + ", then " + status.Cause.String()
	}
	return p.evidence
}

func (p *pool) order(now time.Duration, uid string) *wire.FleetOrder {
	status := p.breaker.Status(now)
	order := &wire.FleetOrder{Policy: p.id.policy, Uid: p.policy.GetUid(), Route: p.id.route, Epoch: p.epoch, Recovered: status.State == breaker.Closed}
	if order.GetRecovered() {
		return order
	}
	order.OpenFor, order.Cause = int64(max(0, status.OpenUntil-now)), p.cause(status)
	if m := p.members[uid]; m != nil {
		order.Probes, order.Lease = uint32(m.granted), m.lease
	}
	return order
}
