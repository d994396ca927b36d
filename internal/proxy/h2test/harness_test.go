// Package h2test tests HTTP/2, gRPC and TLS origination from outside, with real peers around a real sidecar.
package h2test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/sidecar/sidecartest"
	"github.com/fusebox-dev/fusebox/internal/wire"
	"github.com/fusebox-dev/fusebox/internal/wire/wiretest"
)

var eventually = sidecartest.Eventually

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// patience bounds whole tests, some of which move tens of megabytes under the race detector.
const patience = 3 * sidecartest.Patience

func bounded(t *testing.T) context.Context {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// unlimited has no deadline that gRPC could send, but ends all the same if the test hangs.
func unlimited(t *testing.T) (context.Context, context.CancelFunc) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	timer := time.AfterFunc(patience, cancel)
	t.Cleanup(func() { timer.Stop() })
	return ctx, cancel
}

func receive[T any](t *testing.T, what string, c <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-time.After(sidecartest.Patience):
		t.Fatalf("timed out waiting for %s", what)
	}
	return v
}

// rig is a sidecar and one Service. The cluster address is the first backend's, so that it also works with no policy.
type rig struct {
	*sidecartest.Sidecar
	cluster netip.AddrPort
	policy  *wire.Policy
	rules   *wire.Rules
	service *wire.Service
	proxied bool // clients use CONNECT
	dials   atomic.Int32
}

// newRig returns a rig whose policy waits for apply. At its end, the test fails if a socket or a call is left.
func newRig(t *testing.T, backends ...netip.AddrPort) *rig {
	t.Helper()
	r := &rig{Sidecar: sidecartest.Start(t), cluster: backends[0], policy: wiretest.Policy(), service: wiretest.Service(backends[0], backends...)}
	r.rules = r.policy.GetRules()
	r.rules.Timeouts.Connect = int64(sidecartest.Patience) // a loaded machine must not look like a dead backend
	t.Cleanup(func() {
		if !t.Failed() {
			eventually(t, "no socket or call is left", func() bool { return r.Sockets() == 0 && r.Route("").Active+r.Route("").Queued == 0 })
		}
	})
	return r
}

func (r *rig) apply() *rig {
	r.Apply(proto.CloneOf(wiretest.Update(r.policy, r.service)))
	return r
}

func (r *rig) state() breaker.State { return r.Route("").Status.State }

func (r *rig) count(outcome breaker.Outcome) int { return int(r.Route("").Outcomes[outcome]) }

func (r *rig) dial(ctx context.Context) (net.Conn, error) {
	r.dials.Add(1)
	if !r.proxied {
		return r.Dial(ctx, r.cluster.String())
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", r.Addr.String())
	if err != nil {
		return nil, err
	}
	fmt.Fprintf(conn, "CONNECT payments.shop:%[1]d HTTP/1.1\r\nHost: payments.shop:%[1]d\r\n\r\n", r.cluster.Port())
	if line, err := bufio.NewReader(conn).ReadString('\n'); !strings.HasPrefix(line, "HTTP/1.1 200") {
		conn.Close()
		return nil, errors.Join(fmt.Errorf("CONNECT got %q", line), err)
	}
	return conn, nil
}

func listen(t *testing.T) (net.Listener, netip.AddrPort) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener, sidecartest.AddrPort(listener.Addr())
}

// deadAddr refuses connections, and is held so that nothing else can take it.
func deadAddr(t *testing.T) netip.AddrPort {
	t.Helper()
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	must(t, err)
	t.Cleanup(func() { unix.Close(fd) })
	loopback := [4]byte{127, 0, 0, 1}
	must(t, unix.Bind(fd, &unix.SockaddrInet4{Addr: loopback}))
	bound, err := unix.Getsockname(fd)
	must(t, err)
	return netip.AddrPortFrom(netip.AddrFrom4(loopback), uint16(bound.(*unix.SockaddrInet4).Port))
}

// serveStreams runs a gRPC server that gives every method to handle.
func serveStreams(t *testing.T, handle func(grpc.ServerStream) error, options ...grpc.ServerOption) (*grpc.Server, netip.AddrPort) {
	t.Helper()
	listener, addr := listen(t)
	server := grpc.NewServer(append(options, grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error { return handle(stream) }))...)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return server, addr
}

func (r *rig) grpc(t *testing.T, options ...grpc.DialOption) *grpc.ClientConn {
	t.Helper()
	conn, err := grpc.NewClient("passthrough:///payments.shop", append(options,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return r.dial(ctx) }),
	)...)
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

func openStream(ctx context.Context, t *testing.T, conn *grpc.ClientConn, method string) grpc.ClientStream {
	t.Helper()
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	must(t, err)
	return stream
}

type messages interface {
	SendMsg(m any) error
	RecvMsg(m any) error
}

func send(stream messages, text string) error { return stream.SendMsg(wrapperspb.Bytes([]byte(text))) }

func recv(stream messages) (string, error) {
	var m wrapperspb.BytesValue
	err := stream.RecvMsg(&m)
	return string(m.GetValue()), err
}

