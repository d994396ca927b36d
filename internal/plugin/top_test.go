package plugin

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/plugin/text"
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// busyBoard has n policies with ten calls a second each. The last one's failures have climbed until it opened.
func busyBoard(n int) *board {
	list := &v1alpha1.CircuitBreakerPolicyList{Items: make([]policy, n)}
	for i := range list.Items {
		p := &list.Items[i]
		p.Namespace, p.Name = "customer-facing-shop", fmt.Sprintf("payments-gateway-europe-%04d", i)
		p.Spec.TargetRef.Name = p.Name
		p.Status = v1alpha1.PolicyStatus{State: v1alpha1.StateClosed, Open: "0/3", Since: new(metav1.NewTime(epoch)), Conditions: []metav1.Condition{
			{Type: v1alpha1.ConditionAccepted, Status: metav1.ConditionTrue}, {Type: v1alpha1.ConditionReady, Status: metav1.ConditionTrue},
		}}
	}
	failing := &list.Items[n-1]
	failing.Status.State, failing.Status.Open = v1alpha1.StateOpen, "2/3"
	failing.Status.Breakers = []v1alpha1.BreakerStatus{{Cause: "12 of 20 calls failed (60%)"}}
	b := newBoard("", list)
	for step := range 4 {
		r := reading{at: epoch.Add(time.Duration(step) * time.Second), calls: map[string]float64{}, ratios: map[string]float64{keyOf(failing): float64(step) / 5}}
		for key := range b.policies {
			r.calls[key] = float64(10 * step)
		}
		b.read(r)
	}
	return b
}

func frame(v *view, b *board, width, height int) []string {
	p := &page{Screen: text.Screen{Width: width, Height: height}, now: epoch.Add(time.Minute)}
	v.compose(p, b.report())
	return p.lines
}

func TestAFrameAt80Columns(t *testing.T) {
	want := []string{
		"1000 policies  1 Open  999 Closed",
		"",
		"NAMESPACE             NAME           STATE   OPEN  CALLS/S  FAILURES  TREND",
		"customer-facing-shop  payments…0999  Open    2/3   10.0     60%       ▁▃▄▅",
		"customer-facing-shop  payments…0000  Closed  0/3   10.0     0%        ▁▁▁▁",
		"all namespaces  ·  q quits  ·  ↑↓ scroll  ·  rows 1-2 of 1000",
	}
	if diff := cmp.Diff(want, frame(&view{where: "all namespaces"}, busyBoard(1000), 80, 6)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestFramesFitTheScreen(t *testing.T) {
	b := busyBoard(30)
	b.watchErr = errors.New(strings.Repeat("lost ", 30))
	for width := 76; width <= 220; width++ {
		lines := frame(&view{}, b, width, 24)
		if len(lines) != 24 {
			t.Fatalf("%d lines at width %d", len(lines), width)
		}
		for _, line := range lines {
			if utf8.RuneCountInString(line) > width {
				t.Fatalf("wider than %d: %s", width, line)
			}
		}
	}
	outcome{out: strings.Join(frame(&view{}, b, 200, 24), "\n")}.want(t, 0, "states are stale: lost", "SERVICE", "60s 12 of 20 calls failed (60%)")
}

func TestScrollingStopsAtTheEnds(t *testing.T) {
	v, b := &view{}, busyBoard(25)
	frame(v, b, 80, 14)
	for _, step := range []struct{ keys, want string }{
		{"k", "rows 1-10"}, {"j\x1b[B", "rows 3-12"}, {"\x1b[6~", "rows 13-22"}, {"  ", "rows 16-25"}, {"\x1b[A", "rows 15-24"}, {"g", "rows 1-10"},
	} {
		for _, key := range keystroke.FindAllString(step.keys, -1) {
			v.press(key)
		}
		outcome{out: frame(v, b, 80, 14)[13]}.want(t, 0, step.want)
	}
}

func TestRatesSurviveANewLeaderAndNeverFreeze(t *testing.T) {
	b := busyBoard(1)
	key := "customer-facing-shop/payments-gateway-europe-0000"
	for i, step := range []struct {
		reading
		want *float64
	}{
		{reading{calls: map[string]float64{key: 3}}, nil},
		{reading{calls: map[string]float64{key: 8}}, new(5.0)},
		{reading{err: errNoLeader}, nil},
	} {
		step.at = epoch.Add(time.Duration(10+i) * time.Second)
		b.read(step.reading)
		if diff := cmp.Diff(step.want, b.report().Policies[0].CallsPerSecond); diff != "" {
			t.Errorf("step %d (-want +got):\n%s", i, diff)
		}
	}
}

func TestForcedAndPretendedStatesAreMarked(t *testing.T) {
	for want, status := range map[string]v1alpha1.PolicyStatus{
		"Open":       {State: v1alpha1.StateOpen},
		"Open(dry)":  {State: v1alpha1.StateOpen, Mode: v1alpha1.ModeDryRun},
		"Open(held)": {State: v1alpha1.StateOpen, Override: &v1alpha1.Override{State: v1alpha1.OverrideOpen}},
		"Bypass":     {State: v1alpha1.StateClosed, Override: &v1alpha1.Override{State: v1alpha1.OverrideBypass}},
	} {
		if got := (&topRow{Status: status}).state(); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
