package loop

import (
	"errors"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// The loop counts as busy from busyEvents in paceWindow, which is about 2,000 requests a second.
const (
	paceWindow = 50 * time.Millisecond
	busyEvents = 200
)

// rester lets a loop with little to do wait in the Go scheduler.
//
// After a long blocking system call the runtime's monitor thread wakes some 60 times, which costs more than the
// request that ended the wait. A goroutine that waits for a file leaves it asleep. So the loop's epoll is put in
// another, which the runtime watches as a file. That adds to each event's cost, so a busy loop takes it out again.
type rester struct {
	inner, outer int
	file         *os.File // of outer
	conn         syscall.RawConn
	nested       bool
	deadline     time.Duration      // as set on file; 0 if none is to come
	ready        func(uintptr) bool // isReady, bound once
	waited       bool
	event        [1]unix.EpollEvent

	windowStart time.Duration
	events      int
}

func newRester(inner int) (*rester, error) {
	outer, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	r := &rester{inner: inner, outer: outer}
	r.ready = r.isReady
	err = unix.SetNonblock(outer, true)
	r.file = os.NewFile(uintptr(outer), "epoll")
	r.conn, _ = r.file.SyscallConn() // it fails only for a nil file
	if err = errors.Join(err, r.file.SetReadDeadline(time.Time{})); err != nil {
		return nil, errors.Join(err, r.file.Close())
	}
	return r, nil
}

// calm is given the size of the last batch of events, and reports whether to rest rather than block.
func (r *rester) calm(now time.Duration, events int) bool {
	r.events += events
	if elapsed := now - r.windowStart; elapsed >= paceWindow || r.events >= busyEvents {
		r.nest(time.Duration(r.events)*paceWindow < busyEvents*elapsed)
		r.windowStart, r.events = now, 0
	}
	return r.nested
}

func (r *rester) nest(wanted bool) {
	change := unix.EPOLL_CTL_DEL
	if wanted {
		change = unix.EPOLL_CTL_ADD
	}
	if wanted != r.nested && unix.EpollCtl(r.outer, change, r.inner, &unix.EpollEvent{Events: unix.EPOLLIN}) == nil {
		r.nested = wanted
	}
}

// rest waits until the loop's epoll has events, and reports whether there was any waiting to do. It gives up within
// patience, and maybe sooner: an earlier deadline is left to run out, since moving it costs more than a needless wake-up.
func (r *rester) rest(now, patience time.Duration) bool {
	if patience > 0 && (r.deadline == 0 || now+patience < r.deadline) {
		r.deadline = now + patience
		_ = r.file.SetReadDeadline(time.Now().Add(patience))
	}
	if r.waited = false; r.conn.Read(r.ready) != nil {
		r.deadline = 0
		_ = r.file.SetReadDeadline(time.Time{})
	}
	return r.waited
}

// isReady is called before the wait, and after it.
func (r *rester) isReady(uintptr) bool {
	if r.waited {
		return true
	}
	r.waited = pollNow(r.outer, r.event[:]) == 0
	return !r.waited
}
