package proxy_test

import (
	"testing"
	"time"

	"github.com/fusebox-dev/fusebox/internal/sidecar/sidecartest"
)

const idleTimeout = "HTTP/1.1 408 Request Timeout\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"

// Pools, such as Go's, dial connections that they then never use, and servers close those after a while.
func TestConnectionThatIsNeverUsedIsNoCall(t *testing.T) {
	t.Parallel()
	for name, farewell := range map[string]string{"closed": "", "closed with a 408": idleTimeout} {
		for mode, dryRun := range map[string]bool{"Enforce": false, "DryRun": true} {
			t.Run(name+" under "+mode, func(t *testing.T) {
				t.Parallel()
				r := newRig(t)
				r.policy.DryRun = dryRun
				r.apply()
				r.exchange(get, ok)
				client, server := r.dial(), r.backend.accept()
				r.catchUp()
				time.Sleep(80 * time.Millisecond)
				relay(server, client, farewell)
				server.close()
				client.expectClosed()
				r.expectOutcomes(1, 0, 0)
			})
		}
	}
}

// The client takes the 408 for its answer, and may send the request again.
func TestRequestThatCrossesA408IsNotSentOnANewConnection(t *testing.T) {
	t.Parallel()
	r := guarded(t, nil)
	client, server := r.exchange(get, ok)
	client.send(post[:10])
	r.catchUp()
	relay(server, client, idleTimeout)
	server.closeWrite()
	r.catchUp()
	client.send(post[10:])
	client.expectClosed()
	r.backend.expectNobody()
}

func TestProxyModeKeepsAnIdleServers408FromTheClient(t *testing.T) {
	t.Parallel()
	r := guarded(t, nil)
	client := dialDirect(t, r.Addr)
	for range 2 {
		client.send(absolute("payments", r.backend))
		server := r.backend.accept()
		server.expect(get)
		relay(server, client, ok)
		server.send(idleTimeout)
		server.close()
		sidecartest.Eventually(t, "only the client's connection is left", func() bool { return r.Sockets() == 1 })
	}
}
