package guard

import (
	"container/list"
	"slices"
	"strings"
	"time"

	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/breaker/fromwire"
	"github.com/fusebox-dev/fusebox/internal/clock"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

// route is one breaker with its rules, bulkhead and retry budget. It outlasts edits that keep its name.
type route struct {
	policy  *policy
	name    string
	prefix  string
	methods []string
	rules   *wire.Rules
	retired bool // an edit has dropped it, and it only sees its last calls out

	breaker *breaker.Breaker
	timer   clock.Timer // moves the breaker to HalfOpen without traffic

	member     *member // nil unless it is part of a fleet
	fleetCause string  // the evidence on which the fleet last opened it

	active   int       // calls that hold a place in the bulkhead
	queue    list.List // of *Call, waiting for one
	pausing  list.List // of *Call, between attempts
	draining bool

	traffic *traffic // nil until the first call: most routes of most policies never see one in a given pod
}

type traffic struct {
	stats  Stats
	budget budget
}

func newRoute(p *policy, config *wire.Route) *route {
	r := &route{policy: p, name: config.GetName()}
	r.breaker = breaker.New(r.now(), breaker.Config{}, r)
	r.configure(config)
	return r
}

func (r *route) now() time.Duration { return r.policy.guard.clock.Now() }

func (r *route) configure(config *wire.Route) {
	r.prefix, r.methods, r.rules = strings.TrimRight(config.GetPathPrefix(), "/"), config.GetMethods(), config.GetRules()
	r.breaker.Reconfigure(r.now(), fromwire.Config(r.rules.GetBreaker()))
	r.admitQueued()
}

func (r *route) matches(method, path string) bool {
	n := len(r.prefix)
	if n > 0 && (len(path) < n || len(path) > n && path[n] != '/' || path[:n] != r.prefix) {
		return false
	}
	return len(r.methods) == 0 || slices.Contains(r.methods, method)
}

func pathOf(target string) string {
	path, _, _ := strings.Cut(target, "?")
	return path
}

func (r *route) applyOverride(was, want wire.Override_State) {
	switch want {
	case wire.Override_STATE_OPEN:
		r.breaker.PinOpen(r.now())
	case wire.Override_STATE_CLOSED, wire.Override_STATE_BYPASS:
		r.breaker.PinClosed(r.now())
		r.admitQueued()
	default:
		if was != want {
			r.breaker.Unpin(r.now())
		}
	}
}

// off reports whether the route's policy no longer governs calls.
func (r *route) off() bool { return r.policy.removed || r.policy.bypassed() }

func (r *route) retire() {
	r.retired = true
	r.leaveFleet()
	r.policy.guard.clock.Stop(&r.timer)
	r.admitQueued()
}

// Random implements breaker.Owner.
func (r *route) Random() float64 { return r.policy.guard.random() }

// Eject implements breaker.Owner.
func (r *route) Eject(source breaker.Source) bool {
	e := r.policy.guard.endpoints[source]
	return e != nil && !r.off() && r.policy.eject(e)
}

// Changed implements breaker.Owner.
func (r *route) Changed(to breaker.State) {
	if r.retired {
		return
	}
	r.policy.notify()
	if to != breaker.Open {
		return
	}
	if r.traffic != nil {
		r.traffic.stats.Trips++
	}
	for e := range r.policy.endpoints() {
		e.streak = 0
	}
	// The breaker is in mid-step, so the rest waits for a timer.
	r.policy.guard.clock.Start(&r.timer, r.now(), r)
}

// Ring sends away the calls that wait on an open breaker, and moves it to HalfOpen when that is due.
func (r *route) Ring() {
	status := r.breaker.Status(r.now())
	if status.State != breaker.Open {
		return
	}
	r.policy.guard.clock.Start(&r.timer, status.OpenUntil, r)
	r.admitQueued()
	for r.pausing.Len() > 0 {
		first(&r.pausing).giveUp()
	}
}

func first(calls *list.List) *Call {
	c, _ := calls.Front().Value.(*Call)
	return c
}
