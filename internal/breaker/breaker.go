// Package breaker is the circuit breaker's state machine and its windows.
//
// It is passive: it has no goroutine, no I/O and no lock. Every instant is passed in, as the time since an origin
// that the caller chooses, and must not run backwards.
package breaker

import (
	"math"
	"slices"
	"time"
)

// State is a breaker's position.
type State uint8

// The states.
const (
	Closed State = iota
	Open
	HalfOpen
)

func (s State) String() string { return [...]string{"Closed", "Open", "HalfOpen"}[s] }

// Never is the deadline of a breaker that is held open.
const Never = time.Duration(math.MaxInt64)

// rampFloor is the share of calls admitted at the start of a ramp.
const rampFloor = 0.1

// Source identifies the endpoint that served a call.
type Source uint32

// NoSource stands for an unknown endpoint.
const NoSource Source = 0

// Owner is what a breaker needs from its surroundings.
type Owner interface {
	// Random returns a number in [0, 1).
	Random() float64
	// Changed is called after each change of state.
	Changed(to State)
	// Eject is offered the source that alone would trip the breaker. If it accepts, the breaker forgets that source.
	Eject(Source) bool
}

// Breaker decides whether calls may go ahead, from the outcomes of earlier ones.
type Breaker struct {
	config Config
	owner  Owner

	state      State
	generation uint64
	since      time.Duration
	pinned     bool

	window window
	streak []Source // the sources of the latest unbroken run of failures

	cause     Cause
	openUntil time.Duration
	trips     int // since the backoff was last reset

	probes Probes

	following bool
	granted   int // the probes that it may admit while following

	rampFrom, rampUntil time.Duration
	rampCredit          float64
}

// New returns a Closed breaker.
func New(now time.Duration, config Config, owner Owner) *Breaker {
	return &Breaker{config: config, owner: owner, generation: 1, since: now, window: window{shape: config.Window}}
}

// Status is a snapshot of a breaker.
type Status struct {
	State     State
	Since     time.Duration
	OpenUntil time.Duration // meaningful while Open
	Cause     Cause
	Window    Counts // frozen while not Closed
}

// Status returns the breaker's state at now.
func (b *Breaker) Status(now time.Duration) Status {
	if b.State(now) == Closed {
		b.window.expire(now)
	}
	return Status{b.state, b.since, b.openUntil, b.cause, b.window.total}
}

// State returns the state at now, moving from Open to HalfOpen if that is due.
func (b *Breaker) State(now time.Duration) State {
	if b.state == Open && now >= b.openUntil {
		b.enter(b.openUntil, HalfOpen)
	}
	return b.state
}

// Reconfigure keeps the state, the open deadline and the backoff step, and the window unless its shape changed.
func (b *Breaker) Reconfigure(now time.Duration, config Config) {
	if config.Window != b.config.Window {
		b.window = window{shape: config.Window, edition: b.window.edition + 1}
	}
	b.config = config
	b.streak = b.streak[max(0, len(b.streak)-config.ConsecutiveFailures):]
	b.rampUntil = min(b.rampUntil, b.rampFrom+config.Ramp)
	if b.State(now) == HalfOpen {
		b.judgeProbes(now, 0)
	}
}

// Forget takes a source's results out of the window and the streak.
func (b *Breaker) Forget(source Source) {
	if b.state == Closed {
		b.window.forget(source)
		b.streak = slices.DeleteFunc(b.streak, func(s Source) bool { return s == source })
	}
}

// Reset makes the breaker as new.
func (b *Breaker) Reset(now time.Duration) {
	b.pinned, b.trips = false, 0
	b.enter(now, Closed)
}

// PinClosed keeps the breaker Closed, still counting, until Unpin.
func (b *Breaker) PinClosed(now time.Duration) {
	b.pinned, b.rampUntil = true, 0
	if b.state != Closed {
		b.enter(now, Closed)
	}
}

// PinOpen keeps the breaker Open until Unpin.
func (b *Breaker) PinOpen(now time.Duration) {
	b.forgive(now)
	b.pinned, b.following, b.cause, b.openUntil = true, false, Cause{Trigger: Forced}, Never
	b.enter(now, Open)
}

// Unpin ends a pin: Open becomes HalfOpen, and Closed starts with an empty window.
func (b *Breaker) Unpin(now time.Duration) {
	switch {
	case !b.pinned:
	case b.state == Open:
		b.pinned = false
		b.enter(now, HalfOpen)
	default:
		b.Reset(now)
	}
}

// forgive starts the backoff over, if the breaker is about to leave a long enough stay in Closed.
func (b *Breaker) forgive(now time.Duration) {
	if b.state == Closed && now-b.since >= b.config.Backoff.ResetAfter {
		b.trips = 0
	}
}

// Trip opens the breaker for the next step of its backoff, or for retryAfter if that is set and honored.
func (b *Breaker) Trip(now time.Duration, cause Cause, retryAfter time.Duration) {
	b.forgive(now)
	delay := b.config.Backoff.Delay(b.trips, b.owner.Random())
	if b.config.HonorRetryAfter && retryAfter > 0 {
		delay = min(retryAfter, b.config.Backoff.Max)
	}
	b.trips++
	b.cause, b.openUntil = cause, now+delay
	b.enter(now, Open)
}

// Recover closes the breaker and starts its ramp.
func (b *Breaker) Recover(now time.Duration) {
	b.enter(now, Closed)
	b.rampFrom, b.rampUntil, b.rampCredit = now, now+b.config.Ramp, b.owner.Random()
}

// enter starts a new generation, which voids every ticket that is out.
func (b *Breaker) enter(now time.Duration, state State) {
	b.generation++
	b.probes = Probes{}
	b.streak, b.rampUntil = b.streak[:0], 0
	if state == Closed {
		b.window.clear()
		b.cause, b.following = Cause{}, false
	}
	if state != b.state {
		b.state, b.since = state, now
		b.owner.Changed(state)
	}
}
