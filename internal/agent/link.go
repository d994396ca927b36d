package agent

import (
	"context"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"

	"github.com/fusebox-dev/fusebox/internal/wire"
)

const (
	// connectTimeout is short, because a Service may still lead to a replica whose node is dead.
	connectTimeout = 2 * time.Second
	// admissionTimeout is long, because a manager that all sidecars reach at once works through them in turn.
	admissionTimeout = 20 * time.Second
	// window is fixed, which spares the pings with which gRPC would otherwise size it.
	window = 256 << 10
	// recordSize keeps TLS records small: the manager holds a buffer as large as the largest, for every sidecar.
	recordSize = 2 << 10
)

// link is a stream whose token a manager has accepted.
type link struct {
	address string
	conn    *grpc.ClientConn
	stream  wire.Control_SyncClient
	cancel  context.CancelFunc
	closed  <-chan struct{}
	// received is closed when the stream ends; err then says why.
	received chan *wire.ManagerMessage
	err      error
	acks     chan *wire.Ack
	running  sync.WaitGroup
}

// search dials one address until it is accepted. The zero search finds nothing.
type search struct {
	address string
	// found yields the link, or nil if the search was cancelled.
	found  chan *link
	cancel context.CancelFunc
}

func (a *agent) seek(ctx context.Context, address string, pause time.Duration) *search {
	ctx, cancel := context.WithCancel(ctx)
	s := &search{address: address, found: make(chan *link), cancel: cancel}
	go func() {
		defer close(s.found)
		for failures := 0; sleep(ctx, pause); failures++ {
			began := time.Now()
			l, err := a.dial(ctx, address)
			if err == nil {
				s.found <- l
				return
			}
			// The first failure is routine in a pod's first second; later ones are logged about once a minute.
			if failures%30 == 1 && ctx.Err() == nil {
				a.opts.Log.Warn("cannot reach the manager; still trying", "address", address, "error", err)
			}
			// A slow refusal is a sign of overload, and earns a longer pause.
			pause = max(longer(pause), time.Since(began)/2)
		}
	}()
	return s
}

// stop ends the search, and closes a link that nobody took.
func (s *search) stop() {
	if s.cancel == nil {
		return
	}
	s.cancel()
	if l := <-s.found; l != nil {
		l.close()
	}
}

// dial returns a link that outlives ctx.
func (a *agent) dial(ctx context.Context, address string) (*link, error) {
	token, err := os.ReadFile(a.opts.TokenFile)
	if err != nil {
		return nil, fmt.Errorf("reading the token: %w", err)
	}
	// With a dialer of its own gRPC ignores the proxy variables, which may point at this very sidecar.
	conn, err := grpc.NewClient("passthrough:///"+address,
		grpc.WithTransportCredentials(credentials.NewTLS(a.tls)),
		grpc.WithContextDialer(dialTCP),
		grpc.WithReadBufferSize(0),
		grpc.WithWriteBufferSize(recordSize),
		grpc.WithStaticStreamWindowSize(window),
		grpc.WithStaticConnWindowSize(window))
	if err != nil {
		return nil, err
	}
	streamCtx, cancel := context.WithCancel(metadata.AppendToOutgoingContext(context.WithoutCancel(ctx), wire.TokenKey, strings.TrimSpace(string(token))))
	l := &link{address: address, conn: conn, cancel: cancel, closed: streamCtx.Done(), received: make(chan *wire.ManagerMessage), acks: make(chan *wire.Ack, 1)}
	admission, done := context.WithTimeout(ctx, admissionTimeout)
	defer done()
	defer context.AfterFunc(admission, cancel)()
	if err := l.open(streamCtx); err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

func dialTCP(ctx context.Context, address string) (net.Conn, error) {
	// The clock starts after the name is resolved, however slow that is.
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	ips, err := net.DefaultResolver.LookupHost(ctx, host)
	dialer := net.Dialer{Timeout: connectTimeout}
	for _, ip := range ips {
		var conn net.Conn
		if conn, err = dialer.DialContext(ctx, "tcp", net.JoinHostPort(ip, port)); err == nil {
			return conn, nil
		}
	}
	return nil, err
}

func (l *link) open(ctx context.Context) (err error) {
	if l.stream, err = wire.NewControlClient(l.conn).Sync(ctx); err != nil {
		return err
	}
	if header, _ := l.stream.Header(); header == nil {
		_, err = l.stream.Recv() // a refusal has no headers, and Recv has its reason
	}
	return err
}

// start runs each direction in a goroutine of its own, so that a stuck one cannot hide the manager's silence.
func (l *link) start(hello *wire.Hello, dataplane Dataplane) {
	l.running.Go(l.receive)
	l.running.Go(func() { (&reporter{stream: l.stream, dataplane: dataplane}).run(hello, l.acks) })
}

func (l *link) receive() {
	defer close(l.received)
	for {
		message, err := l.stream.Recv()
		if err != nil {
			l.err = err
			return
		}
		select {
		case l.received <- message:
		case <-l.closed:
			return
		}
	}
}

// acknowledge never blocks. There is room, because the manager waits for each Ack before it sends another Delta.
func (l *link) acknowledge(ack *wire.Ack) {
	select {
	case l.acks <- ack:
	default:
	}
}

func (l *link) close() {
	l.cancel()
	_ = l.conn.Close() // it fails only when closed already
	l.running.Wait()
}
