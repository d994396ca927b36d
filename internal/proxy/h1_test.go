package proxy_test

import (
	"io"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/proxy"
	"github.com/fusebox-dev/fusebox/internal/sidecar/sidecartest"
	"github.com/fusebox-dev/fusebox/internal/wire"
	"github.com/fusebox-dev/fusebox/internal/wire/wiretest"
)

var rejected = answer{503, "open", "false", ""}

func respondWithin(d time.Duration) func(*wire.Rules) {
	return func(r *wire.Rules) {
		r.Timeouts = &wire.Timeouts{Connect: r.GetTimeouts().GetConnect(), Response: int64(d)}
	}
}

func TestOpensAtCallTwentyAndTheBackendHearsNoMore(t *testing.T) {
	t.Parallel()
	r := guarded(t, nil)
	client, server := r.exchange(get, failure)
	for range 19 {
		relay(client, server, get)
		relay(server, client, failure)
	}
	client.send(get)
	header, _ := client.expectAnswer(rejected)
	if after := header.Get("Retry-After"); header.Get("Fusebox-Policy") != wiretest.Key || after < "25" || after > "30" {
		t.Errorf("headers are %v", header)
	}
	another := r.dial()
	another.send(post)
	another.expectAnswer(rejected)
	r.backend.expectNobody()
	client.close()
	server.expectClosed()
}

func TestRejectionKeepsTheConnectionInStep(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.forceOpen()
	r.expectHTTP()
	client := r.dial()
	client.send(halfAnUpload)
	client.expectAnswer(rejected)
	client.send("later" + chunkedPost + chunks)
	client.expectAnswer(rejected)
	client.expectClosed() // the end of a chunked body is not known in advance

	client = r.dial()
	client.send(head + get)
	for line := ""; line != "\r\n"; {
		line, _ = client.reader.ReadString('\n')
	}
	client.expectAnswer(rejected)
	client.send(expecting)
	client.expectAnswer(rejected)
	client.expectClosed()
}

func TestRejectedUploaderStillGetsItsAnswer(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.forceOpen()
	r.expectHTTP()
	client := r.dial()
	client.send(withBody("POST / HTTP/1.1", 20<<20)) // as clients do that read only once they have written everything
	client.expectAnswer(rejected)
}

func TestPolicyReachesAnOpenConnectionAndLeavesIt(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	client, server := r.exchange(get, ok)
	r.forceOpen()
	client.send(get)
	client.expectAnswer(rejected)
	r.Apply(&wire.Update{Replace: true})
	relay(client, server, post)
	relay(server, client, ok)
}

func TestAttemptsWithoutAnAnswer(t *testing.T) {
	t.Parallel()
	t.Run("refused", func(t *testing.T) {
		r := newRig(t)
		r.service = wiretest.Service(deadAddress(t))
		r.expectHTTP()
		client := r.dialTo(netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), uint16(r.service.GetPorts()[0].GetNumber())))
		for range 2 {
			client.send(post)
			client.expectAnswer(answer{502, "connect", "false", ""})
		}
		r.expectOutcomes(0, 2, 0)
	})
	t.Run("hung", func(t *testing.T) {
		r := guarded(t, respondWithin(50*time.Millisecond))
		client, server := r.exchange(post, "")
		client.expectAnswer(answer{504, "timeout", "true", ""})
		server.expectClosed()
		r.expectOutcomes(0, 1, 0)
	})
	t.Run("half a head", func(t *testing.T) {
		r := guarded(t, nil)
		client, server := r.exchange(post, "")
		server.send("HTTP/1.1 200 OK\r\nConte")
		server.close()
		client.expectAnswer(answer{502, "reset", "true", ""})
		r.expectOutcomes(0, 1, 0)
	})
	t.Run("half a body", func(t *testing.T) {
		r := guarded(t, nil)
		_, server := r.exchange(get, "HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\nhalf")
		server.close()
		r.expectOutcomes(0, 1, 0)
	})
	t.Run("a connection that was idle for a while", func(t *testing.T) {
		r := guarded(t, nil)
		client, server := r.exchange(get, ok)
		time.Sleep(80 * time.Millisecond)
		relay(client, server, get)
		server.close()
		client.expectClosed()
		r.expectOutcomes(1, 0, 1)
	})
	t.Run("a server that takes its time to drop a reused connection", func(t *testing.T) {
		r := guarded(t, nil)
		client, server := r.exchange(get, "")
		client.send(get) // pipelined, so that it follows the first with no idle time
		relay(server, client, ok)
		server.expect(get)
		time.Sleep(80 * time.Millisecond)
		server.close()
		client.expectClosed()
		r.expectOutcomes(1, 1, 0)
	})
}

