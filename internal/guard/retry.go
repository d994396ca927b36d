package guard

import (
	"net/http"
	"slices"
	"time"
)

const (
	// MaxReplayBody is the largest request body that is kept for sending again.
	MaxReplayBody = 64 << 10

	budgetSeconds        = 10
	freeRetriesPerSecond = 10
	maxDoublings         = 10
)

func (c *Call) planRetries(req *Request) {
	retry, fallback := c.rules.GetRetry(), c.rules.GetFallback()
	if retry.GetMaxAttempts() < 2 && (fallback.GetService() == nil || !fallback.GetOnFailure()) {
		return
	}
	switch req.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete:
		c.repeatable = true
	default:
		c.repeatable = slices.Contains(retry.GetMethods(), req.Method)
		if name := retry.GetRequireHeader(); c.repeatable && name != "" {
			c.repeatable = headerValue(req.Headers, name) != ""
		}
	}
}

// startRetryClock runs again while the first attempt uploads, so that a long upload does not use up the deadline.
func (c *Call) startRetryClock() {
	if limit := time.Duration(c.rules.GetRetry().GetDeadline()); limit > 0 {
		c.retryBy = c.now() + limit
	}
}

// canResend is the one rule that keeps a request from being doubled.
func (c *Call) canResend() bool {
	return !c.passive && !c.committed && !c.left && (c.processed == 0 || c.repeatable) && c.transport.Replayable()
}

// planNextAttempt reports whether to try again, and after how long.
func (c *Call) planNextAttempt() (time.Duration, bool) {
	retry := c.rules.GetRetry()
	if c.attempts >= int(retry.GetMaxAttempts()) || !c.canResend() || c.route.off() {
		return 0, false
	}
	full := time.Duration(retry.GetBackoff()) << min(c.attempts-1, maxDoublings)
	pause := full - time.Duration(c.guard.random()*float64(full)/2)
	if c.now()+pause >= c.cutoff() {
		return 0, false
	}
	if !c.route.traffic.budget.allows(c.now(), int(retry.GetBudgetPercent())) {
		c.route.traffic.stats.RetriesDenied++
		return 0, false
	}
	return pause, true
}

func (c *Call) retry() {
	c.stopWaiting()
	if c.route.off() || !c.transport.Replayable() || !c.attempt() {
		c.giveUp()
		return
	}
	c.route.traffic.stats.Retries++
}

// budget limits retries to a share of recent calls, so that they cannot multiply the load on a Service in trouble.
type budget [budgetSeconds]budgetSecond

type budgetSecond struct {
	second         time.Duration
	calls, retries int
}

func (b *budget) at(now time.Duration) *budgetSecond {
	second := now / time.Second
	s := &b[second%budgetSeconds]
	if s.second != second {
		*s = budgetSecond{second: second}
	}
	return s
}

func (b *budget) earn(now time.Duration)  { b.at(now).calls++ }
func (b *budget) spend(now time.Duration) { b.at(now).retries++ }

func (b *budget) allows(now time.Duration, percent int) bool {
	var calls, retries int
	for _, s := range b {
		if now/time.Second-s.second < budgetSeconds {
			calls += s.calls
			retries += s.retries
		}
	}
	return retries < calls*percent/100+freeRetriesPerSecond*budgetSeconds
}
