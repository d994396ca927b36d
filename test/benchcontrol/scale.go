package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fusebox-dev/fusebox/internal/agent/agenttest"
)

const (
	churnGap       = 200 * time.Millisecond
	scaleEdits     = 9
	memoryTarget   = 100 // KiB for each sidecar
	failoverTarget = 15 * time.Second
	connected      = "fusebox_manager_sidecars"
	resident       = "process_resident_memory_bytes"
)

// figures is one row of the scale table.
type figures struct {
	sidecars, policies          int
	firstConfig, edit, failover time.Duration
	// idle and loaded are the leader's resident bytes, without and with the sidecars.
	idle, loaded float64
	// dropped counts the times that a sidecar lost a manager that was alive.
	dropped int
}

func (b *bench) scale(ctx context.Context) error {
	fmt.Printf("\nScale, with an endpoint replaced every %v (targets: %d KiB a sidecar, back within %v)\n", churnGap, memoryTarget, failoverTarget)
	fmt.Printf("  %8s %8s %12s %11s %9s %18s %15s %8s\n", "sidecars", "policies", "first config", "edit to all", "leader", "for each sidecar", "failover", "dropped")
	for size := range strings.SplitSeq(b.sizes, ",") {
		var f figures
		if _, err := fmt.Sscanf(size, "%dx%d", &f.sidecars, &f.policies); err != nil || f.sidecars < 1 || f.policies < 1 {
			return fmt.Errorf("%q is not a size such as 500x100", size)
		}
		if err := b.scaleRow(ctx, &f); err != nil {
			return fmt.Errorf("%s: %w", size, err)
		}
		each := (f.loaded - f.idle) / float64(f.sidecars) / (1 << 10)
		fmt.Printf("  %8d %8d %10.1f s %8.0f ms %5.0f MiB %7.0f KiB %-6s %6.1f s %-6s %8d\n", f.sidecars, f.policies, f.firstConfig.Seconds(),
			milliseconds(f.edit), f.loaded/(1<<20), each, verdict(each <= memoryTarget), f.failover.Seconds(), verdict(f.failover <= failoverTarget), f.dropped)
	}
	return nil
}

func (b *bench) scaleRow(ctx context.Context, f *figures) error {
	if err := b.populate(ctx, f.sidecars, f.policies); err != nil {
		return err
	}
	leader, err := b.startLeader(ctx)
	if err != nil {
		return err
	}
	defer leader.kill()
	follower, err := b.startFollower(ctx)
	if err != nil {
		return err
	}
	defer follower.kill()
	if f.idle = leader.metric(ctx, resident); f.idle == 0 {
		return errors.New("the manager does not report its memory")
	}

	// All start at the follower, which is also where the Service leads when the leader has died.
	began := time.Now()
	c, err := b.startCrowd(ctx, f.sidecars, follower.streamAddress)
	if err != nil {
		return err
	}
	defer c.stop()
	f.firstConfig = time.Since(began)
	if err := errors.Join(awaitAll(ctx, leader, c), b.awaitStatus(ctx, 0)); err != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	var churn errgroup.Group
	churn.Go(func() error { return b.churn(ctx) })
	err = b.measure(ctx, f, leader, follower, c)
	stop()
	return errors.Join(err, churn.Wait())
}

func (b *bench) measure(ctx context.Context, f *figures, leader, follower *replica, c *crowd) error {
	losses := c.losses()
	var edits []time.Duration
	for range scaleEdits {
		pause(ctx, 2*churnGap+churnGap/3)
		sent, applied, err := b.timeEdit(ctx, c)
		if err != nil {
			return err
		}
		edits = append(edits, applied.Sub(sent))
	}
	values, err := leader.metrics(ctx)
	if err != nil {
		return err
	}
	f.edit, f.loaded = median(edits), values[resident]

	killed := time.Now()
	leader.kill()
	err = awaitAll(ctx, follower, c)
	f.failover, f.dropped = time.Since(killed), c.losses()-losses-len(c.sidecars)
	return err
}

// awaitAll waits until every sidecar has its config from r. It reads r's metrics rarely, since that is work for r.
func awaitAll(ctx context.Context, r *replica, c *crowd) error {
	return await(ctx, "all sidecars", func() bool {
		if slices.ContainsFunc(c.sidecars, func(s *agenttest.Dataplane) bool { return !s.Connected() }) {
			return false
		}
		return int(r.metric(ctx, connected)) == len(c.sidecars) || !pause(ctx, 2*churnGap)
	})
}

func (b *bench) churn(ctx context.Context) error {
	for ; pause(ctx, churnGap); b.rounds++ {
		slice := endpoints(b.rounds%len(b.policies), b.rounds+1)
		if err := b.cluster.Client.Update(ctx, slice); err != nil && ctx.Err() == nil {
			return err
		}
	}
	return nil
}
