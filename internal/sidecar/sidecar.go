// Package sidecar puts the event loop, the guard and the proxy together, behind methods that any goroutine may call.
package sidecar

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fusebox-dev/fusebox/internal/guard"
	"github.com/fusebox-dev/fusebox/internal/loop"
	"github.com/fusebox-dev/fusebox/internal/metrics"
	"github.com/fusebox-dev/fusebox/internal/proxy"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

const drainPoll = 20 * time.Millisecond

// Options configure a Sidecar.
type Options struct {
	// Port is where the proxy listens, on both loopback addresses. Zero picks a free one.
	Port uint16
	// Locate finds a captured connection's destination.
	Locate proxy.Locator
	// Capturing says whether the capture rules are in force.
	Capturing bool
	// ConfigWait is how long connections wait for the first config before they pass without it.
	// After a restart the app is already calling, and its calls must not slip past their policies.
	ConfigWait time.Duration
}

// Sidecar is a running data plane. It implements agent.Dataplane.
type Sidecar struct {
	// Addr is the proxy's IPv4 address.
	Addr netip.AddrPort

	options Options
	loop    *loop.Loop
	guard   *guard.Guard
	proxy   *proxy.Proxy
	names   *names
	running sync.WaitGroup
	stop    context.CancelFunc

	connected, applied, led bool // belong to the loop

	serving    chan struct{}
	configured chan struct{}
	configure  sync.Once
}

// Start listens, with no policies.
func Start(options Options) (*Sidecar, error) {
	l, err := loop.New()
	if err != nil {
		return nil, err
	}
	s := &Sidecar{options: options, loop: l, guard: guard.New(&l.Clock, rand.Float64), configured: make(chan struct{}), serving: make(chan struct{})}
	s.proxy = proxy.New(l, s.guard, options.Locate)
	s.names = newNames(func(name string, addrs []netip.Addr) { l.Do(func() { s.guard.Resolved(name, addrs) }) })
	err = s.listen()

	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	s.running.Go(l.Run)
	s.running.Go(func() { s.names.run(ctx) })
	s.running.Go(func() { s.serve(ctx) })
	if err != nil {
		s.Stop()
		return nil, err
	}
	return s, nil
}

func (s *Sidecar) listen() (err error) {
	if s.Addr, err = s.proxy.Listen(netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), s.options.Port)); err != nil {
		return err
	}
	_, err = s.proxy.Listen(netip.AddrPortFrom(netip.IPv6Loopback(), s.Addr.Port()))
	if errors.Is(err, unix.EADDRNOTAVAIL) || errors.Is(err, unix.EAFNOSUPPORT) {
		slog.Info("this pod has no IPv6")
		return nil
	}
	return err
}

func (s *Sidecar) serve(ctx context.Context) {
	select {
	case <-s.configured:
	case <-time.After(s.options.ConfigWait):
	case <-ctx.Done():
		return
	}
	s.loop.Do(s.proxy.Serve)
	close(s.serving)
}

// Drain waits until the app's connections have ended, or ctx does.
func (s *Sidecar) Drain(ctx context.Context) {
	for ctx.Err() == nil && s.Sockets() > 0 {
		time.Sleep(drainPoll)
	}
}

// Sockets returns how many sockets are open, listeners aside.
func (s *Sidecar) Sockets() (n int) {
	s.loop.Do(func() { n = s.loop.Sockets() - s.proxy.Listeners() })
	return n
}

// Stop closes every connection.
func (s *Sidecar) Stop() {
	s.stop()
	s.loop.Do(s.proxy.Close)
	s.loop.Stop()
	s.running.Wait()
}

// Configured is closed once the first config is in force.
func (s *Sidecar) Configured() <-chan struct{} { return s.configured }

// Apply implements agent.Dataplane.
func (s *Sidecar) Apply(update *wire.Update) {
	var names []string
	s.loop.Do(func() {
		s.guard.Apply(update)
		s.noteApplied(update)
		names = s.guard.ExternalNames()
	})
	s.names.want(names)
}

// SetConnected implements agent.Dataplane.
func (s *Sidecar) SetConnected(connected bool) {
	s.loop.Do(func() {
		s.connected = connected
		s.guard.SetConnected(connected)
	})
}

// Report implements agent.Dataplane.
func (s *Sidecar) Report() (reports []*wire.PolicyReport) {
	s.loop.Do(func() { reports = s.guard.Report() })
	return reports
}

// Changed implements agent.Dataplane.
func (s *Sidecar) Changed() <-chan struct{} { return s.guard.Changed() }

// Active implements agent.Dataplane.
func (s *Sidecar) Active() <-chan struct{} { return s.guard.Active() }

// Snapshot copies the figures that metrics are made from.
func (s *Sidecar) Snapshot() (snapshot metrics.Snapshot) {
	s.loop.Do(func() {
		snapshot = metrics.Snapshot{Policies: s.guard.Snapshot(), Connected: s.connected, Capturing: s.options.Capturing}
		snapshot.Connections, snapshot.Shed = s.proxy.Connections()
	})
	return snapshot
}
