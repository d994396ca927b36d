package proxy_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/sidecar/sidecartest"
	"github.com/fusebox-dev/fusebox/internal/wire"
	"github.com/fusebox-dev/fusebox/internal/wire/wiretest"
)

const (
	get     = "GET / HTTP/1.1\r\nHost: payments\r\n\r\n"
	post    = "POST /pay HTTP/1.1\r\nHost: payments\r\nContent-Length: 5\r\n\r\nhello"
	ok      = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
	failure = "HTTP/1.1 503 Busy\r\nContent-Length: 4\r\n\r\nbusy"
)

// rig is a sidecar in front of one backend, both ends of whose connections the test plays by hand.
type rig struct {
	*sidecartest.Sidecar
	t       *testing.T
	backend *backend
	policy  *wire.Policy
	service *wire.Service
}

// newRig has no config until apply. When the test ends, it checks that the sidecar has closed every socket.
func newRig(t *testing.T) *rig {
	t.Helper()
	r := &rig{Sidecar: sidecartest.Start(t), t: t, policy: wiretest.Policy()}
	t.Cleanup(func() {
		if !t.Failed() {
			sidecartest.Eventually(t, "the sidecar has closed every socket", func() bool { return r.Sockets() == 0 })
		}
	})
	r.backend = listen(t)
	r.service = wiretest.Service(r.backend.addr)
	return r
}

func guarded(t *testing.T, edit func(*wire.Rules)) *rig {
	t.Helper()
	r := newRig(t)
	if edit != nil {
		edit(r.policy.GetRules())
	}
	r.apply()
	return r
}

func (r *rig) apply() { r.Apply(proto.CloneOf(wiretest.Update(r.policy, r.service))) }

func (r *rig) forceOpen() {
	r.policy.Override = &wire.Override{State: wire.Override_STATE_OPEN}
	r.apply()
}

func (r *rig) dial() *end { return r.dialTo(r.backend.addr) }

func (r *rig) dialTo(addr netip.AddrPort) *end {
	r.t.Helper()
	conn, err := r.Dial(r.t.Context(), addr.String())
	return newEnd(r.t, conn, err)
}

// exchange makes one call on a new connection, and returns both of its ends.
func (r *rig) exchange(request, response string) (client, server *end) {
	r.t.Helper()
	client = r.dial()
	client.send(request)
	server = r.backend.accept()
	server.expect(request)
	relay(server, client, response)
	return client, server
}

func (r *rig) expectOutcomes(successes, failures, ignored uint64) {
	r.t.Helper()
	want := [3]uint64{breaker.Success: successes, breaker.Failure: failures, breaker.Ignored: ignored}
	sum := func(o [3]uint64) uint64 { return o[0] + o[1] + o[2] }
	sidecartest.Eventually(r.t, fmt.Sprint(sum(want), " attempts are recorded"), func() bool { return sum(r.Route("").Outcomes) >= sum(want) })
	if got := r.Route("").Outcomes; got != want {
		r.t.Fatalf("ignored, successes and failures are %v, want %v", got, want)
	}
}

type backend struct {
	t        *testing.T
	listener *net.TCPListener
	addr     netip.AddrPort
}

func listen(t *testing.T) *backend { return listenOn(t, "127.0.0.1:0") }

func listenOn(t *testing.T, address string) *backend {
	t.Helper()
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.MustParseAddrPort(address)))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return &backend{t, listener, sidecartest.AddrPort(listener.Addr())}
}

func (b *backend) accept() *end {
	b.t.Helper()
	_ = b.listener.SetDeadline(time.Now().Add(sidecartest.Patience))
	conn, err := b.listener.Accept()
	return newEnd(b.t, conn, err)
}

// expectNobody fails if a connection is waiting. One that the sidecar made before its last answer would be.
func (b *backend) expectNobody() {
	b.t.Helper()
	_ = b.listener.SetDeadline(time.Now().Add(20 * time.Millisecond))
	if conn, err := b.listener.Accept(); err == nil {
		_ = conn.Close()
		b.t.Fatal("the backend was dialled")
	}
}

