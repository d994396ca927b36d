package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fusebox-dev/fusebox/internal/agent"
	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/sidecar"
	"github.com/fusebox-dev/fusebox/test/app"
	"github.com/fusebox-dev/fusebox/test/policytest"
)

// The fleet part runs the default policy ten times as fast as life.
const (
	fleetCallers = 100
	window       = 6 * time.Second
	longestOpen  = 30 * time.Second
	scaledSpec   = "window: {duration: 6s}\nbackoff: {initial: 3s, max: 30s, resetAfter: 6s}\n"
	unprotected  = "no breaker"
	// healthyFor outlasts a new leader's caution.
	healthyFor = 3 * window
)

// A lane is one Service that every caller calls. All lanes suffer the same outage at the same time.
type lane struct {
	load, protection string
	between          time.Duration
	spec             string

	name, address string
	backend       *app.Backend
	runs          []*app.Run

	reached, probes int
	back            time.Duration // from the end of the outage until nine callers in ten have had a good answer
}

func newLanes() (lanes []*lane) {
	for _, load := range []lane{{load: "quiet", between: time.Second}, {load: "busy", between: 200 * time.Millisecond}} {
		for _, p := range [][2]string{{unprotected, "override: {state: Bypass}"}, {"in each pod", ""}, {"fleet", "fleet: {}"}} {
			lanes = append(lanes, &lane{load: load.load, between: load.between, protection: p[0], spec: scaledSpec + p[1], name: fmt.Sprint("lane-", len(lanes))})
		}
	}
	return lanes
}

func (b *bench) fleet(ctx context.Context) (err error) {
	if err := b.populate(ctx, fleetCallers, 0); err != nil {
		return err
	}
	lanes := newLanes()
	defer func() {
		for _, l := range lanes {
			err = errors.Join(err, b.closeLane(ctx, l))
		}
	}()
	for _, l := range lanes {
		if err := b.openLane(ctx, l); err != nil {
			return err
		}
	}
	leader, err := b.startLeader(ctx)
	if err != nil {
		return err
	}
	defer leader.kill()
	sidecars, stop, err := b.startSidecars(ctx, leader.streamAddress)
	defer stop()
	if err != nil {
		return err
	}
	for _, l := range lanes {
		if err := l.call(sidecars); err != nil {
			return err
		}
	}

	pause(ctx, healthyFor-steadyFor)
	before, errBefore := leader.apiWrites(ctx)
	pause(ctx, steadyFor)
	after, errAfter := leader.apiWrites(ctx)
	if err := errors.Join(errBefore, errAfter, outage(ctx, lanes, sidecars)); err != nil {
		return err
	}
	printLanes(lanes)
	fmt.Printf("  %-50s %6.0f        %s\n", fmt.Sprintf("healthy traffic for %v: writes (0)", steadyFor), after-before, verdict(after == before))
	printFleetCost()
	return nil
}

func (b *bench) openLane(ctx context.Context, l *lane) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	port := listener.Addr().(*net.TCPAddr).Port
	l.backend, l.address = app.Serve(l.name, app.HTTP, listener), fmt.Sprintf("%s:%d", l.name, port)
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: l.name}, Spec: corev1.ServiceSpec{
		Type: corev1.ServiceTypeExternalName, ExternalName: "localhost", Ports: []corev1.ServicePort{{Port: int32(port)}},
	}}
	if l.protection == unprotected { // a bypassed Service's name means nothing to the sidecar
		l.address = listener.Addr().String()
	}
	return errors.Join(b.cluster.Client.Create(ctx, service), policytest.Apply(ctx, b.cluster.Client, policytest.Named(namespace, l.name), l.spec))
}

func (b *bench) closeLane(ctx context.Context, l *lane) error {
	if l.backend == nil {
		return nil
	}
	for _, run := range l.runs {
		run.Stop()
	}
	l.backend.Stop()
	return b.cluster.Client.Delete(ctx, policytest.Named(namespace, l.name))
}

