//go:build e2e

package e2e

import (
	"maps"
	"testing"
	"time"

	"github.com/fusebox-dev/fusebox/test/app"
)

// expect makes as many calls as want counts, and fails unless they end that way.
func (p pod) expect(t *testing.T, load app.Load, want app.Outcomes) app.Tally {
	t.Helper()
	load.Calls = want.Total()
	tally := ask(t, p, app.DoLoad, load)
	if !maps.Equal(tally.Outcomes, want) {
		t.Fatalf("%s saw %v from %s, want %v; errors: %q", p.Name, tally.Outcomes, load.Address, want, firstErrors(tally))
	}
	return tally
}

// awaitOutcome makes single calls until one ends as wanted.
func (p pod) awaitOutcome(t *testing.T, load app.Load, want app.Outcome) {
	t.Helper()
	load.Calls, load.Timeout = 1, 2*time.Second
	eventually(t, func() error {
		tally := ask(t, p, app.DoLoad, load)
		return unless(tally.Outcomes[want] == 1, "%s saw %v from %s, want %q; errors: %q", p.Name, tally.Outcomes, load.Address, want, tally.Errors)
	})
}

func firstErrors(tally app.Tally) []string { return tally.Errors[:min(len(tally.Errors), 5)] }

// traffic is a load that runs in a pod while the test goes on.
type traffic struct {
	pod  pod
	load app.Load
	run  int
}

func (p pod) start(t *testing.T, load app.Load) traffic {
	t.Helper()
	return traffic{pod: p, load: load, run: ask(t, p, app.StartLoad, load)}
}

// paced makes a load's calls at some 50 a second for each worker.
func paced(load app.Load) app.Load {
	load.Pause = 20 * time.Millisecond
	return load
}

func (r traffic) peek(t *testing.T) app.Tally {
	t.Helper()
	return ask(t, r.pod, app.PeekLoad, r.run)
}

func (r traffic) stop(t *testing.T) app.Tally {
	t.Helper()
	return ask(t, r.pod, app.StopLoad, r.run)
}

// await returns once n more calls have ended with the outcome.
func (r traffic) await(t *testing.T, outcome app.Outcome, n int) {
	t.Helper()
	want := r.peek(t).Outcomes[outcome] + n
	eventually(t, func() error {
		tally := r.peek(t)
		return unless(tally.Outcomes[outcome] >= want, "want %d calls %q, have %v; errors: %q", want, outcome, tally.Outcomes, firstErrors(tally))
	})
}

// steady is traffic to healthy backends, of which no call may be lost.
type steady []traffic

// startSteady calls each Service on long-lived connections, and HTTP ones on a new connection each time as well.
func (p pod) startSteady(t *testing.T, services ...*service) (all steady) {
	t.Helper()
	for _, s := range services {
		load := paced(s.load())
		all = append(all, p.start(t, load))
		if s.protocol == app.HTTP {
			load.Reconnect = true
			all = append(all, p.start(t, load))
		}
	}
	for _, r := range all {
		r.await(t, app.OK, 1)
	}
	return all
}

// expectNoLoss shows that the traffic still flows, stops it, and fails if any call was lost.
func (s steady) expectNoLoss(t *testing.T) {
	t.Helper()
	calls, lost := 0, 0
	for _, r := range s {
		r.await(t, app.OK, 1)
		tally := r.stop(t)
		calls += tally.Outcomes.Total()
		if n := tally.Outcomes.Total() - tally.Outcomes[app.OK]; n > 0 {
			lost += n
			t.Errorf("%+v lost %d calls: %+v; errors: %q", r.load, n, tally.Streaks, firstErrors(tally))
		}
	}
	t.Logf("lost %d of %d calls", lost, calls)
}
