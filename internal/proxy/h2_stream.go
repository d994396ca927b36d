package proxy

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http2"
	"google.golang.org/grpc/codes"

	"github.com/fusebox-dev/fusebox/internal/guard"
)

// stream is one call. Frames change its state and mark it; step then does what follows, and talks to the guard.
type stream struct {
	session *h2
	id      uint32 // on the client's connection; 0 once closed
	dirty   bool
	call    guard.Call
	view    guard.Request

	request, response flow
	saved             []byte // the request's body so far, while it may be needed again
	forgotten         bool
	replied           bool
	code              http2.ErrCode // how the latest lost attempt ended, which outlasts it in case no other follows

	leg
}

// leg is the state of one sending of the request.
type leg struct {
	up        *peer
	upID      uint32 // 0 until it is opened there
	stalled   bool   // it is not taking the data that we have for it
	connected bool

	lost    bool // the upstream has ended it early
	severed bool // by losing its connection
	fault   guard.Fault

	status          int
	received        int64 // of the answer's body
	announced, held bool  // the guard has been told of the answer, and has not yet let it through
	grpcPending     bool  // its outcome is in its trailers
	hungUp          bool
	concluded       bool // the guard has been told of its end
}

// accept starts a call for a new stream.
func (s *h2) accept(id uint32, block *headerBlock) error {
	s.lastID = id
	switch {
	case block.selfish:
		return http2.StreamError{StreamID: id, Code: http2.ErrCodeProtocol}
	case s.refusing || len(s.down.streams) >= MaxStreams:
		return http2.StreamError{StreamID: id, Code: http2.ErrCodeRefusedStream}
	}
	st := s.newStream(id)
	st.request.head, block.fields = block.fields, st.request.head
	st.request.begun, st.request.ended = true, block.end
	st.describe()
	o := s.link.Outlook(st.view.Host)
	if !s.streamsMatter(o) && !s.link.Named() {
		s.goAway() // its next connection will be left untouched
	}
	if block.size > maxHeaderList || block.size > MaxHead && o.Enforced {
		answer := refusal(http.StatusRequestHeaderFieldsTooLarge, errHeadTooLarge, false)
		answer.Code = codes.ResourceExhausted
		st.Reply(answer)
	} else {
		st.call.Start(s.link, &st.view, st)
	}
	return nil
}

func (st *stream) begin(id uint32) {
	st.id, st.forgotten, st.replied, st.code = id, false, false, http2.ErrCodeInternal
	st.leg = leg{}
	st.request.restart(st.session.down)
	st.response.restart(nil)
	st.response.window = st.session.down.initialWindow
}

func (st *stream) describe() {
	v := &st.view
	*v = guard.Request{Kind: guard.HTTP, Headers: &st.request.head, HasBody: !st.request.ended}
	for i := range st.request.head {
		switch field := &st.request.head[i]; field.Name {
		case ":method":
			v.Method = field.Value
		case ":path":
			v.Target = field.Value
		case ":authority":
			v.Host = field.Value
		case "host":
			v.Host = cmp.Or(v.Host, field.Value)
		case "accept":
			v.Accept += field.Value
		case "grpc-timeout":
			v.GRPCTimeout = field.Value
		case "content-type":
			if rest, ok := strings.CutPrefix(field.Value, grpcContentType); ok && (rest == "" || rest[0] == '+' || rest[0] == ';') {
				v.Kind = guard.GRPC
			}
		}
	}
}

// from returns the flow that a peer writes.
func (st *stream) from(p *peer) *flow {
	if p.isClient() {
		return &st.request
	}
	return &st.response
}

// towards returns the flow that a peer reads.
func (st *stream) towards(p *peer) *flow {
	if p.isClient() {
		return &st.response
	}
	return &st.request
}

// receive takes data from either side, and passes it straight on if nothing waits before it.
func (st *stream) receive(from *peer, data []byte) {
	st.session.mark(st)
	f := st.from(from)
	switch {
	case st.replied || from.isClient() && st.lost && st.response.begun && !st.held:
		return
	case from.isClient():
		if st.uploading() && f.waiting() == 0 {
			data = data[st.sendBody(data):]
		}
	default:
		if st.received += int64(len(data)); len(data) > 0 && !st.held {
			st.call.Data(data)
		}
		if f.opened && f.waiting() == 0 {
			data = data[f.write(st.session.down, st.id, data, true):]
		}
	}
	f.enqueue(data)
}

func (st *stream) step() {
	if st.up == nil && st.request.queue != nil && st.session.down.buffered >= maxBuffered {
		st.call.Left() // it cannot wait for its turn any longer: its upload holds credit that running ones need
	}
	if st.id != 0 && st.up != nil && st.upID == 0 && !st.lost {
		st.open()
	}
	if st.id != 0 && st.uploading() {
		st.upload()
	}
	if st.id != 0 {
		st.download()
	}
}

