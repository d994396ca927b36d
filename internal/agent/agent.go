// Package agent is the sidecar's end of the stream to the manager: it applies config and reports state.
//
// It never gives up and never stands in a call's way. Without a manager the dataplane keeps its last config.
package agent

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log/slog"
	"math/rand/v2"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/fusebox-dev/fusebox/internal/wire"
)

const (
	firstRetry = 100 * time.Millisecond
	lastRetry  = 3 * time.Second
	// silenceLimit is how long a stream may be quiet before its endpoints are no longer trusted.
	silenceLimit = 5 * wire.HeartbeatInterval / 2
	// redialAfter is the further wait for a quiet manager. It may just be busy, and a crowd of new handshakes would
	// keep it so.
	redialAfter = 6 * time.Second
	// defaultOrphanAfter outlasts a manager's rollout or a node's failure.
	defaultOrphanAfter = 5 * time.Minute
)

// Dataplane is the part of the sidecar that carries calls.
type Dataplane interface {
	// Apply returns once the update is in force. It does not modify the update.
	Apply(*wire.Update)
	// SetConnected is given false when the manager is lost, so that endpoints may be stale.
	SetConnected(bool)
	// Obey is given the orders of the fleets' leader whenever they change, and nil when no leader speaks.
	Obey(*wire.FleetOrders)
	// Report returns the full state, and re-arms Active.
	Report() []*wire.PolicyReport
	// Changed yields when there is news that must be reported now.
	Changed() <-chan struct{}
	// Active yields when there has been a call since the last Report.
	Active() <-chan struct{}
}

// Options says where the manager is and what to tell it.
type Options struct {
	// Manager is the host:port of any replica.
	Manager string
	// CA is the manager's CA, as PEM.
	CA []byte
	// TokenFile is read at each connect, because tokens rotate.
	TokenFile string
	Capture   wire.CaptureMode
	// Capturing is false when the capture rules are not in force.
	Capturing bool
	// OrphanAfter is how long an Open override outlives the manager. Zero means 5 minutes.
	OrphanAfter time.Duration
	// Log defaults to slog.Default().
	Log *slog.Logger
}

// agent's fields belong to the goroutine of Run; others only read opts, tls and dataplane.
type agent struct {
	opts      Options
	tls       *tls.Config
	dataplane Dataplane
	config    *config
	connected bool
	// lost is the address of the last stream that broke.
	lost   string
	orders *wire.FleetOrders
	// silence fires when the manager has been quiet for too long, and orphaned when it has been lost for too long.
	silence, orphaned *time.Timer
}

// Run keeps the dataplane in step with the manager until ctx ends. Its one error is a CA that cannot be used.
func Run(ctx context.Context, opts Options, dataplane Dataplane) error {
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(opts.CA) {
		return errors.New("the manager's CA holds no PEM certificate")
	}
	opts.Log = cmp.Or(opts.Log, slog.Default())
	opts.OrphanAfter = cmp.Or(opts.OrphanAfter, defaultOrphanAfter)
	a := &agent{
		opts:      opts,
		tls:       &tls.Config{RootCAs: roots, ServerName: wire.ServerName, MinVersion: tls.VersionTLS13},
		dataplane: dataplane,
		config:    newConfig(),
		silence:   time.NewTimer(silenceLimit),
		orphaned:  time.NewTimer(opts.OrphanAfter),
	}
	var pause time.Duration
	for ctx.Err() == nil {
		current := a.await(a.seek(ctx, opts.Manager, pause))
		began := time.Now()
		for current != nil {
			current = a.follow(ctx, current)
		}
		a.setConnected(false)
		if time.Since(began) > lastRetry {
			pause = 0
		}
		pause = longer(pause)
	}
	return nil
}

// await returns what a search finds, or nil if it was cancelled.
func (a *agent) await(s *search) *link {
	defer s.stop()
	for {
		select {
		case found := <-s.found:
			return found
		case <-a.orphaned.C:
			a.liftOverrides()
		}
	}
}

