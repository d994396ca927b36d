// Package breaker_test times one successful call through Fusebox's breaker and through two libraries.
// Each opens at half of at least 20 calls in a rolling minute.
package breaker_test

import (
	"sync"
	"testing"
	"time"

	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/sony/gobreaker/v2"

	"github.com/fusebox-dev/fusebox/internal/breaker"
)

// A call is admitted and recorded as a success. It reports whether it was admitted.
type call func() bool

func BenchmarkCall(b *testing.B) {
	for _, library := range []struct {
		name string
		new  func() call
	}{{"fusebox", newFusebox}, {"failsafe-go", newFailsafe}, {"gobreaker", newGobreaker}} {
		b.Run(library.name, func(b *testing.B) {
			call := library.new()
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					if !call() {
						b.Error("a call was rejected")
						return
					}
				}
			})
		})
	}
}

// BenchmarkAlone runs the breaker as the sidecar does: on one thread, without a lock.
func BenchmarkAlone(b *testing.B) {
	b.Run("fusebox-unlocked", func(b *testing.B) {
		var now time.Duration
		origin, circuit := time.Now(), breaker.New(0, config, owner{})
		for b.Loop() {
			ticket, admitted := circuit.Admit(now)
			if !admitted {
				b.Fatal("a call was rejected")
			}
			now = time.Since(origin)
			circuit.Record(now, &ticket, success)
		}
	})
}

var (
	config  = breaker.Config{Window: breaker.Shape{Duration: time.Minute}, FailureRatePercent: 50, MinimumCalls: 20}
	success = breaker.Result{Outcome: breaker.Success, Source: 1}
)

// newFusebox adds the lock that the libraries have, and that the sidecar's single event loop does without.
// Like that loop, it reads the clock once and admits by the last reading.
func newFusebox() call {
	var (
		mu  sync.Mutex
		now time.Duration
	)
	origin := time.Now()
	b := breaker.New(0, config, owner{})
	return func() bool {
		mu.Lock()
		ticket, admitted := b.Admit(now)
		mu.Unlock()

		end := time.Since(origin)
		mu.Lock()
		now = max(now, end)
		b.Record(now, &ticket, success)
		mu.Unlock()
		return admitted
	}
}

type owner struct{}

func (owner) Random() float64           { return 0 }
func (owner) Changed(breaker.State)     {}
func (owner) Eject(breaker.Source) bool { return false }

func newFailsafe() call {
	b := circuitbreaker.NewBuilder[struct{}]().WithFailureRateThreshold(0.5, 20, time.Minute).Build()
	return func() bool {
		admitted := b.TryAcquirePermit()
		b.RecordSuccess()
		return admitted
	}
}

func newGobreaker() call {
	b := gobreaker.NewCircuitBreaker[struct{}](gobreaker.Settings{
		Interval: time.Minute, BucketPeriod: time.Second,
		ReadyToTrip: func(c gobreaker.Counts) bool { return c.Requests >= 20 && 2*c.TotalFailures >= c.Requests },
	})
	return func() bool {
		_, err := b.Execute(func() (struct{}, error) { return struct{}{}, nil })
		return err == nil
	}
}
