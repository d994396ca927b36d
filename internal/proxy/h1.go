package proxy

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/fusebox-dev/fusebox/internal/guard"
	"github.com/fusebox-dev/fusebox/internal/loop"
	"github.com/fusebox-dev/fusebox/internal/proxy/http1"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

var errHeadTooLarge = fmt.Errorf("the request head is over %d bytes", MaxHead)

type h1Stage uint8

const (
	awaiting  h1Stage = iota // between requests
	calling                  // the guard has the request
	answered                 // the upstream's answer is out, and the request's body may still be on its way there
	replied                  // our own answer is out, and the rest of the request is dropped
	hangingUp                // the client is to be closed as the upstream was
	closing
	handedOver
)

// h1 relays HTTP/1, one exchange at a time and byte for byte.
type h1 struct {
	*conn
	stage   h1Stage
	forward *forwarder // nil unless the client uses us as its proxy
	served  bool       // there has been a request
	scanned int        // bytes of an incomplete request head

	request  http1.Head
	response http1.Head
	view     guard.Request // here, so that starting a call allocates nothing

	isHead, isConnect bool
	unsent            int    // bytes of the request head that the client's socket still holds
	saved             []byte // the request so far, if it may be needed again
	savedContent      int
	forgotten         bool // part of the request is gone

	attempt
}

// attempt is the state of one sending of a request.
type attempt struct {
	sending   bool // on conn.up
	started   bool // bytes have been written
	stale     bool // the connection had been idle for a while by then
	expecting bool // the client waits for 100 Continue
	backlog   int  // what the upstream had yet to take, last time

	heard     bool
	peeked    int // bytes of an incomplete response head
	held      bool
	delivered bool
	unrelayed int // bytes of the response head that the upstream's socket still holds
}

// Pump implements loop.Handler.
func (s *h1) Pump() {
	for more := true; more && !s.closed && s.stage != handedOver; {
		more = s.step()
	}
	if s.closed && s.forward != nil {
		s.forward.close()
	}
}

// Abort implements loop.Handler.
func (s *h1) Abort() {
	s.reset()
	s.Pump()
}

// step reports whether to go round again.
func (s *h1) step() bool {
	switch s.stage {
	case awaiting:
		return s.begin()
	case calling:
		return s.exchange()
	case answered:
		return s.finishUpload()
	case replied:
		return s.dropRequest()
	case hangingUp:
		s.mirror()
	default:
		s.close(!s.request.Body.Done())
	}
	return false
}

// begin starts the next call, once its head is here.
func (s *h1) begin() bool {
	if s.client.Pending() > 0 || s.forward != nil && s.forward.resolving != nil {
		if s.client.Dead() {
			s.reset()
		}
		return false
	}
	if s.served && s.up != nil && s.up.ready && len(s.up.sock.Peek()) > 0 {
		s.stray()
		return true
	}
	p := s.client.Peek()
	if len(p) == 0 {
		return s.idle()
	}
	err := http1.ErrIncomplete
	if http1.MayBeComplete(p, s.scanned) {
		err = s.request.ParseRequest(p)
	}
	if err != nil {
		return s.unparsed(err)
	}
	s.scanned, s.unsent = 0, s.request.Size
	s.isHead, s.isConnect = s.request.Method == http.MethodHead, s.request.Method == http.MethodConnect
	s.view = guard.Request{
		Kind: guard.HTTP, Method: s.request.Method, Target: s.request.Target, Host: s.request.Host,
		Headers: &s.request, Accept: s.request.Accept, HasBody: !s.request.Body.Done(),
	}
	if s.forward != nil && !s.steer() {
		return s.stage != awaiting
	}
	if s.link.Outlook(s.view.Host).Declared == wire.Protocol_PROTOCOL_TCP && s.forward == nil {
		s.passThrough(s.view.Host)
		return false
	}
	s.link.Saw(wire.Protocol_PROTOCOL_HTTP)
	s.stage, s.served, s.forgotten, s.savedContent = calling, true, false, 0
	s.call.Start(s.link, &s.view, s)
	return true
}

