package proxy

import (
	"context"
	"errors"
	"net"
	"strconv"
	"time"

	"github.com/fusebox-dev/fusebox/internal/guard"
	"github.com/fusebox-dev/fusebox/internal/loop"
)

var errNoHTTP2 = errors.New("the server does not offer HTTP/2")

// dialTLS leaves the dial and the handshake to a goroutine.
func (u *upstream) dialTLS(http2 bool) {
	ctx, cancel := context.WithCancel(context.Background())
	u.cancel = cancel
	p, to, patience := u.conn.proxy, u.to, u.patience
	go func() {
		secure, err := handshake(ctx, p.Resolver, to, patience, http2)
		if !p.loop.Post(func() { u.adopt(ctx, secure, err) }) && err == nil {
			secure.Close()
		}
	}()
}

// adopt takes the handshake's result on the loop.
func (u *upstream) adopt(ctx context.Context, secure *loop.Secure, err error) {
	if ctx.Err() != nil {
		if err == nil {
			secure.Close()
		}
		return
	}
	p := u.conn.proxy
	if u.err = err; err != nil {
		p.warn("could not originate TLS", u.to.TLS.ServerName, err)
	} else {
		u.sock, u.err = p.loop.Adopt(secure, &u.conn.task)
	}
	u.conn.wake()
}

func handshake(ctx context.Context, resolver *net.Resolver, to *guard.Upstream, patience time.Duration, http2 bool) (*loop.Secure, error) {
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
	tcp, connected := raw.(*net.TCPConn)
	if !connected {
		return nil, err
	}
	config := to.TLS
	if http2 {
		config = config.Clone()
		config.NextProtos = []string{"h2"}
	}
	secure := loop.NewSecure(tcp, config)
	if err = secure.TLS.HandshakeContext(ctx); err == nil && http2 && secure.TLS.ConnectionState().NegotiatedProtocol != "h2" {
		err = errNoHTTP2
	}
	if err != nil {
		secure.Close()
		return nil, err
	}
	return secure, nil
}
