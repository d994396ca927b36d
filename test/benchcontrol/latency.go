package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
)

const (
	latencyRounds = 57
	// latencyGap, twice in a round, keeps trips under the limits on reports and on writes.
	latencyGap    = 60 * time.Millisecond
	latencyTarget = 10
)

func (b *bench) latency(ctx context.Context) error {
	return b.small(ctx, func(ctx context.Context, _ *replica, c *crowd) error {
		edits, states, err := b.watchChanges(ctx)
		if err != nil {
			return err
		}
		var bare, config, status []time.Duration
		healthy, tripped := b.reports(closed, 10, 100), b.reports(open, 60, 100)
		reports := slices.Clone(healthy)
		for round := range latencyRounds {
			sent, applied, errEdit := b.timeEdit(ctx, c)
			watched, errWatch := receive(ctx, edits)
			bare, config = append(bare, watched.Sub(sent)), append(config, applied.Sub(sent))
			pause(ctx, latencyGap)

			// The policies after the first take turns to open, or to close again.
			i := 1 + round%(len(b.policies)-1)
			reports = slices.Clone(reports)
			if reports[i] == healthy[i] {
				reports[i] = tripped[i]
			} else {
				reports[i] = healthy[i]
			}
			changed := time.Now()
			c.sidecars[0].Change(reports...)
			written, errStatus := receive(ctx, states)
			if err := errors.Join(errEdit, errWatch, errStatus); err != nil {
				return err
			}
			status = append(status, written.Sub(changed))
			pause(ctx, latencyGap)
		}
		fmt.Printf("\nLatency with %d sidecars, median of %d (target: at most %d times the bare watch)\n", len(c.sidecars), latencyRounds, latencyTarget)
		fmt.Printf("  %-34s %7.2f ms\n", "edit to a bare watch", milliseconds(median(bare)))
		printRatio("edit to the last sidecar", median(config), median(bare))
		printRatio("change of state to its status", median(status), median(bare))
		return nil
	})
}

func printRatio(name string, took, floor time.Duration) {
	ratio := float64(took) / float64(floor)
	fmt.Printf("  %-34s %7.2f ms %5.1fx  %s\n", name, milliseconds(took), ratio, verdict(ratio <= latencyTarget))
}

// watchChanges yields the moments at which a bare watch sees a policy's generation change, and its state.
func (b *bench) watchChanges(ctx context.Context) (edits, states chan time.Time, err error) {
	edits, states = make(chan time.Time, latencyRounds), make(chan time.Time, latencyRounds)
	last := map[string]*v1alpha1.CircuitBreakerPolicy{}
	err = b.watch(ctx, func(policy *v1alpha1.CircuitBreakerPolicy) {
		switch before := last[policy.Name]; {
		case before == nil:
		case before.Generation != policy.Generation:
			edits <- time.Now()
		case before.Status.State != policy.Status.State:
			states <- time.Now()
		}
		last[policy.Name] = policy
	})
	pause(ctx, time.Second) // the watch starts with every policy
	return edits, states, err
}
