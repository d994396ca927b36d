//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/test/app"
)

// pooled lets four callers reach minimumCalls with five calls each, however slow the machine is.
const pooled = "fleet: {}\nwindow: {duration: 10m}\n" + noEjection

func TestFleet(t *testing.T) {
	t.Parallel()
	install(t)
	namespace := ownNamespace(t, optedIn())
	callers := []pod{createPod(t, namespace, "second"), createPod(t, namespace, "third"), createPod(t, namespace, "fourth")}
	neighbour := createPod(t, ownNamespace(t, optedIn()), "neighbour")
	f := newFixture(t, namespace, 2)
	for _, p := range append(callers, neighbour) {
		p.await(t)
	}
	callers = append(callers, f.caller)

	trip := func(t *testing.T, spec string) *service {
		s := f.service(t, app.HTTP)
		s.protect(t, pooled+spec)
		s.set(t, s.broken())
		for _, p := range callers {
			p.expect(t, s.load(), app.Outcomes{"500": 5})
		}
		s.awaitPolicy(t, "opened by the fleet in all callers", func(p *v1alpha1.CircuitBreakerPolicy) bool {
			return len(p.Status.Fleets) == 1 && len(p.Status.Breakers) == len(callers)
		})
		s.expectHits(t, 20)
		return s
	}

	t.Run("quiet callers open together, and a new pod too", func(t *testing.T) {
		s := trip(t, staysOpen)
		for _, p := range append(callers, createPod(t, namespace, "newcomer").await(t)) {
			p.expect(t, s.load(), app.Outcomes{"503 open": 3})
		}
		s.expectHits(t, 0)
		neighbour.expect(t, s.load(), app.Outcomes{"500": 1})
		output := strings.Join(strings.Fields(mustRun(t, "bin/kubectl-fusebox", "status", s.Name, "-n", namespace)), " ")
		for _, want := range []string{"Opened by the fleet: ", namespace + " Open ", "20 of 20 calls failed (100%) in 4 of 4 callers"} {
			must(t, unless(strings.Contains(output, want), "want %q in: %s", want, output))
		}
	})

	t.Run("one caller's failures open only itself", func(t *testing.T) {
		s := f.service(t, app.HTTP)
		s.protect(t, pooled+staysOpen)
		s.set(t, app.Fault{Status: 500, Path: "/broken"})
		broken := s.load()
		broken.Path = "/broken"
		callers[0].expect(t, s.load(), app.Outcomes{app.OK: 2})
		callers[1].expect(t, broken, app.Outcomes{"500": 20, "503 open": 5})
		s.awaitState(t, v1alpha1.StateOpen)
		trip(t, staysOpen) // by the time that another fleet has opened, this one would have
		callers[0].expect(t, s.load(), app.Outcomes{app.OK: 2})
	})

	t.Run("they share three probes, and close together", func(t *testing.T) {
		s := trip(t, "backoff: {initial: 8s}\ntimeouts: {response: 1m}\n")
		s.set(t, app.Fault{Hang: true})
		var runs []traffic
		for _, p := range callers {
			load := paced(s.load())
			load.Workers = 2
			runs = append(runs, p.start(t, load))
		}
		probes := 0
		eventually(t, func() error {
			probes += s.hits(t)
			return unless(probes >= 3, "%d probes have come", probes)
		})
		rejections := 0
		for _, r := range runs {
			rejections -= r.peek(t).Outcomes["503 open"]
		}
		eventually(t, func() error {
			n := rejections
			for _, r := range runs {
				n += r.peek(t).Outcomes["503 open"]
			}
			return unless(n >= 300, "%d more calls have been rejected", n)
		})
		probes += s.hits(t)
		must(t, unless(probes == 3, "%d probes reached the backends", probes))

		s.set(t, app.Fault{})
		for _, r := range runs {
			r.await(t, app.OK, 5)
			r.stop(t)
		}
		s.awaitState(t, v1alpha1.StateClosed)
	})
}
