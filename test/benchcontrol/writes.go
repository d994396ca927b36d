package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
)

const (
	// steadyFor outlasts the 10 s after which a failure rate may be written.
	steadyFor   = 12 * time.Second
	flappingFor = 10 * time.Second
	flapGap     = 300 * time.Millisecond
	maxStatus   = 16 << 10
)

func (b *bench) writes(ctx context.Context) error {
	return b.small(ctx, func(ctx context.Context, leader *replica, c *crowd) error {
		fmt.Printf("\nAPI writes with %d sidecars that each call %d Services\n", len(c.sidecars), len(b.policies))
		return errors.Join(b.steady(ctx, leader, c), b.flapping(ctx, c))
	})
}

// apiWrites counts all of the manager's requests that are neither reads nor the renewals (PUT) of its lease.
func (r *replica) apiWrites(ctx context.Context) (n float64, err error) {
	values, err := r.metrics(ctx)
	for series, value := range values {
		if strings.HasPrefix(series, "rest_client_requests_total{") && !strings.Contains(series, `"GET"`) && !strings.Contains(series, `"PUT"`) {
			n += value
		}
	}
	if err == nil && n == 0 {
		err = errors.New("the manager's metrics show no write at all, so they cannot be trusted")
	}
	return n, err
}

func (b *bench) steady(ctx context.Context, leader *replica, c *crowd) error {
	before, errBefore := leader.apiWrites(ctx)
	for second := range uint32(steadyFor / time.Second) {
		reports := b.reports(closed, 10+second%3, 100+second)
		for _, sidecar := range c.sidecars {
			sidecar.Count(reports...)
		}
		pause(ctx, time.Second)
	}
	after, errAfter := leader.apiWrites(ctx)
	fmt.Printf("  %-50s %6.0f        %s\n", fmt.Sprintf("steady traffic for %v: writes (0)", steadyFor), after-before, verdict(after == before))
	return errors.Join(errBefore, errAfter)
}

func (b *bench) flapping(ctx context.Context, c *crowd) error {
	var (
		mu      sync.Mutex
		writes  = map[string][]time.Time{}
		largest int
	)
	err := b.watch(ctx, func(policy *v1alpha1.CircuitBreakerPolicy) {
		mu.Lock()
		defer mu.Unlock()
		encoded, _ := json.Marshal(policy.Status)
		writes[policy.Name], largest = append(writes[policy.Name], time.Now()), max(largest, len(encoded))
	})
	if err != nil {
		return err
	}
	for round := range int(flappingFor / flapGap) {
		for i, sidecar := range c.sidecars {
			if round%2 == 0 && i != round {
				sidecar.Change(b.reports(open, 60, 100)...)
			} else {
				sidecar.Change(b.reports(closed, 0, 10)...)
			}
		}
		pause(ctx, flapGap)
	}
	mu.Lock()
	defer mu.Unlock()
	var rate float64
	for _, moments := range writes {
		moments = moments[1:] // the watch's first event is no write
		if len(moments) < 2 {
			return errors.New("a flapping policy's status was not written")
		}
		rate = max(rate, float64(len(moments)-1)/moments[len(moments)-1].Sub(moments[0]).Seconds())
	}
	fmt.Printf("  %-50s %6.2f /s     %s\n", "all flapping: status writes, busiest policy (1/s)", rate, verdict(rate <= 1))
	fmt.Printf("  %-50s %6d bytes  %s\n", "all flapping: largest status (16 KiB)", largest, verdict(largest < maxStatus))
	return nil
}
