// Benchcontrol measures the control plane: the real manager and a real API server, each in its own process, and
// real agents in this one. docs/failure-modes.md explains the rows.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	ctrl "sigs.k8s.io/controller-runtime"
)

type part struct {
	name string
	run  func(*bench, context.Context) error
}

var parts = []part{
	{"latency", (*bench).latency},
	{"writes", (*bench).writes},
	{"fleet", (*bench).fleet},
	{"scale", (*bench).scale},
}

func main() {
	b := &bench{}
	flag.StringVar(&b.program, "manager", "bin/manager", "`path` of the manager")
	flag.StringVar(&b.sizes, "sizes", "500x100,500x1000,5000x100,5000x1000", "the scale part's `sidecars x policies`")
	only := flag.String("parts", "latency,writes,fleet,scale", "comma-separated `names` of the parts to run")
	flag.Parse()
	ctrl.SetLogger(logr.Discard())
	if err := run(b, strings.Split(*only, ",")); err != nil {
		log.Fatal(err)
	}
}

func run(b *bench, names []string) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := b.start(ctx); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.cluster.Stop()) }()
	for _, name := range names {
		i := slices.IndexFunc(parts, func(p part) bool { return p.name == name })
		if i < 0 {
			return fmt.Errorf("there is no part %q", name)
		}
		if err := parts[i].run(b, ctx); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func median(samples []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(samples))[len(samples)/2]
}

func milliseconds(d time.Duration) float64 {
	return float64(d) / float64(time.Millisecond)
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "MISSED"
}

// pause is false if ctx ends first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// patience bounds every wait.
const patience = 3 * time.Minute

func await(ctx context.Context, what string, done func() bool) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for !done() {
		if !pause(ctx, 100*time.Millisecond) {
			return fmt.Errorf("waiting for %s: %w", what, ctx.Err())
		}
	}
	return nil
}
