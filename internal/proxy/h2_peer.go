package proxy

import (
	"math"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/fusebox-dev/fusebox/internal/guard"
	"github.com/fusebox-dev/fusebox/internal/loop"
)

const (
	defaultWindow = 65535
	connWindow    = 4 << 20
	// maxBuffered is how much of one peer's data may wait here before it gets no more credit.
	maxBuffered = 16 << 20
	// writeAhead is how much is queued on a socket before streams hold their data back.
	writeAhead = 48 << 10
	// maxBacklog stops reading from a peer that asks for answers and does not read them.
	maxBacklog = 1 << 20

	// silenceLimit is how long a connection may say nothing at all during calls before we stop trusting it with more.
	silenceLimit = time.Second

	// maxHeaderList bounds the header lists that MaxHead does not: answers, trailers, and requests in a dry run.
	maxHeaderList   = 1 << 20
	unlimited       = math.MaxInt32
	headerTableSize = 4096
	lastStreamID    = math.MaxInt32 - 2
)

// limits are the settings of a server that its client must know.
type limits struct{ streams, headSize uint32 }

// peer is one HTTP/2 connection of a session: the client's, or one to an upstream.
type peer struct {
	session *h2
	up      *upstream    // nil for the client
	sock    *loop.Socket // nil until connected
	encoder encoder
	decoder *hpack.Decoder
	block   headerBlock

	streams map[uint32]*stream
	parked  []*stream // waiting for its settings, a free stream, credit or room in the socket
	clogged bool      // one of them, or our reading, waits for that room

	settled       bool // its first SETTINGS have come
	limits        limits
	initialWindow int
	window        int // what we may send
	allowance     int // what it may send
	buffered      int // of what it has sent
	ahead         int // how many of its flows are read ahead

	users     int // streams that are on it or waiting for it
	nextID    uint32
	lastHeard time.Duration
	lastTold  time.Duration // when it last got part of a call, or the answer to a held ping
	speakBy   time.Duration // when its silence becomes suspect; never if it has spoken since the last call was sent
	pinged    bool          // and not heard since
	retired   bool          // it gets no new streams
	goneAway  bool          // it would refuse them
	dead      bool

	toldOfCall   bool // at lastTold
	answersEarly bool // it may still be reading a request whose stream has closed
}

func newPeer(s *h2, up *upstream) *peer {
	p := &peer{
		session: s, up: up, streams: map[uint32]*stream{},
		limits: limits{streams: unlimited, headSize: unlimited}, initialWindow: defaultWindow, window: defaultWindow, allowance: connWindow, nextID: 1,
	}
	if up != nil {
		p.speakBy = s.now() + 2*up.patience // the connect timeout
	}
	p.encoder = newEncoder(&s.proxy.codec.block)
	p.decoder = hpack.NewDecoder(headerTableSize, p.addField)
	p.decoder.SetMaxStringLength(maxHeaderList)
	return p
}

func (p *peer) isClient() bool { return p.up == nil }

// framer returns the shared Framer, set to write to this peer. Its writes cannot fail.
func (p *peer) framer() *http2.Framer {
	codec := p.session.proxy.codec
	codec.out = p.sock
	return codec.framer
}

func (p *peer) greet(sock *loop.Socket, own http2.Setting) {
	p.sock = sock
	_ = p.framer().WriteSettings(own)
	_ = p.framer().WriteWindowUpdate(0, connWindow-defaultWindow)
}

func (p *peer) takes(to *guard.Upstream) bool { return !p.retired && !p.overdue() && p.up.to.Same(to) }

// overdue reports whether it has had its time to connect. Until then it goes on trying even if no call waits:
// else callers whose deadline is shorter than a handshake would never get a connection.
func (p *peer) overdue() bool { return !p.settled && p.session.now() >= p.speakBy }

func (p *peer) full() bool { return int64(len(p.streams)) >= int64(p.limits.streams) }

// pump reads once, acts on every whole frame, and reports whether there may be more to read.
func (p *peer) pump() (more bool) {
	if p.sock == nil && !p.dead {
		if p.up.poll() {
			p.up.sock.Queue([]byte(http2.ClientPreface))
			p.greet(p.up.sock, http2.Setting{ID: http2.SettingEnablePush, Val: 0})
		} else if p.up.err != nil {
			p.die()
		}
	}
	if p.sock != nil && !p.dead {
		more = p.sock.Fill()
		for !p.dead && !p.session.closed && p.readFrame() {
			p.session.run()
		}
	}
	p.session.run()
	return more
}

