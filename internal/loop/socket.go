package loop

import (
	"errors"

	"golang.org/x/sys/unix"
)

// Socket is a non-blocking stream socket. It holds a buffer only while it has bytes to keep.
type Socket struct {
	loop   *Loop
	task   *Task
	fd     int // -1 once closed
	events events
	secure *Secure // nil without TLS

	buf  []byte // buf[head:] is read but not yet skipped
	head int
	out  []byte // accepted but not yet written

	connecting bool
	bulk       bool  // the last read was a large one
	eof        bool  // nothing more will be read
	err        error // why, if the peer did not end cleanly
	written    bool
	writeDead  bool
	shutting   bool // CloseWrite was called
	shut       bool
}

func (l *Loop) register(fd int, task *Task) (*Socket, error) {
	if err := l.poller.add(fd); err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	if fd >= len(l.sockets) {
		l.sockets = append(l.sockets, make([]*Socket, fd+1-len(l.sockets))...)
	}
	s := &Socket{loop: l, task: task, fd: fd}
	l.sockets[fd] = s
	l.open++
	return s, nil
}

// FD returns the descriptor, for reading socket options.
func (s *Socket) FD() int { return s.fd }

// In returns the bytes that are read but not yet skipped. They stay valid until the next Fill or the end of the Pump.
func (s *Socket) In() []byte { return s.buf[s.head:] }

// Skip drops n bytes from the front of In.
func (s *Socket) Skip(n int) {
	if s.head == 0 && n > 0 {
		s.loop.filled = append(s.loop.filled, s)
	}
	s.head += n
}

// Peek is In, after a Fill if In is empty.
func (s *Socket) Peek() []byte {
	if s.head == len(s.buf) {
		s.Fill()
	}
	return s.In()
}

// Fill reads more if there is any, and reports whether In grew or the input ended.
func (s *Socket) Fill() bool {
	if len(s.In()) >= BufferSize || !s.mayRead() {
		return false
	}
	s.move(BufferSize)
	s.loop.filled = append(s.loop.filled, s)
	room := s.buf[len(s.buf):BufferSize]
	var n int
	var errno unix.Errno
	if s.secure == nil {
		n, errno = receive(s.fd, room)
	} else {
		n, errno = s.secure.receive(room)
	}
	if !s.received(n, errno) || s.eof {
		return s.eof
	}
	s.buf, s.bulk = s.buf[:len(s.buf)+n], n == BufferSize
	// A short read has emptied the socket, and new bytes will raise a new event. A close that came with them will not.
	if n < len(room) && s.events&peerClosed == 0 {
		s.events &^= canRead
	}
	return true
}

// mayRead reports whether a read is worth making, and takes it from the turn's share.
func (s *Socket) mayRead() bool {
	if s.events&canRead == 0 || s.eof || s.connecting {
		return false
	}
	if s.loop.reads == 0 {
		s.loop.schedule(s.task)
		return false
	}
	s.loop.reads--
	return true
}

// received notes a read's result, and reports whether it brought news.
func (s *Socket) received(n int, errno unix.Errno) bool {
	switch {
	case errno == unix.EAGAIN:
		s.events &^= canRead
		return false
	case errno != 0:
		s.eof, s.writeDead, s.err = true, true, errno
	case n == 0:
		s.eof = true
	}
	return true
}

// move puts the unread bytes at the front of a buffer of the given size.
func (s *Socket) move(size int) {
	old, in := s.buf, s.In()
	if cap(old) >= size && cap(old) <= 4*size {
		s.buf, s.head = old[:copy(old, in)], 0
		return
	}
	s.buf, s.head = append(s.loop.buffers.get(size), in...), 0
	s.loop.buffers.put(old)
}

// shrink gives back what the socket does not need until its next turn.
func (s *Socket) shrink() {
	switch n := len(s.In()); {
	case n == 0 || s.fd < 0:
		s.loop.buffers.put(s.buf)
		s.buf, s.head = nil, 0
	case n <= smallSize:
		s.move(smallSize)
	default:
		s.move(BufferSize)
	}
}

// PeerClosed reports whether the peer has stopped sending. Bytes may still be waiting to be read.
func (s *Socket) PeerClosed() bool { return s.eof || s.events&peerClosed != 0 }

// Ended reports whether the input is over and all of it is in In.
func (s *Socket) Ended() bool { return s.eof }

// Drained reports whether the input is over and all of it is skipped.
func (s *Socket) Drained() bool { return s.eof && s.head == len(s.buf) }

// Err tells why the input ended, if not by a clean close.
func (s *Socket) Err() error { return s.err }

// Dead reports whether the peer will take no more bytes.
func (s *Socket) Dead() bool { return s.writeDead || s.events&failed != 0 }

// Pending returns how many bytes wait to be written. A writer holds back while there are any.
func (s *Socket) Pending() int { return len(s.out) }

// Write sends p, and keeps what the kernel does not take at once. Errors show in Dead.
func (s *Socket) Write(p []byte) { s.write(p, 0) }

// WriteLast is Write for bytes that a Close follows at once, so that one packet can carry both.
func (s *Socket) WriteLast(p []byte) { s.write(p, moreFollows) }

func (s *Socket) write(p []byte, flags uintptr) {
	if len(s.out) == 0 {
		p = p[s.send(p, flags):]
	}
	if len(p) > 0 {
		s.Queue(p)
	}
}

// Queue keeps p for the next Flush.
func (s *Socket) Queue(p []byte) {
	if s.writeDead {
		return
	}
	if need := len(s.out) + len(p); need > cap(s.out) && cap(s.out) < BufferSize {
		old := s.out
		s.out = append(s.loop.buffers.get(need), old...)
		s.loop.buffers.put(old)
	}
	s.out = append(s.out, p...)
}

// Flush writes as much as it can of what is pending. The loop sends the rest when there is room.
func (s *Socket) Flush() {
	if len(s.out) == 0 {
		return
	}
	if n := s.send(s.out, 0); n == len(s.out) {
		s.loop.buffers.put(s.out)
		s.out = nil
		s.shutIfFlushed()
	} else if n > 0 {
		s.out = s.out[:copy(s.out, s.out[n:])]
	}
}

// send returns how many bytes of p need no further care.
func (s *Socket) send(p []byte, flags uintptr) int {
	if s.writeDead {
		return len(p)
	}
	if s.events&(canWrite|failed) == 0 || len(p) == 0 {
		return 0
	}
	s.written = true
	var n int
	var errno unix.Errno
	if s.secure == nil {
		n, errno = transmit(s.fd, p, flags)
	} else {
		n, errno = s.secure.transmit(p)
	}
	switch {
	case errno == 0 && n == len(p):
		return n
	case errno == 0 || errno == unix.EAGAIN:
		s.events &^= canWrite
		return max(n, 0)
	}
	s.writeFailed(errno)
	return len(p)
}

// writeFailed leaves what the peer sent before it went to be read. The write has used up the error that the read would get.
func (s *Socket) writeFailed(errno unix.Errno) {
	s.writeDead = true
	s.events |= canRead | peerClosed
	if !errors.Is(errno, unix.EPIPE) {
		s.err = errno
	}
	s.loop.schedule(s.task)
}

// CloseWrite ends the output, after what is pending.
func (s *Socket) CloseWrite() {
	s.shutting = true
	s.shutIfFlushed()
}

func (s *Socket) shutIfFlushed() {
	if s.shutting && !s.shut && len(s.out) == 0 && !s.writeDead && (s.secure == nil || s.secure.end()) {
		s.shut = true
		_ = unix.Shutdown(s.fd, unix.SHUT_WR)
	}
}
