//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/test/app"
)

func TestDefaultPolicyOpensAtCall20(t *testing.T) {
	f := shared(t)
	s, other := f.service(t, app.HTTP, onePod), f.service(t, app.HTTP, onePod)
	s.protect(t, "")
	s.set(t, app.Fault{Status: 500})
	f.caller.expect(t, s.load(), app.Outcomes{"500": 20, "503 open": 30})
	s.expectHits(t, 20)

	// Another Service of the same pod is unaffected, with no policy and with one.
	f.caller.expect(t, other.load(), app.Outcomes{app.OK: 30})
	other.protect(t, "")
	f.caller.expect(t, other.load(), app.Outcomes{app.OK: 30})
}

// The first pod to fail five calls is ejected, and takes them out of the window. No second pod of three can be.
func TestDefaultPolicyOpensWhenThreePodsOfThreeFail(t *testing.T) {
	f := shared(t)
	s := f.service(t, app.HTTP)
	s.protect(t, "")
	s.set(t, app.Fault{Status: 500})
	f.caller.expect(t, s.load(), app.Outcomes{"500": 5 + 20, "503 open": 25})
	s.expectHits(t, 5+20)
}

func TestNotFoundNeverOpens(t *testing.T) {
	f := shared(t)
	s := f.service(t, app.HTTP)
	s.protect(t, "")
	s.set(t, app.Fault{Status: 404})
	f.caller.expect(t, s.load(), app.Outcomes{"404": 100})
	s.expectHits(t, 100)
	if got := f.caller.metric(t, "fusebox_calls_total", "policy="+s.Name, "outcome=success"); got != 100 {
		t.Errorf("the sidecar counted %v successes, want 100", got)
	}
}

func TestHungBackendOpens(t *testing.T) {
	for name, c := range map[string]struct {
		spec    string
		timeout time.Duration
		outcome app.Outcome
	}{
		"at the policy's timeout":           {spec: "timeouts: {response: 500ms}", outcome: "504 timeout"},
		"when callers give up after 400 ms": {timeout: 400 * time.Millisecond, outcome: app.GaveUp},
	} {
		t.Run(name, func(t *testing.T) {
			f := shared(t)
			s := f.service(t, app.HTTP)
			s.protect(t, staysOpen+c.spec)
			s.set(t, app.Fault{Hang: true})
			load := paced(s.load())
			load.Workers, load.Timeout = 5, c.timeout
			calls := f.caller.start(t, load)
			s.awaitState(t, v1alpha1.StateOpen)
			calls.await(t, "503 open", 10)
			if got := calls.stop(t).Outcomes; got[c.outcome] < 20 || got[c.outcome]+got["503 open"] != got.Total() {
				t.Errorf("the caller saw %v, want 20 or more of %q and then rejections", got, c.outcome)
			}
			s.hits(t)
			f.caller.expect(t, s.load(), app.Outcomes{"503 open": 10})
			s.expectHits(t, 0)
		})
	}
}

func TestRacingCallersSendThreeProbes(t *testing.T) {
	f := shared(t)
	s := f.service(t, app.HTTP)
	s.protect(t, tripsOnFive+noEjection+recoversSoon+"timeouts: {response: 1m}")
	s.trip(t, f.caller, s.load())
	s.set(t, app.Fault{Hang: true}) // the probes stay out until every caller has had its turn
	s.awaitState(t, v1alpha1.StateHalfOpen)

	load := s.load()
	load.Calls, load.Workers = 200, 200
	race := f.caller.start(t, load)
	eventually(t, func() error {
		got := race.peek(t).Outcomes
		return unless(got["503 open"] == 197, "the callers saw %v, want 197 rejections", got)
	})
	s.set(t, app.Fault{})
	if got := race.stop(t).Outcomes; got[app.OK] != 3 {
		t.Errorf("the callers saw %v, want 3 good probes", got)
	}
	s.expectHits(t, 3)
	s.awaitState(t, v1alpha1.StateClosed)
}

func TestStatusAndEventsFollow(t *testing.T) {
	f := shared(t)
	s := f.service(t, app.HTTP)
	s.protect(t, tripsOnFive+noEjection+"backoff: {initial: 12s}")
	s.awaitState(t, v1alpha1.StateClosed)

	s.trip(t, f.caller, s.load())
	status := s.awaitState(t, v1alpha1.StateOpen)
	if b := status.Breakers; len(b) != 1 || b[0].Pod != f.namespace+"/caller" || b[0].Cause != "5 of 5 calls failed (100%)" || b[0].NextProbe == nil {
		t.Errorf("status.breakers is %+v", b)
	}
	row := strings.Fields(mustRun(t, "kubectl", "-n", f.namespace, "get", "circuitbreakers", s.Name, "--no-headers"))
	if want := []string{s.Name, s.Name, "Enforce", "Open", "1/1", "100%"}; !slices.Equal(row[:len(want)], want) {
		t.Errorf("kubectl get shows %q, want it to begin %q", row, want)
	}

	s.awaitState(t, v1alpha1.StateHalfOpen) // with no traffic
	s.mend(t, f.caller, s.load())
	if status := s.awaitState(t, v1alpha1.StateClosed); status.Open != "0/1" || len(status.Breakers) > 0 {
		t.Errorf("once Closed, status is %+v", status)
	}
	s.awaitEvents(t, "Normal Closed", "Warning Opened", "Normal HalfOpened", "Normal Closed")
}