// A handler answers one call of either protocol. Without ok, the answer is 503 or UNAVAILABLE.
type handler func(ctx context.Context, path, body string) (reply string, ok bool)

func echo(_ context.Context, _, body string) (string, bool) { return body, true }

// result is an answer in terms that HTTP and gRPC share. Body is set only if the code is OK.
type result struct {
	code                   codes.Code
	body                   string
	reason, sent, fallback string
}

type caller func(ctx context.Context, path, body string) result

type protocol struct {
	name    string
	serve   func(*testing.T, handler) netip.AddrPort
	connect func(*rig, *testing.T) caller
}

var protocols = []protocol{
	{"gRPC", serveGRPC, (*rig).grpcCaller},
	{"HTTP2", serveHTTP2, (*rig).http2Caller},
}

func unary(h handler) func(grpc.ServerStream) error {
	return func(stream grpc.ServerStream) error {
		body, err := recv(stream)
		if err != nil {
			return err
		}
		method, _ := grpc.MethodFromServerStream(stream)
		reply, ok := h(stream.Context(), method, body)
		if !ok {
			return status.Error(codes.Unavailable, reply)
		}
		return send(stream, reply)
	}
}

func serveGRPC(t *testing.T, h handler) netip.AddrPort {
	t.Helper()
	_, addr := serveStreams(t, unary(h))
	return addr
}

func (r *rig) grpcCaller(t *testing.T) caller {
	t.Helper()
	return callerOn(r.grpc(t))
}

func callerOn(conn *grpc.ClientConn) caller {
	return func(ctx context.Context, path, body string) result {
		var reply wrapperspb.BytesValue
		var header, trailer metadata.MD
		err := conn.Invoke(ctx, path, wrapperspb.Bytes([]byte(body)), &reply, grpc.Header(&header), grpc.Trailer(&trailer))
		get := func(name string) string { return append(metadata.Join(header, trailer).Get(name), "")[0] }
		return result{status.Code(err), string(reply.GetValue()), get("fusebox-reason"), get("fusebox-sent"), get("fusebox-fallback")}
	}
}

func cleartextHTTP2() *http.Protocols {
	var p http.Protocols
	p.SetUnencryptedHTTP2(true)
	return &p
}

func serveHTTP(t *testing.T, h http.HandlerFunc) netip.AddrPort {
	t.Helper()
	listener, addr := listen(t)
	server := &http.Server{Handler: h, Protocols: cleartextHTTP2()}
	server.Protocols.SetHTTP1(true)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })
	return addr
}

func serveHTTP2(t *testing.T, h handler) netip.AddrPort {
	t.Helper()
	return serveHTTP(t, func(w http.ResponseWriter, req *http.Request) {
		body, err := io.ReadAll(req.Body)
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		reply, ok := h(req.Context(), req.URL.Path, string(body))
		if !ok {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_, _ = io.WriteString(w, reply)
	})
}

// client speaks HTTP/1 if protocols is nil. Its connections are closed at the end of the test, idle or not.
func (r *rig) client(t *testing.T, protocols *http.Protocols) *http.Client {
	t.Helper()
	var conns sync.Map
	t.Cleanup(func() { conns.Range(func(conn, _ any) bool { conn.(net.Conn).Close(); return true }) })
	return &http.Client{Timeout: sidecartest.Patience, Transport: &http.Transport{
		Protocols: protocols, MaxConnsPerHost: 1,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			conn, err := r.dial(ctx)
			if err == nil {
				conns.Store(conn, nil)
			}
			return conn, err
		},
	}}
}

func (r *rig) http2Caller(t *testing.T) caller {
	t.Helper()
	client := r.client(t, cleartextHTTP2())
	return func(ctx context.Context, path, body string) result {
		req, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://payments.shop"+path, strings.NewReader(body))
		return do(client, req)
	}
}

func get(client *http.Client, url string, header http.Header) result {
	req, _ := http.NewRequest(http.MethodGet, url, http.NoBody)
	if header != nil {
		req.Header = header
	}
	return do(client, req)
}

// do reports a broken exchange as Aborted, with the error as its body.
func do(client *http.Client, req *http.Request) result {
	resp, err := client.Do(req)
	if err != nil {
		return result{code: codes.Aborted, body: err.Error()}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return result{code: codes.Aborted, body: err.Error()}
	}
	r := result{codes.Unknown, "", resp.Header.Get("Fusebox-Reason"), resp.Header.Get("Fusebox-Sent"), resp.Header.Get("Fusebox-Fallback")}
	switch resp.StatusCode {
	case http.StatusOK:
		r.code, r.body = codes.OK, string(body)
	case http.StatusServiceUnavailable, http.StatusBadGateway:
		r.code = codes.Unavailable
	case http.StatusGatewayTimeout:
		r.code = codes.DeadlineExceeded
	}
	return r
}

// The answers that tests expect most.
var (
	failed   = result{code: codes.Unavailable}
	rejected = result{code: codes.Unavailable, reason: "open", sent: "false"}
)
