package h2test

import (
	"bytes"
	"io"
	"math"
	"net"
	"net/netip"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/fusebox-dev/fusebox/internal/sidecar/sidecartest"
)

// raw is one end of an HTTP/2 connection, played frame by frame.
type raw struct {
	*http2.Framer
	t       *testing.T
	conn    net.Conn
	block   bytes.Buffer
	encoder *hpack.Encoder
}

func newRaw(t *testing.T, conn net.Conn) *raw {
	t.Helper()
	t.Cleanup(func() { conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(sidecartest.Patience)))
	r := &raw{Framer: http2.NewFramer(conn, conn), t: t, conn: conn}
	r.encoder, r.ReadMetaHeaders = hpack.NewEncoder(&r.block), hpack.NewDecoder(4096, nil)
	return r
}

func (r *rig) rawClient(t *testing.T, settings ...http2.Setting) *raw {
	t.Helper()
	conn, err := r.dial(t.Context())
	must(t, err)
	c := newRaw(t, conn)
	_, err = io.WriteString(conn, http2.ClientPreface)
	must(t, err)
	must(t, c.WriteSettings(settings...))
	return c
}

type rawServer struct {
	t        *testing.T
	listener net.Listener
	addr     netip.AddrPort
}

func listenRaw(t *testing.T) *rawServer {
	t.Helper()
	listener, addr := listen(t)
	must(t, listener.(*net.TCPListener).SetDeadline(time.Now().Add(sidecartest.Patience)))
	return &rawServer{t, listener, addr}
}

// acceptSilently takes a connection and reads its preface.
func (s *rawServer) acceptSilently() *raw {
	s.t.Helper()
	conn, err := s.listener.Accept()
	must(s.t, err)
	c := newRaw(s.t, conn)
	_, err = io.ReadFull(conn, make([]byte, len(http2.ClientPreface)))
	must(s.t, err)
	return c
}

func (s *rawServer) accept(settings ...http2.Setting) *raw {
	s.t.Helper()
	c := s.acceptSilently()
	must(s.t, c.WriteSettings(settings...))
	return c
}

// rawPair returns both ends of a connection through a sidecar with the default policy.
func rawPair(t *testing.T) (r *rig, backend *rawServer, client, server *raw) {
	t.Helper()
	backend = listenRaw(t)
	r = newRig(t, backend.addr).apply()
	client = r.rawClient(t)
	client.request(1, true)
	server = backend.accept()
	equal(t, "the first stream", expect[*http2.MetaHeadersFrame](server).StreamID, 1)
	return r, backend, client, server
}

// headers sends names and values in turn, in as many frames as they need.
func (r *raw) headers(id uint32, end bool, fields ...string) {
	r.t.Helper()
	r.block.Reset()
	for i := 0; i < len(fields); i += 2 {
		must(r.t, r.encoder.WriteField(hpack.HeaderField{Name: fields[i], Value: fields[i+1]}))
	}
	const frame = 16 << 10
	first := r.block.Next(frame)
	must(r.t, r.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: first, EndStream: end, EndHeaders: r.block.Len() == 0}))
	for r.block.Len() > 0 {
		next := r.block.Next(frame)
		must(r.t, r.WriteContinuation(id, r.block.Len() == 0, next))
	}
}

func (r *raw) request(id uint32, end bool, fields ...string) {
	r.t.Helper()
	r.headers(id, end, append([]string{":method", "POST", ":scheme", "http", ":authority", "payments.shop", ":path", "/pay.Pay/Charge"}, fields...)...)
}

// expect returns the next frame of type F. It passes over those that may come at any time, and fails at any other.
func expect[F http2.Frame](r *raw) F {
	r.t.Helper()
	for {
		frame, err := r.ReadFrame()
		must(r.t, err)
		if f, ok := frame.(F); ok {
			return f
		}
		if f, ok := frame.(*http2.GoAwayFrame); ok && f.ErrCode == http2.ErrCodeNo && f.LastStreamID < math.MaxInt32 {
			continue // the final one, which a timer sends
		}
		if kind := frame.Header().Type; kind != http2.FrameSettings && kind != http2.FrameWindowUpdate {
			var want F
			r.t.Fatalf("got %v, want a %T", frame, want)
		}
	}
}

func (r *raw) expectReset(id uint32, code http2.ErrCode) {
	r.t.Helper()
	f := expect[*http2.RSTStreamFrame](r)
	equal(r.t, "the stream that was reset", f.StreamID, id)
	equal(r.t, "the reset's code", f.ErrCode, code)
}

// expectNothing shows, by a ping, that no frame but the connection's own is on its way.
func (r *raw) expectNothing() {
	r.t.Helper()
	must(r.t, r.WritePing(false, [8]byte{}))
	equal(r.t, "the ping is an answer", expect[*http2.PingFrame](r).IsAck(), true)
}

func (r *raw) expectClose() {
	r.t.Helper()
	if _, err := io.Copy(io.Discard, r.conn); isTimeout(err) {
		r.t.Fatal("the connection stayed open")
	}
}

func isTimeout(err error) bool {
	e, ok := err.(net.Error) //nolint:errorlint // Socket errors come unwrapped.
	return ok && e.Timeout()
}

// body reads a stream's data to its end.
func (r *raw) body(id uint32) string {
	r.t.Helper()
	var all []byte
	for {
		f := expect[*http2.DataFrame](r)
		equal(r.t, "the data's stream", f.StreamID, id)
		if all = append(all, f.Data()...); f.StreamEnded() {
			return string(all)
		}
	}
}

func field(f *http2.MetaHeadersFrame, name string) string {
	for _, field := range f.Fields {
		if field.Name == name {
			return field.Value
		}
	}
	return ""
}
