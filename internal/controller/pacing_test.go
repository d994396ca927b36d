package controller

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/agent/agenttest"
	"github.com/fusebox-dev/fusebox/internal/controller/resolve"
	"github.com/fusebox-dev/fusebox/internal/hub"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

const (
	closed   = wire.BreakerState_BREAKER_STATE_CLOSED
	open     = wire.BreakerState_BREAKER_STATE_OPEN
	halfOpen = wire.BreakerState_BREAKER_STATE_HALF_OPEN
)

var epoch = time.Unix(1_800_000_000, 0)

// writer plays the status reconciler on a clock of its own.
type writer struct {
	*testing.T
	pacer
	verdict *resolve.Verdict
	stored  v1alpha1.PolicyStatus
	next    time.Duration
}

func newWriter(t *testing.T) *writer {
	return &writer{T: t, verdict: &resolve.Verdict{Policy: &v1alpha1.CircuitBreakerPolicy{}, Spec: resolve.Effective(v1alpha1.PolicySpec{})}}
}

func caller(name string, state wire.BreakerState, failures, calls uint32) hub.Caller {
	report := agenttest.NewReport("", "", state, failures, calls)
	report.Breakers[0].Since = epoch.UnixMilli()
	return hub.Caller{Pod: hub.Identity{Namespace: "shop", Name: name}, Report: report}
}

func from(callers ...hub.Caller) hub.Observation {
	return hub.Observation{InScope: len(callers) > 0, Callers: callers}
}

// at checks what is written at a moment: "STATE OPEN RATE READY-REASON[ low]", or "" for nothing.
func (w *writer) at(moment time.Duration, seen hub.Observation, want string) {
	w.Helper()
	now := epoch.Add(moment)
	planned := w.plan(w.stored, w.verdict, observation{Observation: seen}, now)
	w.next = planned.next.Sub(epoch)
	var got string
	if s := planned.write; s != nil {
		w.stored, w.lastWrite = *s, now
		got = strings.Join(strings.Fields(fmt.Sprintln(s.State, s.Open, s.FailureRate, s.Conditions[1].Reason)), " ")
		if s.LowTraffic {
			got += " low"
		}
	}
	if got != want {
		w.Fatalf("at %v wrote %q, want %q", moment, got, want)
	}
}

func (w *writer) revisits(want time.Duration) {
	w.Helper()
	if w.next != want {
		w.Fatalf("looks again at %v, want %v", w.next, want)
	}
}

func (w *writer) failOver(moment time.Duration) {
	w.pacer = pacer{holdUntil: epoch.Add(moment + 15*time.Second)}
}

func TestAFailureRateIsWrittenWhenItHasMovedAndWaited(t *testing.T) {
	w := newWriter(t)
	w.at(0, from(caller("a", closed, 10, 100)), "Closed 0/1 10% Ready")
	w.at(2*time.Second, from(caller("a", closed, 15, 100)), "")
	w.revisits(10 * time.Second)
	w.at(10*time.Second, from(caller("a", closed, 15, 100)), "Closed 0/1 15% Ready")
	w.at(30*time.Second, from(caller("a", closed, 19, 100)), "")
	w.at(31*time.Second, from(caller("a", open, 19, 100)), "Open 1/1 19% Ready")
}

func TestPendingIsWrittenOnlyIfItLasts(t *testing.T) {
	w := newWriter(t)
	pending := hub.Observation{InScope: true, Pending: &hub.Identity{Name: "a"}}
	w.at(0, hub.Observation{InScope: true}, "Closed 0/0 Ready")
	w.verdict.ResetAt = "now"
	w.at(time.Second, pending, "")
	w.at(time.Second+ackGrace, pending, "Closed 0/0 Pending")
	if w.stored.ResetAt != "" {
		t.Error("a reset shows before sidecars have it")
	}
	w.revisits(2*time.Second + ackGrace)
	w.at(3*time.Second, hub.Observation{InScope: true}, "Closed 0/0 Ready")
	if w.stored.ResetAt != "now" {
		t.Error("the reset does not show")
	}
}

func TestLowTrafficDoesNotFlap(t *testing.T) {
	w := newWriter(t)
	thin, enough := from(caller("a", closed, 0, 19)), from(caller("a", closed, 0, 20))
	w.at(0, thin, "Closed 0/1 0% Ready")
	w.revisits(time.Minute)
	w.at(time.Minute, thin, "Closed 0/1 0% Ready low")
	w.failOver(time.Minute)
	w.at(2*time.Minute, thin, "")
	w.at(3*time.Minute, enough, "Closed 0/1 0% Ready")
	w.at(12*time.Minute, thin, "")
	w.at(13*time.Minute, thin, "Closed 0/1 0% Ready low")
}

func TestANewLeaderWaitsForTheSidecarsThatStatusNames(t *testing.T) {
	w := newWriter(t)
	a, b := caller("a", open, 20, 20), caller("b", closed, 0, 20)
	w.at(0, from(a, b), "Open 1/2 50% Ready")
	w.failOver(time.Minute)
	w.at(61*time.Second, from(), "")
	w.at(62*time.Second, from(b), "")
	w.at(63*time.Second, from(b, caller("new", closed, 0, 20)), "")
	w.revisits(75 * time.Second)
	w.at(75*time.Second, from(b), "Closed 0/1 0% Ready")
}

func TestANewLeaderDoesNotHoldBackBadNews(t *testing.T) {
	w := newWriter(t)
	w.at(0, from(caller("a", halfOpen, 20, 20), caller("b", closed, 0, 20)), "HalfOpen 0/2 50% Ready")
	w.failOver(time.Minute)
	w.at(61*time.Second, from(caller("b", open, 20, 20)), "Open 1/2 100% Ready")
	w.at(62*time.Second, from(caller("b", closed, 0, 0)), "") // a may still be probing
	w.at(63*time.Second, from(caller("a", closed, 0, 0), caller("b", closed, 0, 0)), "Closed 0/2 0% Ready")
}

func TestStatusIsBounded(t *testing.T) {
	for length, wantAll := range map[int]bool{20: true, 250: false} {
		var callers []hub.Caller
		for i := range 100 {
			c := caller(fmt.Sprint(strings.Repeat("p", length), i), open, 1, 1)
			c.Report.Breakers[0].Cause = strings.Repeat("<", min(length, 160))
			c.Report.Ejected = []*wire.EjectedEndpoint{{Address: fmt.Sprintf("192.0.2.%d:80", i), Name: c.Pod.Name}}
			callers = append(callers, c)
		}
		w := newWriter(t)
		w.at(0, from(callers...), "Open 100/100 100% Ready")
		encoded, _ := json.Marshal(w.stored)
		listed := len(w.stored.Breakers)
		if len(encoded) > 16<<10 || listed == 0 || (listed == v1alpha1.MaxListed) != wantAll {
			t.Errorf("names of %d: %d bytes, %d breakers", length, len(encoded), listed)
		}
		slices.Reverse(callers)
		w.at(time.Minute, from(callers...), "")
	}
}