// follow serves one stream. It returns the stream that replaces it, or nil if it broke.
// A replacement is found before the stream is let go, so moving to the leader leaves no gap in config.
func (a *agent) follow(ctx context.Context, l *link) *link {
	defer l.close()
	defer a.obey(nil)
	l.start(a.hello(), a.dataplane)
	a.silence.Reset(silenceLimit)
	var (
		better  = &search{}
		beat    *wire.Heartbeat
		pending []*wire.Delta
		synced  bool
	)
	defer func() { better.stop() }()
	for {
		select {
		case message, ok := <-l.received:
			if !ok {
				a.lost = l.address
				a.opts.Log.Warn("lost the manager; the last config stays in force", "error", l.err)
				return nil
			}
			beat = cmp.Or(message.GetHeartbeat(), beat)
			a.obey(beat.GetFleet())
			if delta := message.GetDelta(); delta != nil {
				pending = append(pending, delta)
				if !delta.GetMore() {
					a.apply(pending)
					l.acknowledge(a.config.ack())
					pending, synced = nil, true
				}
			}
			a.silence.Reset(silenceLimit)
			if synced {
				a.setConnected(!beat.GetStale())
				better = a.heed(ctx, better, beat)
			}
		case <-a.silence.C:
			a.obey(nil)
			a.setConnected(false)
			better = a.redirect(ctx, better, a.opts.Manager, redialAfter)
		case <-a.orphaned.C:
			a.liftOverrides()
		case next := <-better.found:
			return next
		case <-ctx.Done():
			return nil
		}
	}
}

// heed looks for a better replica than the one that sent beat, if there can be one.
func (a *agent) heed(ctx context.Context, s *search, beat *wire.Heartbeat) *search {
	if beat.GetStale() {
		return a.redirect(ctx, s, a.opts.Manager, lastRetry) // no hurry: the others are likely stale too
	}
	if beat.GetLeader() == a.lost {
		return a.redirect(ctx, s, a.lost, 2*lastRetry) // it is likely dead, and its lease has yet to run out
	}
	return a.redirect(ctx, s, beat.GetLeader(), firstRetry)
}

// redirect points the search at address. The empty address ends it.
func (a *agent) redirect(ctx context.Context, s *search, address string, pause time.Duration) *search {
	if s.address == address {
		return s
	}
	s.stop()
	if address == "" {
		return &search{}
	}
	return a.seek(ctx, address, pause)
}

func (a *agent) hello() *wire.Hello {
	return &wire.Hello{Held: a.config.digests(), Capture: a.opts.Capture, Capturing: a.opts.Capturing}
}

func (a *agent) apply(deltas []*wire.Delta) {
	update, err := a.config.merge(deltas)
	if err != nil {
		a.opts.Log.Error("skipped config that cannot be decoded", "error", err)
	}
	if update != nil {
		a.dataplane.Apply(update)
	}
}

func (a *agent) obey(orders *wire.FleetOrders) {
	if !proto.Equal(orders, a.orders) {
		a.orders = orders
		a.dataplane.Obey(orders)
	}
}

func (a *agent) setConnected(connected bool) {
	if a.connected == connected {
		return
	}
	a.connected = connected
	a.dataplane.SetConnected(connected)
	if !connected {
		a.orphaned.Reset(a.opts.OrphanAfter)
		return
	}
	a.opts.Log.Info("in step with the manager")
	a.orphaned.Stop()
	if update := a.config.restoreOverrides(); update != nil {
		a.dataplane.Apply(update)
	}
}

// liftOverrides ends forced-Open overrides: with the manager gone, perhaps uninstalled, nobody else could.
func (a *agent) liftOverrides() {
	if update := a.config.liftOverrides(time.Now()); update != nil {
		a.opts.Log.Warn("lifted Open overrides until the manager is back", "policies", len(update.GetPolicies()), "lostFor", a.opts.OrphanAfter)
		a.dataplane.Apply(update)
	}
}

func longer(pause time.Duration) time.Duration {
	return min(max(2*pause, firstRetry), lastRetry)
}

// sleep waits for between half of d and all of it, which spreads a crowd of sidecars. It is false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d - rand.N(d/2+1)):
		return true
	}
}