// startSidecars runs whole sidecars, as explicit proxies. Call stop even after an error.
func (b *bench) startSidecars(ctx context.Context, manager string) (sidecars []*sidecar.Sidecar, stop func(), err error) {
	ctx, cancel := context.WithCancel(ctx)
	var agents sync.WaitGroup
	stop = func() {
		cancel()
		agents.Wait()
		for _, s := range sidecars {
			s.Stop()
		}
	}
	ca, err := b.cluster.CA(ctx)
	if err != nil {
		return nil, stop, err
	}
	uncaptured := func(int, bool) (netip.AddrPort, error) { return netip.AddrPort{}, errors.ErrUnsupported }
	for _, token := range b.tokens[:fleetCallers] {
		s, err := sidecar.Start(sidecar.Options{Locate: uncaptured})
		if err != nil {
			return sidecars, stop, err
		}
		sidecars = append(sidecars, s)
		opts := agent.Options{Manager: manager, CA: ca, TokenFile: token, Capturing: true, Log: slog.New(slog.DiscardHandler)}
		agents.Go(func() { _ = agent.Run(ctx, opts, s) }) // a bad CA shows as a wait that runs out
	}
	return sidecars, stop, await(ctx, "first config", func() bool {
		return !slices.ContainsFunc(sidecars, func(s *sidecar.Sidecar) bool { return !s.Snapshot().Connected })
	})
}

// call starts the callers evenly over one pause.
func (l *lane) call(sidecars []*sidecar.Sidecar) error {
	for _, s := range sidecars {
		run, err := app.Load{Address: l.address, Proxy: s.Addr.String(), Pause: l.between}.Start()
		if err != nil {
			return err
		}
		l.runs = append(l.runs, run)
		time.Sleep(l.between / fleetCallers)
	}
	return nil
}

func outage(ctx context.Context, lanes []*lane, sidecars []*sidecar.Sidecar) error {
	for _, l := range lanes {
		if l.served() < fleetCallers {
			return fmt.Errorf("%s does not work even before the outage: %v", l.name, l.runs[0].Tally().Outcomes)
		}
		l.backend.Set(app.Fault{Status: 500})
		l.backend.TakeHits()
	}
	pause(ctx, 10*window)
	for _, l := range lanes {
		l.probes = l.countProbes(sidecars)
	}
	for _, l := range lanes {
		l.reached = l.backend.TakeHits()
		l.backend.Set(app.Fault{})
	}
	healed := time.Now()
	return await(ctx, "traffic to come back", func() bool {
		for _, l := range lanes {
			if l.back == 0 && l.served() >= fleetCallers*9/10 {
				l.back = time.Since(healed)
			}
		}
		return !slices.ContainsFunc(lanes, func(l *lane) bool { return l.back == 0 })
	})
}

// served counts the callers whose latest call got a good answer.
func (l *lane) served() (n int) {
	for _, run := range l.runs {
		if streaks := run.Tally().Streaks; len(streaks) > 0 && streaks[len(streaks)-1].Outcome == app.OK {
			n++
		}
	}
	return n
}

func (l *lane) countProbes(sidecars []*sidecar.Sidecar) (n int) {
	for _, s := range sidecars {
		for _, policy := range s.Snapshot().Policies {
			if policy.Key == namespace+"/"+l.name {
				n += int(policy.Routes[0].Probes[breaker.Failure])
			}
		}
	}
	return n
}

func printLanes(lanes []*lane) {
	fmt.Printf("\nAn outage of ten windows (%v) with %d callers, at ten times the default pace\n", 10*window, fleetCallers)
	fmt.Printf("  %-22s %18s %8s %14s\n", "", "calls that reach it", "probes", "traffic back")
	for _, l := range lanes {
		fmt.Printf("  %-22s %19d %8d %12.1f s\n", l.load+", "+l.protection, l.reached, l.probes, l.back.Seconds())
	}
	quietAlone, quietFleet, busyAlone, busyFleet := lanes[1], lanes[2], lanes[4], lanes[5]
	ratio := func(what string, got, limit float64) {
		fmt.Printf("  %-50s %6.3f        %s\n", fmt.Sprintf("%s (%g)", what, limit), got, verdict(got <= limit))
	}
	ratio("quiet: calls, fleet / in each pod", float64(quietFleet.reached)/float64(quietAlone.reached), 0.1)
	ratio("busy: probes, fleet / in each pod", float64(busyFleet.probes)/float64(busyAlone.probes), 0.1)
	ratio("fleet: traffic back / open time", float64(max(quietFleet.back, busyFleet.back))/float64(longestOpen), 1)
}
