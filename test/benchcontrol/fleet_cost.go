package main

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"time"

	"github.com/fusebox-dev/fusebox/internal/clock"
	"github.com/fusebox-dev/fusebox/internal/guard"
	"github.com/fusebox-dev/fusebox/internal/wire"
	"github.com/fusebox-dev/fusebox/internal/wire/wiretest"
)

// printFleetCost times the guard alone, which is all of a request's path that knows of fleets. It takes the best of
// many short batches, in turn, so that other work on the machine does not count.
func printFleetCost() {
	const batches, calls = 500, 1000
	without, with := newCaller(nil), newCaller(&wire.Fleet{})
	best := [2]time.Duration{clock.Never, clock.Never}
	for range batches {
		for i, call := range []func(){without, with} {
			began := time.Now()
			for range calls {
				call()
			}
			best[i] = min(best[i], time.Since(began)/calls)
		}
	}
	fmt.Printf("  %-50s %6v, and %v without\n", "a call's time in the guard with a fleet", best[1], best[0])
}

// newCaller returns a function that takes one healthy call through a guard, with no I/O.
func newCaller(fleet *wire.Fleet) func() {
	clk, policy, address := &clock.Clock{Wall: time.Now}, wiretest.Policy(), netip.MustParseAddrPort("127.0.0.1:80")
	policy.Fleet = fleet
	g := guard.New(clk, rand.Float64)
	g.Apply(wiretest.Update(policy, wiretest.Service(address)))
	link, request, call := g.Captured(address), &guard.Request{Method: http.MethodGet}, &guard.Call{}
	return func() {
		call.Start(link, request, nowhere{})
		call.Connected()
		call.Sent()
		call.Head(http.StatusOK, nil)
		call.End()
		clk.Advance(10 * time.Microsecond)
	}
}

type nowhere struct{}

func (nowhere) Send(*guard.Upstream)   {}
func (nowhere) Suspend()               {}
func (nowhere) Replayable() bool       { return true }
func (nowhere) Deliver([]guard.Header) {}
func (nowhere) Reply(*guard.Answer)    {}
func (nowhere) Hangup()                {}
