package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"text/tabwriter"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/test/app"
)

// So many customers look up stock, and as many check out, at a steady pace whatever became of those before them.
const (
	customers = 120
	arrival   = 50 * time.Millisecond
	patience  = 2 * time.Second
)

// rush is what was measured while payments hung.
type rush struct {
	stock, checkout app.Tally
	paymentsHits    int
}

func (d *demo) cascadeStory(ctx context.Context) error {
	var without, with rush
	return steps(ctx,
		say("== A cascade =="),
		say(fmt.Sprintf("Orders has %d workers. A stock look-up calls inventory; a checkout calls inventory and payments.\n"+
			"Payments hangs. Customers make %d requests of each kind in %s, and give up after %s.", workers, customers, customers*arrival, patience)),
		say("1. Without a policy."),
		d.kubectl("delete", "-f", sample), d.AwaitNoPolicy, d.measure(&without),
		say("2. With the policy, which also allows payments 1 second and 4 workers."),
		d.applyPolicy, d.measure(&with),
		d.await(v1alpha1.StateOpen), d.kubectl("get", "circuitbreakers"),
		func(context.Context) error { return compare(without, with) },
		say("Without the policy every worker ends up waiting for payments, and orders stops answering.\nWith it, only checkouts fail, and at once."),
	)
}

func (d *demo) measure(r *rush) step {
	return func(ctx context.Context) error {
		d.payments.Set(app.Fault{Hang: true})
		defer d.payments.Set(app.Fault{})
		service := d.startOrders(ctx)
		defer service.close()
		var group errgroup.Group
		for path, tally := range map[string]*app.Tally{"/stock": &r.stock, "/checkout": &r.checkout} {
			// The long pause keeps each worker to one call.
			load := app.Load{Address: service.Listener.Addr().String(), Method: http.MethodGet, Path: path,
				Calls: customers, Workers: customers, Stagger: arrival, Pause: time.Hour, Timeout: patience}
			group.Go(func() (err error) {
				*tally, err = load.Do(ctx)
				return err
			})
		}
		err := group.Wait()
		r.paymentsHits = d.payments.TakeHits()
		return errors.Join(err, ctx.Err())
	}
}

func compare(without, with rush) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "\n  \tWITHOUT A POLICY\tWITH THE POLICY")
	row := func(name string, cell func(rush) string) {
		fmt.Fprintf(table, "  %s\t%s\t%s\n", name, cell(without), cell(with))
	}
	row("Stock look-ups that succeeded", func(r rush) string { return fmt.Sprint(r.stockPercent(), "%") })
	row("Checkouts told to try later", func(r rush) string { return fmt.Sprint(100*r.checkout.Outcomes["503"]/customers, "%") })
	row("Customers who gave up", func(r rush) string { return fmt.Sprint(r.gaveUpPercent(), "%") })
	for _, p := range []int{50, 90} {
		row(fmt.Sprint("Customers' wait, p", p), func(r rush) string { return percentile(slices.Concat(r.stock.Latencies, r.checkout.Latencies), p) })
	}
	row("Calls that reached payments", func(r rush) string { return fmt.Sprint(r.paymentsHits) })
	switch err := table.Flush(); {
	case without.stockPercent() > 25:
		return errors.New("orders kept answering without a policy")
	case with.stockPercent() < 99 || with.gaveUpPercent() > 1:
		return errors.New("orders did not keep answering with the policy")
	default:
		return err
	}
}

func (r rush) stockPercent() int { return 100 * r.stock.Outcomes[app.OK] / customers }

func (r rush) gaveUpPercent() int {
	return 100 * (r.stock.Outcomes[app.GaveUp] + r.checkout.Outcomes[app.GaveUp]) / (2 * customers)
}
