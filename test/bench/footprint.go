//go:build linux

package main

import (
	"context"
	"errors"
	"time"
)

const (
	idleConnections = 5000
	// settle lets the work of starting end. idle spans several of the manager's heartbeats.
	settle = 2 * time.Second
	idle   = 6 * time.Second
)

// measureFootprint takes each figure once, since memory depends on what the process has done before.
func measureFootprint(ctx context.Context, l *lab, r *row, proxies []*proxy) ([]line, error) {
	var (
		// One millicore is the least that Kubernetes can show or request.
		idleCPU       = newLine("CPU, idle", "mCPU", proxies, target{limit: 1})
		idleMemory    = newLine("Resident memory, idle", "MiB", proxies, r.targets...)
		loadedMemory  = newLine("Resident memory, after load on 64 connections", "MiB", proxies, r.targets...)
		perConnection = newLine("Resident memory for each of 5,000 idle connections", "KiB", proxies, target{limit: 16})
	)
	if err := watchIdle(ctx, proxies, &idleCPU); err != nil {
		return nil, err
	}
	err := l.inTurns(ctx, proxies, 1, func(p *proxy) error {
		atRest, errRest := p.residentKiB()
		_, errLoad := p.turn(ctx, l, 2*l.duration)
		loaded, errLoaded := p.residentKiB()
		crowded, errCrowded := p.residentWhenCrowded(ctx, l)
		idleMemory.add(p.name, atRest/1024)
		loadedMemory.add(p.name, loaded/1024)
		// Counting from rest, since the connections may reuse memory that the load has left free.
		perConnection.add(p.name, (crowded-atRest)/idleConnections)
		return errors.Join(errRest, errLoad, errLoaded, errCrowded)
	})
	return []line{idleMemory, loadedMemory, perConnection, idleCPU}, err
}

func watchIdle(ctx context.Context, proxies []*proxy, result *line) (err error) {
	if err := sleep(ctx, settle); err != nil {
		return err
	}
	before := make([]time.Duration, len(proxies))
	for i, p := range proxies {
		if before[i], err = p.cpu(); err != nil {
			return err
		}
	}
	if err := sleep(ctx, idle); err != nil {
		return err
	}
	for i, p := range proxies {
		after, err := p.cpu()
		if err != nil {
			return err
		}
		result.add(p.name, 1000*float64(after-before[i])/float64(idle))
	}
	return nil
}

// residentWhenCrowded opens connections that make one call each and stay.
func (p *proxy) residentWhenCrowded(ctx context.Context, l *lab) (float64, error) {
	for range idleConnections {
		c, err := small.dial(ctx, l, p.address())
		if err != nil {
			return 0, err
		}
		defer c.Close()
		if err := c.expect(small.requests[0], small.want); err != nil {
			return 0, err
		}
	}
	return p.residentKiB()
}
