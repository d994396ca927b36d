//go:build linux

package main

import (
	"context"
	"time"
)

// paced is small HTTP/1 calls at a modest rate, at which each one finds the proxy asleep.
type paced struct {
	http1
	gap time.Duration
}

func perSecond(rate int) paced { return paced{small, time.Second / time.Duration(rate)} }

// pacedStretch lengthens a turn, so that it has enough calls and its share of what a proxy does every few seconds.
const pacedStretch = 3

func (p paced) run(ctx context.Context, l *lab, address string, d time.Duration) (answers float64, err error) {
	c, err := p.dial(ctx, l, address)
	if err != nil {
		return 0, err
	}
	defer c.Close()
	tick := time.NewTicker(p.gap)
	defer tick.Stop()
	for end := time.Now().Add(pacedStretch * d); err == nil && (<-tick.C).Before(end); answers++ {
		err = c.expect(p.requests[0], p.want)
	}
	return answers, err
}
