package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/agent"
	"github.com/fusebox-dev/fusebox/internal/agent/agenttest"
	"github.com/fusebox-dev/fusebox/internal/manager/managertest"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

// replica is a manager process.
type replica struct {
	cmd                           *exec.Cmd
	streamAddress, metricsAddress string
}

// startLeader deletes the last part's lease, which spares the wait for it to run out.
func (b *bench) startLeader(ctx context.Context) (*replica, error) {
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: v1alpha1.ManagerNamespace, Name: v1alpha1.ManagerDeployment}}
	if err := b.cluster.Client.Delete(ctx, lease); client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	return b.startReplica(ctx, func(r *replica) bool { return r.metric(ctx, "fusebox_manager_leader") == 1 })
}

func (b *bench) startFollower(ctx context.Context) (*replica, error) {
	return b.startReplica(ctx, func(*replica) bool { return true })
}

func (b *bench) startReplica(ctx context.Context, ready func(*replica) bool) (*replica, error) {
	addresses, err := managertest.FreeAddresses(ctx, 3)
	if err != nil {
		return nil, err
	}
	r := &replica{streamAddress: addresses[0], metricsAddress: addresses[1]}
	r.cmd = exec.CommandContext(ctx, b.program, "--kubeconfig", b.cluster.ManagerKubeconfig, "--log-level=error", "--webhook-address=0",
		"--namespace", v1alpha1.ManagerNamespace, "--advertise-address=127.0.0.1",
		"--stream-address", addresses[0], "--metrics-address", addresses[1], "--health-address", addresses[2])
	r.cmd.Stderr = os.Stderr
	if err := r.cmd.Start(); err != nil {
		return nil, err
	}
	err = await(ctx, "the manager", func() bool {
		_, err := managertest.Get(ctx, addresses[2], "/readyz")
		return err == nil && ready(r)
	})
	if err != nil {
		r.kill()
	}
	return r, err
}

// kill gives the manager no chance to hand over. Errors only say that it is dead.
func (r *replica) kill() {
	_ = r.cmd.Process.Kill()
	_ = r.cmd.Wait()
}

func (r *replica) metrics(ctx context.Context) (map[string]float64, error) {
	return managertest.Metrics(ctx, r.metricsAddress)
}

// metric is for waiting on: it is 0 while the manager does not answer.
func (r *replica) metric(ctx context.Context, name string) float64 {
	values, _ := r.metrics(ctx)
	return values[name]
}

// startingAtOnce keeps this one process from starving its own agents while they decode their whole config.
const startingAtOnce = 50

// crowd is a set of running agents.
type crowd struct {
	sidecars []*agenttest.Dataplane
	stop     func()
	starting chan struct{}
	// configured counts those that have had their first config.
	configured atomic.Int64
	awaited    atomic.Pointer[arrival]
}

// arrival is the wait for one generation of the first policy.
type arrival struct {
	generation int64
	missing    atomic.Int64
	last       chan time.Time
}

func (b *bench) startCrowd(ctx context.Context, size int, address string) (*crowd, error) {
	ca, err := b.cluster.CA(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	c := &crowd{starting: make(chan struct{}, startingAtOnce), stop: func() { cancel(); running.Wait() }}
	edited := policyKey(b.policies[0])
	for _, token := range b.tokens[:size] {
		select {
		case c.starting <- struct{}{}:
		case <-time.After(patience):
			c.stop()
			return nil, errors.New("sidecars do not get their first config")
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		sidecar := agenttest.New()
		sidecar.OnApply = func(update *wire.Update) { c.applied(update, edited) }
		c.sidecars = append(c.sidecars, sidecar)
		opts := agent.Options{Manager: address, CA: ca, TokenFile: token, Capturing: true, Log: slog.New(slog.DiscardHandler)}
		running.Go(func() { _ = agent.Run(ctx, opts, sidecar) }) // a bad CA shows as a wait that runs out
	}
	if err := await(ctx, "first config", func() bool { return c.configured.Load() == int64(size) }); err != nil {
		c.stop()
		return nil, err
	}
	return c, nil
}

func policyKey(policy *v1alpha1.CircuitBreakerPolicy) string {
	return client.ObjectKeyFromObject(policy).String()
}

func (c *crowd) applied(update *wire.Update, edited string) {
	if update.GetReplace() {
		c.configured.Add(1)
		<-c.starting
		return
	}
	a := c.awaited.Load()
	for _, policy := range update.GetPolicies() {
		if a != nil && policy.GetKey() == edited && policy.GetGeneration() == a.generation && a.missing.Add(-1) == 0 {
			a.last <- time.Now()
		}
	}
}

// losses sums the times that a sidecar lost its manager.
func (c *crowd) losses() (n int) {
	for _, sidecar := range c.sidecars {
		n += sidecar.Losses()
	}
	return n
}

// timeEdit returns when an edit was sent, and when the last sidecar had applied it.
func (b *bench) timeEdit(ctx context.Context, c *crowd) (sent, applied time.Time, err error) {
	a := &arrival{generation: b.policies[0].Generation + 1, last: make(chan time.Time, 1)}
	a.missing.Store(int64(len(c.sidecars)))
	c.awaited.Store(a)
	sent = time.Now()
	if err = b.edit(ctx); err == nil {
		applied, err = receive(ctx, a.last)
	}
	return sent, applied, err
}

func receive(ctx context.Context, moments <-chan time.Time) (time.Time, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	select {
	case moment := <-moments:
		return moment, nil
	case <-ctx.Done():
		return time.Time{}, ctx.Err()
	}
}

// small runs f with one manager, 100 sidecars and 20 policies, all of which every sidecar has called.
func (b *bench) small(ctx context.Context, f func(context.Context, *replica, *crowd) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if err := b.populate(ctx, 100, 20); err != nil {
		return err
	}
	leader, err := b.startLeader(ctx)
	if err != nil {
		return err
	}
	defer leader.kill()
	c, err := b.startCrowd(ctx, 100, leader.streamAddress)
	if err != nil {
		return err
	}
	defer c.stop()
	for _, sidecar := range c.sidecars {
		sidecar.Change(b.reports(closed, 10, 100)...)
	}
	if err := b.awaitStatus(ctx, len(c.sidecars)); err != nil {
		return err
	}
	pause(ctx, time.Second) // until each policy may be written again
	return f(ctx, leader, c)
}

const (
	closed = wire.BreakerState_BREAKER_STATE_CLOSED
	open   = wire.BreakerState_BREAKER_STATE_OPEN
)

// reports returns the same report for every policy.
func (b *bench) reports(state wire.BreakerState, failures, calls uint32) (reports []*wire.PolicyReport) {
	for _, policy := range b.policies {
		reports = append(reports, agenttest.NewReport(policyKey(policy), string(policy.UID), state, failures, calls))
	}
	return reports
}
