// Demo shows a breaker open and recover, and then a cascading failure with and without one. It runs a real API
// server, manager and sidecar on loopback, and fails unless the story happens as told.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/test/app"
	"github.com/fusebox-dev/fusebox/test/local"
)

const (
	sample = "config/samples/demo.yaml"
	policy = "payments"
)

type demo struct {
	*local.Stack
	payments, inventory local.Service
}

func main() {
	keep := flag.Bool("keep", false, "stay up afterwards, to play with")
	flag.Parse()
	ctx := local.Context()
	if err := run(ctx, *keep); err != nil {
		if ctx.Err() != nil {
			err = errors.New("interrupted")
		}
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, keep bool) (err error) {
	fmt.Println("Starting kube-apiserver, etcd, the manager, and a sidecar for the pod \"orders\".")
	var d demo
	if d.Stack, err = local.Start(ctx, "orders"); err != nil {
		return err
	}
	defer d.Stop()
	if d.payments, err = d.Serve(ctx, "payments", app.HTTP); err != nil {
		return err
	}
	if d.inventory, err = d.Serve(ctx, "inventory", app.HTTP); err != nil {
		return err
	}
	if err := steps(ctx, d.breakerStory, d.cascadeStory); err != nil {
		return fmt.Errorf("%w\nThe manager's and the sidecar's logs:\n%s", err, d.Logs())
	}
	if keep {
		return d.playground(ctx)
	}
	fmt.Println("\nTo keep it all running and try it yourself: make demo KEEP=1")
	return nil
}

// step is one beat of a story.
type step func(context.Context) error

func steps(ctx context.Context, list ...step) error {
	for _, step := range list {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func say(text string) step {
	return func(context.Context) error {
		_, err := fmt.Println("\n" + text)
		return err
	}
}

// kubectl shows a command and its output.
func (d *demo) kubectl(args ...string) step {
	return func(ctx context.Context) error {
		output, err := d.Kubectl(ctx, args...)
		fmt.Println("  $ kubectl", strings.Join(args, " "))
		for line := range strings.Lines(output) {
			fmt.Print("  ", line)
		}
		return err
	}
}

func (d *demo) await(state v1alpha1.State) step {
	return func(ctx context.Context) error { return d.Await(ctx, policy, state, 1) }
}

func (d *demo) applyPolicy(ctx context.Context) error {
	if err := d.kubectl("apply", "-f", sample)(ctx); err != nil {
		return err
	}
	return d.Await(ctx, policy, v1alpha1.StateClosed, 0)
}

func (d *demo) paymentsGets(fault app.Fault) step {
	return func(context.Context) error {
		d.payments.Set(fault)
		return nil
	}
}
