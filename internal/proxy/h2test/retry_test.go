package h2test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/guard"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

func TestGRPCCallThatWasReadIsSentOnce(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		end          func(server *raw) error
		code, reason string
	}{
		"UNAVAILABLE":       {func(s *raw) error { s.headers(1, true, ":status", "200", "grpc-status", "14"); return nil }, "14", ""},
		"a reset":           {func(s *raw) error { return s.WriteRSTStream(1, http2.ErrCodeInternal) }, "14", "reset"},
		"a lost connection": {func(s *raw) error { return s.conn.Close() }, "14", "reset"},
		"a timeout":         {func(*raw) error { return nil }, "4", "timeout"},
	} {
		t.Run(name, func(t *testing.T) {
			backend := listenRaw(t)
			r := newRig(t, backend.addr)
			if c.reason == "timeout" {
				r.rules.Timeouts.Response, r.rules.Timeouts.ResponseIsDefault = int64(50*time.Millisecond), false
			}
			r.rules.Retry = &wire.Retry{MaxAttempts: 3, BudgetPercent: 100}
			r.rules.Fallback = &wire.Fallback{OnFailure: true, Methods: []string{"POST"}, Service: listenRaw(t).asFallback()}
			client := r.apply().rawClient(t)
			client.request(1, true, "content-type", "application/grpc")
			server := backend.accept()
			expect[headersFrame](server)
			must(t, c.end(server))
			if name == "a lost connection" {
				expect[*http2.GoAwayFrame](client)
			}
			f := expect[headersFrame](client)
			equal(t, "answer", [2]string{field(f, "grpc-status"), field(f, "fusebox-reason")}, [2]string{c.code, c.reason})
			equal(t, "it is marked as sent", field(f, "fusebox-sent") == "true", c.reason != "")
			equal(t, "retries", r.Route("").Retries, 0)
			equal(t, "fallbacks", r.Route("").Fallbacks[guard.FromService], 0)
		})
	}
}

func TestRetriesKeepToTheBudgetAndStopWhenOpen(t *testing.T) {
	t.Parallel()
	const calls, freeRetries = 300, 100
	var arrived atomic.Int32
	r := newRig(t, serveGRPC(t, func(context.Context, string, string) (string, bool) { arrived.Add(1); return "", false }))
	r.rules.Retry = &wire.Retry{MaxAttempts: 3, BudgetPercent: 20, Methods: []string{"POST"}}
	call := r.apply().grpcCaller(t)
	for range 10 {
		call(bounded(t), charge, "")
	}
	equal(t, "state", r.state(), breaker.Open)
	equal(t, "attempts before it opened", arrived.Load(), 20)

	r.policy.Override = &wire.Override{State: wire.Override_STATE_CLOSED}
	r.apply()
	began := time.Now()
	for range calls {
		equal(t, "answer", call(bounded(t), charge, ""), failed)
	}
	periods := 1 + int32(time.Since(began)/(8*time.Second)) // the budget is of the last ten seconds
	if retries := arrived.Load() - 20 - calls; retries < freeRetries || retries > periods*(freeRetries+calls/5) {
		t.Fatalf("%d calls were retried %d times", calls, retries)
	}
}

func TestOneRetryTurnsATenthOfFailuresIntoAHundredth(t *testing.T) {
	t.Parallel()
	var attempts atomic.Int32
	// Of each 110 attempts 11 fail, and two of those are in a row.
	r := newRig(t, serveGRPC(t, func(context.Context, string, string) (string, bool) {
		n := (attempts.Add(1) - 1) % 110
		return "", n != 1 && (n%10 != 0 || n == 100)
	}))
	r.rules.Retry = &wire.Retry{MaxAttempts: 2, BudgetPercent: 20, Methods: []string{"POST"}}
	call, failures := r.apply().grpcCaller(t), 0
	for range 300 {
		if call(bounded(t), charge, "").code != codes.OK {
			failures++
		}
	}
	equal(t, "failures", failures, 3)
}

func TestFullBulkheadHoldsUpNoOtherRoute(t *testing.T) {
	eachScene(t, func(t *testing.T, s scene) {
		r := s.rig(t, func(ctx context.Context, path, _ string) (string, bool) {
			if path != charge {
				<-ctx.Done()
			}
			return "", true
		})
		slow := proto.CloneOf(r.rules)
		slow.Bulkhead, slow.Timeouts.Response = &wire.Bulkhead{MaxConcurrent: 2, MaxQueued: 3, MaxWait: int64(time.Hour)}, 0
		r.policy.Routes = []*wire.Route{{Name: "reports", PathPrefix: "/pay.Reports", Rules: slow}}
		call := s.connect(r.apply(), t)
		ctx, leave := unlimited(t)
		for range 5 {
			go call(ctx, "/pay.Reports/Daily", "")
		}
		holds := func(active, queued int) func() bool {
			return func() bool { return r.Route("reports").Active == active && r.Route("reports").Queued == queued }
		}
		eventually(t, "the bulkhead is full", holds(2, 3))
		equal(t, "another route's answer", call(bounded(t), charge, ""), result{})
		leave()
		eventually(t, "every place is free", holds(0, 0))
	})
}

func TestDryRunOpensAtTheSameCallAsEnforce(t *testing.T) {
	eachScene(t, func(t *testing.T, s scene) {
		const trace = "..x.x..x..x.xx.x..xxx.xxxx..x."
		states := func(dryRun bool) (seen string) {
			r := s.rig(t, func(_ context.Context, _, body string) (string, bool) { return "", body == "." })
			r.policy.DryRun = dryRun
			call := s.connect(r.apply(), t)
			for _, outcome := range trace {
				call(bounded(t), charge, string(outcome))
				seen += r.state().String()[:1]
			}
			return seen
		}
		const want = "CCCCCCCCCCCCCCCCCCCCCCCOOOOOOO" // 12 failures in 24 calls
		equal(t, "Enforce", states(false), want)
		equal(t, "DryRun", states(true), want)
	})
}
