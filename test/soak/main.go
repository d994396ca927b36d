// Soak puts the real sidecar through mixed protocols, faults, reloads and manager restarts, and fails unless its
// memory, goroutines and descriptors end flat, and no call to a healthy backend was lost.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"github.com/fusebox-dev/fusebox/test/local"
)

// minRounds gives each quarter of the run two samples.
const minRounds = 8

func main() {
	duration := flag.Duration("duration", 10*time.Minute, "how long to run; it takes 8 rounds of some 6 s at least")
	pause := flag.Duration("pause", 50*time.Millisecond, "how long each caller waits between calls")
	seed := flag.Uint64("seed", 1, "chooses the faults and the policies")
	flag.Parse()
	ctx := local.Context()
	if err := run(ctx, *duration, &storm{pause: *pause, random: rand.New(rand.NewPCG(*seed, 0))}); err != nil {
		fmt.Fprintln(os.Stderr, "soak:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, duration time.Duration, s *storm) (err error) {
	if s.Stack, err = local.Start(ctx, "soak"); err != nil {
		return err
	}
	defer s.Stop()
	if err := s.begin(ctx); err != nil {
		return err
	}
	var samples []sample
	fmt.Printf("%8s %9s%s\n", "TIME", "CALLS", heading())
	for began := time.Now(); err == nil && (time.Since(began) < duration || len(samples) < minRounds); {
		var at sample
		if err = s.round(ctx); err == nil {
			at, err = takeSample(ctx, s.Stack)
			samples = append(samples, at)
			fmt.Printf("%8s %9d%s\n", time.Since(began).Round(time.Second), s.outcomes.Total(), at)
		}
	}
	if ctx.Err() != nil {
		return errors.New("interrupted")
	}
	if err = errors.Join(err, s.end()); err != nil {
		return fmt.Errorf("%w\n%s", err, s.Logs())
	}
	return judge(os.Stdout, samples)
}
