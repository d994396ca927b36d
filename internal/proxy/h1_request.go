package proxy

import (
	"net/http"
	"time"

	"github.com/fusebox-dev/fusebox/internal/guard"
)

// raceWindow is how briefly a connection must have been idle for its death to be blamed on the request.
// After longer, the server may just have been closing it for idleness.
const raceWindow = 50 * time.Millisecond

// Send implements guard.Transport.
func (s *h1) Send(to *guard.Upstream) {
	s.Suspend()
	if s.up != nil && s.up.ready && s.up.sock.PeerClosed() { // nothing was sent on it, so nothing is lost
		s.up.discard()
		s.up = nil
	}
	if s.forward != nil {
		to = s.forward.secure(to)
	}
	s.connect(to)
	s.attempt = attempt{sending: true}
	s.wake()
}

// Suspend implements guard.Transport.
func (s *h1) Suspend() {
	if s.sending && !s.skipHeldAnswer() {
		if s.forward != nil {
			s.forward.doubted = true
		}
		s.dropUpstream()
	}
	s.attempt = attempt{}
}

// Replayable implements guard.Transport.
func (s *h1) Replayable() bool { return !s.forgotten }

// start sends the head, and all of the body that is at hand, once the upstream is connected.
func (s *h1) start() bool {
	if !s.up.poll() {
		if s.up.err != nil {
			s.call.Failed(s.up.dialFault())
			return true
		}
		return false
	}
	sock := s.up.sock
	s.call.Connected()
	if sock.PeerClosed() && len(sock.Peek()) == 0 {
		s.call.Failed(guard.Broken)
		return true
	}
	s.stale = s.now()-s.up.idleSince >= raceWindow
	s.expecting = s.request.Expect && s.savedContent == 0
	if s.unsent == 0 {
		s.write(s.saved, s.request.Size)
		s.call.Sent()
		s.started = true
	} else if !s.take() {
		return true
	}
	s.backlog = sock.Pending()
	if s.callersTurn() {
		s.call.Uploading()
	}
	return true
}

// upload moves more of the request's body, and reports whether it did.
func (s *h1) upload() bool {
	sock := s.up.sock
	moved := sock.Pending() < s.backlog
	if s.forgotten && spliceBody(&s.request.Body, s.client, sock) {
		moved, s.expecting = true, false
	} else if sock.Pending() == 0 && !s.request.Body.Done() && len(s.client.Peek()) > 0 {
		if !s.take() {
			return true
		}
		moved = true
	}
	if s.client.PeerClosed() && len(s.client.Peek()) == 0 {
		passEnd(s.client, sock)
	}
	if moved {
		s.backlog = sock.Pending()
		s.reportUpload()
	}
	return moved
}

func (s *h1) callersTurn() bool { return !s.request.Body.Done() && s.backlog == 0 && !s.expecting }

func (s *h1) reportUpload() {
	if s.callersTurn() {
		s.call.Uploading()
	} else {
		s.call.Waiting()
	}
}

// take passes on what the client's socket holds of the request. It reports false if that has ended the exchange.
func (s *h1) take() bool {
	p, head := s.client.In(), s.unsent
	n, content := head, 0
	for n < len(p) && !s.request.Body.Done() {
		used, data, err := s.request.Body.Next(p[n:])
		if err != nil {
			s.malformedBody(err)
			return false
		}
		n, content = n+used, content+len(data)
	}
	if !s.started {
		s.started = true
		s.call.Sent()
	}
	s.expecting = s.expecting && n == head
	s.save(p[:n], content)
	s.write(p[:n], head)
	s.client.Skip(n)
	s.unsent = 0
	return true
}

func (s *h1) save(p []byte, content int) {
	s.savedContent += content
	left, _ := s.request.Body.Left()
	// The last bound is for chunks so small that they are mostly framing.
	if s.forgotten || !s.call.MayResend() || left > guard.MaxReplayBody-int64(s.savedContent) || len(s.saved)+len(p) > MaxHead+2*guard.MaxReplayBody {
		s.forgotten, s.saved = true, s.saved[:0]
		return
	}
	s.saved = append(s.saved, p...)
}

// write sends p, of which the first head bytes are the request's head.
func (s *h1) write(p []byte, head int) {
	sock := s.up.sock
	edits := headEdits{proxied: s.forward != nil, authority: s.up.to.Authority, stayHTTP1: s.request.H2C && !s.call.Passive()}
	if head == 0 || edits == (headEdits{}) {
		sock.Write(p)
		return
	}
	s.proxy.scratch = edits.apply(s.proxy.scratch[:0], p[:head])
	sock.Queue(s.proxy.scratch)
	sock.Queue(p[head:])
	sock.Flush()
}

func (s *h1) malformedBody(err error) {
	switch {
	case s.call.Passive() && s.forward == nil:
		s.toTunnel()
	case s.delivered:
		s.reset()
	default:
		s.call.Cancel()
		s.refuse(http.StatusBadRequest, err)
	}
}
