package h2test

import (
	"context"
	"net/netip"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"

	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/wire"
	"github.com/fusebox-dev/fusebox/internal/wire/wiretest"
)

// load keeps numbered calls going, and fails the test if one is lost or runs twice.
type load struct {
	t        *testing.T
	next     atomic.Int64
	answered atomic.Int64
	seen     sync.Map
	stopping atomic.Bool
	workers  sync.WaitGroup
}

func (l *load) handle(_ context.Context, _, body string) (string, bool) {
	if _, again := l.seen.LoadOrStore(body, nil); again {
		l.t.Errorf("call %s ran twice", body)
	}
	time.Sleep(time.Millisecond) // so that some calls are always under way
	return body, true
}

func (l *load) start(call caller, workers int) {
	ctx := bounded(l.t)
	for range workers {
		l.workers.Go(func() {
			for !l.stopping.Load() {
				id := strconv.FormatInt(l.next.Add(1), 10)
				if got := call(ctx, charge, id); got != (result{body: id}) {
					l.t.Errorf("call %s got %+v", id, got)
					return
				}
				l.answered.Add(1)
			}
		})
	}
}

func (l *load) run(calls int64) {
	l.t.Helper()
	goal := l.answered.Load() + calls
	eventually(l.t, "more calls are answered", func() bool { return l.answered.Load() >= goal || l.t.Failed() })
}

func (l *load) stop() {
	l.stopping.Store(true)
	l.workers.Wait()
}

func TestOpenConnectionFollowsThePolicyUnderLoad(t *testing.T) {
	t.Parallel()
	for _, p := range protocols {
		t.Run(p.name, func(t *testing.T) {
			l := &load{t: t}
			r := newRig(t, p.serve(t, l.handle))
			defer l.stop()
			l.start(p.connect(r, t), 16)
			l.run(200)
			r.apply()
			eventually(t, "calls are counted", func() bool { return r.count(breaker.Success) > 200 || t.Failed() })
			dials := r.dials.Load()

			r.Apply(&wire.Update{Replace: true})
			eventually(t, "the client leaves the connection that has no policy", func() bool { return r.dials.Load() > dials || t.Failed() })
			l.run(200)
		})
	}
}

func TestRollingUpdateLosesNoCall(t *testing.T) {
	t.Parallel()
	// A pod is told to stop at the same time as its endpoint is withdrawn, so either may come first.
	for name, stopsFirst := range map[string]bool{"withdrawn, then stopped": false, "stopped, then withdrawn": true} {
		t.Run(name, func(t *testing.T) {
			l := &load{t: t}
			var servers []*grpc.Server
			var addrs []netip.AddrPort
			for range 8 {
				server, addr := serveStreams(t, unary(l.handle))
				servers, addrs = append(servers, server), append(addrs, addr)
			}
			r := newRig(t, addrs[:3]...).apply()
			defer l.stop()
			for range 4 {
				l.start(r.grpcCaller(t), 8)
			}
			for i := range 5 {
				l.run(200)
				if stopsFirst {
					servers[i].GracefulStop()
					l.run(100)
				}
				r.service = wiretest.Service(r.cluster, addrs[i+1:i+4]...)
				r.apply()
				servers[i].GracefulStop()
			}
			l.run(200)
			l.stop()
			equal(t, "failures", r.count(breaker.Failure), 0)
		})
	}
}

func TestServerThatRecyclesConnectionsLosesNoCall(t *testing.T) {
	t.Parallel()
	l := &load{t: t}
	_, addr := serveStreams(t, unary(l.handle), grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionAge: 100 * time.Millisecond}))
	r := newRig(t, addr).apply()
	defer l.stop()
	l.start(r.grpcCaller(t), 16)
	eventually(t, "the client has reconnected a few times", func() bool { return r.dials.Load() > 5 || t.Failed() })
}

func failuresOfBurst(ctx context.Context, call caller, concurrency int) int {
	var count atomic.Int32
	var workers sync.WaitGroup
	for range concurrency {
		workers.Go(func() {
			for range max(2, 30/concurrency) {
				if call(ctx, charge, "").code != codes.OK {
					count.Add(1)
				}
			}
		})
	}
	workers.Wait()
	return int(count.Load())
}

func TestOneBadPodOfThreeIsEjected(t *testing.T) {
	t.Parallel()
	for _, p := range protocols {
		for _, concurrency := range []int{1, 64} {
			t.Run(p.name+"/"+strconv.Itoa(concurrency), func(t *testing.T) {
				var bad [3]atomic.Bool
				var addrs []netip.AddrPort
				for i := range bad {
					addrs = append(addrs, p.serve(t, func(context.Context, string, string) (string, bool) { return strconv.Itoa(i), !bad[i].Load() }))
				}
				r := newRig(t, addrs...)
				call, ctx := p.connect(r.apply(), t), bounded(t)
				burst := func() int { return failuresOfBurst(ctx, call, concurrency) }

				home := call(ctx, charge, "").body
				bad[home[0]-'0'].Store(true)
				if n := burst(); n < 5 || n > 4+concurrency {
					t.Fatalf("%d calls failed before the pod was ejected", n)
				}
				equal(t, "failures after the ejection", burst(), 0)
				equal(t, "ejected", r.Snapshot().Policies[0].Ejected, 1)
				equal(t, "trips", r.Route("").Trips, 0)

				// Start over with a short ejection, to see the pod return.
				r.policy.ResetAt, r.rules.Breaker.BackoffInitial = "1", int64(100*time.Millisecond)
				r.apply()
				eventually(t, "the pod is ejected again", func() bool { return call(ctx, charge, "").code == codes.OK })
				bad[home[0]-'0'].Store(false)
				eventually(t, "the healed pod gets calls", func() bool { return call(ctx, charge, "").body == home })

				for i := range bad {
					bad[i].Store(true)
				}
				eventually(t, "three bad pods open the breaker", func() bool { burst(); return r.Route("").Trips > 0 })
			})
		}
	}
}
