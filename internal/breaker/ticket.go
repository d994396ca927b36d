package breaker

import "time"

// Outcome is how a call counts.
type Outcome uint8

// The outcomes.
const (
	Ignored Outcome = iota
	Success
	Failure
)

// Result is what a call came to.
type Result struct {
	Outcome    Outcome
	Source     Source
	RetryAfter time.Duration // from the answer; 0 if it had none
}

// Probes counts the calls that HalfOpen has let through. Admitted includes those in flight, but not ignored ones.
type Probes struct{ Admitted, Passed, Failed int }

// Ticket is an admitted call's claim on the breaker. It is good for one Record; the zero Ticket is good for none.
type Ticket struct {
	generation uint64
	probe      bool

	slow    bool // already in that edition of the window, at slot and source
	slot    int64
	source  Source
	edition uint32
}

// Probe reports whether the ticket holds one of HalfOpen's slots.
func (t *Ticket) Probe() bool { return t.probe }

// Slow reports whether the call has been counted as slow.
func (t *Ticket) Slow() bool { return t.slow }

// Admit asks whether a call may go ahead.
func (b *Breaker) Admit(now time.Duration) (Ticket, bool) {
	switch b.State(now) {
	case Closed:
		if now >= b.rampUntil || b.rampAdmits(now) {
			return Ticket{generation: b.generation}, true
		}
	case HalfOpen:
		if b.probes.Admitted < b.probeLimit() {
			b.probes.Admitted++
			return Ticket{generation: b.generation, probe: true}, true
		}
	case Open:
	}
	return Ticket{}, false
}

// rampAdmits lets each call earn its share of an admission, which spreads the admitted ones evenly.
func (b *Breaker) rampAdmits(now time.Duration) bool {
	b.rampCredit += rampFloor + (1-rampFloor)*float64(now-b.rampFrom)/float64(b.rampUntil-b.rampFrom)
	if b.rampCredit < 1 {
		return false
	}
	b.rampCredit--
	return true
}

// Honors reports whether a result on this ticket would still count.
func (b *Breaker) Honors(t *Ticket) bool { return t.generation == b.generation }

// Slow counts a call that has just turned slow, without waiting for its end. A slow probe is a failed one.
func (b *Breaker) Slow(now time.Duration, t *Ticket, source Source) {
	switch {
	case !b.Honors(t) || t.slow:
	case t.probe:
		b.Record(now, t, Result{Outcome: Failure})
	default:
		t.slow, t.source, t.edition = true, source, b.window.edition
		t.slot = b.window.add(now, source, Counts{Calls: 1, Slow: 1})
		b.judge(now, 0)
	}
}

// Record counts a call's result and spends its ticket. A ticket of an earlier generation changes nothing.
func (b *Breaker) Record(now time.Duration, t *Ticket, result Result) {
	ticket := *t
	*t = Ticket{}
	switch {
	case !b.Honors(&ticket):
	case ticket.probe:
		b.recordProbe(now, result)
	case result.Outcome == Success:
		b.streak = b.streak[:0]
		if !ticket.slow {
			b.window.add(now, result.Source, Counts{Calls: 1})
		}
		if b.window.total.Failed+b.window.total.Slow > 0 { // a success can bring the window to its minimum
			b.judge(now, 0)
		}
	case result.Outcome == Failure:
		b.recordFailure(now, &ticket, result)
	}
}

func (b *Breaker) recordFailure(now time.Duration, t *Ticket, result Result) {
	if !t.slow {
		b.window.add(now, result.Source, Counts{Calls: 1, Failed: 1})
	} else if t.edition != b.window.edition || !b.window.fail(now, t.slot, t.source) {
		b.window.add(now, result.Source, Counts{Calls: 1, Failed: 1, Slow: 1})
	}
	if b.config.ConsecutiveFailures > 0 && !b.pinned {
		b.streak = append(b.streak, result.Source)
	}
	b.judge(now, result.RetryAfter)
}

func (b *Breaker) judge(now, retryAfter time.Duration) {
	b.window.expire(now)
	cause := b.config.Judge(b.window.total)
	if n := b.config.ConsecutiveFailures; cause.Trigger == NoTrigger && n > 0 && len(b.streak) >= n {
		cause = Cause{Streak, n, n}
	}
	if cause.Trigger == NoTrigger || b.pinned {
		return
	}
	if source := b.culprit(cause); source != NoSource && b.owner.Eject(source) {
		b.Forget(source)
		return
	}
	b.Trip(now, cause, retryAfter)
}

func (b *Breaker) recordProbe(now time.Duration, result Result) {
	switch result.Outcome {
	case Ignored:
		b.probes.Admitted--
	case Success:
		b.probes.Passed++
	case Failure:
		b.probes.Failed++
	}
	b.judgeProbes(now, result.RetryAfter)
}

// judgeProbes decides as soon as the probes still out can no longer change the result.
func (b *Breaker) judgeProbes(now, retryAfter time.Duration) {
	p := b.probes
	switch {
	case b.following:
	case p.Passed >= b.config.Successes:
		b.Recover(now)
	case p.Failed > b.config.Probes-b.config.Successes:
		b.Trip(now, Cause{FailedProbes, p.Failed, p.Passed + p.Failed}, retryAfter)
	}
}
