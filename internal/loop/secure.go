package loop

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Secure is a TLS client connection. Its handshake must block, so a goroutine makes it. After Adopt, it is a Socket
// like any other, whose bytes pass through TLS on their way to and from the kernel.
type Secure struct {
	// TLS is for the handshake.
	TLS *tls.Conn

	raw    *net.TCPConn
	socket *Socket // nil until Adopt

	emptied bool   // the kernel has no more for this read
	err     error  // what has ended the input
	sealed  []byte // records that the kernel has yet to take
	covered int    // how many of the socket's pending bytes they hold
}

// NewSecure prepares TLS on raw, which must be closed unless Adopt is called.
func NewSecure(raw *net.TCPConn, config *tls.Config) *Secure {
	c := &Secure{raw: raw}
	c.TLS = tls.Client(records{raw, c}, config)
	return c
}

// Close ends a connection that is not adopted.
func (c *Secure) Close() { _ = c.raw.Close() }

// Adopt takes over a connection whose handshake is done.
func (l *Loop) Adopt(c *Secure, task *Task) (*Socket, error) {
	defer c.Close()
	conn, err := c.raw.SyscallConn()
	if err != nil {
		return nil, err
	}
	var fd int
	if closed := conn.Control(func(old uintptr) { fd, err = unix.FcntlInt(old, unix.F_DUPFD_CLOEXEC, 0) }); closed != nil || err != nil {
		return nil, errors.Join(closed, os.NewSyscallError("fcntl", err))
	}
	tune(fd)
	if c.socket, err = l.register(fd, task); err == nil {
		c.socket.secure, c.socket.events = c, canRead|canWrite // the handshake may have read ahead
	}
	return c.socket, err
}

// receive is the system call's equal: it returns fewer bytes than asked for only when there are no more for now.
func (c *Secure) receive(p []byte) (n int, errno unix.Errno) {
	err := c.err
	for c.emptied = false; n < len(p) && err == nil; {
		var more int
		more, err = c.TLS.Read(p[n:])
		n += more
	}
	if err != nil && !errors.Is(err, unix.EAGAIN) {
		c.err = err
		c.socket.events |= peerClosed // so that there is a next read, to report it
	}
	switch {
	case n > 0 || errors.Is(err, io.EOF):
		return n, 0
	case errors.Is(err, unix.EAGAIN):
		return 0, unix.EAGAIN
	default:
		return 0, unix.ECONNRESET
	}
}

// transmit counts bytes as taken only once their records are out, so the next call starts with the same ones.
func (c *Secure) transmit(p []byte) (n int, errno unix.Errno) {
	for n < len(p) {
		if c.covered == 0 {
			c.covered = min(len(p)-n, BufferSize/2)
			if _, err := c.TLS.Write(p[n : n+c.covered]); err != nil {
				return n, unix.ECONNRESET
			}
		}
		if errno = c.flush(); errno != 0 {
			return n, errno
		}
		n, c.covered = n+c.covered, 0
	}
	return n, 0
}

// end says goodbye, and reports whether that needs no more waiting. It may be called again.
func (c *Secure) end() bool {
	_ = c.TLS.CloseWrite()
	errno := c.flush()
	if errno != 0 && errno != unix.EAGAIN {
		c.socket.writeFailed(errno)
	}
	return errno != unix.EAGAIN
}

func (c *Secure) flush() unix.Errno {
	if len(c.sealed) == 0 {
		return 0
	}
	n, errno := transmit(c.socket.fd, c.sealed, 0)
	if errno != 0 {
		return errno
	}
	if n < len(c.sealed) {
		c.sealed = c.sealed[:copy(c.sealed, c.sealed[n:])]
		return unix.EAGAIN
	}
	c.socket.loop.buffers.put(c.sealed)
	c.sealed = nil
	return 0
}

// records is what crypto/tls takes for the network. Once adopted it never blocks: a read fails with EAGAIN, which is
// a timeout to crypto/tls and so can be tried again, and a write is kept for flush.
type records struct {
	net.Conn
	secure *Secure
}

func (r records) Read(p []byte) (int, error) {
	c := r.secure
	if c.socket == nil {
		return r.Conn.Read(p)
	}
	if c.emptied {
		return 0, unix.EAGAIN
	}
	n, errno := receive(c.socket.fd, p)
	switch {
	case errno != 0:
		return 0, errno
	case n == 0:
		return 0, io.EOF
	}
	c.emptied = n < len(p) && c.socket.events&peerClosed == 0
	return n, nil
}

func (r records) Write(p []byte) (int, error) {
	c := r.secure
	if c.socket == nil {
		return r.Conn.Write(p)
	}
	if c.sealed == nil {
		c.sealed = c.socket.loop.buffers.get(BufferSize)
	}
	c.sealed = append(c.sealed, p...)
	return len(p), nil
}

func (records) SetWriteDeadline(time.Time) error { return nil }
