//go:build peers

package peers

import (
	"bufio"
	"fmt"
	"io"
	"net/netip"
	"strings"
	"testing"

	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

// http2Clients post their input to the URL that is added to them, and print the answer.
var http2Clients = map[string][]string{
	"curl":   {"curl", "-q", "-sS", "--http2-prior-knowledge", "--data-binary", "@-"},
	"nghttp": {"nghttp", "--data=-"},
	"Node":   {"node", "testdata/client.js"},
}

type nodeServer struct {
	addr   netip.AddrPort
	input  io.Writer
	output *bufio.Reader
}

func startNodeServer(t *testing.T) nodeServer {
	t.Helper()
	cmd := command(t, "node", "testdata/server.js")
	input, err := cmd.StdinPipe()
	must(t, err)
	output, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	s := nodeServer{input: input, output: bufio.NewReader(output)}
	var port uint16
	_, err = fmt.Fscanln(s.output, &port)
	must(t, err)
	s.addr = netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), port)
	return s
}

// whilePaused runs f in the middle of the next answer to /pausing.
func (s nodeServer) whilePaused(f func()) {
	if _, err := s.output.ReadString('\n'); err == nil {
		f()
		fmt.Fprintln(s.input)
	}
}

func TestNghttp2Peers(t *testing.T) {
	t.Parallel()
	body := strings.Repeat("0123456789abcde\n", 1<<17)
	for name, client := range http2Clients {
		t.Run(name, func(t *testing.T) {
			server := startNodeServer(t)
			f := startFront(t, server.addr)
			post := func(what, path, want string) {
				t.Helper()
				cmd := command(t, client[0], client[1:]...)
				cmd.Args = append(cmd.Args, "http://"+f.Addr.String()+path)
				if got, err := run(cmd, body); err != nil || got != want {
					t.Fatalf("%s: got %d bytes that end in %q, and %v", what, len(got), got[max(0, len(got)-200):], err)
				}
			}

			go server.whilePaused(func() { f.apply(server.addr) })
			post("a policy comes in mid-answer", "/pausing", body)
			post("under the policy", "/", body)
			post("the server sends GOAWAY", "/leaving", body)
			if outcomes := f.route().Outcomes; outcomes[breaker.Success] != 2 || outcomes[breaker.Failure] != 0 {
				t.Fatalf("two calls were counted as %v", outcomes)
			}

			f.policy.Override = &wire.Override{State: wire.Override_STATE_OPEN}
			go server.whilePaused(func() { f.apply(server.addr) })
			post("the breaker opens in mid-answer", "/pausing", body)
			post("an upload is rejected", "/", "fusebox: the circuit breaker is open (policy shop/payments)\n")
		})
	}
}
