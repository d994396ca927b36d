// Package guard decides what happens to one call, once for all protocols: which policy it meets, whether it is
// admitted, which endpoint each attempt goes to, when it times out, how it counts, and what stands in for it.
//
// The proxy makes a Link for each connection and a Call for each request, tells the Call what it sees, and does what
// the Call asks through Transport. Nothing here blocks or locks: it all runs on the goroutine that moves the clock.
package guard

import (
	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/clock"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

// Guard holds a sidecar's config and all of its breakers.
type Guard struct {
	clock  *clock.Clock
	random func() float64

	policies  map[string]*policy
	services  map[string]*service
	claims    claims
	endpoints map[breaker.Source]*endpoint
	sources   breaker.Source // the last one handed out

	version   uint64 // grows whenever a Link might match differently
	connected bool
	cache     cache
	orders    orders

	// These are reused, so that a rejection allocates nothing.
	answer      Answer
	copier      copier
	waitSeconds int64
	waitText    string

	changed, active chan struct{}
	signalled       bool // active has been told since the last Report

	// Rematch is called when connections that met no policy might now meet one.
	Rematch func()
}

// New returns a Guard with no policies. Random yields numbers in [0, 1).
func New(clk *clock.Clock, random func() float64) *Guard {
	return &Guard{
		clock: clk, random: random, version: 1,
		policies: map[string]*policy{}, services: map[string]*service{}, claims: claims{},
		endpoints: map[breaker.Source]*endpoint{},
		changed:   make(chan struct{}, 1), active: make(chan struct{}, 1),
		Rematch: func() {},
	}
}

// Apply puts an update into force.
func (g *Guard) Apply(u *wire.Update) {
	gonePolicies, goneServices := u.GetRemovedPolicies(), u.GetRemovedServices()
	if u.GetReplace() {
		gonePolicies, goneServices = unlisted(g.policies, u.GetPolicies()), unlisted(g.services, u.GetServices())
	}
	for _, key := range goneServices {
		g.removeService(key)
	}
	for _, key := range gonePolicies {
		g.removePolicy(key)
	}
	for _, config := range u.GetPolicies() {
		g.setPolicy(config)
	}
	for _, config := range u.GetServices() {
		g.setService(config)
	}
	g.invalidate()
}

// SetConnected says whether the manager is there to keep endpoints fresh. Without it, calls go to their original address.
func (g *Guard) SetConnected(connected bool) { g.connected = connected }

func (g *Guard) invalidate() {
	g.version++
	g.Rematch()
}

func unlisted[Held any, Listed interface{ GetKey() string }](held map[string]Held, listed []Listed) []string {
	keep := make(map[string]bool, len(listed))
	for _, item := range listed {
		keep[item.GetKey()] = true
	}
	var keys []string
	for key := range held {
		if !keep[key] {
			keys = append(keys, key)
		}
	}
	return keys
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
