package proxy

import "slices"

// tooManyPings is the text of the GOAWAY after which a gRPC client pings less often.
const tooManyPings = "too_many_pings"

// keepalive carries through the pings by which a client checks that a quiet server is still there.
// If we answered them all, a watch on a frozen server would wait for ever.
//
// Servers drop a client that pings too often. So an upstream is pinged only if the client, on a connection of its own,
// would have heard nothing from it either; that also leaves out the pings by which gRPC measures bandwidth.
type keepalive struct {
	held bool
	data [8]byte
}

func (p *peer) ping(data [8]byte) {
	s, k := p.session, &p.session.keepalive
	if !p.isClient() || k.held {
		_ = p.framer().WritePing(true, data)
		return
	}
	// A late ping for bandwidth would be a strike at each server but the one that sent the data. It never comes twice.
	checking := s.now()-p.lastTold >= silenceLimit && (len(s.ups) == 1 || !p.toldOfCall)
	for _, up := range s.ups {
		if checking && len(up.streams) > 0 && !up.pinged && up.lastHeard <= p.lastTold {
			up.pinged = true
			_ = up.framer().WritePing(false, data)
		}
	}
	k.held, k.data = true, data
	s.answerPing()
}

// answerPing answers the client's ping, unless a stream depends on an upstream that has yet to answer ours.
func (s *h2) answerPing() {
	k := &s.keepalive
	if k.held && !slices.ContainsFunc(s.ups, func(p *peer) bool { return p.pinged && len(p.streams) > 0 }) {
		k.held, s.down.lastTold, s.down.toldOfCall = false, s.now(), false
		_ = s.down.framer().WritePing(true, k.data)
	}
}
