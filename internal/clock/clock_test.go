package clock_test

import (
	"flag"
	"maps"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/fusebox-dev/fusebox/internal/clock"
)

func TestEachTimerRingsOnceAtItsLatestSetting(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var c clock.Clock
		var timers [8]clock.Timer
		due, rang := map[int]time.Duration{}, map[int]time.Duration{}
		anyTimer, anySpan := rapid.IntRange(0, len(timers)-1), rapid.Int64Range(0, 100)
		t.Repeat(map[string]func(*rapid.T){
			"start": func(t *rapid.T) {
				i := anyTimer.Draw(t, "timer")
				due[i] = c.Now() + time.Duration(anySpan.Draw(t, "in"))
				c.Start(&timers[i], due[i], clock.Func(func() {
					if _, twice := rang[i]; twice {
						t.Fatalf("timer %d rang twice", i)
					}
					rang[i] = c.Now()
				}))
			},
			"stop": func(t *rapid.T) {
				i := anyTimer.Draw(t, "timer")
				delete(due, i)
				if rapid.Bool().Draw(t, "with Never") {
					c.Start(&timers[i], clock.Never, nil)
				} else {
					c.Stop(&timers[i])
				}
			},
			"advance": func(t *rapid.T) {
				c.Advance(time.Duration(anySpan.Draw(t, "by")))
				want := maps.Clone(due)
				maps.DeleteFunc(want, func(_ int, at time.Duration) bool { return at > c.Now() })
				maps.DeleteFunc(due, func(_ int, at time.Duration) bool { return at <= c.Now() })
				if !maps.Equal(rang, want) {
					t.Fatalf("rang %v, want %v", rang, want)
				}
				clear(rang)
			},
			"": func(t *rapid.T) {
				if idle := c.Next() == clock.Never; idle != (len(due) == 0) {
					t.Fatalf("Next is %v with %v due", c.Next(), due)
				}
			},
		})
	})
}

func TestCalendarTimeIsSteadyUntilTheCalendarJumps(t *testing.T) {
	start := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	wall := start
	c := clock.Clock{Wall: func() time.Time { return wall }}
	check := func(want time.Time) {
		t.Helper()
		if got := c.Time(time.Minute); !got.Equal(want) {
			t.Fatalf("minute 1 is %v, want %v", got, want)
		}
	}
	check(start.Add(time.Minute))

	c.Advance(time.Second)
	wall = wall.Add(time.Second + 3*time.Millisecond)
	check(start.Add(time.Minute))

	wall = start.Add(time.Hour + time.Second)
	check(start.Add(time.Hour + time.Minute))
}

// TestMain seeds the property tests. -rapid.seed=0 draws a new seed.
func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	m.Run()
}
