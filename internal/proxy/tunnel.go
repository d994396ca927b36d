package proxy

import (
	"math"

	"github.com/fusebox-dev/fusebox/internal/clock"
	"github.com/fusebox-dev/fusebox/internal/guard"
	"github.com/fusebox-dev/fusebox/internal/loop"
)

type tunnelStage uint8

const (
	sniffing tunnelStage = iota // the protocol is not yet known
	relaying
)

// tunnel relays bytes untouched. To the guard, the whole connection is one call.
type tunnel struct {
	*conn
	stage tunnelStage

	timer         clock.Timer
	timed, waited bool // a wait has begun, and has ended
	spoken        bool // the client has sent something

	calling   bool // the call has been started
	sending   bool // it has an attempt under way, on conn.up
	connected bool
	heard     bool
	hungUp    bool

	deaf   bool        // what the client still sends is not for this upstream
	wasted int         // bytes that the client has sent since the upstream died
	watch  *frameWatch // set if it is HTTP/2
}

func (c *conn) newTunnel(stage tunnelStage) *tunnel {
	c.tunnel = tunnel{conn: c, stage: stage}
	return &c.tunnel
}

// established returns a tunnel for a connection that is already up, and that is no call.
func (c *conn) established() *tunnel {
	t := c.newTunnel(relaying)
	t.calling, t.sending, t.connected, t.heard = true, true, true, true
	return t
}

func (t *tunnel) stop() {
	if t.conn != nil {
		t.proxy.loop.Clock.Stop(&t.timer)
		if t.watch != nil {
			delete(t.proxy.watched, t)
		}
	}
}

// Pump implements loop.Handler.
func (t *tunnel) Pump() {
	for more := true; more && !t.closed; {
		more = (t.stage == relaying || t.open()) && t.step()
	}
}

// Abort implements loop.Handler.
func (t *tunnel) Abort() { t.reset() }

// step reports whether to go round again.
func (t *tunnel) step() bool {
	switch {
	case t.hungUp:
		t.hangUp()
	case !t.calling:
	case !t.connected:
		return t.awaitUpstream()
	case t.stage == relaying || t.up.sock.Drained():
		return t.relay()
	}
	return false
}

func (t *tunnel) hangUp() {
	if t.connected && t.up != nil && !t.up.broken() {
		t.close(false)
	} else {
		t.reset()
	}
}

func (t *tunnel) awaitUpstream() bool {
	switch {
	case t.sending && t.up.poll():
		t.connected = true
		t.call.Connected()
		t.call.Sent()
	case t.sending && t.up.err != nil:
		t.call.Failed(t.up.dialFault())
	case t.client.Dead() && len(t.client.Peek()) == 0:
		t.reset()
	case t.client.PeerClosed():
		t.call.Left()
		return t.hungUp || t.sending && t.up.err != nil
	default:
		return false
	}
	return true
}

func (t *tunnel) relay() bool {
	client, server := t.client, t.up.sock
	if !t.heard {
		switch {
		case len(server.Peek()) > 0:
			t.heard = true
			t.call.End()
		case client.PeerClosed():
			t.call.Left()
		case server.Drained():
			t.heard = true
			t.call.Failed(guard.Broken)
			t.hungUp = false // the relay mirrors it below, and the client may have more to send
		}
	}
	moved := t.pipeUp()
	if t.watch != nil {
		moved = t.pipeFrames() || moved
	} else {
		moved = pipe(server, client) || moved
	}

	switch {
	case t.clientFailed() || t.serverFailed():
		t.reset()
	case client.Drained() && server.Drained():
		t.close(false)
	default:
		passEnd(client, server)
		passEnd(server, client)
		return moved
	}
	return false
}

// pipeUp is pipe from client to server, for as long as the server is to hear.
func (t *tunnel) pipeUp() bool {
	server := t.up.sock
	if !t.deaf && !server.Dead() {
		return pipe(t.client, server)
	}
	n := len(t.client.Peek())
	t.client.Skip(n)
	if server.Dead() {
		t.wasted += n
	} else if n > 0 {
		server.CloseWrite() // the server then closes, and the client stops waiting for an answer
	}
	return n > 0
}

func pipe(from, to *loop.Socket) bool {
	if to.Pending() > 0 {
		return false
	}
	if from.Splice(to, math.MaxInt64) > 0 {
		return true
	}
	p := from.Peek()
	to.Write(p)
	from.Skip(len(p))
	return len(p) > 0
}

// clientFailed reports whether the client is gone, and its last bytes are either passed on or not wanted.
func (t *tunnel) clientFailed() bool {
	client, server := t.client, t.up.sock
	return client.Dead() && (server.Pending() > 0 || client.Drained() && (client.Err() != nil || !server.Drained()))
}

// serverFailed reports whether the server is gone, and its last bytes are either passed on or not wanted.
// There may be megabytes of them, so a slow client is waited for, unless it writes on instead of reading.
func (t *tunnel) serverFailed() bool {
	server := t.up.sock
	if !server.Drained() {
		return t.client.Pending() > 0 && t.wasted > loop.BufferSize
	}
	return t.up.broken() || server.Dead() && !t.client.Drained()
}

func passEnd(from, to *loop.Socket) {
	if from.Drained() {
		to.CloseWrite()
	}
}

// pipeFrames is pipe from server to client. Once the connection meets a policy, it slips in a GOAWAY,
// so that the client brings its new streams on a new connection.
func (t *tunnel) pipeFrames() bool {
	server := t.up.sock
	if t.client.Pending() > 0 {
		return false
	}
	wanted := t.streamsMatter(t.link.Outlook(""))
	if wanted && t.watch.between() {
		t.client.Write(gracefulGoAway[:])
		t.stop()
		t.watch = nil
		return true
	}
	p := server.Peek()
	p = p[:t.watch.scan(p, wanted)]
	t.client.Write(p)
	server.Skip(len(p))
	return len(p) > 0
}

// Send implements guard.Transport.
func (t *tunnel) Send(to *guard.Upstream) {
	t.Suspend()
	t.connect(to)
	t.sending = true
	t.wake()
}

// Suspend implements guard.Transport.
func (t *tunnel) Suspend() {
	if t.sending {
		t.sending, t.connected = false, false
		t.dropUpstream()
	}
}

// Replayable implements guard.Transport.
func (t *tunnel) Replayable() bool { return !t.connected }

// Deliver implements guard.Transport.
func (t *tunnel) Deliver([]guard.Header) {}

// Reply implements guard.Transport. TCP has no way to answer.
func (t *tunnel) Reply(*guard.Answer) { t.Hangup() }

// Hangup implements guard.Transport.
func (t *tunnel) Hangup() {
	t.hungUp = true
	t.wake()
}
