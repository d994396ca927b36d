package h2test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/protobuf/proto"

	"github.com/fusebox-dev/fusebox/internal/wire"
	"github.com/fusebox-dev/fusebox/internal/wire/wiretest"
)

// fragile is a listener whose connections can be cut.
type fragile struct {
	net.Listener
	conns sync.Map
}

func (f *fragile) Accept() (net.Conn, error) {
	conn, err := f.Listener.Accept()
	if err == nil {
		f.conns.Store(conn, nil)
	}
	return conn, err
}

func (f *fragile) cut(reset bool) {
	for conn := range f.conns.Range {
		f.conns.Delete(conn)
		if reset {
			_ = conn.(*net.TCPConn).SetLinger(0)
		}
		conn.(net.Conn).Close()
	}
}

// Whatever happens to a call, it ends, gets no other call's bytes, and runs at most once unless it may be retried.
// The rig checks at the end that no socket and no place in the bulkhead is left.
func TestStress(t *testing.T) {
	t.Parallel()
	const workers, callsEach, repeatable = 24, 60, "/pay.Repeatable"
	var seen sync.Map
	var served, good atomic.Int64
	handle := unary(func(_ context.Context, path, body string) (string, bool) {
		id, _, _ := strings.Cut(body, ";")
		if _, again := seen.LoadOrStore(id, nil); again && !strings.HasPrefix(path, repeatable) {
			t.Errorf("call %s ran twice", id)
		}
		n := served.Add(1)
		time.Sleep(time.Duration(n%3) * time.Millisecond)
		return body, n%11 != 0
	})
	var backends []*fragile
	var addrs []netip.AddrPort
	for range 3 {
		listener, addr := listen(t)
		backend := &fragile{Listener: listener}
		recycles := grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionAge: 200 * time.Millisecond})
		server := grpc.NewServer(recycles, grpc.MaxConcurrentStreams(6), grpc.UnknownServiceHandler(func(_ any, s grpc.ServerStream) error { return handle(s) }))
		go func() { _ = server.Serve(backend) }()
		t.Cleanup(server.Stop)
		backends, addrs = append(backends, backend), append(addrs, addr)
	}
	r := newRig(t, addrs...)
	r.rules.Breaker.BackoffInitial, r.rules.Breaker.BackoffMax = int64(time.Millisecond), int64(5*time.Millisecond)
	r.rules.Bulkhead = &wire.Bulkhead{MaxConcurrent: 6, MaxQueued: workers, MaxWait: int64(time.Hour)}
	r.policy.Routes = []*wire.Route{{Name: "repeatable", PathPrefix: repeatable, Rules: &wire.Rules{
		Breaker: r.rules.GetBreaker(), Failures: r.rules.GetFailures(), Timeouts: r.rules.GetTimeouts(),
		Retry: &wire.Retry{MaxAttempts: 3, Backoff: int64(time.Millisecond), BudgetPercent: 100, Methods: []string{"POST"}},
	}}}
	backup := &wire.FallbackService{ClusterIps: []string{addrs[0].Addr().String()}, Port: uint32(addrs[0].Port())}
	r.rules.Fallback = &wire.Fallback{OnFailure: true, Methods: []string{"POST"}, Service: backup}
	r.apply()
	reload := func(random *rand.Rand) {
		policy := proto.CloneOf(r.policy)
		policy.DryRun = random.IntN(6) == 0
		if state := random.IntN(12); state < 3 {
			policy.Override = &wire.Override{State: []wire.Override_State{wire.Override_STATE_OPEN, wire.Override_STATE_CLOSED, wire.Override_STATE_BYPASS}[state]}
		}
		r.Apply(wiretest.Update(policy, wiretest.Service(r.cluster, addrs[random.IntN(len(addrs)):]...)))
	}

	callers := []caller{r.grpcCaller(t), r.grpcCaller(t), r.grpcCaller(t)}
	var running sync.WaitGroup
	for worker := range workers {
		running.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(worker)))
			for i := range callsEach {
				if random.IntN(60) == 0 {
					backends[random.IntN(len(backends))].cut(random.IntN(2) == 0)
				}
				if random.IntN(40) == 0 {
					reload(random)
				}
				ctx, cancel := context.WithCancel(t.Context())
				wait := patience
				if random.IntN(5) == 0 {
					wait = time.Duration(random.IntN(5000)) * time.Microsecond
				}
				timer := time.AfterFunc(wait, cancel)
				id := fmt.Sprintf("%d.%d;", worker, i)
				body := strings.Repeat(id, []int{1, 100, 100, 3000}[random.IntN(4)]*[]int{1, 1, 1, 20}[random.IntN(4)])
				got := callers[worker%len(callers)](ctx, []string{charge, repeatable + "/Get"}[random.IntN(2)], body)
				timer.Stop()
				cancel()
				switch {
				case got.code == codes.OK && got.body != body:
					t.Errorf("call %s got another answer, of %d bytes", id, len(got.body))
				case got.code == codes.OK:
					good.Add(1)
				case got.code != codes.Unavailable && got.code != codes.Canceled && got.code != codes.Internal:
					t.Errorf("call %s got %v", id, got.code)
				case got.code == codes.Canceled && wait == patience:
					t.Errorf("call %s stalled", id)
					return
				}
			}
		})
	}
	running.Wait()
	if good.Load() < workers*callsEach/10 {
		t.Errorf("only %d calls succeeded", good.Load())
	}
	eventually(t, "no call is left", func() bool { return r.Route("").Active+r.Route("repeatable").Active == 0 })
}