// deadAddress refuses connections for as long as the test runs: its port is taken, but not by a listener.
func deadAddress(t *testing.T) netip.AddrPort {
	t.Helper()
	return sidecartest.AddrPort(dialDirect(t, listen(t).addr).conn.LocalAddr())
}

// end is one end of a connection.
type end struct {
	t       *testing.T
	conn    *net.TCPConn
	reader  *bufio.Reader
	dribble bool // send a byte at a time
}

func dialDirect(t *testing.T, addr netip.AddrPort) *end {
	t.Helper()
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", addr.String())
	return newEnd(t, conn, err)
}

func newEnd(t *testing.T, conn net.Conn, err error) *end {
	t.Helper()
	tcp, isTCP := conn.(*net.TCPConn)
	if !isTCP {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = tcp.Close() })
	_ = tcp.SetDeadline(time.Now().Add(sidecartest.Patience))
	return &end{t: t, conn: tcp, reader: bufio.NewReader(tcp)}
}

func (e *end) send(text string) {
	e.t.Helper()
	for text != "" {
		n := len(text)
		if e.dribble && n < 400 {
			n = 1
			time.Sleep(20 * time.Microsecond)
		}
		if _, err := io.WriteString(e.conn, text[:n]); err != nil {
			e.t.Fatal(err)
		}
		text = text[n:]
	}
}

func (e *end) expect(want string) {
	e.t.Helper()
	got := make([]byte, len(want))
	if n, err := io.ReadFull(e.reader, got); string(got[:n]) != want {
		e.t.Fatalf("got %.300q (%v), want %.300q", got[:n], err, want)
	}
}

// relay sends text from one end and expects it, unchanged, at the other.
func relay(from, to *end, text string) {
	from.t.Helper()
	if len(text) < 4096 {
		from.send(text)
	} else {
		go func() { _, _ = io.WriteString(from.conn, text) }()
	}
	to.expect(text)
}

func (e *end) expectEnd(want error) {
	e.t.Helper()
	if b, err := e.reader.ReadByte(); !errors.Is(err, want) {
		e.t.Fatalf("got %q and %v, want %v", b, err, want)
	}
}

func (e *end) expectClosed() { e.t.Helper(); e.expectEnd(io.EOF) }
func (e *end) expectReset()  { e.t.Helper(); e.expectEnd(syscall.ECONNRESET) }
func (e *end) closeWrite()   { _ = e.conn.CloseWrite() }
func (e *end) close()        { _ = e.conn.Close() }

func (e *end) reset() {
	_ = e.conn.SetLinger(0)
	e.close()
}

// answer is what a test looks at in a response.
type answer struct {
	status                 int
	reason, sent, fallback string
}

func (e *end) expectAnswer(want answer) (http.Header, string) {
	e.t.Helper()
	response, err := http.ReadResponse(e.reader, nil)
	if err != nil {
		e.t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	h := response.Header
	if got := (answer{response.StatusCode, h.Get("Fusebox-Reason"), h.Get("Fusebox-Sent"), h.Get("Fusebox-Fallback")}); got != want || err != nil {
		e.t.Fatalf("got %+v with body %q (%v), want %+v", got, body, err, want)
	}
	return h, string(body)
}

func framed(head, body string) string {
	return fmt.Sprintf("%s\r\nContent-Length: %d\r\n\r\n%s", head, len(body), body)
}

func withBody(head string, size int) string { return framed(head, strings.Repeat("x", size)) }

func (r *rig) expectHTTP() {
	r.service.Ports[0].Protocol = wire.Protocol_PROTOCOL_HTTP
	r.apply()
}

// connect opens a tunnel as a client in proxy mode does.
func (r *rig) connect(authority string) *end {
	r.t.Helper()
	client := dialDirect(r.t, r.Addr)
	client.send("CONNECT " + authority + " HTTP/1.1\r\n\r\n")
	client.expect("HTTP/1.1 200 Connection established\r\n\r\n")
	return client
}

// catchUp returns once the sidecar has acted on what has reached its sockets.
func (r *rig) catchUp() {
	for range 3 {
		r.Sockets()
	}
}
