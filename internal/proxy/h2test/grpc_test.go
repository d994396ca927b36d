package h2test

import (
	"context"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/interop"
	testgrpc "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/proxy"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

// The cases end the process, with their reason, when they fail.
func TestInterop(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"no policy", "Enforce", "DryRun", "CONNECT"} {
		t.Run(mode, func(t *testing.T) {
			listener, addr := listen(t)
			server := grpc.NewServer()
			testgrpc.RegisterTestServiceServer(server, interop.NewTestServer())
			go func() { _ = server.Serve(listener) }()
			t.Cleanup(server.Stop)
			r := newRig(t, addr)
			if r.policy.DryRun, r.proxied = mode == "DryRun", mode == "CONNECT"; mode != "no policy" {
				r.apply()
			}

			ctx, conn := bounded(t), r.grpc(t)
			for _, run := range []func(context.Context, testgrpc.TestServiceClient, ...grpc.CallOption){
				interop.DoEmptyUnaryCall, interop.DoLargeUnaryCall, interop.DoClientStreaming, interop.DoServerStreaming,
				interop.DoPingPong, interop.DoEmptyStream, interop.DoTimeoutOnSleepingServer, interop.DoCancelAfterBegin,
				interop.DoCancelAfterFirstResponse, interop.DoCustomMetadata, interop.DoStatusCodeAndMessage, interop.DoSpecialStatusMessage,
			} {
				run(ctx, testgrpc.NewTestServiceClient(conn))
			}
			interop.DoUnimplementedService(ctx, testgrpc.NewUnimplementedServiceClient(conn))
			interop.DoUnimplementedMethod(ctx, conn)
			equal(t, "connections", r.dials.Load(), 1)
			equal(t, "streams were counted as calls", r.Route("").Calls >= 14, mode != "no policy")
		})
	}
}

func TestCodesDecideWhatTrips(t *testing.T) {
	t.Parallel()
	shapes := map[string]func(grpc.ServerStream){
		"trailers only":   func(grpc.ServerStream) {},
		"after headers":   func(s grpc.ServerStream) { _ = s.SendHeader(nil) },
		"after a message": func(s grpc.ServerStream) { _ = send(s, "partial") },
	}
	for name, begin := range shapes {
		for code, want := range map[codes.Code]breaker.State{codes.NotFound: breaker.Closed, codes.Unavailable: breaker.Open} {
			t.Run(code.String()+" "+name, func(t *testing.T) {
				_, addr := serveStreams(t, func(s grpc.ServerStream) error { begin(s); return status.Error(code, "from the backend") })
				r := newRig(t, addr).apply()
				conn := r.grpc(t)
				for range 20 {
					equal(t, "state", r.state(), breaker.Closed)
					stream := openStream(bounded(t), t, conn, "/pay.Pay/Charge")
					_, err := recv(stream)
					if err == nil {
						_, err = recv(stream)
					}
					equal(t, "answer", status.Convert(err).String(), status.New(code, "from the backend").String())
				}
				equal(t, "state", r.state(), want)
				if want == breaker.Open {
					equal(t, "answer", callerOn(conn)(bounded(t), "/pay.Pay/Charge", ""), rejected)
				}
			})
		}
	}
}

func TestCallersDeadlineReachesTheServerAndTrips(t *testing.T) {
	t.Parallel()
	deadlines := make(chan bool, 1)
	r := newRig(t, serveGRPC(t, func(ctx context.Context, _, body string) (string, bool) {
		if body == "hang" {
			_, has := ctx.Deadline()
			deadlines <- has
			<-ctx.Done()
		}
		return "", body != "hang"
	}))
	r.rules.Breaker.ConsecutiveFailures, r.rules.Failures.AbandonedAfter = 1, int64(time.Millisecond)
	call := r.apply().grpcCaller(t)
	equal(t, "answer", call(bounded(t), "/pay.Pay/Charge", ""), result{})

	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	equal(t, "the call failed", call(ctx, "/pay.Pay/Charge", "hang").code != codes.OK, true)
	equal(t, "the server saw a deadline", receive(t, "the call", deadlines), true)
	eventually(t, "the breaker opens", func() bool { return r.state() == breaker.Open })
}

