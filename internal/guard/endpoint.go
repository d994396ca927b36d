package guard

import (
	"iter"
	"net/netip"
	"slices"
	"time"

	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/breaker/fromwire"
	"github.com/fusebox-dev/fusebox/internal/clock"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

// siblingMemory is how long a call shows that the app itself uses an endpoint.
const siblingMemory = time.Minute

type endpoint struct {
	port      *port
	source    breaker.Source
	name      string
	upstreams [2]Upstream // with IPv4 first, and with IPv6 first
	ready     bool

	streak    int
	named     bool // the app chose it for its latest call
	usedUntil time.Duration

	ejectedBy *policy // nil unless ejected
	ejections int     // in all; a call that began before the latest one does not count
	trips     int     // since its backoff was last reset
	until     time.Duration
	timer     clock.Timer
}

func (e *endpoint) usable() bool { return e != nil && e.ready && e.ejectedBy == nil }

func (e *endpoint) address() netip.AddrPort { return e.upstreams[0].Addrs[0] }

func (g *Guard) setEndpoints(p *port, configs []*wire.Endpoint) {
	old := make(map[netip.AddrPort]*endpoint, len(p.endpoints))
	for _, e := range p.endpoints {
		old[e.address()] = e
	}
	p.endpoints, p.ready = nil, nil
	seen := make(map[netip.AddrPort]bool, len(configs))
	for _, config := range configs {
		addrs := withPort(parseAddrs(config.GetIps()), portNumber(config.GetPort()))
		slices.SortFunc(addrs, netip.AddrPort.Compare)
		if len(addrs) == 0 || seen[addrs[0]] {
			continue
		}
		seen[addrs[0]] = true
		e := old[addrs[0]]
		if e == nil || e.name != config.GetName() { // a new pod may take over an address
			g.sources++
			e = &endpoint{port: p, source: g.sources, name: config.GetName()}
			g.endpoints[e.source] = e
		} else {
			delete(old, addrs[0])
		}
		e.ready = config.GetReady()
		e.upstreams = [2]Upstream{{Addrs: addrs}, {Addrs: slices.Clone(addrs)}}
		slices.Reverse(e.upstreams[1].Addrs)
		p.endpoints = append(p.endpoints, e)
		if e.ready {
			p.ready = append(p.ready, e)
		}
	}
	for _, e := range old {
		e.ready = false
		e.readmit()
		delete(g.endpoints, e.source)
	}
	if policy := g.policies[p.policyKey]; policy != nil {
		policy.trimEjections()
	}
}

// endpoints yields those of every port that the policy governs.
func (p *policy) endpoints() iter.Seq[*endpoint] {
	return func(yield func(*endpoint) bool) {
		for _, e := range p.guard.endpoints {
			if e.port.policyKey == p.config.GetKey() && !yield(e) {
				return
			}
		}
	}
}

// next takes usable endpoints in turn. It returns avoid only if there is no other.
func (p *port) next(avoid *endpoint) *endpoint {
	for range p.ready {
		p.cursor = (p.cursor + 1) % len(p.ready)
		if e := p.ready[p.cursor]; e != avoid && e.usable() {
			return e
		}
	}
	if avoid.usable() {
		return avoid
	}
	return nil
}

func (p *port) ejectionLimit(policy *policy) int {
	return max(0, min(len(p.ready)*int(policy.config.GetEjection().GetMaxPercent())/100, len(p.ready)-1))
}

// ejectionRoom is how many more endpoints may be ejected; it is negative when too many are.
func (p *port) ejectionRoom(policy *policy) int {
	room := p.ejectionLimit(policy)
	for _, e := range p.ready {
		if e.ejectedBy != nil {
			room--
		}
	}
	return room
}

// trimEjections brings endpoints back when a change has left more of them ejected than the rules allow.
func (p *policy) trimEjections() {
	for _, e := range slices.Clone(p.ejected) { // the longest gone return first
		if e.ready && e.port.ejectionRoom(p) < 0 {
			e.readmit()
		}
	}
}

// dispensable reports whether the app could do without the endpoint.
func (e *endpoint) dispensable(p *policy) bool {
	return e.port.ejectionLimit(p) > 0 && (!e.named || e.hasStandIn(p))
}

// hasStandIn reports whether another endpoint can take the app's calls.
// Calls that name a pod cannot be sent elsewhere: if it is the last pod that the app uses, the breaker must open.
func (e *endpoint) hasStandIn(p *policy) bool {
	return slices.ContainsFunc(e.port.ready, func(o *endpoint) bool {
		return o != e && o.usable() && (!e.named || p.guard.clock.Now() < o.usedUntil)
	})
}

// withdrawn reports whether Kubernetes has done what an ejection would. The calls that the pod still has,
// which may all fail at once, then say nothing about the Service.
func (e *endpoint) withdrawn(p *policy) bool {
	return !e.ready && p.config.GetEjection().GetMaxPercent() > 0 && e.hasStandIn(p)
}

// eject takes an endpoint out of use, and its results out of every breaker, if the rules allow.
func (p *policy) eject(e *endpoint) bool {
	now := p.guard.clock.Now()
	if !e.usable() || e.port.ejectionRoom(p) <= 0 || !e.dispensable(p) {
		return false
	}
	backoff := fromwire.Config(p.config.GetRules().GetBreaker()).Backoff
	if now-e.until >= backoff.ResetAfter {
		e.trips = 0
	}
	e.ejectedBy, e.streak, e.until = p, 0, now+backoff.Delay(e.trips, p.guard.random())
	e.trips++
	e.ejections++
	p.guard.clock.Start(&e.timer, e.until, clock.Func(e.readmit))
	p.ejected = append(p.ejected, e)
	p.ejections++
	for _, r := range p.routes {
		r.breaker.Forget(e.source)
	}
	p.notify()
	return true
}

func (e *endpoint) readmit() {
	p := e.ejectedBy
	if p == nil {
		return
	}
	e.ejectedBy = nil
	p.guard.clock.Stop(&e.timer)
	p.ejected = slices.DeleteFunc(p.ejected, func(o *endpoint) bool { return o == e })
	p.notify()
}

// pardon gives every endpoint a clean record.
func (p *policy) pardon() {
	for e := range p.endpoints() {
		e.streak, e.trips = 0, 0
		e.readmit()
	}
}

// blame charges an attempt's outcome to its endpoint, and returns what is left of it for the breaker.
func (c *Call) blame(outcome breaker.Outcome) breaker.Outcome {
	e, p := c.endpoint, c.route.policy
	switch {
	case e == nil || outcome == breaker.Ignored:
	case c.endpointEjected():
		return breaker.Ignored
	case outcome == breaker.Success:
		e.streak = 0
	case c.ticket.Probe():
		c.binding.current = nil // so that one bad pod does not answer every probe
	case c.route.breaker.Honors(&c.ticket) && !c.route.off():
		e.streak++
		if limit := int(p.config.GetEjection().GetConsecutiveFailures()); limit > 0 && e.streak >= limit && p.eject(e) {
			return breaker.Ignored
		}
	}
	return outcome
}

func (c *Call) endpointEjected() bool {
	e := c.endpoint
	return e != nil && (e.ejectedBy != nil || e.ejections != c.ejections || e.withdrawn(c.route.policy))
}

func (c *Call) source() breaker.Source {
	if c.endpoint == nil {
		return breaker.NoSource
	}
	return c.endpoint.source
}
