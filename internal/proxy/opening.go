package proxy

import (
	"time"

	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/guard"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

const (
	// sniffWait is how long a client has to show its protocol before the connection is taken for plain TCP.
	sniffWait = 100 * time.Millisecond
	// scoutRetry is how often a silent client of an open breaker is looked at again.
	scoutRetry = time.Second
)

// open works out what a new connection speaks, and reports whether the tunnel is to go on with it.
//
// Meanwhile it dials ahead, so that a server which speaks first is heard without delay. That dial is no call yet:
// whichever session takes the connection starts one, and finds the dial already under way.
func (t *tunnel) open() bool {
	o := t.link.Outlook("")
	if o.Declared == wire.Protocol_PROTOCOL_TCP && !t.link.Named() {
		t.settle("", t.client.Peek())
		return true
	}
	v := sniff(t.client.In(), t.link.Named())
	for v <= likelyHTTP1 && t.client.Fill() {
		v = sniff(t.client.In(), t.link.Named())
	}
	cutShort := t.client.Ended() || len(t.client.In()) >= MaxHead
	switch {
	case v == isHTTP1 || v == likelyHTTP1 && o.Guarded && (cutShort || t.waited):
		t.stop()
		t.call.Cancel()
		t.become(&h1{conn: t.conn})
		return false
	case v == isHTTP2:
		return t.openHTTP2(o)
	case v == silent && !cutShort:
		t.awaitFirstWord(o)
		return true
	case v <= likelyHTTP1 && !cutShort && (expectsHTTP(o) || !t.waited || !t.spoken):
		t.awaitMore(o)
		return false
	}
	name := ""
	if v == isTLS && t.link.Named() {
		name = serverName(t.client.In())
	}
	t.settle(name, t.client.In())
	if v >= isTLS {
		t.link.Saw(wire.Protocol_PROTOCOL_TCP)
	}
	return true
}

func expectsHTTP(o guard.Outlook) bool {
	return o.Declared == wire.Protocol_PROTOCOL_HTTP || o.Declared == wire.Protocol_PROTOCOL_AUTO && o.Seen == wire.Protocol_PROTOCOL_HTTP
}

// settle makes the connection a plain TCP call. First is what the client has said so far.
func (t *tunnel) settle(name string, first []byte) {
	t.stop()
	t.stage = relaying
	if t.calling && name != "" { // begun on a guess, before the name was known
		t.call.Cancel()
		t.calling = false
	}
	if t.link.Outlook(name).Declared == wire.Protocol_PROTOCOL_TCP {
		t.link.Saw(wire.Protocol_PROTOCOL_TCP)
	}
	t.startCall(name, len(first) > 0 && first[0] == tlsHandshake)
}

func (t *tunnel) startCall(name string, encrypted bool) {
	if !t.calling {
		t.calling, t.sending, t.connected = true, false, false
		t.call.Start(t.link, &guard.Request{Kind: guard.TCP, Host: name, Encrypted: encrypted}, t)
	}
}

// awaitMore gives a client that has begun to speak its own full wait.
func (t *tunnel) awaitMore(o guard.Outlook) {
	if !t.spoken {
		t.spoken, t.waited, t.timed = true, false, false
	}
	if !t.calling && t.up == nil && !o.Guarded {
		t.connect(t.link.Likely())
	}
	t.startWait(sniffWait)
}

func (t *tunnel) awaitFirstWord(o guard.Outlook) {
	if expectsHTTP(o) && t.closedUnused() {
		t.stop()
		t.established()
		return
	}
	if t.serverSpeaksFirst() {
		t.settle("", nil)
		if t.up == nil || !looksLikeAnswer(t.up.sock.In()) {
			t.link.Saw(wire.Protocol_PROTOCOL_TCP)
		}
		return
	}
	if t.calling {
		return
	}
	lost := t.up != nil && (t.up.err != nil || t.up.ready && t.up.sock.Drained())
	switch {
	case !o.Guarded && lost:
		t.settle("", nil)
	case !o.Guarded:
		t.connect(t.link.Likely())
		if t.up.err != nil {
			t.settle("", nil)
		}
	case expectsHTTP(o):
		t.scout(o, lost)
	case t.waited || o.Seen == wire.Protocol_PROTOCOL_TCP && !t.link.Named() && (lost || o.State != breaker.Closed):
		t.startCall("", false)
	default:
		if t.up == nil && (!o.Enforced || o.State == breaker.Closed && !o.Originates) {
			t.connect(t.link.Likely())
		}
		t.startWait(sniffWait)
	}
}

// closedUnused reports whether an HTTP server is closing the connection because no request came, perhaps with a 408.
// Pools leave many of their connections unused, so that is no call.
func (t *tunnel) closedUnused() bool {
	if t.calling || t.up == nil || !t.up.poll() || t.now()-t.up.idleSince < raceWindow {
		return false
	}
	return looksLikeAnswer(t.up.sock.Peek()) || t.up.sock.Drained()
}

// serverSpeaksFirst does not count the greeting of an HTTP/2 server, which no client waits for.
func (t *tunnel) serverSpeaksFirst() bool {
	if t.up == nil || !t.up.poll() {
		return false
	}
	greeting := t.up.sock.Peek()
	return len(greeting) > 0 && (!looksLikeSettings(greeting) || t.up.sock.PeerClosed())
}

// scout dials for a silent client of a port that was last seen to speak HTTP, in case its server now speaks first.
func (t *tunnel) scout(o guard.Outlook, lost bool) {
	switch {
	case lost && (t.up.ready || !o.Enforced):
		t.settle("", nil)
	case lost:
		t.dropUpstream()
		t.waited, t.timed = false, true // once is enough
	case t.up != nil:
	case !o.Enforced:
		t.connect(t.link.Likely())
	case o.Declared == wire.Protocol_PROTOCOL_HTTP || o.Originates:
	case !t.waited:
		t.startWait(sniffWait)
	case o.State == breaker.Open:
		t.waited, t.timed = false, false
		t.startWait(scoutRetry)
	default:
		t.connect(t.link.Likely())
	}
}

func (t *tunnel) startWait(d time.Duration) {
	if !t.timed {
		t.timed = true
		t.proxy.loop.Clock.Start(&t.timer, t.now()+d, t)
	}
}

// Ring ends a wait.
func (t *tunnel) Ring() {
	t.waited = true
	t.wake()
}

// streamsMatter reports whether an HTTP/2 connection's streams may be calls. Their :authority cannot be seen
// beforehand, since clients wait for the server's greeting.
func (c *conn) streamsMatter(o guard.Outlook) bool {
	return (o.Guarded || c.link.Named()) && o.Declared != wire.Protocol_PROTOCOL_TCP
}

func (t *tunnel) openHTTP2(o guard.Outlook) bool {
	switch {
	case !t.streamsMatter(o):
		t.settle("", nil)
		t.watch = &frameWatch{}
		t.proxy.watched[t] = struct{}{}
		return true
	case (o.Pinned || !o.Guarded) && !o.Originates && (t.up == nil || !t.up.poll()):
		// A client that balances for itself must see a dead address fail, or it would keep sending calls there.
		// So the dial is a call of its own. If the breaker refuses it, streams can at least be told why.
		t.startCall("", false)
		if t.sending || !t.hungUp {
			return true
		}
	}
	t.stop()
	t.call.Cancel()
	t.become(newH2(t.conn))
	return false
}
