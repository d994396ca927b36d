package sidecar

import (
	"slices"
	"time"

	"github.com/fusebox-dev/fusebox/internal/wire"
)

// leaderWait is how long a pod's start waits for the leader, when another replica has given it a policy with a fleet.
const leaderWait = 2 * time.Second

// Obey implements agent.Dataplane.
func (s *Sidecar) Obey(orders *wire.FleetOrders) {
	s.loop.Do(func() {
		s.guard.Obey(orders)
		if s.led = orders != nil; s.led && s.applied {
			s.markConfigured()
		}
	})
}

// noteApplied lets the app start, unless it should first hear whether a fleet is open. It runs on the loop.
func (s *Sidecar) noteApplied(update *wire.Update) {
	if s.applied {
		return
	}
	s.applied = true
	if !s.led && slices.ContainsFunc(update.GetPolicies(), func(p *wire.Policy) bool { return p.GetFleet() != nil }) {
		time.AfterFunc(leaderWait, s.markConfigured)
	} else {
		s.markConfigured()
	}
}

func (s *Sidecar) markConfigured() { s.configure.Do(func() { close(s.configured) }) }
