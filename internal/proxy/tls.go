package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/fusebox-dev/fusebox/internal/guard"
)

// A connection that we are done with has tlsDrain to send its last bytes, and tlsLinger to hear the server's close.
const (
	tlsDrain  = 30 * time.Second
	tlsLinger = 2 * time.Second
)

var errNoHTTP2 = errors.New("the server does not offer HTTP/2")

// dialTLS leaves the connection to goroutines, since crypto/tls must block. The loop gets one end of a pipe to them.
func (u *upstream) dialTLS(http2 bool) {
	ctx, cancel := context.WithCancel(context.Background())
	u.cancel, u.torn = cancel, new(atomic.Bool)
	p, to, patience := u.conn.proxy, u.to, u.patience
	go func() {
		secure, err := handshake(ctx, p.Resolver, to, patience, http2)
		piped := make(chan *os.File, 1)
		if p.loop.Post(func() { piped <- u.adopt(ctx, err) }) {
			if pipe := <-piped; pipe != nil {
				bridge(ctx, secure, pipe, u.torn)
			}
		}
		if err == nil {
			_ = secure.Close()
		}
	}()
}

// adopt takes the handshake's result on the loop, and returns the goroutines' end of the pipe.
func (u *upstream) adopt(ctx context.Context, err error) (pipe *os.File) {
	if ctx.Err() != nil {
		return nil
	}
	p := u.conn.proxy
	if u.err = err; err != nil {
		p.warn("could not originate TLS", u.to.TLS.ServerName, err)
	} else {
		u.sock, pipe, u.err = p.loop.Pipe(&u.conn.task)
	}
	u.conn.wake()
	return pipe
}

func handshake(ctx context.Context, resolver *net.Resolver, to *guard.Upstream, patience time.Duration, http2 bool) (*tls.Conn, error) {
	dialer := net.Dialer{Resolver: resolver}
	var raw net.Conn
	var err error
	if len(to.Addrs) == 0 {
		raw, err = dialer.DialContext(ctx, "tcp", net.JoinHostPort(to.Host, strconv.Itoa(int(to.Port))))
	}
	for i := 0; raw == nil && i < len(to.Addrs); i++ {
		if dialer.Timeout = 0; i+1 < len(to.Addrs) {
			dialer.Timeout = patience
		}
		raw, err = dialer.DialContext(ctx, "tcp", to.Addrs[i].String())
	}
	if err != nil {
		return nil, err
	}
	config := to.TLS
	if http2 {
		config = config.Clone()
		config.NextProtos = []string{"h2"}
	}
	secure := tls.Client(raw, config)
	if err = secure.HandshakeContext(ctx); err == nil && http2 && secure.ConnectionState().NegotiatedProtocol != "h2" {
		err = errNoHTTP2
	}
	if err != nil {
		_ = raw.Close()
		return nil, err
	}
	return secure, nil
}

func bridge(ctx context.Context, secure *tls.Conn, pipe *os.File, torn *atomic.Bool) {
	conn, err := net.FileConn(pipe)
	torn.Store(err != nil)
	_ = pipe.Close()
	plain, ok := conn.(*net.UnixConn)
	if !ok {
		return
	}
	defer func() { _ = plain.Close() }()
	defer context.AfterFunc(ctx, func() {
		_ = secure.SetWriteDeadline(time.Now().Add(tlsDrain))
		_ = secure.SetReadDeadline(time.Now().Add(tlsLinger))
	})()

	uploaded := make(chan struct{})
	go func() {
		defer close(uploaded)
		if _, err := io.Copy(secure, plain); err == nil {
			_ = secure.CloseWrite()
		} else {
			_ = plain.CloseRead()
		}
	}()
	_, err = io.Copy(plain, secure)
	torn.Store(err != nil)
	_ = plain.CloseWrite()
	<-uploaded
}
