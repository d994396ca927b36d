package h2test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/guard"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

const charge = "/pay.Pay/Charge"

// scene is one protocol, reached by capture or by CONNECT.
type scene struct {
	protocol
	proxied bool
}

func eachScene(t *testing.T, test func(*testing.T, scene)) {
	t.Helper()
	t.Parallel()
	for _, p := range protocols {
		t.Run(p.name, func(t *testing.T) { test(t, scene{p, false}) })
		t.Run(p.name+" by CONNECT", func(t *testing.T) { test(t, scene{p, true}) })
	}
}

func (s scene) rig(t *testing.T, h handler) *rig {
	t.Helper()
	r := newRig(t, s.serve(t, h))
	r.proxied = s.proxied
	return r
}

func broken(context.Context, string, string) (string, bool) { return "", false }

func TestRetry(t *testing.T) {
	eachScene(t, func(t *testing.T, s scene) {
		var attempts atomic.Int32
		r := s.rig(t, func(_ context.Context, _, body string) (string, bool) { return body, attempts.Add(1) == 3 })
		call := s.connect(r, t)
		for _, c := range []struct {
			name     string
			methods  []string
			size     int
			attempts int32
		}{
			{"POST is not listed", nil, 10, 1},
			{"POST is listed", []string{"POST"}, 10, 3},
			{"the body just fits", []string{"POST"}, guard.MaxReplayBody - 16, 3},
			{"the body does not fit", []string{"POST"}, guard.MaxReplayBody + 1, 1},
		} {
			r.rules.Retry = &wire.Retry{MaxAttempts: 3, Backoff: int64(time.Millisecond), BudgetPercent: 20, Methods: c.methods}
			r.apply()
			attempts.Store(0)
			body, want := strings.Repeat("x", c.size), failed
			if c.attempts > 1 {
				want = result{body: body}
			}
			equal(t, c.name+": the answer is right", call(bounded(t), charge, body) == want, true)
			equal(t, c.name+": attempts", attempts.Load(), c.attempts)
		}
	})
}

func TestTimeout(t *testing.T) {
	eachScene(t, func(t *testing.T, s scene) {
		r := s.rig(t, func(ctx context.Context, _, body string) (string, bool) {
			if body == "hang" {
				<-ctx.Done()
			}
			return "", true
		})
		call := s.connect(r.apply(), t)
		equal(t, "answer", call(bounded(t), charge, ""), result{})
		r.rules.Timeouts.Response, r.rules.Timeouts.ResponseIsDefault = int64(20*time.Millisecond), false
		r.apply()
		equal(t, "answer", call(bounded(t), charge, "hang"), result{code: codes.DeadlineExceeded, reason: "timeout", sent: "true"})
	})
}

func TestBulkhead(t *testing.T) {
	eachScene(t, func(t *testing.T, s scene) {
		var arrived atomic.Int32
		release := make(chan struct{})
		r := s.rig(t, func(ctx context.Context, _, body string) (string, bool) {
			arrived.Add(1)
			select {
			case <-release:
			case <-ctx.Done():
			}
			return body, true
		})
		r.rules.Bulkhead = &wire.Bulkhead{MaxConcurrent: 2, MaxQueued: 1, MaxWait: int64(time.Hour)}
		call, results := s.connect(r.apply(), t), make(chan result, 4)
		holds := func(active, queued int) {
			t.Helper()
			eventually(t, "the bulkhead fills", func() bool { return r.Route("").Active == active && r.Route("").Queued == queued })
		}
		ctx, large := bounded(t), strings.Repeat("x", 300_000)
		for i := range 2 {
			go func() { results <- call(ctx, charge, large) }()
			holds(i+1, 0)
		}
		leaving, leave := context.WithCancel(ctx)
		go call(leaving, charge, "leaves")
		holds(2, 1)
		equal(t, "answer", call(ctx, charge, large), result{code: codes.Unavailable, reason: "bulkhead", sent: "false"})
		leave()
		holds(2, 0)
		go func() { results <- call(ctx, charge, large) }()
		holds(2, 1)

		close(release)
		for range 3 {
			equal(t, "the answer is whole", <-results == result{body: large}, true)
		}
		equal(t, "calls that reached the server", arrived.Load(), 3)
	})
}

func TestQueuedUploadsDoNotStopTheRunningOne(t *testing.T) {
	t.Parallel()
	const waiting = 400
	_, addr := serveStreams(t, unary(echo))
	r := newRig(t, addr)
	r.rules.Bulkhead = &wire.Bulkhead{MaxConcurrent: 1, MaxQueued: waiting, MaxWait: int64(time.Hour)}
	conn := r.apply().grpc(t)
	ctx, _ := unlimited(t)
	running, body := openStream(ctx, t, conn, charge), strings.Repeat("x", 60_000)
	for range waiting {
		_ = send(openStream(ctx, t, conn, charge), body) // those past the limit are rejected
	}
	eventually(t, "uploads are turned away", func() bool { return r.Route("").Rejected[guard.ReasonBulkhead] > 0 })
	must(t, send(running, strings.Repeat(body, 60)))
	_, err := recv(running)
	must(t, err)
}