func (s *h1) unparsed(err error) bool {
	if errors.Is(err, http1.ErrIncomplete) {
		if s.scanned = len(s.client.In()); s.scanned >= MaxHead {
			err = errHeadTooLarge
		} else if !s.client.Ended() {
			return s.client.Fill() || s.idle()
		}
	}
	switch {
	case s.forward == nil && !s.link.Outlook("").Enforced:
		s.passThrough("")
	case errors.Is(err, http1.ErrIncomplete):
		s.close(false)
	case errors.Is(err, errHeadTooLarge):
		s.refuse(http.StatusRequestHeaderFieldsTooLarge, err)
	default:
		s.refuse(http.StatusBadRequest, err)
	}
	return true
}

// stray deals with what an upstream says between exchanges. An answer, such as a 408 before it closes, must not reach
// a client whose next request then goes out on another connection: the client would take it for that request's.
func (s *h1) stray() {
	switch {
	case !looksLikeAnswer(s.up.sock.In()):
		pipe(s.up.sock, s.client)
	case s.forward != nil:
		s.tidy(true)
	default:
		s.toTunnel()
	}
}

// idle mirrors a close from either side while no request is under way.
func (s *h1) idle() bool {
	lost := s.up != nil && s.up.ready && s.up.sock.Drained()
	switch {
	case s.client.Drained() && s.client.Err() != nil:
		s.reset()
	case s.client.Drained():
		s.close(false)
	case s.forward != nil:
		s.tidy(lost)
	case lost && len(s.client.In()) == 0:
		s.mirror()
	}
	return false
}

// mirror ends the client's connection the way the upstream's ended.
func (s *h1) mirror() {
	if s.up == nil || s.up.broken() {
		s.reset()
	} else {
		s.close(!s.request.Body.Done())
	}
}

// passThrough stops reading the connection as HTTP. If it has carried nothing yet, it becomes a TCP call.
func (s *h1) passThrough(name string) {
	if s.up != nil && s.up.ready && s.served {
		s.toTunnel()
		return
	}
	t := s.newTunnel(relaying)
	t.settle(name, nil)
	s.handOver(t)
}

func (s *h1) toTunnel() {
	s.call.Cancel()
	t := s.established()
	// Further requests to a proxy could be for any host.
	t.deaf = s.forward != nil && s.request.Body.Done() && !s.request.Upgrade
	s.handOver(t)
}

func (s *h1) handOver(session loop.Handler) {
	s.stage = handedOver
	if s.forward != nil {
		s.forward.close()
	}
	s.become(session)
}

// exchange moves a call along.
func (s *h1) exchange() bool {
	if s.client.PeerClosed() {
		if s.client.Dead() && (s.started || !s.sending) && !s.uploadable() {
			s.reset()
			return false
		}
		if s.call.Left(); s.stage != calling {
			return true
		}
	}
	switch {
	case !s.sending:
		return false
	case !s.started:
		return s.start()
	}
	moved := s.upload()
	return s.stage != calling || s.download() || moved
}

// uploadable reports whether a client that is gone has left bytes that the upstream would take now.
func (s *h1) uploadable() bool {
	return s.started && !s.request.Body.Done() && s.up.sock.Pending() == 0 && !s.client.Drained()
}

// finishUpload lets a request run to its end after an early answer.
func (s *h1) finishUpload() bool {
	switch {
	case s.request.Body.Done():
		s.up.used, s.up.idleSince = true, s.now()
		s.next()
	case s.expecting && s.forward != nil: // there is no telling whether the body or a request comes next
		s.close(true)
	case s.expecting || s.up.sock.PeerClosed() || s.client.PeerClosed():
		s.toTunnel()
	default:
		return pipe(s.up.sock, s.client) || s.upload()
	}
	return true
}

// dropRequest passes over the rest of a request that we have answered ourselves.
func (s *h1) dropRequest() bool {
	s.client.Skip(s.unsent)
	s.unsent = 0
	if s.request.Body.Done() {
		s.next()
		return true
	}
	n, _, _ := s.request.Body.Next(s.client.Peek()) // it has a length, so it cannot be malformed
	s.client.Skip(n)
	if s.client.Drained() && !s.request.Body.Done() {
		s.close(false)
	}
	return n > 0
}

func (s *h1) next() {
	const keptCapacity = 2 << 10
	if s.stage, s.attempt, s.saved = awaiting, (attempt{}), s.saved[:0]; cap(s.saved) > keptCapacity {
		s.saved = nil
	}
}
