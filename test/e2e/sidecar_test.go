//go:build e2e

package e2e

import (
	"testing"
	"time"

	"github.com/fusebox-dev/fusebox/test/app"
)

func TestSidecarFaults(t *testing.T) {
	t.Parallel()
	install(t)
	node := createPod(t, ownNamespace(t, nil), "node", onNode)
	f := own(t)
	node.await(t)
	s := f.service(t, app.HTTP)
	s.protect(t, tripsOnFive+noEjection+recoversSoon)

	t.Run("out of file descriptors", func(t *testing.T) {
		hung := f.service(t, app.HTTP)
		hung.set(t, app.Fault{Hang: true})
		established := steady{f.caller.start(t, paced(s.load()))}
		established[0].await(t, app.OK, 1)
		ask(t, node, app.LimitFiles, app.FileLimit{Container: containerID(f.caller.sidecar(t)), Files: 64})

		// Each held call takes two descriptors, so no more than 32 can be held. The rest must fail, not wait.
		load := hung.load()
		load.Calls, load.Workers, load.Timeout = 200, 200, patience
		flood := f.caller.start(t, load)
		eventually(t, func() error {
			got := flood.peek(t).Outcomes
			return unless(got.Total() >= 200-32, "of 200 calls, only %v have ended", got)
		})
		established[0].await(t, app.OK, 20)
		hung.set(t, app.Fault{})
		t.Logf("the flood saw %v", flood.stop(t).Outcomes)
		established.expectNoLoss(t)

		fresh := s.load()
		fresh.Reconnect = true
		f.caller.expect(t, fresh, app.Outcomes{app.OK: 200})
		if shed, restarts := f.caller.metric(t, "fusebox_sidecar_shed_connections_total"), f.caller.sidecar(t).RestartCount; shed == 0 || restarts > 0 {
			t.Errorf("the sidecar counts %v shed connections, and restarted %d times", shed, restarts)
		}
	})

	t.Run("killed", func(t *testing.T) {
		forced := f.service(t, app.HTTP)
		forced.protect(t, "override: {state: Open}")
		calls, barred := f.caller.start(t, paced(s.load())), f.caller.start(t, paced(forced.load()))
		calls.await(t, app.OK, 1)
		ask(t, node, app.Kill, containerID(f.caller.sidecar(t)))
		eventually(t, func() error { return unless(f.caller.sidecar(t).RestartCount == 1, "the sidecar has not restarted") })
		calls.await(t, app.OK, 10)
		barred.await(t, "503 open", 10)
		barred.stop(t)

		streaks := calls.stop(t).Streaks
		if len(streaks) != 3 || streaks[1].Outcome != app.Broken {
			t.Fatalf("want one gap in the calls, got %+v", streaks)
		}
		t.Logf("calls failed for %s", (streaks[2].First - streaks[0].Last).Round(10*time.Millisecond))
		if leaked := forced.hits(t); leaked > 0 {
			t.Errorf("%d calls passed a forced-Open breaker while the sidecar started", leaked)
		}
		s.trip(t, f.caller, s.load())
		s.mend(t, f.caller, s.load())
	})
}