// open sends the request's head, once the upstream can take another stream.
func (st *stream) open() {
	p := st.up
	switch {
	case p.goneAway || p.dead && p.settled:
		st.lose(guard.Refused, http2.ErrCodeRefusedStream)
		return
	case p.dead:
		st.lose(p.up.dialFault(), http2.ErrCodeInternal)
		st.severed = true
		return
	case p.settled && !st.connected:
		st.connected = true
		st.call.Connected()
	}
	if p.full() && len(p.streams) > 0 && st.session.down.buffered >= maxBuffered {
		// The uploads that wait here hold the credit which the running ones need to finish.
		p.retired = true
		st.Send(p.up.to)
		return
	}
	if !p.settled || p.full() || !p.hasRoom() {
		p.park(st, &st.request)
		return
	}
	st.upID = p.nextID
	p.nextID += 2
	p.retired = p.retired || p.nextID >= lastStreamID-2*MaxStreams
	p.streams[st.upID] = st
	p.speakBy = min(p.speakBy, st.session.now()+silenceLimit)
	st.code = http2.ErrCodeInternal // an earlier attempt's refusal would invite the client to send it again
	st.call.Sent()

	f := &st.request
	f.preset, f.window = st.saved, p.initialWindow
	f.open(p, st.upID, headFor(f.head, p.up.to))
	if !f.ended && f.waiting() == 0 && f.head.get("expect") == "" {
		st.call.Uploading()
	}
}

func headFor(head fields, to *guard.Upstream) fields {
	if to.TLS == nil {
		return head
	}
	head = slices.Clone(head)
	for i := range head {
		if head[i].Name == ":scheme" {
			head[i].Value = "https"
		} else if (head[i].Name == ":authority" || head[i].Name == "host") && to.Authority != "" {
			head[i].Value = to.Authority
		}
	}
	return head
}

func (st *stream) uploading() bool { return st.upID != 0 && !st.lost && !st.request.closed }

// owesUpload reports whether the stream is over for the client, while part of its request still waits here.
func (st *stream) owesUpload() bool { return st.response.closed && st.request.ended && st.uploading() }

// sendBody writes data that the upstream has not seen before, and keeps a copy: any stream may yet be refused.
func (st *stream) sendBody(data []byte) int {
	n := st.request.write(st.up, st.upID, data, true)
	if st.forgotten || len(st.saved)+n > guard.MaxReplayBody {
		st.forget()
	} else {
		st.saved = append(st.saved, data[:n]...)
	}
	if n > 0 || len(data) > 0 && !st.stalled {
		st.reportUpload(n < len(data))
	}
	return n
}

// forget lets go of the request's copy.
func (st *stream) forget() {
	const keptCapacity = 2 << 10
	if st.forgotten, st.saved = true, st.saved[:0]; cap(st.saved) > keptCapacity {
		st.saved = nil
	}
}

func (st *stream) reportUpload(stalled bool) {
	if st.stalled = stalled; stalled || st.request.closed {
		st.call.Waiting()
	} else {
		st.call.Uploading()
	}
}

func (st *stream) upload() {
	f := &st.request
	if len(f.preset) > 0 {
		n := f.write(st.up, st.upID, f.preset, f.queue == nil)
		if f.preset = f.preset[n:]; n > 0 {
			st.reportUpload(f.waiting() > 0)
		}
	}
	if len(f.preset) == 0 && f.queue != nil {
		f.dequeue(st.sendBody(f.queued()))
	}
	if f.waiting() > 0 {
		st.up.park(st, f)
	} else if f.ended && !f.closed {
		f.finish(st.up, st.upID)
		st.reportUpload(false)
	}
	f.replenish(st.id)
}

// lose notes that the upstream is done with the stream before its time.
func (st *stream) lose(fault guard.Fault, code http2.ErrCode) {
	if !st.lost {
		st.lost, st.fault, st.code = true, fault, code
		st.unlist()
		st.session.mark(st)
	}
}

func (st *stream) unlist() {
	if p := st.up; st.upID != 0 && p.streams[st.upID] == st {
		if p.full() {
			p.unpark()
		}
		delete(p.streams, st.upID)
	}
}

// leave gives up the upstream's side of the stream.
func (st *stream) leave(code http2.ErrCode) {
	p := st.up
	if p == nil {
		return
	}
	if st.upID != 0 && !st.lost && (!st.request.closed || !st.response.ended) {
		p.resetStream(st.upID, code)
	}
	// A connection into a black hole would otherwise take every call, and every probe, until TCP gives up on it.
	if st.session.now() >= p.speakBy && !p.retired {
		p.retired = true
		st.session.link.Lost(p.up.to)
	}
	st.unlist()
	p.users--
	st.leg = leg{}
	st.request.preset, st.request.opened, st.request.closed = nil, false, false
}

// refuse resets the stream towards the client.
func (st *stream) refuse(code http2.ErrCode) {
	st.session.down.resetStream(st.id, code)
	st.close(http2.ErrCodeCancel)
}

// close ends the stream. If the upstream's side is still open, it is reset with code.
func (st *stream) close(code http2.ErrCode) {
	s := st.session
	st.call.Cancel()
	st.leave(code)
	delete(s.down.streams, st.id)
	st.request.restart(nil)
	st.response.restart(nil)
	st.forget()
	st.id = 0
	if len(s.spare) < keptStreams {
		s.spare = append(s.spare, st)
	}
}

// Send implements guard.Transport.
func (st *stream) Send(to *guard.Upstream) {
	st.Suspend()
	st.up = st.session.upstreamTo(to, st.call.ConnectTimeout())
	st.up.users++
	st.response.source = st.up
	st.session.mark(st)
}

// Suspend implements guard.Transport.
func (st *stream) Suspend() {
	if st.up != nil {
		st.leave(http2.ErrCodeCancel)
		st.response.restart(nil)
		st.session.wake()
	}
}

// Replayable implements guard.Transport.
func (st *stream) Replayable() bool { return !st.forgotten }