func TestCallerThatGivesUp(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		request           string
		patience          time.Duration
		failures, ignored uint64
	}{
		"late":                 {get, 10 * time.Millisecond, 1, 0},
		"early":                {get, time.Hour, 0, 1},
		"on an event stream":   {"GET / HTTP/1.1\r\nAccept: text/event-stream\r\n\r\n", 10 * time.Millisecond, 0, 1},
		"during its own pause": {halfAnUpload, 10 * time.Millisecond, 0, 1},
		"before 100 Continue":  {expecting, 10 * time.Millisecond, 1, 0},
	} {
		t.Run(name, func(t *testing.T) {
			r := guarded(t, func(r *wire.Rules) { r.Failures.AbandonedAfter = int64(c.patience) })
			client, server := r.exchange(c.request, "")
			time.Sleep(30 * time.Millisecond)
			client.close()
			server.expectClosed()
			r.expectOutcomes(0, c.failures, c.ignored)
		})
	}
}

func TestTimeoutRunsOnlyWhileItIsTheUpstreamsTurn(t *testing.T) {
	t.Parallel()
	const timeout = 300 * time.Millisecond
	t.Run("a slow uploader and a slow stream", func(t *testing.T) {
		t.Parallel()
		r := guarded(t, respondWithin(timeout))
		client, server := r.exchange(halfAnUpload, "")
		time.Sleep(2 * timeout)
		relay(client, server, "later")
		relay(server, client, chunkedOK)
		r.expectOutcomes(1, 0, 0) // a second after its head, while it still flows
		relay(server, client, "0\r\n\r\n")
	})
	t.Run("an upstream that stops reading", func(t *testing.T) {
		t.Parallel()
		r := guarded(t, respondWithin(timeout))
		client, _ := r.exchange("POST / HTTP/1.1\r\nContent-Length: 99999999\r\n\r\n", "")
		go func() { _, _ = client.conn.Write(make([]byte, 32<<20)) }()
		client.expectAnswer(answer{504, "timeout", "true", ""})
	})
}

