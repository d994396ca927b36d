package breaker_test

import (
	"slices"
	"testing"
	"time"

	"github.com/fusebox-dev/fusebox/internal/breaker"
)

func defaults() breaker.Config {
	return breaker.Config{
		Window: breaker.Shape{Duration: time.Minute}, FailureRatePercent: 50, MinimumCalls: 20,
		Backoff: breaker.Backoff{Initial: 30 * time.Second, Multiplier: 2, Max: 5 * time.Minute, ResetAfter: time.Minute},
		Probes:  3, Successes: 2,
	}
}

// rig is a breaker with its clock and its owner.
type rig struct {
	*breaker.Breaker
	t       *testing.T
	now     time.Duration
	random  float64
	room    int // for ejections
	ejected []breaker.Source
}

func newRig(t *testing.T, edit func(*breaker.Config)) *rig {
	config := defaults()
	if edit != nil {
		edit(&config)
	}
	r := &rig{t: t}
	r.Breaker = breaker.New(0, config, r)
	return r
}

func (r *rig) Random() float64       { return r.random }
func (r *rig) Changed(breaker.State) {}

func (r *rig) Eject(source breaker.Source) bool {
	if len(r.ejected) == r.room {
		return false
	}
	r.ejected = append(r.ejected, source)
	return true
}

func (r *rig) admit() *breaker.Ticket {
	r.t.Helper()
	ticket, ok := r.Admit(r.now)
	if !ok {
		r.t.Fatalf("a call was rejected while %v", r.State(r.now))
	}
	return &ticket
}

func (r *rig) end(ticket *breaker.Ticket, outcome breaker.Outcome) {
	r.Record(r.now, ticket, breaker.Result{Outcome: outcome})
}

func (r *rig) calls(n int, outcome breaker.Outcome) {
	r.t.Helper()
	for range n {
		r.end(r.admit(), outcome)
	}
}

// admitted counts how many of n calls at once get in.
func (r *rig) admitted(n int) (count int) {
	for range n {
		if _, ok := r.Admit(r.now); ok {
			count++
		}
	}
	return count
}

func (r *rig) want(state breaker.State) {
	r.t.Helper()
	if got := r.Status(r.now); got.State != state {
		r.t.Fatalf("the breaker is %+v, want %v", got, state)
	}
}

func (r *rig) wantCause(cause string) {
	r.t.Helper()
	r.want(breaker.Open)
	if got := r.Status(r.now).Cause.String(); got != cause {
		r.t.Fatalf("the cause is %q, want %q", got, cause)
	}
}

// sitOut waits until the open breaker probes, and returns how long that took.
func (r *rig) sitOut() time.Duration {
	r.t.Helper()
	from := r.now
	r.now = r.Status(r.now).OpenUntil - 1
	r.want(breaker.Open)
	r.now++
	r.want(breaker.HalfOpen)
	return r.now - from
}

func (r *rig) wantOpenFor(d time.Duration) {
	r.t.Helper()
	if got := r.sitOut(); got != d {
		r.t.Fatalf("open for %v, want %v", got, d)
	}
}

func TestTenFailuresInTwentyCallsOpen(t *testing.T) {
	r := newRig(t, nil)
	r.calls(10, breaker.Failure)
	r.calls(9, breaker.Success)
	r.want(breaker.Closed)
	r.calls(1, breaker.Success)
	r.wantCause("10 of 20 calls failed (50%)")
}

func TestNineteenInNineteenDoNotOpen(t *testing.T) {
	r := newRig(t, nil)
	r.calls(19, breaker.Failure)
	r.calls(100, breaker.Ignored)
	r.want(breaker.Closed)
}

func TestOldOutcomesLeaveATimeWindow(t *testing.T) {
	r := newRig(t, nil)
	r.calls(19, breaker.Failure)
	r.now += time.Minute
	r.calls(19, breaker.Failure)
	r.want(breaker.Closed)
	r.now += 59 * time.Second
	r.calls(1, breaker.Failure)
	r.want(breaker.Open)
}

func TestMinimumCallsIsCappedAtACountWindow(t *testing.T) {
	r := newRig(t, func(c *breaker.Config) { c.Window = breaker.Shape{Calls: 4} })
	r.calls(100, breaker.Success)
	r.calls(1, breaker.Failure)
	r.now += 24 * time.Hour
	r.calls(1, breaker.Failure)
	r.wantCause("2 of 4 calls failed (50%)")
}

func TestAStreakIgnoresMinimumCalls(t *testing.T) {
	r := newRig(t, func(c *breaker.Config) { c.ConsecutiveFailures = 3 })
	r.calls(2, breaker.Failure)
	r.calls(1, breaker.Success)
	r.calls(2, breaker.Failure)
	r.calls(1, breaker.Ignored)
	r.want(breaker.Closed)
	r.calls(1, breaker.Failure)
	r.wantCause("3 calls in a row failed")
}

func TestOpenTimesDoubleUpToTheCap(t *testing.T) {
	r := newRig(t, nil)
	r.calls(20, breaker.Failure)
	for _, seconds := range []int{30, 60, 120, 240, 300, 300} {
		r.wantOpenFor(time.Duration(seconds) * time.Second)
		r.calls(2, breaker.Failure)
		r.wantCause("2 of 2 probes failed")
	}
}

