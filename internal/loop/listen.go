package loop

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fusebox-dev/fusebox/internal/clock"
)

const (
	backlog        = 65535 // the kernel lowers it to its own limit
	acceptsPerTurn = 32
	acceptRetry    = 50 * time.Millisecond
)

// Listener accepts connections.
type Listener struct {
	// Addr is where it listens.
	Addr netip.AddrPort
	// Shed counts the connections that it closed for want of descriptors.
	Shed uint64

	task   Task
	socket *Socket
	accept func(*Socket) *Task
	spare  *os.File // given up for a moment to shed a connection
	timer  clock.Timer

	serving bool
}

// Listen binds a loopback address. Connections wait in the backlog until Serve, which calls accept with each and pumps the task that it returns.
func (l *Loop) Listen(addr netip.AddrPort, accept func(*Socket) *Task) (*Listener, error) {
	fd, err := tcpSocket(addr)
	if err != nil {
		return nil, fmt.Errorf("listening on %s: %w", addr, err)
	}
	setOption(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
	planForLoopback(fd)
	if err = unix.Bind(fd, sockaddr(addr)); err == nil {
		err = unix.Listen(fd, backlog)
	}
	if err != nil {
		closeSocket(fd)
		return nil, fmt.Errorf("listening on %s: %w", addr, err)
	}
	ln := &Listener{Addr: netip.AddrPortFrom(addr.Addr(), localPort(fd)), accept: accept}
	ln.task.Handler = (*acceptor)(ln)
	if ln.socket, err = l.register(fd, &ln.task); err != nil {
		return nil, fmt.Errorf("listening on %s: %w", addr, err)
	}
	ln.spare, _ = os.Open(os.DevNull)
	return ln, nil
}

// Serve starts to accept.
func (ln *Listener) Serve() {
	ln.serving = true
	ln.socket.loop.schedule(&ln.task)
}

// Close stops listening.
func (ln *Listener) Close() {
	ln.socket.loop.Clock.Stop(&ln.timer)
	ln.socket.Discard()
	_ = ln.spare.Close()
}

func localPort(fd int) uint16 {
	sa, _ := unix.Getsockname(fd)
	switch sa := sa.(type) {
	case *unix.SockaddrInet4:
		return uint16(sa.Port)
	case *unix.SockaddrInet6:
		return uint16(sa.Port)
	}
	return 0
}

type acceptor Listener

func (a *acceptor) Pump() {
	if !a.serving {
		return
	}
	l := a.socket.loop
	for range acceptsPerTurn {
		fd, err := accept(a.socket.fd)
		switch {
		case err == nil:
			a.start(fd)
		case errors.Is(err, unix.EAGAIN) || a.socket.fd < 0:
			return
		case errors.Is(err, unix.ECONNABORTED):
		case !Exhausted(err) || !a.shed():
			l.Clock.Start(&a.timer, l.Clock.Now()+acceptRetry, a)
			return
		}
	}
	l.schedule(&a.task)
}

func (a *acceptor) start(fd int) {
	l := a.socket.loop
	s, err := l.register(fd, nil)
	if err != nil {
		a.Shed++
		return
	}
	s.events = canWrite
	if l.protect(func() { s.task = a.accept(s) }) {
		l.schedule(s.task)
	} else {
		s.Discard()
	}
}

// shed refuses one waiting connection, so that its caller fails at once instead of hanging in the backlog.
func (a *acceptor) shed() bool {
	_ = a.spare.Close()
	fd, err := accept(a.socket.fd)
	if err == nil {
		closeSocket(fd)
		a.Shed++
	}
	a.spare, _ = os.Open(os.DevNull)
	return err == nil
}

func (a *acceptor) Ring()  { a.socket.loop.schedule(&a.task) }
func (a *acceptor) Abort() { a.Ring() }