func TestBadRequests(t *testing.T) {
	t.Parallel()
	const line = "POST / HTTP/1.1\r\n"
	for name, c := range map[string]struct {
		request string
		status  int
	}{
		"head too large":       {line + "Cookie: " + strings.Repeat("c", proxy.MaxHead) + "\r\n\r\n", 431},
		"length and encoding":  {line + "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400},
		"two lengths":          {line + "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab", 400},
		"signed length":        {line + "Content-Length: +1\r\n\r\na", 400},
		"folded length":        {line + "Content-Length: 1\r\n 0\r\n\r\na", 400},
		"unknown encoding":     {line + "Transfer-Encoding: xchunked\r\n\r\n", 400},
		"space before a colon": {line + "Content-Length : 1\r\n\r\na", 400},
		"bare carriage return": {line + "A: b\rContent-Length: 1\r\n\r\na", 400},
		"malformed chunk":      {chunkedPost + "5\nhello\r\n", 400},
	} {
		t.Run(name+" is refused when protected", func(t *testing.T) {
			r := guarded(t, nil)
			other, server := r.exchange(get, ok)
			client := r.dial()
			client.send(c.request)
			if _, body := client.expectAnswer(answer{c.status, "", "false", ""}); !strings.HasPrefix(body, "fusebox: ") {
				t.Errorf("body is %q", body)
			}
			client.expectClosed()
			relay(other, server, get)
			relay(server, other, ok)
		})
		t.Run(name+" passes otherwise", func(t *testing.T) {
			r := newRig(t)
			r.exchange(c.request, ok)
			r.policy.DryRun = true
			r.apply()
			client, server := r.exchange(get, ok)
			relay(client, server, c.request)
			relay(server, client, ok)
		})
	}
}

func retrying(edit func(*wire.Retry)) func(*wire.Rules) {
	return func(r *wire.Rules) {
		r.Retry = &wire.Retry{MaxAttempts: 2, Backoff: int64(time.Millisecond), BudgetPercent: 20}
		if edit != nil {
			edit(r.GetRetry())
		}
	}
}

func TestRetry(t *testing.T) {
	t.Parallel()
	listPost := func(r *wire.Retry) { r.Methods = []string{"POST"} }
	t.Run("keeps the connection and gives the last answer", func(t *testing.T) {
		r := guarded(t, retrying(nil))
		client, server := r.exchange(get, "")
		server.send("HTTP/1.1 500 First\r\nContent-Length: 0\r\n\r\n")
		server.expect(get)
		relay(server, client, failure)
		r.expectOutcomes(0, 2, 0)
	})
	t.Run("replays a body, and goes on with the rest of it", func(t *testing.T) {
		r := guarded(t, retrying(listPost))
		client, first := r.exchange(halfAnUpload, "")
		first.reset()
		second := r.backend.accept()
		second.expect(halfAnUpload)
		relay(client, second, "later")
		relay(second, client, ok)
	})
	t.Run("replays a body of exactly the limit", func(t *testing.T) {
		r, request := guarded(t, retrying(listPost)), withBody("POST / HTTP/1.1", 64<<10)
		client, server := r.exchange(request, "")
		server.send(failure)
		server.expect(request)
		relay(server, client, ok)
	})
	for name, c := range map[string]struct {
		edit    func(*wire.Retry)
		request string
	}{
		"a POST that is not listed": {nil, post},
		"a body over the limit":     {listPost, withBody("POST / HTTP/1.1", 64<<10+1)},
		"chunks over the limit":     {listPost, chunkedPost + "10001\r\n" + strings.Repeat("x", 0x10001) + "\r\n0\r\n\r\n"},
	} {
		t.Run("never sends again "+name, func(t *testing.T) {
			backup := listen(t)
			r := guarded(t, func(r *wire.Rules) {
				retrying(c.edit)(r)
				respondWithin(time.Second)(r)
				r.Fallback = &wire.Fallback{OnFailure: true, Methods: []string{"POST"}, Service: fallbackTo(backup)}
			})
			r.exchange(c.request, failure)
			client, server := r.exchange(c.request, "")
			server.reset()
			client.expectAnswer(answer{502, "reset", "true", ""})
			client, _ = r.exchange(c.request, "")
			client.expectAnswer(answer{504, "timeout", "true", ""})
			r.backend.expectNobody()
			backup.expectNobody()
			r.expectOutcomes(0, 3, 0)
		})
	}
	t.Run("an opening breaker releases the held answer", func(t *testing.T) {
		r := guarded(t, retrying(func(r *wire.Retry) { r.Backoff = int64(time.Hour) }))
		client, server := r.exchange(get, "")
		server.send(failure)
		r.expectOutcomes(0, 1, 0)
		r.forceOpen()
		client.expect(failure)
	})
}

func fallbackTo(b *backend) *wire.FallbackService {
	return &wire.FallbackService{ClusterIps: []string{b.addr.Addr().String()}, Port: uint32(b.addr.Port())}
}

func TestFallbacksInOrder(t *testing.T) {
	t.Parallel()
	backup := listen(t)
	r := guarded(t, func(r *wire.Rules) {
		r.Fallback = &wire.Fallback{
			Cache: &wire.Cache{MaxAge: int64(time.Hour)}, Service: fallbackTo(backup),
			Response: &wire.Response{Status: 200, Body: []byte("[]"), Headers: []*wire.Header{{Name: "X-Bad", Value: "a\r\nInjected: 1"}}},
		}
	})
	const alice, bob = "GET / HTTP/1.1\r\nX-User: alice\r\n\r\n", "GET / HTTP/1.1\r\nX-User: bob\r\n\r\n"
	client, _ := r.exchange(alice, chunkedOK+"2\r\nal\r\n3\r\nice\r\n0\r\n\r\n")
	r.forceOpen()

	client.send(alice)
	if header, body := client.expectAnswer(answer{200, "open", "false", "cache"}); body != "alice" || header.Get("Age") == "" {
		t.Errorf("got %v and %q", header, body)
	}
	client.send(bob)
	server := backup.accept()
	server.expect(bob)
	server.send(ok)
	if _, body := client.expectAnswer(answer{200, "open", "true", "service"}); body != "ok" {
		t.Errorf("got %q", body)
	}
	relay(client, server, bob)
	server.send(failure)
	if header, body := client.expectAnswer(answer{200, "open", "true", "response"}); body != "[]" || header.Get("Injected") != "" {
		t.Errorf("got %v and %q", header, body)
	}
	client.send(post)
	client.expectAnswer(rejected)
}

func TestBulkheadQueue(t *testing.T) {
	t.Parallel()
	r := guarded(t, func(r *wire.Rules) {
		r.Bulkhead = &wire.Bulkhead{MaxConcurrent: 1, MaxQueued: 1, MaxWait: int64(time.Hour)}
	})
	queued := func(n int) {
		sidecartest.Eventually(t, "the queue has its length", func() bool { return r.Route("").Queued == n })
	}
	first, server := r.exchange(get, "")
	r.expectHTTP()
	leaver, refused, waiter := r.dial(), r.dial(), r.dial()
	leaver.send(post)
	queued(1)
	refused.send(get)
	refused.expectAnswer(answer{503, "bulkhead", "false", ""})

	other := listen(t)
	bystander := r.dialTo(other.addr)
	relay(bystander, other.accept(), get)

	leaver.close()
	queued(0)
	waiter.send(head)
	queued(1)
	r.backend.expectNobody()
	relay(server, first, ok)
	r.backend.accept().expect(head)
}

func TestRoutesOpenApartOnOneConnection(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.policy.Routes = []*wire.Route{{Name: "reports", PathPrefix: "/reports", Rules: wiretest.Rules()}}
	r.policy.Routes[0].Rules.Breaker.ConsecutiveFailures = 1
	r.apply()
	const report = "GET /reports?day=1 HTTP/1.1\r\n\r\n"
	client, server := r.exchange(report, failure)
	client.send(report)
	client.expectAnswer(rejected)
	relay(client, server, post)
	relay(server, client, ok)
}

func TestEndpoints(t *testing.T) {
	t.Parallel()
	t.Run("a failed connect tries another, even for a POST", func(t *testing.T) {
		r, live := newRig(t), listen(t)
		r.service = wiretest.Service(r.backend.addr, deadAddress(t), live.addr)
		r.expectHTTP()
		for range 12 {
			client := r.dial()
			client.send(post)
			server := live.accept()
			server.expect(post)
			relay(server, client, ok)
		}
		r.expectOutcomes(12, 0, 0)
	})
	t.Run("a connection moves between requests, not during one", func(t *testing.T) {
		r, old, next := newRig(t), listen(t), listen(t)
		r.service = wiretest.Service(r.backend.addr, old.addr)
		r.apply()
		client := r.dial()
		client.send(get)
		server := old.accept()
		server.expect(get)
		r.service = wiretest.Service(r.backend.addr, next.addr)
		r.apply()
		relay(server, client, ok)
		client.send(post)
		next.accept().expect(post)
		server.expectClosed()
	})
	t.Run("the other IP family is tried", func(t *testing.T) {
		r, v6 := newRig(t), listenOn(t, "[::1]:0")
		cluster := netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), v6.addr.Port())
		r.service = wiretest.Service(cluster)
		r.service.ClusterIps = append(r.service.ClusterIps, "::1")
		r.apply()
		client := r.dialTo(cluster)
		client.send(get)
		v6.accept().expect(get)
	})
	t.Run("without a manager, new connections go to the original address", func(t *testing.T) {
		r, stale := newRig(t), listen(t)
		r.service = wiretest.Service(r.backend.addr, stale.addr)
		r.apply()
		r.SetConnected(false)
		r.exchange(get, ok)
		stale.expectNobody()
	})
}

func TestDryRunOpensAndChangesNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.policy.DryRun = true
	respondWithin(20 * time.Millisecond)(r.policy.GetRules())
	retrying(nil)(r.policy.GetRules())
	r.policy.Rules.Breaker.ConsecutiveFailures = 1
	r.apply()
	client, server := r.exchange(get, "")
	r.expectOutcomes(0, 1, 0)
	relay(server, client, failure)
	relay(client, server, get)
	server.close()
	client.expectEnd(io.EOF)
	if route := r.Route(""); route.Status.State != breaker.Open || route.WouldReject[0] != 1 || route.Rejected[0] != 0 {
		t.Errorf("got %+v", route)
	}
}

func TestDryRunCountsHalfAHeadAsEnforceDoes(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.policy.DryRun, r.policy.Rules.Failures.AbandonedAfter = true, 0
	r.apply()
	client, server := r.exchange(get, "")
	server.send("HTTP/1.1 200 OK\r\nConte")
	server.close()
	client.expect("HTTP/1.1 200 OK\r\nConte")
	client.expectClosed()
	r.expectOutcomes(0, 1, 0)
}

func TestAnswerWithAHugeHeadIsNotTakenForAbandoned(t *testing.T) {
	t.Parallel()
	r := guarded(t, func(r *wire.Rules) { r.Failures.AbandonedAfter = 1 })
	r.exchange(get, "HTTP/1.1 204 OK\r\nSet-Cookie: "+strings.Repeat("c", proxy.MaxHead)+"\r\n\r\n")
	r.expectOutcomes(0, 0, 1)
}
