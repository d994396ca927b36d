package breaker

import "fmt"

// Trigger names the rule that opened a breaker.
type Trigger uint8

// The triggers.
const (
	NoTrigger Trigger = iota
	FailureRate
	SlowRate
	Streak
	FailedProbes
	Forced
	Followed
)

// Cause says why a breaker opened: Bad of Calls calls met the trigger.
type Cause struct {
	Trigger    Trigger
	Bad, Calls int
}

func (c Cause) String() string {
	switch c.Trigger {
	case FailureRate:
		return fmt.Sprintf("%d of %d calls failed (%d%%)", c.Bad, c.Calls, 100*c.Bad/c.Calls)
	case SlowRate:
		return fmt.Sprintf("%d of %d calls were slow (%d%%)", c.Bad, c.Calls, 100*c.Bad/c.Calls)
	case Streak:
		return fmt.Sprintf("%d calls in a row failed", c.Bad)
	case FailedProbes:
		return fmt.Sprintf("%d of %d probes failed", c.Bad, c.Calls)
	case Forced:
		return "forced open"
	case Followed:
		return "opened by the fleet"
	default:
		return ""
	}
}

// Judge applies the rate thresholds to a window's counts. Its cause has NoTrigger if they pass.
func (c *Config) Judge(w Counts) Cause {
	switch {
	case w.Calls < c.minimumCalls():
		return Cause{}
	case reaches(w.Failed, w.Calls, c.FailureRatePercent):
		return Cause{FailureRate, w.Failed, w.Calls}
	case reaches(w.Slow, w.Calls, c.SlowRatePercent):
		return Cause{SlowRate, w.Slow, w.Calls}
	default:
		return Cause{}
	}
}

// Troubled reports whether counts, however few, reach half of a rate threshold.
func (c *Config) Troubled(w Counts) bool {
	return reaches(2*w.Failed, w.Calls, c.FailureRatePercent) || reaches(2*w.Slow, w.Calls, c.SlowRatePercent)
}

func reaches(bad, calls, percent int) bool {
	return bad > 0 && percent > 0 && 100*bad >= percent*calls
}

// culprit finds the one source that accounts for a trip: without it, the rest stay under half of the thresholds.
func (b *Breaker) culprit(cause Cause) Source {
	if cause.Trigger == Streak {
		for _, source := range b.streak {
			if source != b.streak[0] {
				return NoSource
			}
		}
		return b.streak[0]
	}
	worst, most := NoSource, Counts{}
	for source, share := range b.window.bySource() {
		if lead := share.Failed + share.Slow - most.Failed - most.Slow; lead > 0 || lead == 0 && source < worst {
			worst, most = source, share
		}
	}
	rest := b.window.total
	rest.subtract(most)
	if b.config.Troubled(rest) {
		return NoSource
	}
	return worst
}
