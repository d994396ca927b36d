// Package fromwire reads a breaker's settings from their wire form, for the sidecar and the manager alike.
package fromwire

import (
	"time"

	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

// Config returns the settings that a message stands for.
func Config(b *wire.Breaker) breaker.Config {
	return breaker.Config{
		Window:              breaker.Shape{Duration: time.Duration(b.GetWindowDuration()), Calls: int(b.GetWindowCalls())},
		FailureRatePercent:  int(b.GetFailureRatePercent()),
		MinimumCalls:        int(b.GetMinimumCalls()),
		ConsecutiveFailures: int(b.GetConsecutiveFailures()),
		SlowRatePercent:     int(b.GetSlowRatePercent()),
		Backoff: breaker.Backoff{
			Initial:       time.Duration(b.GetBackoffInitial()),
			Multiplier:    b.GetBackoffMultiplier(),
			Max:           time.Duration(b.GetBackoffMax()),
			JitterPercent: int(b.GetBackoffJitterPercent()),
			ResetAfter:    time.Duration(b.GetBackoffResetAfter()),
		},
		HonorRetryAfter: b.GetHonorRetryAfter(),
		Probes:          int(b.GetProbes()),
		Successes:       int(b.GetSuccesses()),
		Ramp:            time.Duration(b.GetRamp()),
	}
}
