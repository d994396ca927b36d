package fleet_test

import (
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/fleet"
	"github.com/fusebox-dev/fusebox/internal/testkit"
	"github.com/fusebox-dev/fusebox/internal/wire"
	"github.com/fusebox-dev/fusebox/internal/wire/wiretest"
)

// These stories give the leader single reports, to place one exactly where it could do harm.

func (s *simulation) hear(evidence *wire.FleetEvidence, from ...string) {
	for _, uid := range from {
		s.leader.Report(s.now(), fleet.Caller{Namespace: "shop", UID: uid},
			&wire.PolicyReport{Key: wiretest.Key, Uid: "uid", Breakers: []*wire.BreakerReport{{Fleet: evidence}}})
	}
}

func totals(sequence, calls, failed uint64) *wire.FleetEvidence {
	return &wire.FleetEvidence{Series: 1, Sequence: sequence, Young: true, Calls: calls, Failed: failed}
}

func TestCallersThatAreWellHaveTimeToSaySo(t *testing.T) {
	simulate(t, func(s *simulation) {
		s.run(warmUp)
		s.hear(totals(1, 20, 20), "a", "b")
		s.run(1500 * time.Millisecond)
		s.hear(totals(1, 5, 0), "c", "d", "e")
		s.run(10 * second)
		s.wantNoOpening()
	})
}

func TestLateAndRepeatedReportsCountOnce(t *testing.T) {
	simulate(t, func(s *simulation) {
		s.run(warmUp)
		for range 5 {
			s.hear(totals(1, 2, 2), "a", "b")
			s.hear(totals(2, 9, 9), "a", "b")
		}
		s.run(10 * second)
		s.wantNoOpening()

		s.hear(totals(9, 11, 11), "a") // those between were lost
		s.awaitPool(breaker.Open, 4*second)
		if got, want := s.tripped()[0].Cause, "20 of 20 calls failed (100%) in 2 of 2 callers"; got != want {
			s.Errorf("the cause is %q, want %q", got, want)
		}
	})
}

func TestTotalsOfUnknownAgeAreNoEvidence(t *testing.T) {
	simulate(t, func(s *simulation) {
		old := totals(1, 500, 500)
		old.Young = false
		s.hear(old, "a", "b")
		s.run(2 * warmUp)
		s.wantNoOpening()
	})
}

func TestEvidenceFromBeforeAnOpeningCannotOpenItAgain(t *testing.T) {
	simulate(t, func(s *simulation) {
		s.outage(10, second)
		s.heal()
		s.awaitPool(breaker.Closed, time.Minute)
		s.hear(totals(1, 5000, 5000), "a", "b", "c", "d", "e", "f", "g", "h", "i", "j")
		s.run(10 * second)
		s.within("times that the fleet opened", s.opened, 1, 1)
	})
}

func TestWhatIsKeptOfReportsDoesNotGrowWithTheirNumber(t *testing.T) {
	s := newSimulation(t, networks[0], 0)
	s.edit(func(p *wire.Policy) { p.Rules.Breaker.WindowDuration = int64(time.Hour) })
	callers := strings.Fields("a b c d e f g h i j k l m n o p q r s t")
	before := testkit.LiveHeap()
	for n := uint64(1); n <= 18_000; n++ {
		s.hear(totals(n, n, n/100), callers...)
		s.run(wire.ReportGap)
	}
	s.within("KiB kept", max(0, testkit.LiveHeap()-before)>>10, 0, 2048)
	runtime.KeepAlive(s)
}

func TestALongWindowDoesNotDelayAnOpening(t *testing.T) {
	simulate(t, func(s *simulation) {
		s.edit(func(p *wire.Policy) { p.Rules.Breaker.WindowDuration = int64(time.Hour) })
		s.hear(totals(1, 1, 1), "a", "b")
		s.run(warmUp + 2*second)
		s.hear(totals(2, 10, 10), "a", "b")
		s.awaitPool(breaker.Open, 4*second)
	})
}

func TestEvidenceLeavesTheWindow(t *testing.T) {
	simulate(t, func(s *simulation) {
		s.run(warmUp)
		for n := uint64(1); n <= 5; n++ {
			s.hear(totals(n, 4*n, 4*n), "a", "b")
			s.run(31 * second)
		}
		s.wantNoOpening()
	})
}

func TestAnOldRetryAfterDoesNotSetTheOpenTime(t *testing.T) {
	simulate(t, func(s *simulation) {
		s.edit(func(p *wire.Policy) {
			b := p.Rules.Breaker
			b.HonorRetryAfter, b.SlowLongerThan, b.SlowRatePercent = true, int64(second), 80
		})
		evidence := totals(1, 1, 1)
		evidence.RetryAfter = int64(5 * time.Minute)
		s.hear(evidence, "a")
		s.start(10, "shop", quiet)
		s.run(2 * time.Minute)
		s.latency = 2 * second
		s.awaitPool(breaker.Open, 2*time.Minute)
		s.awaitPool(breaker.HalfOpen, 30*second)
	})
}

func TestTheLatestRetryAfterSetsTheOpenTime(t *testing.T) {
	simulate(t, func(s *simulation) {
		s.edit(func(p *wire.Policy) { p.Rules.Breaker.HonorRetryAfter = true })
		s.run(warmUp)
		evidence := totals(1, 10, 10)
		evidence.RetryAfter = int64(100 * second)
		s.hear(evidence, "a", "b")
		s.awaitPool(breaker.Open, 4*second)
		s.within("seconds open", int((s.tripped()[0].OpenUntil-s.now())/second), 99, 100)
	})
}
