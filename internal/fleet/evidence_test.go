package fleet_test

import (
	"testing"
	"time"

	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/fleet"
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
