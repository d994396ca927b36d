package proxy_test

import (
	"fmt"
	"strings"
	"testing"
)

func TestProxyModeRewritesJustTheTarget(t *testing.T) {
	t.Parallel()
	r := guarded(t, nil)
	client := dialDirect(t, r.Addr)
	var server *end
	for path, want := range map[string]string{"//a/%2F;b?u=http://c/": "//a/%2F;b?u=http://c/", "": "/", "?a": "/?a"} {
		client.send(fmt.Sprintf("POST http://Payments.shop.:%d%s HTTP/1.1\r\nhost: a\r\nProxy-Connection: keep-alive\r\n"+
			"proxy-authorization: secret\r\nContent-Length: 2\r\n\r\nhi", r.backend.addr.Port(), path))
		if server == nil {
			server = r.backend.accept()
		}
		server.expect("POST " + want + " HTTP/1.1\r\nhost: a\r\nContent-Length: 2\r\n\r\nhi")
		relay(server, client, ok)
	}
	r.expectOutcomes(3, 0, 0)
}

func absolute(host string, b *backend) string {
	return fmt.Sprintf("GET http://%s:%d/ HTTP/1.1\r\nHost: payments\r\n\r\n", host, b.addr.Port())
}

func TestProxyModeKeepsAConnectionToEachHost(t *testing.T) {
	t.Parallel()
	r, other := guarded(t, nil), listen(t)
	client := dialDirect(t, r.Addr)
	servers := map[*backend]*end{}
	call := func(host string, b *backend) {
		client.send(absolute(host, b))
		if servers[b] == nil {
			servers[b] = b.accept()
		}
		servers[b].expect(get)
		relay(servers[b], client, ok)
	}
	for range 3 {
		call("payments", r.backend)
		call("localhost", other)
	}
	r.forceOpen()
	for _, host := range []string{"payments", "127.0.0.1", "localhost"} { // by name, by address, by resolved address
		client.send(absolute(host, r.backend))
		client.expectAnswer(rejected)
	}
	call("localhost", other)
}

func TestProxyModeSendsNoRequestToTheWrongHost(t *testing.T) {
	t.Parallel()
	r, other := newRig(t), listen(t)
	client := dialDirect(t, r.Addr)
	client.send(absolute("127.0.0.1", r.backend))
	server := r.backend.accept()
	server.expect(get)
	relay(server, client, "HTTP/1.1 204 OK\r\nConnection: close\r\n\r\n")
	client.send(absolute("127.0.0.1", other))
	client.close()
	server.expectClosed()
}

func TestProxyModeErrors(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	unreachable := answer{502, "connect", "false", ""}
	for request, c := range map[string]struct {
		answer answer
		cause  string
	}{
		get:                                    {answer{400, "", "false", ""}, "this port is a proxy"},
		"GET ftp://a/ HTTP/1.1\r\n\r\n":        {answer{400, "", "false", ""}, `"ftp"`},
		"GET http://a:99999/ HTTP/1.1\r\n\r\n": {answer{400, "", "false", ""}, `"99999"`},
		"GET http://a..b/ HTTP/1.1\r\n\r\n":    {unreachable, "a..b"}, // not a name, so no server is asked
		"CONNECT a..b:1 HTTP/1.1\r\n\r\n":      {unreachable, "a..b"},

		"GET http://" + deadAddress(t).String() + "/ HTTP/1.1\r\n\r\n": {unreachable, "could not connect"},
		"GET http://" + r.Addr.String() + "/ HTTP/1.1\r\n\r\n":         {unreachable, "could not connect"},
	} {
		client := dialDirect(t, r.Addr)
		client.send(request)
		if _, body := client.expectAnswer(c.answer); !strings.Contains(body, c.cause) {
			t.Errorf("%q: the body %q does not name %s", request, body, c.cause)
		}
	}
}

func TestNeverRelaysToItself(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	client := r.dialTo(r.Addr) // under nftables, a direct dial has the proxy as its original destination
	client.send(get)
	client.expectAnswer(answer{400, "", "false", ""})
	r.connect(r.Addr.String()).expectReset()
}

func TestProxyModeEndsAConnectionThatItCanNoLongerFollow(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	client := dialDirect(t, r.Addr)
	client.send(absolute("127.0.0.1", r.backend))
	server := r.backend.accept()
	server.expect(get)
	relay(server, client, "HTTP/1.1 200 OK\r\nContent-Length: 2, 2\r\n\r\nok")
	client.send(absolute("127.0.0.1", r.backend))
	server.expectClosed()
	server.close()
	client.expectClosed()
}
