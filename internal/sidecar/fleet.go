package sidecar

import (
	"slices"

	"github.com/fusebox-dev/fusebox/internal/wire"
)

// Obey implements agent.Dataplane.
func (s *Sidecar) Obey(orders *wire.FleetOrders) {
	s.loop.Do(func() {
		s.guard.Obey(orders)
		if s.led = orders != nil; s.led && s.applied {
			s.markConfigured()
		}
	})
}

// noteApplied runs on the loop. Config that has a fleet is whole only with the leader's word on whether that is open,
// which another replica cannot give.
func (s *Sidecar) noteApplied(update *wire.Update) {
	if s.led || !s.applied && !slices.ContainsFunc(update.GetPolicies(), func(p *wire.Policy) bool { return p.GetFleet() != nil }) {
		s.markConfigured()
	}
	s.applied = true
}

func (s *Sidecar) markConfigured() { s.configure.Do(func() { close(s.configured) }) }
