//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

const (
	warmUp = 300 * time.Millisecond
	// allocationLimit leaves room for what a turn allocates however many requests it has: its connections, a scrape
	// and the reports to the manager. The runtime also counts in batches, so a reading is off by some thousands.
	allocationLimit = 0.05
)

// contenders returns the row's proxies that the flags select.
func (r *row) contenders(o options) []string {
	names := slices.Clone(r.proxies)
	if len(o.proxies) > 0 {
		names = slices.DeleteFunc(names, func(name string) bool { return !slices.Contains(o.proxies, name) })
	}
	if o.baseline != "" && len(names) > 0 {
		names = append(names, baseline)
	}
	return names
}

func (r *row) run(ctx context.Context, l *lab) ([]line, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var proxies []*proxy
	for _, name := range r.contenders(l.options) {
		p, err := l.startProxy(ctx, name, r)
		if err != nil {
			return nil, fmt.Errorf("starting %s: %w", name, err)
		}
		defer p.stop()
		proxies = append(proxies, p)
	}
	switch {
	case len(proxies) == 0 && len(r.proxies) > 0:
		return nil, nil
	case r.measure != nil:
		return r.measure(ctx, l, r, proxies)
	default:
		return measureCPU(ctx, l, r, proxies)
	}
}

// hold keeps one proxy busy, and prints its cost as it goes.
func (r *row) hold(ctx context.Context, l *lab) error {
	names := r.contenders(l.options)
	if len(names) == 0 {
		return fmt.Errorf("row %s has no proxy to hold", r.name)
	}
	p, err := l.startProxy(ctx, names[0], r)
	if err != nil {
		return err
	}
	defer p.stop()
	fmt.Printf("%s has pid %d: perf record -g -p %[2]d -- sleep 5\n", p.name, p.pid())
	for {
		c, err := p.turn(ctx, l, 5*time.Second)
		if ctx.Err() != nil {
			return nil // being interrupted is how it ends
		}
		if err != nil {
			return err
		}
		fmt.Printf("%.2f µs and %.3f allocations a request\n", c.microseconds, c.allocations)
	}
}

// inTurns calls turn for each proxy in each round, with the capture rules leading to it. Each round starts with
// another proxy, so that none always follows the same one.
func (l *lab) inTurns(ctx context.Context, proxies []*proxy, rounds int, turn func(*proxy) error) error {
	for round := range rounds {
		for i := range proxies {
			p := proxies[(round+i)%len(proxies)]
			if err := l.steer(ctx, p.port); err != nil {
				return err
			}
			if err := turn(p); err != nil {
				return fmt.Errorf("%s: %w", p.name, err)
			}
		}
	}
	return nil
}

func measureCPU(ctx context.Context, l *lab, r *row, proxies []*proxy) ([]line, error) {
	err := l.inTurns(ctx, proxies, 1, func(p *proxy) error {
		_, err := p.turn(ctx, l, warmUp)
		return err
	})
	if err != nil {
		return nil, err
	}
	cpu := newLine(r.title, "µs", proxies, r.targets...)
	err = l.inTurns(ctx, proxies, l.rounds, func(p *proxy) error {
		c, err := p.turn(ctx, l, l.duration)
		cpu.add(p.name, c.microseconds)
		return err
	})
	return []line{cpu}, err
}

// measureCPUAndAllocations counts allocations in one long turn, in which those for connections weigh little.
func measureCPUAndAllocations(ctx context.Context, l *lab, r *row, proxies []*proxy) ([]line, error) {
	lines, err := measureCPU(ctx, l, r, proxies)
	if err != nil || proxies[0].admin == "" {
		return lines, err
	}
	allocations := newLine(r.title+": allocations a request", "", proxies[:1], target{limit: allocationLimit})
	err = l.inTurns(ctx, proxies[:1], 1, func(p *proxy) error {
		c, err := p.turn(ctx, l, time.Duration(2*l.rounds)*l.duration)
		allocations.add(p.name, c.allocations)
		return err
	})
	return append(lines, allocations), err
}

// cost is for one request.
type cost struct{ microseconds, allocations float64 }

// turn runs the row's load, and makes sure that the proxy did the work.
func (p *proxy) turn(ctx context.Context, l *lab, d time.Duration) (cost, error) {
	before, errBefore := p.counters(ctx)
	start, errStart := p.cpu()
	answers, errLoad := p.row.load.run(ctx, l, p.address(), d)
	end, errEnd := p.cpu()
	after, errAfter := p.counters(ctx)
	if err := errors.Join(errBefore, errStart, errLoad, errEnd, errAfter); err != nil {
		return cost{}, err
	}
	if err := errors.Join(p.counted(after.calls-before.calls, answers), p.row.load.check(ctx, l, p.address())); err != nil {
		return cost{}, err
	}
	return cost{microseconds(end-start) / answers, (after.allocations - before.allocations) / answers}, nil
}

// counted fails if a sidecar let calls pass outside its policy. Under TCP a call is a connection.
func (p *proxy) counted(calls, answers float64) error {
	if p.row.protocol == protocolTCP {
		answers = 1
	}
	if p.admin != "" && calls < answers {
		return fmt.Errorf("the policy counted %.0f calls, and the load at least %.0f", calls, answers)
	}
	return nil
}

func microseconds(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

// measureLatency subtracts the same percentile of calls straight to the backend. It times the calls itself, because
// wrk rounds to microseconds and pads its histogram.
func measureLatency(ctx context.Context, l *lab, r *row, proxies []*proxy) ([]line, error) {
	direct, err := roundTrips(ctx, l, r.backend.String())
	if err != nil {
		return nil, err
	}
	p50 := newLine(r.title+": added latency, p50", "µs", proxies, r.targets...)
	p99 := newLine(r.title+": added latency, p99", "µs", proxies, r.targets...)
	err = l.inTurns(ctx, proxies, l.rounds, func(p *proxy) error {
		before, errBefore := p.counters(ctx)
		times, errLoad := roundTrips(ctx, l, p.address())
		after, errAfter := p.counters(ctx)
		if err := errors.Join(errBefore, errLoad, errAfter); err != nil {
			return err
		}
		p50.add(p.name, quantile(times, 0.5)-quantile(direct, 0.5))
		p99.add(p.name, quantile(times, 0.99)-quantile(direct, 0.99))
		return p.counted(after.calls-before.calls, float64(len(times)))
	})
	return []line{p50, p99}, err
}

func roundTrips(ctx context.Context, l *lab, address string) (times []float64, err error) {
	c, err := small.dial(ctx, l, address)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	for end := time.Now().Add(l.duration); time.Now().Before(end); {
		start := time.Now()
		if err := c.expect(small.requests[0], small.want); err != nil {
			return nil, err
		}
		times = append(times, microseconds(time.Since(start)))
	}
	return times, nil
}
