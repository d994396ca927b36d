package fleet

import (
	"cmp"
	"strings"
	"time"

	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

// Reports come from tenants' pods, so what is kept of them is bounded.
const (
	maxNews    = 1 << 30
	maxSuspect = 64
)

// member is what a pool knows of one caller.
type member struct {
	uid    string
	source breaker.Source
	left   bool

	heard time.Duration
	last  *wire.FleetEvidence
	since int64  // when its own breaker last changed state
	total uint64 // of its calls, rejected ones too

	// unpooled is the evidence that it has given since the window last moved.
	unpooled breaker.Counts

	// demand counts its calls since the pool last opened or closed, or since it let a lease lapse.
	demand int
	// failedIn is the latest epoch of this outage in which a probe of its failed, as one would if only its own path
	// were broken. It is 0 if none has.
	failedIn uint64
	round
}

// news is what a report adds to the one before it.
type news struct {
	breaker.Counts
	probes    breaker.Probes
	recovered bool // its own breaker has closed again
}

// hear is false for a report that is no later than one already heard.
func (m *member) hear(now time.Duration, report *wire.BreakerReport) (news, bool) {
	e, before := report.GetFleet(), m.last
	order := cmp.Or(cmp.Compare(e.GetSeries(), before.GetSeries()), cmp.Compare(e.GetSequence(), before.GetSequence()))
	if before != nil && order < 0 {
		return news{}, false
	}
	if before == nil || e.GetSeries() != before.GetSeries() && report.GetTotalCalls() < m.total {
		m.total = max(report.GetTotalCalls(), 1) - 1 // it has called, but nothing tells how long ago
	}
	m.demand = min(m.demand+growth(m.total, report.GetTotalCalls()), maxNews)
	m.total, m.left = max(m.total, report.GetTotalCalls()), false
	if before != nil && order == 0 {
		return news{}, false
	}
	recovered := before != nil && report.GetState() == wire.BreakerState_BREAKER_STATE_CLOSED && report.GetSince() != m.since
	m.heard, m.last, m.since = now, keep(e), report.GetSince()

	if e.GetSeries() != before.GetSeries() {
		before = &wire.FleetEvidence{}
		if !e.GetYoung() { // nothing tells how much of it is recent
			before.Calls, before.Failed, before.Slow = e.GetCalls(), e.GetFailed(), e.GetSlow()
		}
	}
	return news{
		breaker.Counts{Calls: growth(before.GetCalls(), e.GetCalls()), Failed: growth(before.GetFailed(), e.GetFailed()), Slow: growth(before.GetSlow(), e.GetSlow())},
		breaker.Probes{Passed: growth(before.GetProbesPassed(), e.GetProbesPassed()), Failed: growth(before.GetProbesFailed(), e.GetProbesFailed())},
		recovered,
	}, true
}

func growth[N uint32 | uint64](before, after N) int {
	return int(min(after-min(before, after), maxNews))
}

// keep returns a copy of bounded size.
func keep(e *wire.FleetEvidence) *wire.FleetEvidence {
	return &wire.FleetEvidence{
		Series: e.GetSeries(), Sequence: e.GetSequence(), Epoch: e.GetEpoch(),
		Calls: e.GetCalls(), Failed: e.GetFailed(), Slow: e.GetSlow(),
		Suspect: strings.Clone(e.GetSuspect()[:min(len(e.GetSuspect()), maxSuspect)]), RetryAfter: e.GetRetryAfter(),
		Lease: e.GetLease(), ProbesAdmitted: e.GetProbesAdmitted(), ProbesPassed: e.GetProbesPassed(), ProbesFailed: e.GetProbesFailed(),
	}
}
