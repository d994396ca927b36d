// Package agenttest has a dataplane that carries no calls, to put behind a real agent.
package agenttest

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/fusebox-dev/fusebox/internal/wire"
)

// Dataplane keeps the config that it is given, and reports what it is told to.
type Dataplane struct {
	// OnApply, if set before the agent starts, takes the updates in place of the Dataplane.
	OnApply func(*wire.Update)

	changed, active chan struct{}

	mu        sync.Mutex
	policies  map[string]*wire.Policy
	services  map[string]*wire.Service
	updates   []*wire.Update
	reports   []*wire.PolicyReport
	connected bool
	losses    int
}

// New returns an empty Dataplane.
func New() *Dataplane {
	return &Dataplane{
		changed:  make(chan struct{}, 1),
		active:   make(chan struct{}, 1),
		policies: map[string]*wire.Policy{},
		services: map[string]*wire.Service{},
	}
}

// Apply implements agent.Dataplane.
func (d *Dataplane) Apply(update *wire.Update) {
	if d.OnApply != nil {
		d.OnApply(update)
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.updates = append(d.updates, update)
	apply(d.policies, update.GetReplace(), update.GetRemovedPolicies(), update.GetPolicies())
	apply(d.services, update.GetReplace(), update.GetRemovedServices(), update.GetServices())
}

func apply[T interface{ GetKey() string }](held map[string]T, replace bool, removed []string, added []T) {
	if replace {
		clear(held)
	}
	for _, message := range added {
		held[message.GetKey()] = message
	}
	for _, key := range removed {
		delete(held, key)
	}
}

// SetConnected implements agent.Dataplane.
func (d *Dataplane) SetConnected(connected bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.connected = connected; !connected {
		d.losses++
	}
}

// Obey implements agent.Dataplane. With no calls there is nothing to open.
func (d *Dataplane) Obey(*wire.FleetOrders) {}

// Report implements agent.Dataplane.
func (d *Dataplane) Report() []*wire.PolicyReport {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.reports
}

// Changed implements agent.Dataplane.
func (d *Dataplane) Changed() <-chan struct{} { return d.changed }

// Active implements agent.Dataplane.
func (d *Dataplane) Active() <-chan struct{} { return d.active }

// Change sets the reports as a change of state would.
func (d *Dataplane) Change(reports ...*wire.PolicyReport) { d.set(reports, d.changed) }

// Count sets the reports as further calls would.
func (d *Dataplane) Count(reports ...*wire.PolicyReport) { d.set(reports, d.active) }

func (d *Dataplane) set(reports []*wire.PolicyReport, signal chan struct{}) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.reports = reports
	select {
	case signal <- struct{}{}:
	default:
	}
}

// Connected returns the last value given to SetConnected.
func (d *Dataplane) Connected() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.connected
}

// Losses counts the times that the manager was lost.
func (d *Dataplane) Losses() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.losses
}

// Policies returns the policies in force, by key.
func (d *Dataplane) Policies() map[string]*wire.Policy {
	d.mu.Lock()
	defer d.mu.Unlock()
	return maps.Clone(d.policies)
}

// Services returns the Services in force, by key.
func (d *Dataplane) Services() map[string]*wire.Service {
	d.mu.Lock()
	defer d.mu.Unlock()
	return maps.Clone(d.services)
}

// Updates returns all the updates so far.
func (d *Dataplane) Updates() []*wire.Update {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.updates)
}

// NewReport returns the report of a policy with one breaker, whose window holds all its calls.
func NewReport(key, uid string, state wire.BreakerState, failures, calls uint32) *wire.PolicyReport {
	now := time.Now().UnixMilli()
	breaker := &wire.BreakerReport{State: state, WindowCalls: calls, WindowFailures: failures, TotalCalls: uint64(calls)}
	if state != wire.BreakerState_BREAKER_STATE_CLOSED {
		breaker.Since, breaker.Cause = now, fmt.Sprintf("%d of %d calls failed", failures, calls)
	}
	return &wire.PolicyReport{Key: key, Uid: uid, LastCall: now, Breakers: []*wire.BreakerReport{breaker}}
}
