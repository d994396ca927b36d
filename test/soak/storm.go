package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/fusebox-dev/fusebox/test/app"
	"github.com/fusebox-dev/fusebox/test/local"
	"github.com/fusebox-dev/fusebox/test/policytest"
)

// A round is so many beats. Each beat brings every Service a new policy, and the troubled ones a new fault.
const (
	beats        = 10
	beat         = 500 * time.Millisecond
	restartEvery = 5 // rounds
)

const quick = "backoff: {initial: 200ms, max: 1s}\nthresholds: {minimumCalls: 5}\n"

// The policies of troubled Services. Their last is the one in force for each sample.
var (
	tcpSpecs  = []string{quick + "mode: DryRun", quick + "override: {state: Open}", quick + "bulkhead: {maxConcurrent: 1}", quick + "window: {calls: 10}"}
	httpSpecs = append([]string{
		quick + "timeouts: {response: 50ms}\nwindow: {duration: 2s}",
		quick + "retry: {maxAttempts: 3, backoff: 5ms, methods: [GET, POST]}\ntimeouts: {response: 100ms}",
		quick + "bulkhead: {maxConcurrent: 2, maxQueued: 2, maxWait: 100ms}\nrecovery: {ramp: 1s}",
		quick + "fallback: {when: RejectedOrFailed, cache: {}, response: {status: 203}, grpcResponse: {code: ABORTED}}",
		quick + "routes: [{name: reports, match: {pathPrefix: /reports}, thresholds: {slowCalls: {longerThan: 20ms}}}]",
	}, tcpSpecs...)
	healthySpecs = []string{"mode: DryRun", "override: {state: Bypass}", "window: {calls: 50}", "bulkhead: {maxConcurrent: 100}", ""}

	faults = []app.Fault{
		{}, {}, {Hang: true}, {Hang: true, Every: 4},
		{Status: http.StatusServiceUnavailable, Code: codes.Unavailable},
		{Status: http.StatusInternalServerError, Code: codes.Internal, Every: 3},
		{Reset: true, Code: codes.Unavailable}, {Reset: true, Every: 5},
	}

	// Every kind of call is made in each protocol that has it.
	kinds = []app.Load{
		{Workers: 2},
		{Workers: 2, Timeout: 300 * time.Millisecond},
		{Padding: 100 << 10},
		{Reconnect: true},
		{Method: http.MethodGet, Path: "/reports/today"},
	}
)

// target is a Service under the storm.
type target struct {
	local.Service
	name     string
	protocol app.Protocol
	healthy  bool
	specs    []string
}

// storm is what happens to the sidecar.
type storm struct {
	*local.Stack
	pause  time.Duration
	random *rand.Rand

	targets []target
	// lasting are calls to the healthy Services, on connections that are open from start to end.
	lasting         []*app.Run
	rounds, reloads int
	outcomes        app.Outcomes
}

func (s *storm) begin(ctx context.Context) (err error) {
	s.outcomes, s.targets = app.Outcomes{}, []target{
		{name: "http", protocol: app.HTTP, specs: httpSpecs},
		{name: "grpc", protocol: app.GRPC, specs: httpSpecs},
		{name: "tcp", protocol: app.TCP, specs: tcpSpecs},
		{name: "healthy-http", protocol: app.HTTP, specs: healthySpecs, healthy: true},
		{name: "healthy-grpc", protocol: app.GRPC, specs: healthySpecs, healthy: true},
	}
	for i := range s.targets {
		t := &s.targets[i]
		if t.Service, err = s.Serve(ctx, t.name, t.protocol); err != nil {
			return err
		}
		if t.healthy {
			run, err := s.start(*t, app.Load{})
			if err != nil {
				return err
			}
			s.lasting = append(s.lasting, run)
		}
	}
	return nil
}

func (s *storm) start(t target, load app.Load) (*app.Run, error) {
	load.Protocol, load.Address, load.Proxy, load.Pause = t.protocol, t.Address, s.Proxy, s.pause
	return load.Start()
}

// round ends with the same policies in force each time, and only the lasting calls going on.
func (s *storm) round(ctx context.Context) error {
	var runs []*app.Run
	for _, t := range s.targets {
		for _, load := range kinds {
			if httpOnly := load.Reconnect || load.Path != ""; t.healthy || httpOnly && t.protocol != app.HTTP {
				continue
			}
			run, err := s.start(t, load)
			if err != nil {
				return err
			}
			runs = append(runs, run)
		}
	}
	err := s.rage(ctx)
	for _, t := range s.targets {
		t.Set(app.Fault{})
		err = errors.Join(err, s.reload(ctx, t, t.specs[len(t.specs)-1]))
	}
	for _, run := range runs {
		for outcome, n := range run.Stop().Outcomes {
			s.outcomes[outcome] += n
		}
	}
	return errors.Join(err, s.AwaitManager(ctx))
}

func (s *storm) rage(ctx context.Context) error {
	if s.rounds++; s.rounds%restartEvery == 0 {
		if err := s.RestartManager(); err != nil {
			return err
		}
	}
	for range beats {
		for _, t := range s.targets {
			if !t.healthy {
				t.Set(faults[s.random.IntN(len(faults))])
			}
			if err := s.reload(ctx, t, t.specs[s.random.IntN(len(t.specs))]); err != nil {
				return err
			}
		}
		if err := app.Sleep(ctx, beat); err != nil {
			return err
		}
	}
	// The policy of "http" is never deleted, because that would free whatever it has leaked.
	return s.Cluster.Client.Delete(ctx, policytest.Named(local.Namespace, s.targets[1+s.random.IntN(len(s.targets)-1)].name))
}

func (s *storm) reload(ctx context.Context, t target, spec string) error {
	s.reloads++
	return policytest.Apply(ctx, s.Cluster.Client, policytest.Named(local.Namespace, t.name), spec)
}

// end fails if a call was lost or garbled, or if the storm missed something that it is meant to cause.
func (s *storm) end() (err error) {
	healthy := 0
	for _, run := range s.lasting {
		tally := run.Stop()
		healthy += tally.Outcomes.Total()
		if len(tally.Outcomes) != 1 || tally.Outcomes[app.OK] == 0 {
			err = errors.Join(err, fmt.Errorf("calls to a healthy backend ended %v: %q", tally.Outcomes, tally.Errors))
		}
	}
	fmt.Printf("\n%d reloads, %d manager restarts, %d calls to healthy backends, and to the others: %v\n", s.reloads, s.rounds/restartEvery, healthy, s.outcomes)
	if n := s.outcomes[app.Garbled]; n > 0 {
		err = errors.Join(err, fmt.Errorf("%d answers were garbled", n))
	}
	for _, outcome := range []app.Outcome{app.OK, app.GaveUp, app.Broken, "503 open", "Unavailable open", "502 reset"} {
		if s.outcomes[outcome] == 0 {
			err = errors.Join(err, fmt.Errorf("no call ended %q", outcome))
		}
	}
	return err
}
