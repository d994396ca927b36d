package loop

import (
	"errors"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
)

const (
	keepAliveSeconds = 15
	keepAliveProbes  = 4
	// unsentLimit keeps the kernel from swallowing megabytes of an upload, which would hide whether it still flows.
	unsentLimit = 256 << 10
)

// Dial starts to connect. The task is pumped when Connected has its answer.
// Eager says that there are bytes to send at once, which can then carry the handshake's last step.
func (l *Loop) Dial(addr netip.AddrPort, task *Task, eager bool) (*Socket, error) {
	fd, err := tcpSocket(addr)
	if err != nil {
		return nil, err
	}
	if eager {
		holdFirstAck(fd)
	}
	if err := unix.Connect(fd, sockaddr(addr)); err != nil && !errors.Is(err, unix.EINPROGRESS) {
		closeSocket(fd)
		return nil, os.NewSyscallError("connect", err)
	}
	s, err := l.register(fd, task)
	if err == nil {
		s.connecting = true
	}
	return s, err
}

// Connected reports whether a dial has succeeded, or why it has failed.
func (s *Socket) Connected() (bool, error) {
	if !s.connecting || s.events == 0 {
		return !s.connecting, nil
	}
	if s.events&failed != 0 {
		code, _ := unix.GetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_ERROR)
		errno := unix.Errno(code)
		if errno != unix.ECONNRESET && errno != unix.EPIPE && errno != 0 {
			return false, os.NewSyscallError("connect", errno)
		}
		// It did connect, and was then dropped; what the peer said first is still there to read.
		if errno == unix.ECONNRESET {
			s.err = errno
		}
	}
	s.connecting = false
	return true, nil
}

// Exhausted reports whether err comes from this process or pod running out of something, not from the peer.
func Exhausted(err error) bool {
	var errno unix.Errno
	return errors.As(err, &errno) &&
		(errno == unix.EMFILE || errno == unix.ENFILE || errno == unix.ENOBUFS || errno == unix.ENOMEM || errno == unix.EADDRNOTAVAIL)
}

func tcpSocket(addr netip.AddrPort) (int, error) {
	family := unix.AF_INET6
	if addr.Addr().Is4() {
		family = unix.AF_INET
	}
	fd, err := newSocket(family)
	if err != nil {
		return 0, os.NewSyscallError("socket", err)
	}
	tune(fd)
	return fd, nil
}

// tune sets keep-alive, since the app's own setting reaches no further than the sidecar.
// Accepted sockets inherit these options from their listener.
func tune(fd int) {
	for _, o := range [...]struct{ level, name, value int }{
		{unix.IPPROTO_TCP, unix.TCP_NODELAY, 1},
		{unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, unsentLimit},
		{unix.IPPROTO_TCP, tcpKeepIdle, keepAliveSeconds},
		{unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, keepAliveSeconds},
		{unix.IPPROTO_TCP, unix.TCP_KEEPCNT, keepAliveProbes},
		{unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1},
	} {
		setOption(fd, o.level, o.name, o.value)
	}
}

func sockaddr(addr netip.AddrPort) unix.Sockaddr {
	if addr.Addr().Is4() {
		return &unix.SockaddrInet4{Addr: addr.Addr().As4(), Port: int(addr.Port())}
	}
	return &unix.SockaddrInet6{Addr: addr.Addr().As16(), Port: int(addr.Port())}
}
