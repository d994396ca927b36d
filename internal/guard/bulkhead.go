package guard

import (
	"container/list"
	"time"

	"github.com/fusebox-dev/fusebox/internal/breaker"
)

// enter takes a call through the breaker's gate and the bulkhead, to its first attempt.
func (c *Call) enter() {
	r, limits := c.route, c.route.rules.GetBulkhead()
	switch {
	case r.off():
		c.pass()
	case r.breaker.State(c.now()) == breaker.Open:
		c.reject(ReasonOpen)
	case r.hasRoom():
		c.occupy()
	case limits.GetMaxWait() == 0:
		c.reject(ReasonBulkhead)
	case c.passive && r.active < int(limits.GetMaxConcurrent()+limits.GetMaxQueued()):
		c.occupy() // it would have waited, but a dry run delays nothing
	case !c.passive && r.queue.Len() < int(limits.GetMaxQueued()):
		c.wait(queued, &r.queue, time.Duration(limits.GetMaxWait()))
	default:
		c.reject(ReasonBulkhead)
	}
}

func (r *route) hasRoom() bool {
	limits := r.rules.GetBulkhead()
	return limits == nil || r.active < int(limits.GetMaxConcurrent())
}

func (c *Call) occupy() {
	c.route.active++
	c.occupying = true
	if !c.attempt() {
		c.reject(ReasonOpen)
	} else if c.rules.GetRetry() != nil { // rejected calls earn nothing: they would fund a storm of retries on closing
		c.route.traffic.budget.earn(c.now())
	}
}

func (c *Call) vacate() {
	if c.occupying {
		c.occupying = false
		c.route.active--
		c.route.admitQueued()
	}
}

// admitQueued moves on each waiting call that no longer has a reason to wait.
func (r *route) admitQueued() {
	if r.draining || r.queue.Len() == 0 {
		return
	}
	r.draining = true
	defer func() { r.draining = false }()
	for r.queue.Len() > 0 && (r.hasRoom() || r.off() || r.breaker.State(r.now()) == breaker.Open) {
		c := first(&r.queue)
		c.stopWaiting()
		c.enter()
	}
}

func (c *Call) wait(p phase, line *list.List, limit time.Duration) {
	c.line, c.place = line, line.PushBack(c)
	c.setPhase(p, c.now()+limit)
}

func (c *Call) stopWaiting() {
	if c.line != nil {
		c.line.Remove(c.place)
		c.line, c.place = nil, nil
	}
}
