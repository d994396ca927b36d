package guard

import (
	"strconv"
	"strings"
	"time"

	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/clock"
)

func (c *Call) planTimeouts(req *Request) {
	timeouts := c.rules.GetTimeouts()
	c.timeout, c.deadline, c.retryBy = time.Duration(timeouts.GetResponse()), clock.Never, clock.Never
	c.startRetryClock()
	switch {
	case c.kind == TCP:
		c.timeout = 0
	case !timeouts.GetResponseIsDefault():
	case c.kind == GRPC:
		if c.timeout = parseGRPCTimeout(req.GRPCTimeout); c.timeout > 0 {
			c.deadline = c.now() + c.timeout
		}
	case len(req.Accept) >= len(eventStream) && strings.Contains(req.Accept, eventStream):
		c.timeout = 0
	}
}

const eventStream = "text/event-stream"

// parseGRPCTimeout returns 0 for a missing or malformed value, or one too long to matter.
func parseGRPCTimeout(value string) time.Duration {
	const longest = 365 * 24 * time.Hour
	if len(value) < 2 {
		return 0
	}
	i := strings.IndexByte("numSMH", value[len(value)-1])
	n, err := strconv.ParseInt(value[:len(value)-1], 10, 32)
	if i < 0 || n < 0 || err != nil {
		return 0
	}
	unit := [...]time.Duration{time.Nanosecond, time.Microsecond, time.Millisecond, time.Second, time.Minute, time.Hour}[i]
	if time.Duration(n) > longest/unit {
		return 0
	}
	return time.Duration(n) * unit
}

// cutoff is when the call as a whole runs out of time.
func (c *Call) cutoff() time.Duration {
	if c.diverted {
		return c.deadline
	}
	return min(c.deadline, c.retryBy)
}

func (c *Call) connectBy() time.Duration {
	if limit := c.ConnectTimeout(); limit > 0 {
		return min(c.now()+limit, c.cutoff())
	}
	return c.cutoff()
}

func (c *Call) answerBy() time.Duration {
	if c.timeout == 0 {
		return clock.Never
	}
	return min(c.now()+c.timeout, c.cutoff())
}

func (c *Call) probePatience() time.Duration {
	return max(time.Millisecond, time.Duration(c.rules.GetBreaker().GetBackoffInitial()))
}

// startWaiting starts the clocks for slowness and abandonment.
func (c *Call) startWaiting() {
	c.waitingSince = c.now()
	if limit := time.Duration(c.rules.GetBreaker().GetSlowLongerThan()); limit > 0 && c.counting && !c.ticket.Slow() {
		c.slowAt = c.now() + limit + 1
	}
}

// setPhase also sets the call's one timer, to the first of its deadlines.
func (c *Call) setPhase(p phase, end time.Duration) {
	c.phase, c.phaseEnd = p, end
	c.guard.clock.Start(&c.timer, min(end, c.slowAt, c.probeAt), (*alarm)(c))
}

type alarm Call

func (a *alarm) Ring() {
	c, now := (*Call)(a), a.guard.clock.Now()
	if now >= c.slowAt {
		c.turnSlow()
	}
	if now >= c.probeAt {
		c.probeAt = now + c.probePatience()
		if c.phaseEnd == clock.Never { // nothing else would ever free its slot
			c.record(breaker.Ignored, 0)
		}
	}
	if now < c.phaseEnd {
		c.setPhase(c.phase, c.phaseEnd)
		return
	}
	c.expire()
}

func (c *Call) turnSlow() {
	c.slowAt = clock.Never
	c.route.traffic.stats.Slow++
	switch {
	case c.ticket.Probe():
		c.record(breaker.Failure, 0)
	case !c.endpointEjected():
		c.witness(breaker.Counts{Calls: 1, Slow: 1}, 0)
		c.route.breaker.Slow(c.now(), &c.ticket, c.source())
	}
}

// expire acts when a phase has run out of time.
func (c *Call) expire() {
	switch {
	case c.phase == queued:
		c.reject(ReasonBulkhead)
	case c.phase == pausing:
		c.retry()
	case c.phase == answered:
		c.settle()
		c.setPhase(relaying, clock.Never)
	case c.passive:
		c.observeLatency()
		c.outcome = breaker.Failure
		c.settle()
		c.setPhase(relaying, clock.Never)
	case c.phase == connecting && c.now() < c.cutoff():
		c.Failed(Unreachable)
	default:
		c.observeLatency()
		c.fail(setback{reason: ReasonTimeout, outcome: breaker.Failure})
	}
}
