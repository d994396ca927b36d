package loop

import (
	"slices"

	"golang.org/x/sys/unix"
)

// spliceSize is also the most that a slow reader can have pending.
const spliceSize = 256 << 10

// splicer is the one pipe through which bulk data passes from socket to socket. It is empty between calls.
type splicer struct{ fds [2]int }

func newSplicer() (splicer, error) {
	var p splicer
	if err := unix.Pipe2(p.fds[:], unix.O_NONBLOCK|unix.O_CLOEXEC); err != nil {
		return p, err
	}
	_, _ = unix.FcntlInt(uintptr(p.fds[0]), unix.F_SETPIPE_SZ, spliceSize) // a smaller pipe just takes more turns
	return p, nil
}

func (p *splicer) close() {
	closeSocket(p.fds[0])
	closeSocket(p.fds[1])
}

// Splice passes up to limit bytes of input on to another socket without copying them, and returns how many.
// It declines unless the input is coming in bulk: for small messages, two copies are cheaper.
func (s *Socket) Splice(to *Socket, limit int64) int {
	if !s.bulk || s.secure != nil || to.secure != nil || len(s.In()) > 0 || len(to.out) > 0 || to.writeDead || to.events&canWrite == 0 || !s.mayRead() {
		return 0
	}
	pipe := s.loop.splicer.fds
	n, errno := splice(s.fd, pipe[1], int(min(limit, spliceSize)))
	if !s.received(n, errno) || s.eof {
		return 0
	}
	s.bulk, to.written = n >= BufferSize/2, true
	sent, errno := splice(pipe[0], to.fd, n)
	if left := n - max(sent, 0); left > 0 {
		rest := slices.Grow(s.loop.buffers.get(left), left)[:left]
		_, _ = unix.Read(pipe[0], rest)
		if errno != 0 && errno != unix.EAGAIN {
			to.writeFailed(errno)
		}
		to.Write(rest)
		s.loop.buffers.put(rest)
	}
	return n
}

func splice(from, to, n int) (int, unix.Errno) {
	moved, _, errno := unix.RawSyscall6(unix.SYS_SPLICE, uintptr(from), 0, uintptr(to), 0, uintptr(n), unix.SPLICE_F_NONBLOCK)
	return int(moved), errno
}
