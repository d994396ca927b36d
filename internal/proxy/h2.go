package proxy

import (
	"maps"
	"math"
	"slices"
	"time"

	"golang.org/x/net/http2"

	"github.com/fusebox-dev/fusebox/internal/clock"
	"github.com/fusebox-dev/fusebox/internal/guard"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

const (
	// MaxStreams is how many streams one client connection may have open.
	MaxStreams = 4096

	// goAwayGrace is how long streams may still arrive after we ask a client to go elsewhere.
	goAwayGrace = time.Second
	// uploadGrace is how long a server that has answered gets to read the rest of a request whose client has closed.
	uploadGrace  = 30 * time.Second
	maxUpstreams = 4 // beyond this many, idle ones are closed
	keptStreams  = 32
)

// h2 ends a client's HTTP/2 connection and carries each stream, as one call, over connections of its own.
type h2 struct {
	*conn
	down    *peer
	ups     []*peer
	current *peer // the upstream of the latest attempt

	lastID uint32 // the highest stream that the client has opened
	limits limits // as last told to the client

	keepalive keepalive

	leaving, refusing bool // a first GOAWAY is out; so is the final one
	timer             clock.Timer

	dirty []*stream // they may have something to do
	cut   []*stream // answered by us before their request ended
	spare []*stream
}

func newH2(c *conn) *h2 {
	if c.proxy.codec == nil {
		c.proxy.codec = newCodec()
	}
	s := &h2{conn: c, limits: limits{streams: MaxStreams, headSize: unlimited}}
	c.link.Saw(wire.Protocol_PROTOCOL_HTTP)
	c.client.Skip(len(http2.ClientPreface))
	s.down = newPeer(s, nil)
	s.down.greet(c.client, http2.Setting{ID: http2.SettingMaxConcurrentStreams, Val: MaxStreams})
	if up := c.up; up != nil {
		if c.up = nil; up.to.TLS == nil && up.err == nil && (!up.ready || !up.sock.PeerClosed()) {
			s.current = newPeer(s, up)
			s.ups = append(s.ups, s.current)
		} else {
			up.discard()
		}
	}
	return s
}

// Pump implements loop.Handler.
func (s *h2) Pump() {
	for again := true; again && !s.closed; {
		// Streams that have waited for room go before data that is yet to be read.
		s.down.unclog()
		for _, p := range s.ups {
			p.unclog()
		}
		s.run()
		if again = s.read(); s.closed {
			return
		}
		s.cutShort()
		s.answerPing()
		again = s.write() || again || len(s.dirty) > 0
		if s.refusing && len(s.down.streams) == 0 {
			s.end()
		}
	}
}

// read gives each peer one read, so that a download cannot drown out new calls. It reports whether there may be more.
// Upstreams go first, so that no call is sent to one whose goodbye is already here.
func (s *h2) read() (more bool) {
	for _, p := range s.ups { // one that is dialled meanwhile has its own event coming
		more = p.pump() || more
	}
	return s.down.pump() || more
}

// write flushes each peer, and reports whether that has left something to do.
func (s *h2) write() bool {
	s.ups = slices.DeleteFunc(s.ups, (*peer).spent)
	more := s.down.flush()
	for _, p := range s.ups {
		more = p.flush() || more
	}
	return more
}

// Abort implements loop.Handler.
func (s *h2) Abort() {
	defer s.reset()
	s.abandon()
}

// end closes the client's connection after what is queued for it, and everything behind it.
func (s *h2) end() {
	s.abandon()
	s.client.Flush()
	s.close(true)
}

// clientGone ends the session, once the uploads that the client takes for delivered have been.
func (s *h2) clientGone() {
	others := slices.DeleteFunc(slices.Collect(maps.Values(s.down.streams)), (*stream).owesUpload)
	if len(others) == len(s.down.streams) {
		s.end()
		return
	}
	s.down.dead, s.leaving, s.refusing = true, true, true
	for _, st := range others {
		st.call.Cancel()
	}
	for _, st := range others {
		st.close(http2.ErrCodeCancel)
	}
	s.proxy.loop.Clock.Start(&s.timer, s.now()+uploadGrace, clock.Func(s.end))
}

func (s *h2) abandon() {
	s.proxy.loop.Clock.Stop(&s.timer)
	// All calls go first: ending one may start another that was queued behind it.
	for _, st := range s.down.streams {
		st.call.Cancel()
	}
	for _, p := range s.ups {
		p.close()
	}
	s.ups, s.dirty = nil, nil
	clear(s.down.streams)
}

func (s *h2) mark(st *stream) {
	if !st.dirty {
		st.dirty = true
		s.dirty = append(s.dirty, st)
		s.wake()
	}
}

// run lets each marked stream do what it can.
func (s *h2) run() {
	for i := 0; i < len(s.dirty); i++ {
		st := s.dirty[i]
		st.dirty, s.dirty[i] = false, nil
		st.step()
	}
	s.dirty = s.dirty[:0]
}

// cutShort tells the client to stop sending requests that we have answered. It runs after all frames at hand
// are read, as most such requests turn out to have ended already.
func (s *h2) cutShort() {
	for _, st := range s.cut {
		if st.id != 0 && st.replied && st.response.closed {
			st.refuse(http2.ErrCodeNo)
		}
	}
	clear(s.cut)
	s.cut = s.cut[:0]
}

func (s *h2) newStream(id uint32) *stream {
	var st *stream
	if n := len(s.spare) - 1; n >= 0 {
		st, s.spare = s.spare[n], s.spare[:n]
	} else {
		st = &stream{session: s}
	}
	st.begin(id)
	s.down.streams[id] = st
	return st
}

// upstreamTo returns a connection that takes new streams to the given place.
func (s *h2) upstreamTo(to *guard.Upstream, timeout time.Duration) *peer {
	if s.current != nil && s.current.takes(to) {
		return s.current
	}
	i := slices.IndexFunc(s.ups, func(p *peer) bool { return p.takes(to) })
	if i < 0 {
		for _, p := range s.ups {
			p.retired = p.retired || p.overdue() || len(s.ups) >= maxUpstreams && p.users == 0
		}
		i = len(s.ups)
		s.ups = append(s.ups, newPeer(s, s.dial(to, timeout, true)))
	}
	if s.current = s.ups[i]; s.current.settled {
		// Limits only rise here, or calls that alternate between two upstreams would each cost a SETTINGS frame.
		s.mirror(limits{max(s.limits.streams, s.current.limits.streams), max(s.limits.headSize, s.current.limits.headSize)})
	}
	return s.current
}

// mirror passes a server's limits on, so that the client queues or refuses its calls as it would without us.
func (s *h2) mirror(l limits) {
	// With no stream at all, the client could not be told that the breaker is open.
	if l.streams = max(1, min(l.streams, MaxStreams)); l != s.limits {
		s.limits = l
		_ = s.down.framer().WriteSettings(
			http2.Setting{ID: http2.SettingMaxConcurrentStreams, Val: l.streams},
			http2.Setting{ID: http2.SettingMaxHeaderListSize, Val: l.headSize},
		)
	}
}

// upstreamEnding carries a server's goodbye through: clients take it as the cue to resolve and balance anew.
func (s *h2) upstreamEnding(p *peer) {
	if p != s.current {
		return
	}
	s.current = nil
	s.link.Lost(p.up.to)
	if p.settled {
		s.goAway()
	} else {
		s.unreachable()
	}
}

// unreachable acts on a connect that has failed or timed out. A client that chose the address must choose again.
func (s *h2) unreachable() {
	if o := s.link.Outlook(""); o.Pinned || !o.Guarded {
		s.goAway()
	}
}

// goAway asks the client to bring its new streams on a new connection.
func (s *h2) goAway() { s.goAwayWith(http2.ErrCodeNo, nil) }

// goAwayWith names the highest stream there can be, so that every stream already on its way stays good.
func (s *h2) goAwayWith(code http2.ErrCode, text []byte) {
	if !s.leaving {
		s.leaving = true
		_ = s.down.framer().WriteGoAway(math.MaxInt32, code, text)
		s.proxy.loop.Clock.Start(&s.timer, s.now()+goAwayGrace, s)
	}
}

// Ring sends the final GOAWAY.
func (s *h2) Ring() {
	s.refusing = true
	_ = s.down.framer().WriteGoAway(s.lastID, http2.ErrCodeNo, nil)
	s.wake()
}
