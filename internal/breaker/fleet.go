package breaker

import "time"

// A fleet has one breaker that pools the counts of many callers, and each caller has one that follows it.

// Pool adds counts that were taken elsewhere to a time window. It judges nothing: that is left to the owner.
func (b *Breaker) Pool(now time.Duration, source Source, counts Counts) {
	if b.State(now) == Closed {
		b.window.expire(now)
		b.window.push(cell{slot: b.window.slot, source: source, Counts: counts})
		b.window.total.add(counts)
	}
}

// Shares returns each source's part of the window, as of the latest Status.
func (b *Breaker) Shares() map[Source]Counts { return b.window.bySource() }

// Follow opens the breaker until the given instant. It then admits only the probes that Grant allows, and leaves
// the decision to whoever it follows, until Recover or Unfollow.
func (b *Breaker) Follow(now, until time.Duration) {
	b.forgive(now)
	b.following, b.granted, b.cause, b.openUntil = true, 0, Cause{Trigger: Followed}, until
	if until > now {
		b.enter(now, Open)
	} else {
		b.enter(now, HalfOpen)
	}
}

// Grant sets how many probes a following breaker may admit in all. Any at all end its open time.
func (b *Breaker) Grant(now time.Duration, probes int) {
	if b.granted = probes; b.following && probes > 0 {
		b.openUntil = min(b.openUntil, now)
	}
}

// Unfollow makes the breaker decide for itself again. It keeps its open deadline.
func (b *Breaker) Unfollow(now time.Duration) {
	if b.following = false; b.State(now) == HalfOpen {
		b.judgeProbes(now, 0)
	}
}

// Following reports whether the breaker leaves its decisions to another.
func (b *Breaker) Following() bool { return b.following }

// Probes counts the probes of the current HalfOpen spell.
func (b *Breaker) Probes() Probes { return b.probes }

func (b *Breaker) probeLimit() int {
	if b.following {
		return b.granted
	}
	return b.config.Probes
}
