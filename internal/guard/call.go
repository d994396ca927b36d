package guard

import (
	"container/list"
	"time"

	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/clock"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

// settleAfter is how long an answered call has to break. After that it is a stream, and counts no further.
const settleAfter = time.Second

type phase uint8

const (
	idle       phase = iota // not started, or over
	queued                  // in the bulkhead's queue
	connecting              // an attempt has no connection yet
	exchanging              // it has one, and no answer
	pausing                 // between attempts
	answered                // its answer is flowing, and may still break
	relaying                // nothing is left to count or to time
)

// Call takes one request, or one TCP connection, from Start to its end. Then it can be started again.
type Call struct {
	guard     *Guard
	transport Transport
	link      *Link
	binding   *binding // nil if it meets no policy, as are route and rules
	route     *route
	rules     *wire.Rules // as they were at the start

	phase      phase
	kind       Kind
	passive    bool // traffic must not change: there is no policy, or a dry run
	encrypted  bool
	repeatable bool // it may be sent twice
	fallsBack  bool // its method allows a fallback
	occupying  bool // a place in the bulkhead
	counting   bool // the current attempt is yet to be recorded
	committed  bool // part of an answer has gone to the caller
	left       bool // the caller has closed its side
	sent       bool // a byte of some attempt left the pod
	underway   bool // a byte of the current one did
	failedOver bool
	diverted   bool // the current attempt goes to the fallback Service

	attempts  int
	processed int // attempts that an upstream may have acted on
	ticket    breaker.Ticket
	endpoint  *endpoint
	ejections int             // the endpoint's, when the attempt began
	outcome   breaker.Outcome // what to record if nothing more happens
	last      setback

	timer           clock.Timer
	timeout         time.Duration // for an answer; 0 if none
	deadline        time.Duration // the caller's own
	retryBy         time.Duration
	waitingSince    time.Duration
	phaseEnd        time.Duration
	slowAt, probeAt time.Duration

	line  *list.List
	place *list.Element
	entry *pendingEntry // what the cache needs of it
}

// Start begins a call. The transport may be called before it returns.
func (c *Call) Start(link *Link, req *Request, transport Transport) {
	*c = Call{
		guard: link.guard, transport: transport, link: link, binding: link.match(req.Host),
		kind: req.Kind, encrypted: req.Encrypted, slowAt: clock.Never, probeAt: clock.Never,
	}
	if c.binding == nil {
		c.pass()
		return
	}
	p := c.binding.policy
	c.route = p.route(req)
	c.rules, c.passive = c.route.rules, p.config.GetDryRun()
	c.route.countCall()
	c.planTimeouts(req)
	if !c.passive && (c.rules.GetRetry() != nil || c.rules.GetFallback() != nil) {
		c.planRetries(req)
		c.planFallback(req)
	}
	c.enter()
}

// Passive reports whether the proxy must leave this call's traffic as it is.
func (c *Call) Passive() bool { return c.passive }

// MayResend reports whether the request might be sent again after an upstream has read it.
func (c *Call) MayResend() bool { return c.repeatable }

// ConnectTimeout is how long a dial may take; 0 if for ever.
func (c *Call) ConnectTimeout() time.Duration {
	return time.Duration(c.rules.GetTimeouts().GetConnect())
}

// Connected says that the attempt has its connection.
func (c *Call) Connected() {
	switch {
	case c.phase != connecting:
	case c.kind == TCP:
		c.answer(breaker.Success)
		c.deliver()
	default:
		c.setPhase(exchanging, c.answerBy())
	}
}

// Sent says that the attempt's first bytes have left.
func (c *Call) Sent() {
	c.sent, c.underway = true, true
	c.processed++
}

// Uploading says that the upstream has taken all there is of an unfinished request. The clocks stop.
func (c *Call) Uploading() {
	if c.phase == exchanging {
		c.slowAt = clock.Never
		c.setPhase(exchanging, clock.Never)
	}
}

// Waiting says that the upload has moved, and that it is the upstream's turn. The clocks start again.
func (c *Call) Waiting() {
	if c.phase != exchanging {
		return
	}
	if c.attempts == 1 {
		c.startRetryClock()
	}
	c.startWaiting()
	c.setPhase(exchanging, c.answerBy())
}

// Head gives the status and headers of an HTTP answer, which the transport holds until Deliver.
func (c *Call) Head(status int, headers Headers) {
	outcome := classifyHTTP(c.rules.GetFailures(), status)
	if c.entry != nil && !c.diverted && outcome != breaker.Failure {
		c.entry.begin(status, headers)
	}
	c.judge(outcome, headers)
}

// GRPCHeaders says that a gRPC answer's headers have come, and no message yet. They are held until Deliver.
func (c *Call) GRPCHeaders() { c.deliver() }

// GRPCStatus gives a gRPC answer's code. If no headers came before it, the transport holds it until Deliver.
func (c *Call) GRPCStatus(code uint32, trailers Headers) {
	c.judge(classifyGRPC(c.rules.GetFailures(), code), trailers)
}

// WantsData reports whether Data must be given the rest of an HTTP answer's body.
func (c *Call) WantsData() bool { return c.entry != nil && c.entry.answer != nil }

// Data gives a piece of the answer's body.
func (c *Call) Data(p []byte) {
	if c.phase == exchanging { // a first gRPC message
		c.answer(breaker.Success)
	}
	if c.entry != nil {
		c.entry.add(p)
	}
}

// End says that the answer is whole; for TCP, that the upstream has spoken.
func (c *Call) End() {
	if c.entry != nil {
		c.entry.store()
	}
	c.finish()
}

// Garbled ends the call as a failure, because its answer cannot be followed. The transport relays that as it is.
func (c *Call) Garbled() {
	c.outcome = breaker.Failure
	c.finish()
}

// Left says that the caller has closed its side. It may still be listening, so an attempt goes on, uncounted.
func (c *Call) Left() {
	if c.left {
		return
	}
	switch c.abandon(); c.phase {
	case queued:
		c.reject(ReasonBulkhead)
	case pausing:
		c.giveUp()
	default:
		c.settle()
	}
}

// Cancel ends the call because the caller is gone. The transport hears no more of it. It may be called at any time.
func (c *Call) Cancel() {
	if c.phase != idle {
		c.abandon()
		c.finish()
	}
}

// abandon decides how a call counts when its caller gives up. One that waited long enough on an upstream
// is a failure: else a hung Service would never trip the breaker of a caller with a shorter timeout than ours.
func (c *Call) abandon() {
	c.left = true
	limit := time.Duration(c.rules.GetFailures().GetAbandonedAfter())
	switch {
	case c.phase == answered && c.kind == TCP:
		c.outcome = breaker.Ignored
	case c.phase != connecting && c.phase != exchanging:
	case limit > 0 && c.phaseEnd != clock.Never && c.now()-c.waitingSince >= limit:
		c.outcome = breaker.Failure
	}
}

func (c *Call) now() time.Duration { return c.guard.clock.Now() }

// pass sends a call to its original address, with nothing counted or timed.
func (c *Call) pass() {
	c.passive, c.repeatable = true, false
	c.settle()
	c.setPhase(relaying, clock.Never)
	if c.binding != nil {
		c.transport.Send(c.binding.direct)
	} else {
		c.transport.Send(&c.link.original)
	}
}

// judge acts on an answer's class.
func (c *Call) judge(outcome breaker.Outcome, headers Headers) {
	switch {
	case c.phase == exchanging && outcome == breaker.Failure:
		c.observeLatency()
		c.fail(setback{reason: ReasonStatus, outcome: outcome, retryAfter: c.retryAfter(headers)})
	case c.phase == answered:
		c.outcome = outcome
	case c.phase == exchanging:
		c.answer(outcome)
		c.deliver()
	default:
		c.deliver()
	}
}

func (c *Call) answer(outcome breaker.Outcome) {
	c.observeLatency()
	c.outcome, c.slowAt, c.probeAt = outcome, clock.Never, clock.Never
	c.setPhase(answered, c.now()+settleAfter)
}

func (c *Call) deliver() {
	if c.committed {
		return
	}
	c.committed = true
	if c.diverted {
		c.transport.Deliver(c.marks(nil, c.last.reason, FromService))
	} else {
		c.transport.Deliver(nil)
	}
}

// settle records what is still owed, and gives up the place in the bulkhead.
func (c *Call) settle() {
	c.record(c.outcome, 0)
	c.vacate()
}

func (c *Call) finish() {
	c.stopWaiting()
	c.guard.clock.Stop(&c.timer)
	if c.entry != nil {
		c.entry.discard()
		c.entry = nil
	}
	c.settle()
	c.phase = idle
}
