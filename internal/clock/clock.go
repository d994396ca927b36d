// Package clock is the sidecar's time: an instant that its owner moves forward, and the timers that this sets off.
//
// The event loop moves it with real time and tests move it by hand. It is not safe for concurrent use.
package clock

import (
	"container/heap"
	"math"
	"time"
)

// Never is later than every instant.
const Never = time.Duration(math.MaxInt64)

// Clock holds the current instant, as the time since its origin.
type Clock struct {
	now    time.Duration
	timers timerHeap
	origin time.Time // on the calendar
	// Wall reads the calendar time, which may jump.
	Wall func() time.Time
}

// Now returns the current instant.
func (c *Clock) Now() time.Duration { return c.now }

// Time converts an instant to calendar time. It gives the same answer each time, until the calendar jumps.
func (c *Clock) Time(at time.Duration) time.Time {
	if origin := c.Wall().Round(0).Add(-c.now); origin.Sub(c.origin).Abs() > time.Second {
		c.origin = origin
	}
	return c.origin.Add(at)
}

// Set moves the clock to now. Timers wait for FireNext.
func (c *Clock) Set(now time.Duration) { c.now = now }

// Next returns an instant no later than the earliest timer, or Never.
func (c *Clock) Next() time.Duration {
	if len(c.timers) == 0 {
		return Never
	}
	return c.timers[0].key
}

// FireNext fires one timer that is due, and reports whether there was any.
func (c *Clock) FireNext() bool {
	for c.Next() <= c.now {
		t := c.timers[0]
		if t.key == t.due {
			c.Stop(t)
			t.alarm.Ring()
			return true
		}
		t.key = t.due
		heap.Fix(&c.timers, 0)
	}
	return false
}

// Advance moves the clock forward by d, firing each timer at its own instant.
func (c *Clock) Advance(d time.Duration) {
	end := c.now + d
	for c.Next() <= end {
		c.now = max(c.now, c.Next())
		c.FireNext()
	}
	c.now = end
}

// Alarm is what a timer sets off.
type Alarm interface{ Ring() }

// Func makes an Alarm of a function.
type Func func()

// Ring calls f.
func (f Func) Ring() { f() }

// Timer is meant to be embedded in its owner. The zero Timer is stopped.
type Timer struct {
	alarm Alarm
	due   time.Duration
	key   time.Duration // its place in the heap, at most due: putting a timer off costs nothing until key passes
	index int           // in the heap, counted from 1
}

// Start makes the timer ring alarm at the given instant, in place of any earlier setting. Never stops it.
func (c *Clock) Start(t *Timer, at time.Duration, alarm Alarm) {
	t.alarm, t.due = alarm, at
	switch {
	case at == Never:
		c.Stop(t)
	case t.index == 0:
		t.key = at
		heap.Push(&c.timers, t)
	case at < t.key:
		t.key = at
		heap.Fix(&c.timers, t.index-1)
	}
}

// Stop cancels the timer, if it is running.
func (c *Clock) Stop(t *Timer) {
	if t.index != 0 {
		heap.Remove(&c.timers, t.index-1)
	}
}

type timerHeap []*Timer

func (h *timerHeap) Len() int           { return len(*h) }
func (h *timerHeap) Less(i, j int) bool { return (*h)[i].key < (*h)[j].key }

func (h *timerHeap) Swap(i, j int) {
	s := *h
	s[i], s[j] = s[j], s[i]
	s[i].index, s[j].index = i+1, j+1
}

func (h *timerHeap) Push(x any) {
	t, _ := x.(*Timer)
	*h = append(*h, t)
	t.index = len(*h)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], t.index = nil, 0
	*h = (*h)[:last]
	return t
}
