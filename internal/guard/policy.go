package guard

import (
	"crypto/tls"
	"crypto/x509"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/fusebox-dev/fusebox/internal/clock"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

// policy is the live state of one policy. It outlasts edits.
type policy struct {
	guard   *Guard
	config  *wire.Policy
	removed bool
	routes  []*route // in matching order; the last one takes what is left
	tls     *tls.Config
	texts   [reasons][]byte // the bodies of default answers, made on demand

	override      wire.Override_State // the one in force now
	overrideTimer clock.Timer

	ejected   []*endpoint
	ejections uint64

	called          bool
	lastCall        time.Duration
	connectionLevel bool
}

func (g *Guard) setPolicy(config *wire.Policy) {
	p := g.policies[config.GetKey()]
	if p == nil || p.config.GetUid() != config.GetUid() {
		g.removePolicy(config.GetKey())
		p = &policy{guard: g}
		g.policies[config.GetKey()] = p
	}
	old := p.config
	p.config = config
	if !proto.Equal(old.GetTls(), config.GetTls()) {
		p.tls = tlsConfig(config.GetTls())
	}
	p.setRoutes()
	asked := config.GetResetAt() != "" && config.GetResetAt() != old.GetResetAt()
	if old != nil && (asked || old.GetDryRun() != config.GetDryRun()) {
		p.reset()
	}
	p.applyOverride()
	p.trimEjections()
}

func (g *Guard) removePolicy(key string) {
	p := g.policies[key]
	if p == nil {
		return
	}
	delete(g.policies, key)
	p.removed = true
	g.clock.Stop(&p.overrideTimer)
	p.pardon()
	for _, r := range p.routes {
		r.retire()
	}
	p.notify()
}

func (p *policy) setRoutes() {
	old := p.routes
	p.routes = nil
	for _, config := range append(slices.Clip(p.config.GetRoutes()), &wire.Route{Rules: p.config.GetRules()}) {
		i := slices.IndexFunc(old, func(r *route) bool { return r.name == config.GetName() })
		if i < 0 {
			p.routes = append(p.routes, newRoute(p, config))
			continue
		}
		old[i].configure(config)
		p.routes = append(p.routes, old[i])
		old = slices.Delete(old, i, i+1)
	}
	for _, r := range old {
		r.retire()
		p.notify()
	}
}

func (p *policy) route(req *Request) *route {
	last := len(p.routes) - 1
	if last > 0 && req.Kind != TCP {
		path := pathOf(req.Target)
		for _, r := range p.routes[:last] {
			if r.matches(req.Method, path) {
				return r
			}
		}
	}
	return p.routes[last]
}

func (p *policy) reset() {
	p.pardon()
	for _, r := range p.routes {
		r.breaker.Reset(p.guard.clock.Now())
		if r.member != nil {
			r.member.overrule()
		}
	}
	p.override = wire.Override_STATE_UNSPECIFIED
	p.notify()
}

// applyOverride brings the breakers in line with the override, and runs again when that expires.
func (p *policy) applyOverride() {
	clk := p.guard.clock
	want, expiry := p.config.GetOverride().GetState(), clock.Never
	if until := p.config.GetOverride().GetUntil(); until != 0 {
		if left := time.UnixMilli(until).Sub(clk.Wall()); left > 0 {
			expiry = clk.Now() + min(left, time.Minute) // looks again, in case the calendar jumps
		} else {
			want = wire.Override_STATE_UNSPECIFIED
		}
	}
	clk.Start(&p.overrideTimer, expiry, clock.Func(p.applyOverride))

	was := p.override
	p.override = want
	for _, r := range p.routes {
		r.applyOverride(was, want)
	}
	p.obey()
	if was != want {
		if p.bypassed() {
			p.pardon()
		}
		p.guard.invalidate()
		p.notify()
	}
}

func (p *policy) bypassed() bool { return p.override == wire.Override_STATE_BYPASS }

// notify asks for a report, if this policy is in it.
func (p *policy) notify() {
	if p.called {
		signal(p.guard.changed)
	}
}

func tlsConfig(config *wire.Tls) *tls.Config {
	if config == nil {
		return nil
	}
	c := &tls.Config{
		ServerName:         config.GetServerName(),
		MinVersion:         tls.VersionTLS12,
		ClientSessionCache: tls.NewLRUClientSessionCache(4),
	}
	if len(config.GetCa()) > 0 {
		c.RootCAs = x509.NewCertPool()
		c.RootCAs.AppendCertsFromPEM(config.GetCa()) // if none parses, nothing is trusted
	}
	return c
}