func TestQuietWatchLivesOnAndDoesNotHoldHalfOpen(t *testing.T) {
	t.Parallel()
	for name, greets := range map[string]bool{"after one message": true, "with no message": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			news, watching := make(chan string), make(chan struct{})
			_, addr := serveStreams(t, func(s grpc.ServerStream) error {
				if method, _ := grpc.MethodFromServerStream(s); method != "/pay.Pay/Watch" {
					return unary(func(_ context.Context, _, body string) (string, bool) { return "", body == "" })(s)
				}
				if close(watching); greets {
					_ = send(s, "hello")
				}
				select {
				case text := <-news:
					return send(s, text)
				case <-s.Context().Done():
					return nil
				}
			})
			r := newRig(t, addr)
			b := r.rules.GetBreaker()
			b.ConsecutiveFailures, b.Probes, b.Successes, b.BackoffInitial = 1, 1, 1, int64(100*time.Millisecond)
			r.rules.Timeouts.Response = int64(50 * time.Millisecond) // a default, which does not hold for gRPC
			conn := r.apply().grpc(t)
			call := callerOn(conn)
			equal(t, "answer", call(bounded(t), "/pay.Pay/Charge", "fail"), failed)
			eventually(t, "the breaker is HalfOpen", func() bool { return r.state() == breaker.HalfOpen })

			ctx, _ := unlimited(t)
			watch := openStream(ctx, t, conn, "/pay.Pay/Watch")
			must(t, watch.CloseSend())
			receive(t, "the watch, which is the one probe", watching)
			eventually(t, "other calls get through", func() bool { return call(bounded(t), "/pay.Pay/Charge", "").code == codes.OK })
			equal(t, "state", r.state(), breaker.Closed)

			equal(t, "answer", call(bounded(t), "/pay.Pay/Charge", "fail"), failed) // nor does opening cut it
			news <- "news"
			text, err := recv(watch)
			if greets {
				text, err = recv(watch)
			}
			must(t, err)
			equal(t, "message", text, "news")
		})
	}
}

func TestCancellationReachesTheServer(t *testing.T) {
	t.Parallel()
	for _, p := range protocols {
		t.Run(p.name, func(t *testing.T) {
			ctx, cancel := unlimited(t)
			cancelled := make(chan struct{})
			r := newRig(t, p.serve(t, func(ctx context.Context, _, _ string) (string, bool) {
				cancel()
				<-ctx.Done()
				close(cancelled)
				return "", true
			}))
			r.rules.Failures.AbandonedAfter = int64(time.Hour)
			p.connect(r.apply(), t)(ctx, "/pay.Pay/Charge", "")
			receive(t, "the server's context to end", cancelled)
			equal(t, "ignored calls", r.count(breaker.Ignored), 1)
		})
	}
}

func TestLostServerIsUnavailableInMidStream(t *testing.T) {
	t.Parallel()
	server, addr := serveStreams(t, func(s grpc.ServerStream) error { _ = send(s, "hello"); <-s.Context().Done(); return nil })
	stream := openStream(bounded(t), t, newRig(t, addr).apply().grpc(t), "/pay.Pay/Watch")
	_, err := recv(stream)
	must(t, err)
	server.Stop()
	_, err = recv(stream)
	equal(t, "code", status.Code(err), codes.Unavailable)
}

func TestOversizedMetadataIsRefusedByName(t *testing.T) {
	t.Parallel()
	r := newRig(t, serveGRPC(t, echo)).apply()
	conn := r.grpc(t)
	ctx := metadata.AppendToOutgoingContext(bounded(t), "token", strings.Repeat("x", proxy.MaxHead))
	_, err := recv(openStream(ctx, t, conn, "/pay.Pay/Charge"))
	equal(t, "answer", status.Convert(err).String(), status.New(codes.ResourceExhausted, "fusebox: the request head is over 65536 bytes").String())

	r.policy.DryRun = true
	r.apply()
	equal(t, "in a dry run", callerOn(conn)(ctx, "/pay.Pay/Charge", "large"), result{body: "large"})
}

