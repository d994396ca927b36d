package loop_test

import (
	"testing"
	"time"

	"github.com/fusebox-dev/fusebox/internal/clock"
)

// The loop waits in one way when calm and in another when busy. No event may be lost in either, or between them.
func TestEventsAndTimersArriveAtEveryPace(t *testing.T) {
	l, listener := serve(t)
	conn := dial(t, listener)
	var distant, near clock.Timer
	rang := make(chan bool, 1)
	l.Do(func() { l.Clock.Start(&distant, l.Clock.Now()+time.Hour, clock.Func(func() {})) })
	for round := range 12 {
		for range []int{1, 2000, 1}[round%3] {
			if err := ping(conn, "hello"); err != nil {
				t.Fatal(err)
			}
		}
		l.Do(func() {
			due := l.Clock.Now() + 60*time.Millisecond
			l.Clock.Start(&near, due, clock.Func(func() { rang <- l.Clock.Now() >= due }))
		})
		select {
		case onTime := <-rang:
			if !onTime {
				t.Fatal("the timer rang early")
			}
		case <-time.After(20 * time.Second):
			t.Fatal("the timer did not ring")
		}
	}
}
