package proxy_test

import (
	"fmt"
	"strings"
	"testing"
)

// A conversation must go the same way through the sidecar as over a direct connection.
type conversation struct {
	name    string
	request string                    // the client's first bytes, which the server has received when play begins
	play    func(client, server *end) // the rest
	calls   uint64                    // how many calls it makes
	ends    bool                      // no request can follow it
}

func answers(response string) func(client, server *end) {
	return func(client, server *end) { relay(server, client, response) }
}

const (
	head         = "HEAD / HTTP/1.1\r\nHost: a\r\n\r\n"
	chunkedPost  = "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n"
	chunkedOK    = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
	chunks       = "5;note=\"x\"\r\nhello\r\n00A\r\n0\r\n\r\nHTTP/\r\n0\r\nChecksum: 1\r\nchecksum: 2\r\n\r\n"
	expecting    = "PUT / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 5\r\n\r\n"
	upgrade      = "GET /ws HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
	switching    = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
	halfAnUpload = "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 10\r\n\r\nfirst"
)

var conversations = []conversation{
	{name: "odd spelling", calls: 1, play: answers("HTTP/1.1 200\r\nx-a: 1\r\nX-A: 2\r\nOdd Name : 3\r\ncontent-LENGTH:  2 \r\n\r\nok"),
		request: "PROPFIND //a/../%2F;b=1?c=%zz&d=\xff HTTP/1.1\r\nhOsT:a\r\nx-A: 1\r\nX-a:  2 \r\nEmpty:\r\nFolded: a\r\n b\r\nTE: trailers\r\nConnection: TE\r\n\r\n"},
	{name: "bare line feeds", calls: 1, request: "GET / HTTP/1.1\nHost: a\n\n", play: answers("HTTP/1.1 200 OK\nContent-Length: 2\n\nok")},
	{name: "HEAD with a length", calls: 1, request: head, play: answers("HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n")},
	{name: "HEAD chunked", calls: 1, request: head, play: answers(chunkedOK)},
	{name: "204", calls: 1, request: get, play: answers("HTTP/1.1 204 No Content\r\n\r\n")},
	{name: "304", calls: 1, request: get, play: answers("HTTP/1.1 304 Not Modified\r\nContent-Length: 99\r\n\r\n")},
	{name: "early hints", calls: 1, request: get, play: answers("HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + ok)},
	{name: "chunked with trailers", calls: 1, request: chunkedPost + chunks, play: answers(chunkedOK + chunks)},
	{name: "large bodies", calls: 1, request: "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 8000000\r\n\r\n", play: func(c, s *end) {
		relay(c, s, strings.Repeat("12345678", 1e6))
		relay(s, c, withBody("HTTP/1.1 200 OK", 8e6))
	}},
	{name: "large heads", calls: 1, request: "GET / HTTP/1.1\r\nCookie: " + strings.Repeat("c", 60000) + "\r\n\r\n",
		play: answers("HTTP/1.1 204 OK\r\nSet-Cookie: " + strings.Repeat("c", 60000) + "\r\n\r\n")},
	{name: "response head past our limit", calls: 1, ends: true, request: get,
		play: answers("HTTP/1.1 204 OK\r\nSet-Cookie: " + strings.Repeat("c", 200000) + "\r\n\r\n")},
	{name: "100-continue", calls: 1, request: expecting, play: func(c, s *end) {
		relay(s, c, "HTTP/1.1 100 Continue\r\n\r\n")
		relay(c, s, "hello")
		relay(s, c, ok)
	}},
	{name: "100-continue refused", calls: 1, ends: true, request: expecting, play: func(c, s *end) {
		relay(s, c, "HTTP/1.1 417 No\r\nContent-Length: 0\r\n\r\n")
		relay(c, s, get)
		relay(s, c, ok)
	}},
	{name: "pipelining", calls: 3, request: get, play: func(c, s *end) {
		c.send(head + post)
		s.send(ok)
		s.expect(head)
		s.send(chunkedOK)
		s.expect(post)
		s.send(ok)
		c.expect(ok + chunkedOK + ok)
	}},
	{name: "blank line after a body", calls: 2, request: post, play: func(c, s *end) {
		relay(s, c, ok+"\r\n")
		relay(c, s, "\r\n"+get)
		relay(s, c, ok)
	}},
	{name: "HTTP/1.0", calls: 1, ends: true, request: "GET / HTTP/1.0\r\n\r\n", play: func(c, s *end) {
		relay(s, c, "HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok")
		s.close()
		c.expectClosed()
	}},
	{name: "HTTP/1.0 keep-alive", calls: 1, request: "GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n",
		play: answers("HTTP/1.0 200 OK\r\nConnection: Keep-Alive\r\nContent-Length: 2\r\n\r\nok")},
	{name: "close-delimited", calls: 1, ends: true, request: get, play: func(c, s *end) {
		relay(s, c, "HTTP/1.1 200 OK\r\n\r\nsome")
		relay(s, c, "more")
		s.close()
		c.expectClosed()
	}},
	{name: "close-delimited and reset", calls: 1, ends: true, request: get, play: func(c, s *end) {
		relay(s, c, "HTTP/1.1 200 OK\r\n\r\nsome")
		s.reset()
		c.expectReset()
	}},
	{name: "taken over without a 101", calls: 1, ends: true, request: post, play: func(c, s *end) {
		relay(s, c, "HTTP/1.1 200 OK\r\n\r\n")
		relay(c, s, "ls\n")
		relay(s, c, "bin\n")
	}},
	{name: "body cut short", calls: 1, ends: true, request: get, play: func(c, s *end) {
		relay(s, c, "HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\nhalf")
		s.close()
		c.expectClosed()
	}},
	{name: "chunks cut short", calls: 1, ends: true, request: get, play: func(c, s *end) {
		relay(s, c, chunkedOK+"4\r\nhalf\r\n")
		s.close()
		c.expectClosed()
	}},
	{name: "malformed chunks", calls: 1, ends: true, request: get, play: answers(chunkedOK + "4\nhalf\n0\n\n")},
	{name: "an answer that is not HTTP", calls: 1, ends: true, request: get, play: answers("ICY 200 OK\r\n\r\nmusic")},
	{name: "answer starts during the upload", calls: 1, request: halfAnUpload, play: func(c, s *end) {
		relay(s, c, chunkedOK+"5\r\nfirst\r\n")
		relay(c, s, "later")
		relay(s, c, "5\r\nlater\r\n0\r\n\r\n")
	}},
	{name: "answer ends during the upload", calls: 1, request: halfAnUpload, play: func(c, s *end) {
		relay(s, c, "HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")
		relay(c, s, "later")
	}},
	{name: "413 and close", calls: 1, ends: true, request: halfAnUpload, play: func(c, s *end) {
		relay(s, c, "HTTP/1.1 413 Too Large\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
		s.close()
		c.expectClosed()
	}},
	{name: "upgrade ignored", calls: 1, request: upgrade, play: answers(ok)},
	{name: "upgrade", calls: 1, ends: true, request: upgrade, play: func(c, s *end) {
		c.send("early")
		relay(s, c, switching+"greeting")
		s.expect("early")
		c.closeWrite()
		s.expectClosed()
		relay(s, c, "last words")
		s.close()
		c.expectClosed()
	}},
	{name: "CONNECT to another proxy", calls: 1, ends: true, request: "CONNECT a:1 HTTP/1.1\r\n\r\n", play: func(c, s *end) {
		relay(s, c, "HTTP/1.1 200 OK\r\n\r\n")
		relay(c, s, "\x16\x03\x01")
		relay(s, c, "\x16\x03\x03")
	}},
	{name: "half-close after the request", calls: 1, ends: true, request: post, play: func(c, s *end) {
		c.closeWrite()
		s.expectClosed()
		relay(s, c, ok)
		s.close()
		c.expectClosed()
	}},
	{name: "upload cut short", calls: 1, ends: true, request: halfAnUpload, play: func(c, s *end) {
		c.close()
		s.expectClosed()
		s.close()
	}},
	{name: "client resets", calls: 1, ends: true, request: get, play: func(c, s *end) {
		c.reset()
		s.expectReset()
	}},
	{name: "server closes when idle", calls: 1, ends: true, request: get, play: func(c, s *end) {
		relay(s, c, ok)
		relay(s, c, "HTTP/1.1 408 Timeout\r\nConnection: close\r\n\r\n")
		s.close()
		c.expectClosed()
	}},
	{name: "client closes when idle", calls: 1, ends: true, request: get, play: func(c, s *end) {
		relay(s, c, ok)
		c.close()
		s.expectClosed()
	}},
	{name: "keep-alive race", calls: 2, ends: true, request: get, play: func(c, s *end) {
		relay(s, c, ok)
		relay(c, s, post)
		s.close()
		c.expectClosed()
	}},
}

func TestRelayAgreesWithDirectConnection(t *testing.T) {
	t.Parallel()
	for _, c := range conversations {
		for _, path := range []string{"direct", "no policy", "policy", "dry run", "CONNECT", "dribbled"} {
			t.Run(c.name+"/"+path, func(t *testing.T) { c.run(newRig(t), path) })
		}
	}
}

func (c conversation) run(r *rig, path string) {
	counted := path != "direct" && path != "no policy"
	if r.policy.DryRun = path == "dry run"; counted {
		r.apply()
	}
	var client *end
	switch path {
	case "direct":
		client = dialDirect(r.t, r.backend.addr)
	case "CONNECT":
		client = r.connect(fmt.Sprint("payments.shop:", r.backend.addr.Port()))
	case "dribbled":
		r.expectHTTP() // on an unknown port, a stall of the test itself would pass for another protocol
		client = r.dial()
	default:
		client = r.dial()
	}
	client.dribble = path == "dribbled"
	client.send(c.request)
	server := r.backend.accept()
	server.dribble = client.dribble
	server.expect(c.request)
	c.play(client, server)

	calls := c.calls
	if !c.ends { // the sidecar must have kept its place in both directions
		relay(client, server, get)
		relay(server, client, ok)
		calls++
	}
	if got := r.Route("").Calls; counted && got != calls {
		r.t.Errorf("the sidecar saw %d calls, want %d", got, calls)
	}
}