// A gRPC server greets at once, so on a busy node it can speak before its client does.
func TestLateClientIsStillHTTP2(t *testing.T) {
	t.Parallel()
	r := newRig(t, serveGRPC(t, func(context.Context, string, string) (string, bool) { return "", false })).apply()
	conn, err := grpc.NewClient("passthrough:///payments.shop", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			defer time.Sleep(50 * time.Millisecond)
			return r.dial(ctx)
		}))
	must(t, err)
	defer conn.Close()
	equal(t, "answer", callerOn(conn)(bounded(t), "/pay.Pay/Charge", ""), failed)
	equal(t, "failures", r.count(breaker.Failure), 1)
}

func TestSlowReaderSlowsItsWriterAlone(t *testing.T) {
	t.Parallel()
	const total, size = 256, 32 << 10
	var written atomic.Int32
	_, addr := serveStreams(t, func(s grpc.ServerStream) error {
		if method, _ := grpc.MethodFromServerStream(s); method != "/pay.Pay/Export" {
			return unary(echo)(s)
		}
		for i := range total {
			if err := send(s, strings.Repeat(string(rune('a'+i%26)), size)); err != nil {
				return err
			}
			written.Add(1)
		}
		return nil
	})
	conn := newRig(t, addr).apply().grpc(t, grpc.WithStaticStreamWindowSize(64<<10))
	export := openStream(bounded(t), t, conn, "/pay.Pay/Export")
	for range 100 {
		equal(t, "another call", callerOn(conn)(bounded(t), "/pay.Pay/Charge", "x"), result{body: "x"})
	}
	if n := written.Load(); n*size > 512<<10 {
		t.Fatalf("the server wrote %d KiB that nobody read", n*size>>10)
	}
	for i := range total {
		text, err := recv(export)
		must(t, err)
		equal(t, "the message is whole", text == strings.Repeat(string(rune('a'+i%26)), size), true)
	}
	_, err := recv(export)
	equal(t, "end", err, io.EOF)
}

// Together these streams have more to send than the sidecar will hold for a connection.
func TestUnreadStreamsDoNotStopTheOneBeingRead(t *testing.T) {
	t.Parallel()
	const streams, chunks = 100, 10
	chunk := strings.Repeat("x", 32<<10)
	_, addr := serveStreams(t, func(s grpc.ServerStream) (err error) {
		for i := 0; i < chunks && err == nil; i++ {
			err = send(s, chunk)
		}
		return err
	})
	conn := newRig(t, addr).apply().grpc(t, grpc.WithStaticStreamWindowSize(64<<10))
	var open []grpc.ClientStream
	for range streams {
		open = append(open, openStream(bounded(t), t, conn, "/pay.Pay/Export"))
	}
	for _, stream := range open[streams-8:] {
		for range chunks {
			_, err := recv(stream)
			must(t, err)
		}
	}
}

// The client has opened its streams before it can know of the server's limit.
func TestBurstOfUploadsPastTheServersLimit(t *testing.T) {
	t.Parallel()
	const calls = 300
	var accepting sync.WaitGroup
	accepting.Add(1)
	listener, addr := listen(t)
	server := grpc.NewServer(grpc.MaxConcurrentStreams(10), grpc.UnknownServiceHandler(func(_ any, s grpc.ServerStream) error {
		return unary(func(_ context.Context, _, body string) (string, bool) { return strconv.Itoa(len(body)), true })(s)
	}))
	go func() { accepting.Wait(); _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	r := newRig(t, addr).apply()
	call, body, ctx := r.grpcCaller(t), strings.Repeat("x", 100_000), bounded(t)
	results := make(chan result, calls)
	for range calls {
		go func() { results <- call(ctx, "/pay.Pay/Import", body) }()
	}
	eventually(t, "all calls wait in the sidecar", func() bool { return r.Route("").Active == calls })
	accepting.Done()
	for range calls {
		equal(t, "answer", <-results, result{body: "100000"})
	}
}

func TestFixedAnswerForGRPC(t *testing.T) {
	t.Parallel()
	r := newRig(t, deadAddr(t))
	fixed := &wire.GrpcResponse{Code: uint32(codes.NotFound), Message: "kein Guthaben: 100% €\r\n+"}
	r.rules.Fallback = &wire.Fallback{OnFailure: true, GrpcResponse: fixed}
	_, err := recv(openStream(bounded(t), t, r.apply().grpc(t), "/pay.Pay/Charge"))
	equal(t, "answer", status.Convert(err).String(), status.New(codes.NotFound, fixed.GetMessage()).String())
}
