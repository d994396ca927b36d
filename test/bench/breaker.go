//go:build linux

package main

import (
	"context"
	"fmt"
)

const breakerRow = "breaker"

// These name benchmarks in the module test/bench/breaker, which keeps the libraries out of the product's go.mod.
const (
	failsafe  = "failsafe-go"
	gobreaker = "gobreaker"
	unlocked  = "fusebox-unlocked"
)

func measureBreaker(ctx context.Context, l *lab, r *row, _ []*proxy) ([]line, error) {
	names := []string{fusebox, failsafe, gobreaker}
	lines := []line{
		{title: r.title + ", 1 thread", unit: "ns", names: names, targets: r.targets},
		{title: r.title + ", 2 threads", unit: "ns", names: names, targets: r.targets},
		{title: r.title + ", without the lock", unit: "ns", names: []string{unlocked, failsafe, gobreaker}, targets: r.targets},
		{title: r.title + ": allocations a call", names: names[:1], targets: []target{{limit: 0}}},
	}
	for range l.rounds {
		report, err := output(ctx, "taskset", "-c", l.proxyCore+","+l.loadCore, l.path("breaker.test"),
			"-test.bench=.", "-test.benchmem", "-test.cpu=1,2", "-test.benchtime="+(l.duration/4).String())
		if err != nil {
			return nil, err
		}
		for i, threads := range []string{"", "-2", ""} {
			for _, name := range lines[i].names {
				found, err := numbers(fmt.Sprintf(`/%s%s\s+\d+\s+(\S+) ns/op.*\s(\d+) allocs/op`, name, threads), report)
				if err != nil {
					return nil, err
				}
				lines[i].add(name, found[0])
				lines[3].add(name, found[1])
			}
		}
	}
	return lines, nil
}
