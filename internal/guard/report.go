package guard

import (
	"math"
	"slices"
	"time"

	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

// callerMemory is how long after its last call a pod counts as a caller.
const callerMemory = 10 * time.Minute

// Changed signals that a report is due now. It may be used from any goroutine.
func (g *Guard) Changed() <-chan struct{} { return g.changed }

// Active signals that there has been a call since the last Report. It may be used from any goroutine.
func (g *Guard) Active() <-chan struct{} { return g.active }

func (g *Guard) touch() {
	if !g.signalled {
		g.signalled = true
		signal(g.active)
	}
}

func (r *route) countCall() {
	p, now := r.policy, r.now()
	if r.traffic == nil || now-p.lastCall > callerMemory {
		if r.traffic == nil {
			r.traffic = &traffic{}
		}
		p.called = true
		p.notify()
	}
	r.traffic.stats.Calls++
	p.lastCall = now
	p.guard.touch()
}

// Report returns the state of every policy that this pod is a caller of.
func (g *Guard) Report() []*wire.PolicyReport {
	g.signalled = false
	var reports []*wire.PolicyReport
	for _, p := range g.policies {
		if !p.called {
			continue
		}
		report := p.report()
		tripped := slices.ContainsFunc(report.GetBreakers(), func(b *wire.BreakerReport) bool {
			return b.GetState() != wire.BreakerState_BREAKER_STATE_CLOSED
		})
		if tripped || g.clock.Now()-p.lastCall <= callerMemory {
			reports = append(reports, report)
		}
	}
	return reports
}

func (g *Guard) stamp(at time.Duration) int64 { return g.clock.Time(at).UnixMilli() }

func (p *policy) report() *wire.PolicyReport {
	report := &wire.PolicyReport{
		Key: p.config.GetKey(), Uid: p.config.GetUid(),
		LastCall: p.guard.stamp(p.lastCall), ConnectionLevel: p.connectionLevel,
	}
	for _, r := range p.routes {
		if r.traffic != nil {
			report.Breakers = append(report.Breakers, r.report())
		}
	}
	for _, e := range p.ejected {
		report.Ejected = append(report.Ejected, &wire.EjectedEndpoint{Address: e.address().String(), Name: e.name, Until: p.guard.stamp(e.until)})
	}
	return report
}

func (r *route) report() *wire.BreakerReport {
	g, status := r.policy.guard, r.breaker.Status(r.now())
	report := &wire.BreakerReport{
		Route: r.name, State: wire.BreakerState(status.State), Since: g.stamp(status.Since), Cause: status.Cause.String(),
		WindowCalls: count32(status.Window.Calls), WindowFailures: count32(status.Window.Failed), TotalCalls: r.traffic.stats.Calls,
		Fleet: r.member.evidence(),
	}
	if status.State == breaker.Open {
		if at, known := r.nextProbe(status); known {
			report.NextProbe = g.stamp(at)
		}
	}
	if reason := r.policy.config.GetOverride().GetReason(); status.Cause.Trigger == breaker.Forced && reason != "" {
		report.Cause += ": " + reason
	}
	if status.Cause.Trigger == breaker.Followed {
		report.Cause += ": " + r.fleetCause
	}
	return report
}

func count32(n int) uint32 { return uint32(max(0, min(n, math.MaxUint32))) }
