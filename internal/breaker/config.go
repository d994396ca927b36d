package breaker

import (
	"math"
	"time"
)

// Config holds a breaker's settings. The caller fills in defaults and keeps Successes within Probes.
type Config struct {
	Window Shape

	FailureRatePercent  int
	MinimumCalls        int
	ConsecutiveFailures int // 0: streaks never trip
	SlowRatePercent     int // 0: slow calls never trip

	Backoff         Backoff
	HonorRetryAfter bool

	Probes    int
	Successes int
	Ramp      time.Duration
}

// Shape sizes a window: the last Calls calls if that is set, else the last Duration.
type Shape struct {
	Duration time.Duration
	Calls    int
}

// Backoff says how long to stay away after each of a run of trips.
type Backoff struct {
	Initial       time.Duration
	Multiplier    float64
	Max           time.Duration
	JitterPercent int
	ResetAfter    time.Duration
}

// Delay is the wait after the given number of earlier trips. Jitter, drawn from random in [0, 1), only shortens it.
func (b Backoff) Delay(trips int, random float64) time.Duration {
	delay := min(float64(b.Initial)*math.Pow(b.Multiplier, float64(trips)), float64(b.Max))
	return time.Duration(delay * (1 - random*float64(b.JitterPercent)/100))
}

func (c *Config) minimumCalls() int {
	if c.Window.Calls > 0 {
		return max(1, min(c.MinimumCalls, c.Window.Calls))
	}
	return max(1, c.MinimumCalls)
}