func TestFallbackService(t *testing.T) {
	eachScene(t, func(t *testing.T, s scene) {
		r, backup := s.rig(t, broken), s.serve(t, echo)
		r.rules.Breaker.ConsecutiveFailures = 3
		r.rules.Fallback = &wire.Fallback{
			OnFailure: true, Methods: []string{"POST"},
			Service: &wire.FallbackService{ClusterIps: []string{backup.Addr().String()}, Port: uint32(backup.Port())},
		}
		call := s.connect(r.apply(), t)
		equal(t, "a POST that was read", call(bounded(t), charge, "order"), failed)

		r.rules.Retry = &wire.Retry{MaxAttempts: 1, Methods: []string{"POST"}}
		r.apply()
		for range 2 {
			equal(t, "a listed POST", call(bounded(t), charge, "order"), result{body: "order", reason: "status", sent: "true", fallback: "service"})
		}
		large := strings.Repeat("x", 1<<20)
		got := call(bounded(t), charge, large)
		equal(t, "the body is whole", got.body == large, true)
		equal(t, "while open", [2]string{got.reason, got.fallback}, [2]string{"open", "service"})
	})
}

func TestFallbackResponse(t *testing.T) {
	eachScene(t, func(t *testing.T, s scene) {
		r := s.rig(t, broken)
		r.rules.Breaker.ConsecutiveFailures = 1
		r.rules.Fallback = &wire.Fallback{Methods: []string{"POST"}, Response: &wire.Response{Status: 200, Body: []byte("[]")}, GrpcResponse: &wire.GrpcResponse{}}
		call := s.connect(r.apply(), t)
		equal(t, "answer", call(bounded(t), charge, ""), failed)
		want := result{reason: "open", sent: "false", fallback: "response"}
		if s.name != "gRPC" {
			want.body = "[]"
		}
		for _, body := range []string{"", strings.Repeat("x", 1<<20)} {
			equal(t, "answer", call(bounded(t), charge, body), want)
		}
	})
}

func TestFallbackCache(t *testing.T) {
	t.Parallel()
	for _, proxied := range []bool{false, true} {
		var down atomic.Bool
		page := strings.Repeat("x", 200_000)
		r := newRig(t, serveHTTP(t, func(w http.ResponseWriter, req *http.Request) {
			if down.Load() {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
			_, _ = io.WriteString(w, req.Header.Get("X-User")+page)
		}))
		r.proxied, r.rules.Fallback = proxied, &wire.Fallback{OnFailure: true, Cache: &wire.Cache{MaxAge: int64(time.Hour)}}
		client := r.apply().client(t, cleartextHTTP2())
		as := func(user string) result {
			return get(client, "http://payments.shop/cart", http.Header{"X-User": {user}})
		}
		equal(t, "the answer is whole", as("ann") == result{body: "ann" + page}, true)
		down.Store(true)
		equal(t, "the cached answer is whole", as("ann") == result{body: "ann" + page, reason: "status", sent: "true", fallback: "cache"}, true)
		equal(t, "another user's answer", as("bob"), failed)
	}
}

func TestRoutesOpenApartOnOneConnection(t *testing.T) {
	eachScene(t, func(t *testing.T, s scene) {
		r := s.rig(t, func(_ context.Context, path, _ string) (string, bool) { return "", path == charge })
		r.policy.Routes = []*wire.Route{{Name: "reports", PathPrefix: "/pay.Reports", Rules: proto.CloneOf(r.rules)}}
		call := s.connect(r.apply(), t)
		for range 20 {
			equal(t, "answer", call(bounded(t), "/pay.Reports/Daily", ""), failed)
		}
		equal(t, "answer", call(bounded(t), "/pay.Reports/Daily", ""), rejected)
		equal(t, "answer", call(bounded(t), charge, ""), result{})
		equal(t, "connections", r.dials.Load(), 1)
	})
}

func TestDryRunTripsAndChangesNothing(t *testing.T) {
	eachScene(t, func(t *testing.T, s scene) {
		var arrived atomic.Int32
		r := s.rig(t, func(context.Context, string, string) (string, bool) { arrived.Add(1); return "", false })
		r.policy.DryRun, r.rules.Retry = true, &wire.Retry{MaxAttempts: 3, Methods: []string{"POST"}}
		r.rules.Fallback = &wire.Fallback{OnFailure: true, Methods: []string{"POST"}, Response: &wire.Response{Status: 200}, GrpcResponse: &wire.GrpcResponse{}}
		call := s.connect(r.apply(), t)
		for range 25 {
			equal(t, "answer", call(bounded(t), charge, ""), failed)
		}
		equal(t, "calls that reached the server", arrived.Load(), 25)
		equal(t, "state", r.state(), breaker.Open)
		equal(t, "calls that would have been rejected", r.Route("").WouldReject[guard.ReasonOpen], 5)
	})
}

func TestDeadServiceOpens(t *testing.T) {
	eachScene(t, func(t *testing.T, s scene) {
		r := newRig(t, deadAddr(t))
		r.proxied = s.proxied
		call := s.connect(r.apply(), t)
		for range 20 {
			equal(t, "answer", call(bounded(t), charge, ""), result{code: codes.Unavailable, reason: "connect", sent: "false"})
		}
		equal(t, "answer", call(bounded(t), charge, ""), rejected)
	})
}
