package guard

import (
	"time"

	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/breaker/fromwire"
)

// LatencyBounds are the upper ends of the latency buckets.
var LatencyBounds = [...]time.Duration{
	time.Millisecond, 5 * time.Millisecond, 10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 2500 * time.Millisecond, 5 * time.Second, 10 * time.Second, 30 * time.Second,
}

// Stats are one route's counters.
type Stats struct {
	Calls uint64
	// Outcomes and Probes count recorded attempts, by breaker.Outcome.
	Outcomes, Probes [3]uint64
	// Rejected and WouldReject are indexed by ReasonOpen and ReasonBulkhead.
	Rejected, WouldReject  [2]uint64
	Fallbacks              [noSubstitute]uint64
	Trips, Slow            uint64
	Retries, RetriesDenied uint64
	// Latency counts waits for an answer, by the first of LatencyBounds that holds them; the last bucket has the rest.
	Latency    [len(LatencyBounds) + 1]uint64
	LatencySum time.Duration
}

func (s *Stats) countRejection(reason Reason, dryRun bool) {
	if dryRun {
		s.WouldReject[reason]++
	} else {
		s.Rejected[reason]++
	}
}

func (c *Call) observeLatency() {
	if !c.counting {
		return
	}
	stats, waited, i := &c.route.traffic.stats, c.now()-c.waitingSince, 0
	for i < len(LatencyBounds) && waited > LatencyBounds[i] {
		i++
	}
	stats.Latency[i]++
	stats.LatencySum += waited
}

// PolicySnapshot is a copy of one policy's figures.
type PolicySnapshot struct {
	Key       string
	DryRun    bool
	Ejected   int
	Ejections uint64
	Routes    []RouteSnapshot
}

// RouteSnapshot is a copy of one route's figures.
type RouteSnapshot struct {
	Name string
	Stats
	Status         breaker.Status
	Config         breaker.Config
	Active, Queued int
	MaxConcurrent  int // 0 without a bulkhead
}

// Snapshot copies the figures of every route that has seen a call.
func (g *Guard) Snapshot() []PolicySnapshot {
	var snapshots []PolicySnapshot
	for key, p := range g.policies {
		if !p.called {
			continue
		}
		snapshot := PolicySnapshot{Key: key, DryRun: p.config.GetDryRun(), Ejected: len(p.ejected), Ejections: p.ejections}
		for _, r := range p.routes {
			if r.traffic != nil {
				snapshot.Routes = append(snapshot.Routes, RouteSnapshot{
					Name: r.name, Stats: r.traffic.stats,
					Status: r.breaker.Status(r.now()), Config: fromwire.Config(r.rules.GetBreaker()),
					Active: r.active, Queued: r.queue.Len(), MaxConcurrent: int(r.rules.GetBulkhead().GetMaxConcurrent()),
				})
			}
		}
		snapshots = append(snapshots, snapshot)
	}
	return snapshots
}
