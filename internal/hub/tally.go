package hub

import "github.com/fusebox-dev/fusebox/internal/wire"

// Tally sums up the callers of one policy.
type Tally struct {
	// Open and HalfOpen count each caller once, by its worst breaker.
	Total, Open, HalfOpen int
	// WindowCalls and WindowFailures pool the windows of all breakers.
	WindowCalls, WindowFailures uint64
	// ConnectionLevel is true if any caller can see only connection failures.
	ConnectionLevel bool
}

// Sum adds up callers.
func Sum(callers []Caller) Tally {
	t := Tally{Total: len(callers)}
	for _, caller := range callers {
		var open, halfOpen bool
		for _, b := range caller.Report.GetBreakers() {
			open = open || b.GetState() == wire.BreakerState_BREAKER_STATE_OPEN
			halfOpen = halfOpen || b.GetState() == wire.BreakerState_BREAKER_STATE_HALF_OPEN
			t.WindowCalls += uint64(b.GetWindowCalls())
			t.WindowFailures += uint64(b.GetWindowFailures())
		}
		switch {
		case open:
			t.Open++
		case halfOpen:
			t.HalfOpen++
		}
		t.ConnectionLevel = t.ConnectionLevel || caller.Report.GetConnectionLevel()
	}
	return t
}

// FailureRatio is the share of failures in the pooled windows, and 0 if they are empty.
func (t Tally) FailureRatio() float64 {
	return float64(t.WindowFailures) / float64(max(t.WindowCalls, 1))
}
