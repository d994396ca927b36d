package guard

import (
	"time"

	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/clock"
)

// setback is why a call has no good answer so far. With ReasonStatus, the transport holds the upstream's bad one.
type setback struct {
	reason     Reason
	outcome    breaker.Outcome
	retryAfter time.Duration
	mirror     bool // if it is final, hang up rather than reply
}

// attempt asks the breaker for a ticket, and sends the request if it gets one.
func (c *Call) attempt() bool {
	b := c.route.breaker
	if !b.Honors(&c.ticket) { // with count: Call, one ticket serves all attempts
		var admitted bool
		if c.ticket, admitted = b.Admit(c.now()); !admitted {
			return false
		}
	}
	c.attempts++
	c.counting, c.outcome, c.probeAt = true, breaker.Ignored, clock.Never
	if c.ticket.Probe() {
		c.probeAt = c.now() + c.probePatience()
	}
	c.sendElsewhere()
	return true
}

// sendElsewhere sends to an endpoint, if possible another than the last one.
func (c *Call) sendElsewhere() {
	upstream, e := c.binding.choose(c.endpoint)
	if c.endpoint = e; e != nil {
		c.ejections, e.named, e.usedUntil = e.ejections, e == c.binding.named, c.now()+siblingMemory
	}
	if c.binding.originates() && !c.encrypted {
		upstream = c.binding.secured(upstream)
	}
	c.send(upstream)
}

func (c *Call) send(upstream *Upstream) {
	c.underway = false
	c.startWaiting()
	c.setPhase(connecting, c.connectBy())
	c.transport.Send(upstream)
}

// Failed says that the attempt has ended without a whole answer.
func (c *Call) Failed(fault Fault) {
	s := setback{reason: ReasonReset, outcome: breaker.Failure}
	switch fault {
	case Unreachable:
		s.reason = ReasonConnect
	case Exhausted:
		s.reason, s.outcome = ReasonConnect, breaker.Ignored
	case Refused:
		if c.underway {
			c.processed--
		}
		s.mirror = true // the client can send it again itself
		if !c.failedOver {
			s.outcome = breaker.Ignored
		}
	case Dropped:
		s.mirror = true
	case Excused:
		s.mirror, s.outcome = true, breaker.Ignored
	case Broken:
	}
	if c.mayFailOver(fault) {
		// The endpoint takes the blame, not the Service: the call has not failed yet.
		c.failedOver = true
		c.blame(s.outcome)
		c.sendElsewhere()
		return
	}
	c.fail(s)
}

func (c *Call) mayFailOver(fault Fault) bool {
	if c.passive || c.diverted || c.failedOver || c.committed || !c.transport.Replayable() {
		return false
	}
	if c.route.breaker.State(c.now()) == breaker.Open {
		return false
	}
	return fault == Refused || fault == Unreachable && c.binding.hasOther(c.endpoint)
}

// fail records a failed attempt, and goes on to the next one or gives up.
func (c *Call) fail(s setback) {
	if c.diverted {
		c.diversionFailed(s)
		return
	}
	c.last = s
	pause, retry := c.planNextAttempt()
	if retry && c.rules.GetRetry().GetCountCalls() && !c.ticket.Probe() {
		// It is recorded only if it proves to be the last attempt, but its endpoint hears of it now.
		c.outcome, c.slowAt = c.blame(s.outcome), clock.Never
	} else {
		c.record(s.outcome, s.retryAfter)
	}
	if !retry || c.route.breaker.State(c.now()) == breaker.Open {
		c.giveUp()
		return
	}
	c.route.traffic.budget.spend(c.now())
	c.wait(pausing, &c.route.pausing, pause)
	if s.reason != ReasonStatus {
		c.transport.Suspend()
	}
}

// record gives the current attempt's outcome to its endpoint and then to the breaker, once.
func (c *Call) record(outcome breaker.Outcome, retryAfter time.Duration) {
	if !c.counting {
		return
	}
	c.counting, c.slowAt, c.probeAt = false, clock.Never, clock.Never
	stats := &c.route.traffic.stats
	stats.Outcomes[outcome]++
	if c.ticket.Probe() {
		stats.Probes[outcome]++
	}
	if c.phase != pausing {
		outcome = c.blame(outcome)
	} else if c.endpointEjected() {
		outcome = breaker.Ignored
	}
	c.witness(entryFor(outcome, c.ticket.Slow()), retryAfter)
	c.route.breaker.Record(c.now(), &c.ticket, breaker.Result{Outcome: outcome, Source: c.source(), RetryAfter: retryAfter})
}

// reject ends a call that was never admitted.
func (c *Call) reject(reason Reason) {
	c.stopWaiting()
	c.route.traffic.stats.countRejection(reason, c.passive)
	if c.passive {
		c.pass()
		return
	}
	c.last = setback{reason: reason}
	if !c.fallBack() {
		c.conclude()
	}
}

// giveUp ends a call whose attempts have failed.
func (c *Call) giveUp() {
	c.stopWaiting()
	c.record(c.outcome, c.last.retryAfter)
	if !c.rules.GetFallback().GetOnFailure() || !c.fallBack() {
		c.conclude()
	}
}

// conclude gives the caller the last real outcome.
func (c *Call) conclude() {
	reason := c.last.reason
	if reason == ReasonStatus {
		c.setPhase(answered, c.now()+settleAfter)
		c.deliver()
		return
	}
	// A client that came to us as its proxy is owed a word on why its destination is out of reach.
	untouched := c.passive && (reason != ReasonConnect || !c.link.proxied)
	if c.kind == TCP || c.last.mirror || untouched || c.committed && reason != ReasonTimeout {
		c.finish()
		c.transport.Hangup()
		return
	}
	c.finish()
	c.transport.Reply(c.defaultAnswer())
}
