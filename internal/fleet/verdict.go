package fleet

import (
	"fmt"

	"github.com/fusebox-dev/fusebox/internal/breaker"
)

// minimumQuorum keeps one caller from ever opening the others.
const minimumQuorum = 2

// verdict is the evidence on which a pool opens.
type verdict struct {
	cause             breaker.Cause
	agreeing, callers int
}

func (v verdict) String() string {
	return fmt.Sprintf("%v in %d of %d callers", v.cause, v.agreeing, v.callers)
}

// weigh reports whether the pooled window shows an outage of the Service, rather than of a few callers or one endpoint.
func (p *pool) weigh(window breaker.Counts) (verdict, bool) {
	v := verdict{cause: p.config.Judge(window)}
	if v.cause.Trigger == breaker.NoTrigger {
		return v, false
	}
	v.cause.Bad = min(v.cause.Bad, v.cause.Calls) // a slow call's failure outlasts the call in the window
	shares, suspects := p.breaker.Shares(), map[string]breaker.Counts{}
	for _, m := range p.members {
		share := shares[m.source].Plus(m.unpooled)
		if share == (breaker.Counts{}) {
			continue
		}
		v.callers++
		// A stray failure is no agreement: among busy callers everyone has one.
		if p.config.Troubled(share) {
			v.agreeing++
		}
		if name := m.last.GetSuspect(); name != "" {
			suspects[name] = suspects[name].Plus(share)
		}
	}
	if v.agreeing < minimumQuorum || 100*v.agreeing < int(p.policy.GetFleet().GetQuorumPercent())*v.callers {
		return v, false
	}
	for _, bad := range suspects {
		rest := breaker.Counts{Calls: window.Calls - max(bad.Failed, bad.Slow), Failed: window.Failed - bad.Failed, Slow: window.Slow - bad.Slow}
		if !p.config.Troubled(rest) { // its callers will eject it
			return v, false
		}
	}
	return v, true
}
