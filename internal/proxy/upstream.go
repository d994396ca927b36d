package proxy

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"github.com/fusebox-dev/fusebox/internal/clock"
	"github.com/fusebox-dev/fusebox/internal/guard"
	"github.com/fusebox-dev/fusebox/internal/loop"
)

const (
	// defaultPatience is how long one of several addresses gets when the policy sets no connect timeout.
	defaultPatience = 2 * time.Second
	// orphanPatience is how long a dial goes on for a client that has closed, to deliver what it sent.
	// The kernel would try for two minutes, and an app that keeps retrying would use up our descriptors.
	orphanPatience = 4 * time.Second
)

var (
	errSelf = errors.New("the address is the proxy's own")
	errSlow = errors.New("the address did not answer")
)

// upstream is one connection to a backend, from the start of its dial.
type upstream struct {
	conn *conn
	to   *guard.Upstream
	sock *loop.Socket // nil while a goroutine is at work, and after a failure

	ready bool
	err   error

	rest     []netip.AddrPort // still to try
	patience time.Duration
	orphaned bool
	timer    clock.Timer
	cancel   context.CancelFunc // ends the goroutine, if there is one

	used      bool // it has carried a call
	idleSince time.Duration
}

func (c *conn) dial(to *guard.Upstream, timeout time.Duration, http2 bool) *upstream {
	u := &upstream{conn: c, to: to, rest: to.Addrs, patience: defaultPatience}
	if timeout > 0 {
		u.patience = timeout / 2
	}
	switch {
	case to.TLS != nil:
		u.dialTLS(http2)
	case len(to.Addrs) > 0:
		u.next(nil)
	default:
		u.cancel = c.resolve(to.Host, to.Port, func(addrs []netip.AddrPort, err error) {
			u.rest = addrs
			u.next(err)
		})
	}
	return u
}

// resolve looks a name up off the loop, then calls done on it and wakes the connection, unless cancelled first.
func (c *conn) resolve(host string, port uint16, done func([]netip.AddrPort, error)) context.CancelFunc {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		ips, err := c.proxy.Resolver.LookupNetIP(ctx, "ip", host)
		addrs := make([]netip.AddrPort, len(ips))
		for i, ip := range ips {
			addrs[i] = netip.AddrPortFrom(ip.Unmap(), port)
		}
		c.proxy.loop.Post(func() {
			if ctx.Err() == nil {
				done(addrs, err)
				c.wake()
			}
		})
	}()
	return cancel
}

// next gives up on the current address, for the given reason, and starts on the next.
func (u *upstream) next(err error) {
	p := u.conn.proxy
	u.dropSocket()
	u.orphaned = false
	for len(u.rest) > 0 {
		addr := u.rest[0]
		if u.rest = u.rest[1:]; p.isSelf(addr) {
			err = errSelf
			continue
		}
		if u.sock, err = p.loop.Dial(addr, &u.conn.task, len(u.conn.client.In()) > 0); err == nil {
			if len(u.rest) > 0 {
				p.loop.Clock.Start(&u.timer, u.conn.now()+u.patience, u)
			}
			return
		}
	}
	u.err = err
}

// Ring moves on from an address that is silent.
func (u *upstream) Ring() {
	dialling := u.sock
	if !u.poll() && u.err == nil && u.sock == dialling {
		u.next(errSlow)
	}
	u.conn.wake()
}

// poll reports whether the connection is up. If it never will be, err is set.
func (u *upstream) poll() bool {
	if u.ready || u.sock == nil {
		return u.ready
	}
	var err error
	if u.ready, err = u.sock.Connected(); err != nil {
		u.next(err)
	} else if u.ready {
		u.idleSince = u.conn.now()
		u.conn.proxy.loop.Clock.Stop(&u.timer)
	}
	if !u.ready && u.sock != nil && !u.orphaned && len(u.rest) == 0 && u.conn.client.PeerClosed() {
		u.orphaned = true
		u.conn.proxy.loop.Clock.Start(&u.timer, u.conn.now()+orphanPatience, u)
	}
	return u.ready
}

func (u *upstream) dialFault() guard.Fault {
	if loop.Exhausted(u.err) {
		return guard.Exhausted
	}
	return guard.Unreachable
}

// broken reports whether the connection failed or was reset, as opposed to closed.
func (u *upstream) broken() bool {
	return u.sock == nil || u.sock.Err() != nil
}

func (u *upstream) dropSocket() {
	u.conn.proxy.loop.Clock.Stop(&u.timer)
	if u.sock != nil {
		u.sock.Discard()
		u.sock = nil
	}
}

func (u *upstream) discard() {
	u.dropSocket()
	if u.cancel != nil {
		u.cancel()
	}
}

func (u *upstream) close() {
	if u.ready {
		u.sock.Close(false)
		u.sock = nil
	}
	u.discard()
}

func (u *upstream) reset() {
	if u.ready {
		u.sock.Reset()
		u.sock = nil
	}
	u.discard()
}
