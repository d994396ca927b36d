package loop

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/fusebox-dev/fusebox/internal/clock"
)

const (
	lingerQuiet = 2 * time.Second
	lingerMax   = 30 * time.Second
	resetGrace  = time.Second
	// unsentPoll is how often to ask whether the kernel has sent everything, for which it has no event.
	unsentPoll = 250 * time.Millisecond
)

// Discard closes the socket now, dropping what is pending. It may be called again.
func (s *Socket) Discard() {
	if s.fd < 0 {
		return
	}
	closeSocket(s.fd)
	s.loop.sockets[s.fd] = nil
	s.loop.open--
	s.loop.buffers.put(s.out)
	s.fd, s.out, s.head = -1, nil, len(s.buf)
	s.eof, s.writeDead = true, true
}

// Close closes the socket once what is pending is written.
//
// Closing on unread input would reset the connection and could destroy the last bytes written. So if the peer is
// still talking, or is expected to, Close ends the output first and reads on until the peer stops.
func (s *Socket) Close(expectInput bool) {
	if s.fd < 0 {
		return
	}
	linger := !s.eof && !s.Dead() && (expectInput || s.events&canRead != 0 || len(s.In()) > 0)
	if !linger && len(s.out) == 0 && s.secure == nil {
		s.Discard()
		return
	}
	s.CloseWrite()
	s.handTo(&closer{socket: s, deadline: clock.Never})
}

// Reset ends the connection with an error that the peer can see, after a short wait for what has been written.
func (s *Socket) Reset() { s.resetBy(s.loop.Clock.Now() + resetGrace) }

// ResetWhenSent is Reset, but waits for a peer that reads slowly, unless that peer keeps writing.
func (s *Socket) ResetWhenSent() { s.resetBy(clock.Never) }

func (s *Socket) resetBy(deadline time.Duration) {
	if s.fd < 0 {
		return
	}
	_ = unix.SetsockoptLinger(s.fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	if s.Dead() || s.allSent() {
		s.Discard()
		return
	}
	s.handTo(&closer{socket: s, reset: true, deadline: deadline})
}

// allSent reports whether a reset would lose nothing: it also drops what the kernel has taken and not yet sent.
func (s *Socket) allSent() bool { return len(s.out) == 0 && (!s.written || unsent(s.fd) == 0) }

func (s *Socket) handTo(c *closer) {
	c.task.Handler, s.task = c, &c.task
	s.loop.schedule(s.task)
}

// closer sees a socket out after its connection has let go of it.
type closer struct {
	task     Task
	socket   *Socket
	timer    clock.Timer
	deadline time.Duration
	reset    bool
	dropped  int // bytes of input
}

func (c *closer) Pump() {
	s, clk := c.socket, &c.socket.loop.Clock
	for len(s.Peek()) > 0 {
		c.dropped += len(s.In())
		s.Skip(len(s.In()))
	}
	switch flushed := len(s.out) == 0 && s.shut == s.shutting; {
	case s.Dead() || flushed && s.eof && !c.reset:
		c.Abort()
	case c.reset:
		c.awaitSending()
	case flushed:
		c.deadline = min(c.deadline, clk.Now()+lingerMax)
		clk.Start(&c.timer, min(c.deadline, clk.Now()+lingerQuiet), c)
	default:
		clk.Start(&c.timer, c.deadline, c)
	}
}

func (c *closer) awaitSending() {
	clk := &c.socket.loop.Clock
	if c.dropped > BufferSize {
		c.deadline = min(c.deadline, clk.Now()+resetGrace)
	}
	if clk.Now() >= c.deadline || c.socket.allSent() {
		c.Abort()
		return
	}
	clk.Start(&c.timer, min(c.deadline, clk.Now()+unsentPoll), c)
}

func (c *closer) Ring() {
	if c.reset {
		c.awaitSending()
	} else {
		c.Abort()
	}
}

func (c *closer) Abort() {
	c.socket.loop.Clock.Stop(&c.timer)
	c.socket.Discard()
}
