package proxy

import (
	"bytes"
	"errors"
	"net/http"
	"strconv"

	"github.com/fusebox-dev/fusebox/internal/guard"
	"github.com/fusebox-dev/fusebox/internal/loop"
	"github.com/fusebox-dev/fusebox/internal/proxy/http1"
)

// maxDropped is the most of a request's body that is read and dropped to keep its connection after our own answer.
const maxDropped = 256 << 10

// download moves the upstream's answer, and reports whether to go round again.
func (s *h1) download() bool {
	switch {
	case s.held || s.client.Pending() > 0:
		return false
	case !s.delivered:
		return s.readHead()
	default:
		return s.relayBody()
	}
}

func (s *h1) readHead() bool {
	sock := s.up.sock
	p := sock.Peek()
	err := http1.ErrIncomplete
	if len(p) > 0 && http1.MayBeComplete(p, s.peeked) {
		s.heard, err = true, s.response.ParseResponse(p, s.isHead)
	}
	if err != nil {
		return s.noHead(err)
	}
	s.peeked = 0
	if status := s.response.Status; status < http.StatusOK && status != http.StatusSwitchingProtocols {
		s.client.Write(p[:s.response.Size])
		sock.Skip(s.response.Size)
		if status == http.StatusContinue && s.expecting {
			s.expecting = false
			s.reportUpload()
		}
		return true
	}
	s.held, s.unrelayed = true, s.response.Size
	s.call.Head(s.response.Status, &s.response)
	return true
}

func (s *h1) noHead(err error) bool {
	sock := s.up.sock
	switch s.peeked = len(sock.In()); {
	case s.peeked >= MaxHead && errors.Is(err, http1.ErrIncomplete):
		s.call.End() // with a status that we cannot tell, so it does not count
		s.toTunnel()
	case !errors.Is(err, http1.ErrIncomplete) || s.peeked > 0 && sock.Ended() && s.call.Passive():
		s.unreadable()
	case !sock.Ended():
		return s.peeked > 0 && sock.Fill()
	case !s.heard && s.stale:
		s.call.Failed(guard.Excused)
	case !s.heard && s.up.used:
		s.call.Failed(guard.Dropped)
	default:
		s.call.Failed(guard.Broken)
	}
	return true
}

// unreadable leaves an answer that we cannot follow to the client, which may be more lenient.
func (s *h1) unreadable() {
	s.call.Garbled()
	s.toTunnel()
}

func (s *h1) relayBody() bool {
	sock, body := s.up.sock, &s.response.Body
	if status := s.response.Status; status == http.StatusSwitchingProtocols || s.isConnect && status/100 == 2 {
		s.call.End()
		s.request.Upgrade = true
		s.toTunnel()
		return false
	}
	if !s.call.WantsData() && spliceBody(body, sock, s.client) {
		return true
	}
	p, n := sock.In(), s.unrelayed
	if !body.Done() {
		p = sock.Peek()
	}
	for n < len(p) && !body.Done() {
		used, data, err := body.Next(p[n:])
		if err != nil {
			s.unreadable()
			return false
		}
		n += used
		s.call.Data(data)
	}
	last := s.response.Close || s.request.Close
	if last && body.Done() && s.request.Body.Done() && sock.PeerClosed() { // all is said, on both sides
		s.call.End()
		s.client.WriteLast(p)
		sock.Skip(len(p))
		s.dropUpstream()
		s.close(false)
		return false
	}
	s.client.Write(p[:n])
	sock.Skip(n)
	s.unrelayed = 0

	switch {
	case body.Done() || body.IsEndless() && sock.Drained() && !s.up.broken():
		s.call.End()
		if s.stage = answered; last {
			s.toTunnel() // which mirrors the close, from whichever side makes it
		}
	case sock.Drained():
		s.call.Failed(guard.Broken)
	default:
		return n > 0
	}
	return true
}

