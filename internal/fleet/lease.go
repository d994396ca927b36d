package fleet

import (
	"cmp"
	"slices"
	"time"

	"github.com/fusebox-dev/fusebox/internal/breaker"
)

const (
	// shortestLease leaves time for an order to arrive and for a busy caller to act on it.
	shortestLease = time.Second
	// answerLimit is how long a caller has to confirm a change to its lease, before it is taken for dead.
	answerLimit = 5 * time.Second
	// shortestProbing outlasts a lease that is written off, and then a probe that runs into the default timeout.
	shortestProbing = 20 * time.Second
)

// round is a member's part in one spell of probing.
//
// A lease is taken back in two steps, because the caller may be using it at that very moment: the grant is lowered,
// and the slot goes to another only when the caller has confirmed that.
type round struct {
	lease    uint32 // grows with each change to granted
	granted  int    // probes that it may admit in all
	held     int    // probes that it may have admitted, whichever of its orders it last saw
	credit   int    // results that it may still bring in
	admitted int
	decided  int
	recalled bool // it is yet to confirm a lowered grant
	due      time.Duration
}

// startOver readies the member for a pool that has just opened or closed.
func (m *member) startOver(in breaker.State) {
	m.unpooled, m.demand, m.round = breaker.Counts{}, 0, round{}
	if in == breaker.Closed {
		m.failedIn = 0
	}
}

// owed counts the slots of the budget that wait on this member.
func (m *member) owed() int { return max(0, m.held-m.decided) }

func (m *member) writeOff() {
	m.lease++
	m.granted, m.held, m.demand, m.recalled = 0, 0, 0, false
}

// confirm takes in the member's latest word on its probes.
func (m *member) confirm(now time.Duration) {
	e := m.last
	m.admitted, m.decided = growth(0, e.GetProbesAdmitted()), growth(0, e.GetProbesPassed())+growth(0, e.GetProbesFailed())
	if e.GetLease() != m.lease {
		return
	}
	if m.held = max(m.granted, m.admitted); m.recalled {
		m.recalled, m.due = false, now+shortestLease
	}
}

// countProbes gives the breaker the results that the member was granted, and no more.
func (p *pool) countProbes(now time.Duration, m *member, n news) {
	record := func(count int, result breaker.Result) {
		for ; count > 0 && m.credit > 0 && p.breaker.State(now) == breaker.HalfOpen; count-- {
			m.credit--
			if result.Outcome == breaker.Failure {
				m.failedIn = p.epoch
			}
			ticket, _ := p.breaker.Admit(now)
			p.breaker.Record(now, &ticket, result)
		}
	}
	record(n.probes.Failed, breaker.Result{Outcome: breaker.Failure, RetryAfter: time.Duration(m.last.GetRetryAfter())})
	record(n.probes.Passed, breaker.Result{Outcome: breaker.Success})
}

// probingLimit is how long a pool waits for its probes. Past it, the callers are too quiet or too short-lived to
// use a lease, and each is better off probing for itself.
func (p *pool) probingLimit() time.Duration { return max(4*p.config.Backoff.Initial, shortestProbing) }

// lease takes back the slots that have lain idle, and hands out those that are free.
func (p *pool) lease(now time.Duration) {
	waiting := 0
	for _, m := range p.members {
		if m.demand > 0 && m.owed() == 0 {
			waiting++
		}
	}
	free := p.config.Probes - p.breaker.Probes().Admitted
	for _, m := range p.members {
		if m.owed() > 0 && now >= m.due && waiting > 0 {
			p.recall(now, m)
		}
		free -= m.owed()
	}
	if free > 0 {
		p.handOut(now, free)
	}
}

// recall also checks that a member whose probe is in flight still lives.
func (p *pool) recall(now time.Duration, m *member) {
	if m.recalled {
		m.writeOff()
	} else {
		m.lease++
		m.granted, m.demand, m.recalled, m.due = min(m.granted, m.admitted), 0, true, now+answerLimit
	}
	p.pools.owner.Leased(m.uid)
}

// trusted returns, of the members that could probe, those that have gone longest without a failed probe. So the turn
// comes to every caller, however many busier ones have a broken path.
func (p *pool) trusted() (list []*member) {
	for _, m := range p.members {
		switch {
		case m.demand == 0 || m.recalled || m.left:
		case len(list) == 0 || m.failedIn == list[0].failedIn:
			list = append(list, m)
		case m.failedIn < list[0].failedIn:
			list = append(list[:0], m)
		}
	}
	return list
}

// handOut spreads slots over the busiest callers, so that the probes come soon and take different paths.
func (p *pool) handOut(now time.Duration, slots int) {
	trusted := p.trusted()
	slices.SortFunc(trusted, func(a, b *member) int {
		return cmp.Or(cmp.Compare(a.owed(), b.owed()), cmp.Compare(b.demand, a.demand), cmp.Compare(a.source, b.source))
	})
	for i := 0; i < slots && len(trusted) > 0; i++ {
		m := trusted[i%len(trusted)]
		m.lease++
		m.credit++
		m.granted = max(m.held, m.admitted) + 1
		m.held = m.granted
		between := (now - p.countFrom) / time.Duration(m.demand)
		m.due = now + max(shortestLease, min(2*between, p.config.Backoff.Initial))
		p.pools.owner.Leased(m.uid)
	}
}
