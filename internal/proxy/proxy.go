// Package proxy moves bytes between the app and its upstreams, as HTTP/1, HTTP/2 or plain TCP.
//
// It decides nothing about a call: it tells the guard of progress, answers, ends and callers that have gone, and does
// what the guard asks. A captured connection starts as a tunnel (tunnel.go), which looks at its first bytes (opening.go)
// and may hand it to an HTTP/1 session (h1.go) or an HTTP/2 one (h2.go). A client that dials the proxy itself starts
// in the HTTP/1 session (forward.go). Everything runs on one event loop.
package proxy

import (
	"log/slog"
	"net"
	"net/netip"
	"time"

	"github.com/fusebox-dev/fusebox/internal/guard"
	"github.com/fusebox-dev/fusebox/internal/loop"
)

// MaxHead is the largest request head, or HTTP/2 header list, that a protected destination is sent.
const MaxHead = loop.BufferSize

const logEvery = 10 * time.Second

// Locator tells where a redirected connection was going. It fails for one that was not redirected.
type Locator func(fd int, ipv6 bool) (netip.AddrPort, error)

// Proxy serves the app's outbound connections. Its methods belong to the loop's goroutine.
type Proxy struct {
	// Resolver looks up the names that clients ask for in proxy mode.
	Resolver *net.Resolver

	loop      *loop.Loop
	guard     *guard.Guard
	locate    Locator
	listeners []*loop.Listener

	connections int
	watched     map[*tunnel]struct{} // HTTP/2 connections that met no policy
	scratch     []byte
	codec       *codec
	quietUntil  time.Duration
}

// New returns a proxy that is not yet listening.
func New(l *loop.Loop, g *guard.Guard, locate Locator) *Proxy {
	p := &Proxy{Resolver: net.DefaultResolver, loop: l, guard: g, locate: locate, watched: map[*tunnel]struct{}{}}
	g.Rematch = p.rematch
	return p
}

// Listen binds addr, and returns it with its port filled in. Connections wait until Serve.
func (p *Proxy) Listen(addr netip.AddrPort) (netip.AddrPort, error) {
	listener, err := p.loop.Listen(addr, func(client *loop.Socket) *loop.Task { return p.accept(client, addr.Addr().Is6()) })
	if err != nil {
		return addr, err
	}
	p.listeners = append(p.listeners, listener)
	return listener.Addr, nil
}

// Serve starts to take connections.
func (p *Proxy) Serve() {
	for _, listener := range p.listeners {
		listener.Serve()
	}
}

// Close stops listening.
func (p *Proxy) Close() {
	for _, listener := range p.listeners {
		listener.Close()
	}
}

// Connections returns how many client connections are open, and how many were ever shed for want of descriptors.
func (p *Proxy) Connections() (open int, shed uint64) {
	for _, listener := range p.listeners {
		shed += listener.Shed
	}
	return p.connections, shed
}

func (p *Proxy) accept(client *loop.Socket, ipv6 bool) *loop.Task {
	c := &conn{proxy: p, client: client}
	p.connections++
	if to, err := p.locate(client.FD(), ipv6); err == nil && !p.isSelf(to) {
		c.link = p.guard.Captured(to)
		c.task.Handler = c.newTunnel(sniffing)
	} else {
		c.task.Handler = &h1{conn: c, forward: &forwarder{}}
	}
	return &c.task
}

func (p *Proxy) isSelf(addr netip.AddrPort) bool {
	for _, listener := range p.listeners {
		if addr.Port() == listener.Addr.Port() && (addr.Addr() == listener.Addr.Addr() || addr.Addr().IsUnspecified()) {
			return true
		}
	}
	return false
}

func (p *Proxy) rematch() {
	for t := range p.watched {
		p.loop.Wake(&t.task)
	}
}

// warn logs what a caller's answer cannot tell, such as why a certificate was refused. An outage must not flood the log.
func (p *Proxy) warn(message, host string, err error) {
	if now := p.loop.Clock.Now(); now >= p.quietUntil {
		p.quietUntil = now + logEvery
		slog.Warn(message, "host", host, "error", err)
	}
}

// Listeners returns how many addresses the proxy listens on.
func (p *Proxy) Listeners() int { return len(p.listeners) }