// flush credits and writes, and reports whether that has made room for more work.
func (p *peer) flush() bool {
	if p.sock == nil || p.dead {
		return !p.dead && p.up.err != nil
	}
	if used := connWindow - p.allowance; used >= connWindow/4 && p.buffered < maxBuffered {
		p.allowance = connWindow
		p.credit(0, used)
	}
	p.sock.Flush()
	return p.unclog()
}

// unclog lets all that waited for room in the socket go on, and reports whether there was any.
func (p *peer) unclog() bool {
	if !p.clogged || p.sock.Pending() >= writeAhead {
		return false
	}
	p.clogged = false
	p.unpark()
	return true
}

func (p *peer) credit(id uint32, n int) {
	_ = p.framer().WriteWindowUpdate(id, uint32(n))
}

func (p *peer) resetStream(id uint32, code http2.ErrCode) {
	if !p.dead {
		_ = p.framer().WriteRSTStream(id, code)
	}
}

// send queues a part of a call.
func (p *peer) send(kind http2.FrameType, flags http2.Flags, id uint32, payload []byte) {
	p.lastTold, p.toldOfCall = p.session.now(), true
	queueFrame(p.sock, kind, flags, id, payload)
}

func (p *peer) writeHeaders(id uint32, list fields, end bool) {
	block := p.encoder.encode(list)
	kind, flags := http2.FrameHeaders, http2.Flags(0)
	if end {
		flags = http2.FlagHeadersEndStream
	}
	for block.Len() > MaxFrame {
		p.send(kind, flags, id, block.Next(MaxFrame))
		kind, flags = http2.FrameContinuation, 0
	}
	p.send(kind, flags|http2.FlagHeadersEndHeaders, id, block.Bytes())
}

// hasRoom reports whether the socket can take more data.
func (p *peer) hasRoom() bool {
	if p.sock.Pending() >= writeAhead {
		p.sock.Flush()
	}
	room := p.sock.Pending() < writeAhead
	p.clogged = p.clogged || !room
	return room
}

// park has a stream stepped again when the peer can take more. The flow remembers it, so that it is listed once.
func (p *peer) park(st *stream, f *flow) {
	if f.parkedOn == p {
		return
	}
	if len(p.parked) > 2*len(p.session.down.streams)+keptStreams { // most of them have closed meanwhile
		p.unpark()
	}
	f.parkedOn = p
	p.parked = append(p.parked, st)
}

// unpark marks the waiting streams. They open in order, but take turns with data: else one download would take all room.
func (p *peer) unpark() {
	turn := 0
	if len(p.parked) > 0 && p.parked[0].towards(p).opened {
		turn = 1
	}
	for i := range p.parked {
		st := p.parked[(i+turn)%len(p.parked)]
		if f := st.towards(p); f.parkedOn == p {
			f.parkedOn = nil
		}
		p.session.mark(st)
	}
	clear(p.parked)
	p.parked = p.parked[:0]
}

// fail ends the connection over a breach of the protocol.
func (p *peer) fail(code http2.ErrCode) {
	last := uint32(0)
	if p.isClient() {
		last = p.session.lastID
	}
	_ = p.framer().WriteGoAway(last, code, nil)
	p.die()
}

func (p *peer) die() {
	if p.isClient() {
		p.session.end()
		return
	}
	p.session.upstreamEnding(p)
	p.close()
	for _, st := range p.streams {
		st.lose(guard.Broken, http2.ErrCodeInternal)
		st.severed = true
	}
	p.unpark()
}

func (p *peer) close() {
	if p.dead {
		return
	}
	p.dead, p.retired = true, true
	if p.sock != nil {
		p.sock.Flush()
	}
	if p.answersEarly {
		p.sock.Close(true)
		p.up.sock = nil
	}
	p.up.discard()
}

// spent closes an upstream that has no further use, and reports whether it is closed.
func (p *peer) spent() bool {
	if p.retired && p.users == 0 && !p.dead {
		if p.overdue() {
			p.session.unreachable()
		}
		p.close()
	}
	return p.dead
}