// spliceBody moves a piece of a large body inside the kernel, and reports whether it did.
func spliceBody(body *http1.Body, from, to *loop.Socket) bool {
	const worthwhile = 16 << 10
	if body.Opaque() < worthwhile {
		return false
	}
	n := from.Splice(to, body.Opaque())
	body.Pass(n)
	return n > 0
}

// skipHeldAnswer drops an unwanted answer if all of it is here, so that its connection can be used again.
func (s *h1) skipHeldAnswer() bool {
	if !s.held || s.response.Close || s.request.Close || !s.request.Body.Done() || s.response.Status < http.StatusOK {
		return false
	}
	sock := s.up.sock
	left, known := s.response.Body.Left()
	if !known || int64(len(sock.In())-s.unrelayed) != left || sock.Pending() > 0 {
		return false
	}
	sock.Skip(len(sock.In()))
	s.up.used, s.up.idleSince = true, s.now()
	return true
}

// Deliver implements guard.Transport.
func (s *h1) Deliver(extra []guard.Header) {
	s.held, s.delivered, s.forgotten = false, true, true
	if len(extra) > 0 {
		p := s.up.sock.In()[:s.unrelayed]
		fields := len(bytes.TrimSuffix(p[:len(p)-1], []byte{'\r'})) // up to the empty line
		s.client.Write(appendHeaders(append(s.proxy.scratch[:0], p[:fields]...), extra))
		s.up.sock.Skip(fields)
		s.unrelayed -= fields
	}
	if s.response.Body.IsEndless() && s.request.Body.Done() && (s.forward == nil || s.request.Upgrade) {
		s.request.Body = http1.Endless() // some servers take over the connection this way, with no 101
	}
	s.wake()
}

// Reply implements guard.Transport.
func (s *h1) Reply(answer *guard.Answer) {
	s.Suspend()
	left, known := s.request.Body.Left()
	keep := known && left <= maxDropped && !s.request.Close && (left == 0 || !s.request.Expect)
	s.render(answer, keep)
	if s.stage = replied; !keep {
		s.stage = closing
		s.client.Skip(s.unsent)
	}
	s.wake()
}

// Hangup implements guard.Transport.
func (s *h1) Hangup() {
	s.stage = hangingUp
	s.wake()
}

// refuse answers a request that cannot be relayed, and closes.
func (s *h1) refuse(status int, err error) {
	s.isHead = false
	s.render(refusal(status, err, s.started || len(s.saved) > 0), false)
	s.dropUpstream()
	s.close(true)
}

// refusal is the answer to a request that never became a call.
func refusal(status int, err error, sent bool) *guard.Answer {
	return &guard.Answer{
		Status:  status,
		Headers: []guard.Header{{Name: "Fusebox-Sent", Value: strconv.FormatBool(sent)}, {Name: "Content-Type", Value: "text/plain"}},
		Body:    []byte("fusebox: " + err.Error() + "\n"),
	}
}

func (s *h1) render(answer *guard.Answer, keep bool) {
	b := strconv.AppendInt(append(s.proxy.scratch[:0], "HTTP/1.1 "...), int64(answer.Status), 10)
	b = append(append(append(b, ' '), http.StatusText(answer.Status)...), "\r\n"...)
	b = appendHeaders(b, answer.Headers)
	hasBody := allowsBody(answer.Status)
	if hasBody {
		b = append(strconv.AppendInt(append(b, "Content-Length: "...), int64(len(answer.Body)), 10), "\r\n"...)
	}
	if !keep {
		b = append(b, "Connection: close\r\n"...)
	} else if s.request.Old {
		b = append(b, "Connection: keep-alive\r\n"...)
	}
	b = append(b, "\r\n"...)
	s.proxy.scratch = b
	s.client.Queue(b)
	if hasBody && !s.isHead {
		s.client.Queue(answer.Body)
	}
	s.client.Flush()
}

func allowsBody(status int) bool {
	return status != http.StatusNoContent && status != http.StatusNotModified
}

func appendHeaders(b []byte, headers []guard.Header) []byte {
	for _, h := range headers {
		b = append(append(append(append(b, h.Name...), ": "...), h.Value...), "\r\n"...)
	}
	return b
}
