package loop

import (
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	tcpKeepIdle = unix.TCP_KEEPIDLE
	moreFollows = unix.MSG_MORE
)

// poller is edge-triggered epoll, with an eventfd to wake it.
type poller struct {
	fd, wakeFD int
	events     [128]unix.EpollEvent
	n          int // of events
	rester     *rester
}

func newPoller() (*poller, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	wakeFD, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		closeSocket(fd)
		return nil, os.NewSyscallError("eventfd", err)
	}
	rester, err := newRester(fd)
	if err != nil {
		closeSocket(fd)
		closeSocket(wakeFD)
		return nil, err
	}
	p := &poller{fd: fd, wakeFD: wakeFD, rester: rester}
	return p, p.watch(wakeFD, unix.EPOLLIN)
}

func (p *poller) add(fd int) error { return p.watch(fd, unix.EPOLLIN|unix.EPOLLOUT|unix.EPOLLRDHUP) }

func (p *poller) watch(fd int, what uint32) error {
	event := unix.EpollEvent{Events: what | unix.EPOLLET, Fd: int32(fd)}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(p.fd, unix.EPOLL_CTL_ADD, fd, &event))
}

// wake needs no matching read: each write is a new edge.
func (p *poller) wake() { _, _ = unix.Write(p.wakeFD, []byte{1, 0, 0, 0, 0, 0, 0, 0}) }

// wait gathers events, and reports whether the goroutine has given way to others meanwhile.
func (p *poller) wait(now, patience time.Duration) (yielded bool) {
	if !p.rester.calm(now, p.n) {
		ms := -1
		if patience >= 0 {
			ms = int((patience + time.Millisecond - 1) / time.Millisecond)
		}
		n, _ := unix.EpollWait(p.fd, p.events[:], ms)
		p.n = max(n, 0)
		return false
	}
	if patience != 0 {
		yielded = p.rester.rest(now, patience)
	}
	p.n = pollNow(p.fd, p.events[:])
	return yielded
}

// dispatch passes on what wait has gathered, and reports whether wake was called.
func (p *poller) dispatch(notify func(int, events)) (woken bool) {
	for _, event := range p.events[:p.n] {
		if int(event.Fd) == p.wakeFD {
			woken = true
			continue
		}
		var e events
		if event.Events&unix.EPOLLIN != 0 {
			e |= canRead
		}
		if event.Events&unix.EPOLLOUT != 0 {
			e |= canWrite
		}
		if event.Events&(unix.EPOLLRDHUP|unix.EPOLLHUP) != 0 {
			e |= canRead | peerClosed
		}
		if event.Events&unix.EPOLLERR != 0 {
			e |= canRead | peerClosed | failed
		}
		notify(int(event.Fd), e)
	}
	return woken
}

func (p *poller) close() {
	_ = p.rester.file.Close()
	closeSocket(p.fd)
	closeSocket(p.wakeFD)
}

func newSocket(family int) (int, error) {
	return unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
}

func holdFirstAck(fd int) { setOption(fd, unix.IPPROTO_TCP, unix.TCP_QUICKACK, 0) }

// unsent returns how many written bytes the kernel has yet to send.
func unsent(fd int) uint32 {
	n, _ := unix.IoctlGetUint32(fd, unix.SIOCOUTQNSD)
	return n
}

// planForLoopback picks the plainest congestion control, for a socket whose peer is in the same pod. There is no
// congestion to find there, and a node's default such as BBR would model and pace every packet.
func planForLoopback(fd int) {
	_ = unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno")
}

// The calls below never block, so they go past the Go scheduler.

//nolint:gosec // The kernel is done with the pointer when the call returns.
func pollNow(epoll int, events []unix.EpollEvent) int {
	n, _, _ := syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(epoll), uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), 0, 0, 0)
	return max(int(n), 0)
}

func accept(listener int) (int, error) {
	fd, _, errno := syscall.RawSyscall6(unix.SYS_ACCEPT4, uintptr(listener), 0, 0, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(fd), nil
}

//nolint:gosec // The kernel is done with the pointer when the call returns.
func receive(fd int, p []byte) (int, unix.Errno) {
	n, _, errno := syscall.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), 0, 0, 0)
	return int(n), errno
}

//nolint:gosec // The kernel is done with the pointer when the call returns.
func transmit(fd int, p []byte, flags uintptr) (int, unix.Errno) {
	n, _, errno := syscall.RawSyscall6(unix.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), flags|unix.MSG_NOSIGNAL, 0, 0)
	return int(n), errno
}

// setOption is for tuning, so a kernel that lacks the option is no error.
//
//nolint:gosec // The kernel is done with the pointer when the call returns.
func setOption(fd, level, name, value int) {
	v := int32(value)
	_, _, _ = syscall.RawSyscall6(unix.SYS_SETSOCKOPT, uintptr(fd), uintptr(level), uintptr(name), uintptr(unsafe.Pointer(&v)), 4, 0)
}

func closeSocket(fd int) { _, _, _ = syscall.RawSyscall(unix.SYS_CLOSE, uintptr(fd), 0, 0) }
