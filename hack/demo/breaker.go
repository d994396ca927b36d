package main

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/test/app"
)

var meanings = map[app.Outcome]string{
	app.OK:     "200 from payments",
	"500":      "500 from payments",
	"503 open": "503 from the sidecar (Fusebox-Reason: open)",
}

func (d *demo) breakerStory(ctx context.Context) error {
	get := d.kubectl("get", "circuitbreakers")
	return steps(ctx,
		say("== A breaker opens and recovers =="),
		say("1. Apply a policy: open when half of at least 10 calls fail, and probe after 5 seconds."),
		d.applyPolicy, d.calls(app.Outcomes{app.OK: 5}, 5), d.await(v1alpha1.StateClosed), get,

		say("2. Payments breaks. The fifth failure opens the breaker, and later calls never leave the pod."),
		d.paymentsGets(app.Fault{Status: http.StatusInternalServerError}),
		d.calls(app.Outcomes{"500": 5, "503 open": 95}, 5), d.await(v1alpha1.StateOpen), get,

		say("3. Payments is mended. When the open time is over, the breaker lets probes through."),
		d.paymentsGets(app.Fault{}), d.await(v1alpha1.StateHalfOpen), get,

		say("4. The probes succeed, and traffic is back."),
		d.calls(app.Outcomes{app.OK: 20}, 20), d.await(v1alpha1.StateClosed), get,
		d.kubectl("events"),
	)
}

// calls has orders call payments, shows what both saw, and fails unless that is as wanted.
func (d *demo) calls(want app.Outcomes, wantHits int) step {
	return func(ctx context.Context) error {
		tally, err := app.Load{Address: d.payments.Address, Proxy: d.Proxy, Calls: want.Total()}.Do(ctx)
		if err != nil {
			return err
		}
		hits, latencies := d.payments.TakeHits(), tally.Latencies
		if !maps.Equal(tally.Outcomes, want) || hits != wantHits {
			return fmt.Errorf("orders saw %v and payments %d calls; the story needs %v and %d", tally.Outcomes, hits, want, wantHits)
		}
		for _, streak := range tally.Streaks {
			fmt.Printf("  orders saw   %3d x %s, median %s\n", streak.Calls, meanings[streak.Outcome], percentile(latencies[:streak.Calls], 50))
			latencies = latencies[streak.Calls:]
		}
		fmt.Printf("  payments saw %3d calls\n", hits)
		return nil
	}
}

func percentile(latencies []time.Duration, p int) string {
	sorted := slices.Sorted(slices.Values(latencies))
	return fmt.Sprintf("%.1f ms", sorted[(len(sorted)-1)*p/100].Seconds()*1000)
}
