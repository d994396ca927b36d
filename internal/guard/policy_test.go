package guard

import (
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/testkit"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

func TestReportsOpensWhilePayWorksOnTheSameConnection(t *testing.T) {
	w := newWorld(t, reportsRoute, func(p *wire.Policy) { p.Routes[0].Methods = []string{"GET"} })
	for range 20 {
		w.get("/reports/daily").respond(500)
	}
	w.get("/reports?day=1").want(503)
	w.get("/pay").respond(200).want(200)
	w.get("/reportsmith").respond(200).want(200)
	w.request("POST", "/reports").respond(200).want(200)
}

func TestDistinctURLsCreateNothing(t *testing.T) {
	w := newWorld(t, reportsRoute)
	before := testkit.LiveHeap()
	for i := range 50000 {
		w.get("/reports/" + strconv.Itoa(i)).respond(200)
		w.get("/" + strconv.Itoa(i)).respond(200)
	}
	within(t, "bytes held", testkit.LiveHeap()-before, -1<<20, 100<<10)
	equal(t, "breakers", len(w.Snapshot()[0].Routes), 2)
}

func TestAReloadKeepsTheWindowAndAnOpenBreaker(t *testing.T) {
	w := newWorld(t)
	w.calls(19, 500)
	w.edit(reportsRoute)
	w.calls(1, 500)
	w.wait(10 * time.Second)
	w.edit(func(p *wire.Policy) { p.Rules.Breaker.BackoffInitial = int64(time.Second) })
	w.get("/").want(503, "Retry-After", "20")
}

func TestWhatStartsABreakerAfresh(t *testing.T) {
	for name, o := range map[string]option{
		"reset-at":     func(p *wire.Policy) { p.ResetAt = "1" },
		"a new mode":   dryRun,
		"a new object": func(p *wire.Policy) { p.Uid = "other" },
	} {
		w := newWorld(t)
		w.trip()
		w.edit(o)
		w.calls(1, 200)
		equal(t, "the window after "+name, w.figures().Status.Window, breaker.Counts{Calls: 1})
		w.trip()
		w.edit()
		w.wantState(breaker.Open)
	}
}

func TestAnOpenOverrideExpiresWithoutTheManager(t *testing.T) {
	w := newWorld(t, overridden(wire.Override_STATE_OPEN, time.Hour))
	w.SetConnected(false)
	w.get("/").want(503, "Retry-After", "3600")
	equal(t, "the cause", w.Report()[0].GetBreakers()[0].GetCause(), "forced open: maintenance")
	w.wait(time.Hour - 1)
	w.wantState(breaker.Open)
	w.wait(1)
	w.wantState(breaker.HalfOpen)
	w.calls(2, 200)
	w.edit()
	w.wantState(breaker.Closed)
}

func TestAnOverrideWithNoEndPromisesNone(t *testing.T) {
	w := newWorld(t, overridden(wire.Override_STATE_OPEN, 0))
	w.wait(1000 * time.Hour)
	w.get("/").want(503, "Retry-After", "")
}

func TestAClosedOverrideCountsButNeverTrips(t *testing.T) {
	w := newWorld(t)
	w.trip()
	w.edit(overridden(wire.Override_STATE_CLOSED, 10*time.Second))
	w.calls(50, 500)
	w.wantWindow(50, 50)
	w.wait(10 * time.Second)
	w.wantWindow(0, 0)
	w.trip()
}

func TestBypassTurnsEverythingOff(t *testing.T) {
	w := newWorld(t, bulkhead(1, 0), retrying(3))
	w.trip()
	w.edit(overridden(wire.Override_STATE_BYPASS, time.Hour))
	hung := w.get("/").connect()
	equal(t, "attempts", len(w.get("/").respond(500).want(500).sends), 1)
	w.wait(time.Hour)
	equal(t, "the destination", hung.want(0).to(), clusterIP)
	w.wantWindow(0, 0)
	w.trip()
}

func TestDryRunChangesNoTraffic(t *testing.T) {
	w := newWorld(t, dryRun, bulkhead(1, 0), retrying(3), fallback(&wire.Fallback{OnFailure: true, Response: &wire.Response{Status: 200}}))
	hung := w.get("/").connect()
	w.get("/").respond(201).want(201)
	w.wait(time.Minute / 2)
	w.wantWindow(1, 1)
	hung.respond(200).want(200)
	w.get("/").serve(refusing).want(hungUp)
	w.trip()
	equal(t, "attempts", len(w.get("/").respond(500).want(500).sends), 1)
	w.wantWindow(20, 20)
	equal(t, "would-be rejections", w.figures().WouldReject, [2]uint64{1, 1})
}

func TestDryRunMakesTheSameTransitionsAsEnforce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rules := drawRules(t)
		// Retries and waiting in a queue add to the trace, so they have no counterpart in a dry run.
		if rules.Retry != nil {
			rules.Retry.MaxAttempts = 1
		}
		if rules.Bulkhead != nil {
			rules.Bulkhead.MaxQueued = 0
		}
		rules.Fallback = nil
		use := func(p *wire.Policy) { p.Rules = rules }
		enforced, dry := newWorld(t, use), newWorld(t, use, dryRun)
		var calls [][2]*caller
		for range 150 {
			switch step := rapid.IntRange(0, 5).Draw(t, "step"); {
			case step == 0:
				d := drawSpan(t)
				enforced.wait(d)
				dry.wait(d)
			case step == 1 || len(calls) == 0:
				req := drawRequest(t)
				calls = append(calls, [2]*caller{enforced.start(enforced.link, req), dry.start(dry.link, req)})
			default:
				pair, event := calls[len(calls)-1-rapid.IntRange(0, len(calls)-1).Draw(t, "call")], drawEvent(t)
				if event.fault != Refused { // which Enforce sends again
					event.befall(pair[0])
					event.befall(pair[1])
				}
			}
			equal(t, "the dry run's breaker", dry.figures().Status, enforced.figures().Status)
		}
	})
}

func TestReportsFollowTheBreaker(t *testing.T) {
	w := newWorld(t)
	due := func(when string, changed, active bool) {
		t.Helper()
		equal(t, "changed and active "+when, []bool{testkit.Signalled(w.Changed()), testkit.Signalled(w.Active())}, []bool{changed, active})
		w.Report()
	}
	at := func(d time.Duration) int64 { return epoch.Add(d).UnixMilli() }
	equal(t, "reports before a call", w.Report(), nil)
	due("before a call", false, false)
	w.calls(1, 200)
	due("at the first", true, true)
	w.calls(7, 200)
	due("in steady traffic", false, true)

	w.wait(time.Second)
	w.calls(15, 500)
	due("on opening", true, true)
	equal(t, "the report", w.Report(), []*wire.PolicyReport{{
		Key: "shop/payments", Uid: "uid", LastCall: at(time.Second),
		Breakers: []*wire.BreakerReport{{
			State: wire.BreakerState_BREAKER_STATE_OPEN, Since: at(time.Second), NextProbe: at(31 * time.Second),
			Cause: "12 of 20 calls failed (60%)", WindowCalls: 20, WindowFailures: 12, TotalCalls: 23,
		}},
	}})
	w.wait(30 * time.Second)
	due("at HalfOpen, with no traffic", true, false)

	w.calls(2, 200)
	w.wait(10*time.Minute + 1)
	equal(t, "reports of a former caller", w.Report(), nil)
}