func TestEditTakesEffectAndKeepsAnOpenBreakerOpen(t *testing.T) {
	f := shared(t)
	s := f.service(t, app.HTTP)
	base := tripsOnFive + noEjection + staysOpen
	s.protect(t, base)
	s.set(t, app.Fault{Status: 429})
	f.caller.expect(t, s.load(), app.Outcomes{"429": 10})

	s.protect(t, base+"failures: {httpStatuses: [429]}")
	f.caller.expect(t, s.load(), app.Outcomes{"429": 5, "503 open": 5})
	before := s.awaitState(t, v1alpha1.StateOpen).Breakers[0]

	s.set(t, app.Fault{})
	s.protect(t, noEjection+staysOpen+"window: {duration: 30s}\ntimeouts: {response: 3s}")
	f.caller.expect(t, s.load(), app.Outcomes{"503 open": 5})
	s.expectHits(t, 15)
	if after := s.awaitState(t, v1alpha1.StateOpen).Breakers[0]; after.NextProbe.Sub(before.NextProbe.Time).Abs() > time.Second {
		t.Errorf("the edit moved the next probe from %v to %v", before.NextProbe, after.NextProbe)
	}
	if restarts := f.caller.sidecar(t).RestartCount; restarts > 0 {
		t.Errorf("the sidecar restarted %d times", restarts)
	}
}

func TestPolicyReachesAnOpenConnectionAndLeavesIt(t *testing.T) {
	for _, protocol := range []app.Protocol{app.HTTP, app.GRPC} {
		t.Run(string(protocol), func(t *testing.T) {
			f := shared(t)
			s := f.service(t, protocol)
			calls := f.caller.start(t, paced(s.load()))
			calls.await(t, app.OK, 5)

			s.protect(t, tripsOnFive+noEjection+staysOpen)
			s.set(t, s.broken())
			calls.await(t, rejected[protocol], 5)
			s.set(t, app.Fault{})
			calls.await(t, rejected[protocol], 5)

			must(t, kube.Delete(t.Context(), s.policy()))
			calls.await(t, app.OK, 5)
			tally := calls.stop(t)
			if got := tally.Outcomes; got[failed[protocol]] != 5 || len(got) != 3 {
				t.Errorf("the caller saw %+v, want 5 failures among successes and rejections", tally.Streaks)
			}
			if protocol == app.HTTP && tally.Dials != 1 {
				t.Errorf("the caller needed %d connections, want 1", tally.Dials)
			}
		})
	}
}

func TestRetryRoutesAndFallbackService(t *testing.T) {
	f := shared(t)
	s, backup := f.service(t, app.HTTP), f.service(t, app.HTTP)
	s.protect(t, noEjection+staysOpen+`
window: {calls: 20}
thresholds: {failureRatePercent: 90}
retry: {maxAttempts: 5, backoff: 1ms, budgetPercent: 100}
routes:
- name: reports
  match: {pathPrefix: /reports}
  window: {calls: 5}
  retry: {disabled: true}
  fallback: {service: {name: `+backup.Name+`, port: 80}}
`)
	to := func(method, path string) app.Load {
		load := s.load()
		load.Method, load.Path = method, path
		return load
	}

	// Retries hide the failures of GETs, but no POST is sent twice.
	s.set(t, app.Fault{Status: 503, Every: 5})
	f.caller.expect(t, to("GET", "/pay"), app.Outcomes{app.OK: 30})
	if hits, retries := s.hits(t), f.caller.metric(t, "fusebox_retries_total", "policy="+s.Name); retries == 0 || hits != 30+int(retries) {
		t.Errorf("30 GETs made %d hits with %v retries", hits, retries)
	}
	s.set(t, app.Fault{Status: 503})
	f.caller.expect(t, to("POST", "/pay"), app.Outcomes{"503": 3})
	s.expectHits(t, 3)

	// One route opens and falls back, for GETs alone, while the other works.
	s.set(t, app.Fault{Status: 500, Path: "/reports"})
	f.caller.expect(t, to("GET", "/reports/today"), app.Outcomes{"500": 5, "ok open service": 10})
	f.caller.expect(t, to("POST", "/reports/today"), app.Outcomes{"503 open": 3})
	f.caller.expect(t, to("GET", "/pay"), app.Outcomes{app.OK: 10})
	s.expectHits(t, 15)
	backup.expectHits(t, 10)
	if b := s.awaitState(t, v1alpha1.StateOpen).Breakers; len(b) != 1 || b[0].Route != "reports" {
		t.Errorf("status.breakers is %+v, want the route reports alone", b)
	}
}
