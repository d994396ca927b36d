package proxy

import (
	"time"

	"github.com/fusebox-dev/fusebox/internal/guard"
	"github.com/fusebox-dev/fusebox/internal/loop"
)

// conn is what one client connection keeps as it passes from one kind of session to another.
type conn struct {
	proxy  *Proxy
	task   loop.Task
	client *loop.Socket
	link   *guard.Link
	closed bool

	// A tunnel and an HTTP/1 session have one upstream and one call at a time.
	up     *upstream
	call   guard.Call
	tunnel tunnel
}

func (c *conn) now() time.Duration { return c.proxy.loop.Clock.Now() }

func (c *conn) wake() { c.proxy.loop.Wake(&c.task) }

// become hands the connection to another session. The old one must return without touching it again.
func (c *conn) become(session loop.Handler) {
	c.task.Handler = session
	session.Pump()
}

// connect makes c.up lead to the given place, with the connection that it already has if that will do.
func (c *conn) connect(to *guard.Upstream) {
	if c.up != nil && !c.up.to.Same(to) {
		c.dropUpstream()
	}
	if c.up == nil {
		c.up = c.dial(to, c.call.ConnectTimeout(), false)
	}
}

func (c *conn) dropUpstream() {
	if c.up != nil {
		c.link.Lost(c.up.to)
		c.up.discard()
		c.up = nil
	}
}

// close ends both sides in good order. ExpectInput says that the client is still sending.
func (c *conn) close(expectInput bool) {
	if c.release() {
		c.client.Close(expectInput)
		if c.up != nil {
			c.up.close()
		}
	}
}

// reset ends both sides with an error. The app first gets what came for it, which the upstream takes to be delivered.
func (c *conn) reset() {
	if c.release() {
		c.client.ResetWhenSent()
		if c.up != nil {
			c.up.reset()
		}
	}
}

func (c *conn) release() bool {
	if c.closed {
		return false
	}
	c.closed = true
	c.proxy.connections--
	c.call.Cancel()
	c.tunnel.stop()
	return true
}