func TestBackoffStartsOverAfterALongEnoughClosedSpell(t *testing.T) {
	for closedFor, want := range map[time.Duration]time.Duration{59 * time.Second: time.Minute, time.Minute: 30 * time.Second} {
		r := newRig(t, nil)
		r.calls(20, breaker.Failure)
		r.sitOut()
		r.calls(2, breaker.Success)
		r.now += closedFor
		r.calls(20, breaker.Failure)
		r.wantOpenFor(want)
	}
}

func TestJitterOnlyShortens(t *testing.T) {
	backoff := defaults().Backoff
	backoff.JitterPercent = 10
	if got := backoff.Delay(5000, 0); got != 300*time.Second {
		t.Errorf("the longest wait is %v", got)
	}
	if got := backoff.Delay(5000, 0.5); got != 285*time.Second {
		t.Errorf("the middle wait is %v", got)
	}
}

func TestRetryAfterSetsTheOpenTimeUpToTheCap(t *testing.T) {
	r := newRig(t, func(c *breaker.Config) { c.HonorRetryAfter, c.MinimumCalls, c.Successes = true, 1, 3 })
	r.Record(r.now, r.admit(), breaker.Result{Outcome: breaker.Failure, RetryAfter: 7 * time.Second})
	r.wantOpenFor(7 * time.Second)
	r.Record(r.now, r.admit(), breaker.Result{Outcome: breaker.Failure, RetryAfter: time.Hour})
	r.wantOpenFor(5 * time.Minute)
}

func TestHalfOpenAdmitsThreeOfTwoHundred(t *testing.T) {
	r := newRig(t, nil)
	r.calls(20, breaker.Failure)
	r.sitOut()
	ignored := r.admit()
	if got := r.admitted(199); got != 2 {
		t.Fatalf("%d more were admitted, want 2", got)
	}
	r.end(ignored, breaker.Ignored)
	if got := r.admitted(200); got != 1 {
		t.Fatalf("an ignored probe freed %d slots", got)
	}
}

func TestClosingEmptiesTheWindowAndVoidsEarlierTickets(t *testing.T) {
	r := newRig(t, nil)
	early := r.admit()
	r.calls(20, breaker.Failure)
	r.sitOut()
	lastProbe := r.admit()
	r.calls(2, breaker.Success)
	r.want(breaker.Closed)
	r.end(early, breaker.Failure)
	r.end(lastProbe, breaker.Failure)
	if got := r.Status(r.now).Window; got != (breaker.Counts{}) {
		t.Fatalf("the window holds %+v", got)
	}
}

func TestACallThatIsSlowAndFailsFillsOneEntry(t *testing.T) {
	r := newRig(t, nil)
	ticket := r.admit()
	r.Slow(r.now, ticket, breaker.NoSource)
	r.now += 5 * time.Second
	r.end(ticket, breaker.Failure)
	r.end(ticket, breaker.Failure)
	if got := r.Status(r.now).Window; got != (breaker.Counts{Calls: 1, Failed: 1, Slow: 1}) {
		t.Fatalf("the window holds %+v", got)
	}
}

func TestTheRampAdmitsARisingShare(t *testing.T) {
	r := newRig(t, func(c *breaker.Config) { c.Ramp = 10 * time.Second })
	r.calls(20, breaker.Failure)
	r.sitOut()
	r.calls(2, breaker.Success)
	for _, want := range []int{100, 550, 1000} {
		if got := r.admitted(1000); got < want-1 || got > want+1 {
			t.Errorf("%d of 1000 were admitted, want %d", got, want)
		}
		r.now += 5 * time.Second
	}
}

func TestAReloadKeepsTheDeadlineTheStepAndTheWindow(t *testing.T) {
	r := newRig(t, nil)
	config := defaults()
	config.Backoff.Initial = time.Second
	r.calls(19, breaker.Failure)
	r.Reconfigure(r.now, defaults())
	r.calls(1, breaker.Failure)
	r.Reconfigure(r.now, config)
	r.wantOpenFor(30 * time.Second)
	r.calls(2, breaker.Failure)
	r.wantOpenFor(2 * time.Second)
}

func TestASourceThatAloneWouldTripIsEjectedInstead(t *testing.T) {
	r := newRig(t, nil)
	r.room = 1
	from := func(source breaker.Source, outcome breaker.Outcome) {
		for range 10 {
			r.Record(r.now, r.admit(), breaker.Result{Outcome: outcome, Source: source})
		}
	}
	from(1, breaker.Success)
	from(2, breaker.Failure)
	if got := r.Status(r.now); got.State != breaker.Closed || got.Window != (breaker.Counts{Calls: 10}) || !slices.Equal(r.ejected, []breaker.Source{2}) {
		t.Fatalf("the breaker is %+v, and ejected %v", got, r.ejected)
	}
	from(3, breaker.Failure)
	r.want(breaker.Open)
}

func TestAPinDoesNotReviveALongForgivenBackoff(t *testing.T) {
	r := newRig(t, nil)
	r.calls(20, breaker.Failure)
	r.sitOut()
	r.calls(2, breaker.Success)
	r.now += time.Hour
	r.PinOpen(r.now)
	r.Unpin(r.now)
	r.calls(2, breaker.Failure)
	r.wantOpenFor(30 * time.Second)
}
