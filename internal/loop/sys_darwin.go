package loop

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	tcpKeepIdle = unix.TCP_KEEPALIVE
	moreFollows = 0
)

// poller is edge-triggered kqueue, with a user event to wake it.
type poller struct {
	fd     int
	events [128]unix.Kevent_t
	n      int // of events
}

func newPoller() (*poller, error) {
	fd, err := unix.Kqueue()
	if err != nil {
		return nil, os.NewSyscallError("kqueue", err)
	}
	unix.CloseOnExec(fd)
	p := &poller{fd: fd}
	return p, p.change(unix.Kevent_t{Filter: unix.EVFILT_USER, Flags: unix.EV_ADD | unix.EV_CLEAR})
}

func (p *poller) change(changes ...unix.Kevent_t) error {
	_, err := unix.Kevent(p.fd, changes, nil, nil)
	return os.NewSyscallError("kevent", err)
}

func (p *poller) add(fd int) error {
	return p.change(
		unix.Kevent_t{Ident: uint64(fd), Filter: unix.EVFILT_READ, Flags: unix.EV_ADD | unix.EV_CLEAR},
		unix.Kevent_t{Ident: uint64(fd), Filter: unix.EVFILT_WRITE, Flags: unix.EV_ADD | unix.EV_CLEAR},
	)
}

func (p *poller) wake() {
	_ = p.change(unix.Kevent_t{Filter: unix.EVFILT_USER, Fflags: unix.NOTE_TRIGGER})
}

func (p *poller) wait(_, patience time.Duration) (yielded bool) {
	var timeout *unix.Timespec
	if patience >= 0 {
		timeout = new(unix.NsecToTimespec(int64(patience)))
	}
	n, _ := unix.Kevent(p.fd, nil, p.events[:], timeout)
	p.n = max(n, 0)
	return false
}

func (p *poller) dispatch(notify func(int, events)) (woken bool) {
	for _, event := range p.events[:p.n] {
		var e events
		switch event.Filter {
		case unix.EVFILT_USER:
			woken = true
			continue
		case unix.EVFILT_WRITE:
			e = canWrite
		case unix.EVFILT_READ:
			e = canRead
			if event.Flags&unix.EV_EOF != 0 {
				e |= peerClosed
			}
		}
		if event.Flags&unix.EV_EOF != 0 && event.Fflags != 0 { // Fflags holds the socket's error
			e |= canRead | peerClosed | failed
		}
		notify(int(event.Ident), e)
	}
	return woken
}

func (p *poller) close() { closeSocket(p.fd) }

func prepare(fd int, err error) (int, error) {
	if err != nil {
		return 0, err
	}
	unix.CloseOnExec(fd)
	_ = unix.SetNonblock(fd, true)
	return fd, nil
}

func newSocket(family int) (int, error) { return prepare(unix.Socket(family, unix.SOCK_STREAM, 0)) }

func accept(listener int) (int, error) {
	fd, _, err := unix.Accept(listener)
	return prepare(fd, err)
}

func withErrno(n int, err error) (int, unix.Errno) {
	var errno unix.Errno
	errors.As(err, &errno)
	return n, errno
}

func receive(fd int, p []byte) (int, unix.Errno)             { return withErrno(unix.Read(fd, p)) }
func transmit(fd int, p []byte, _ uintptr) (int, unix.Errno) { return withErrno(unix.Write(fd, p)) }
func setOption(fd, level, name, value int)                   { _ = unix.SetsockoptInt(fd, level, name, value) }
func holdFirstAck(int)                                       {}
func closeSocket(fd int)                                     { _ = unix.Close(fd) }

// unsent returns how many written bytes the peer has yet to acknowledge.
func unsent(fd int) int {
	n, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_NWRITE)
	return n
}

func planForLoopback(int) {}

type splicer struct{}

func newSplicer() (splicer, error) { return splicer{}, nil }
func (*splicer) close()            {}

// Splice always declines: macOS has no such call.
func (*Socket) Splice(*Socket, int64) int { return 0 }
