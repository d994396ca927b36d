//go:build peers

// Package peers tests the sidecar between other people's programs, which it starts on loopback.
package peers

import (
	"context"
	"net"
	"net/netip"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/fusebox-dev/fusebox/internal/guard"
	"github.com/fusebox-dev/fusebox/internal/sidecar"
	"github.com/fusebox-dev/fusebox/internal/sidecar/sidecartest"
	"github.com/fusebox-dev/fusebox/internal/wire"
	"github.com/fusebox-dev/fusebox/internal/wire/wiretest"
)

// patience bounds each program. It is long because it is reached only when a test fails.
const patience = 3 * time.Minute

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// front is a sidecar that takes every connection for one to the backend's Service, so programs can dial it as they are.
type front struct {
	*sidecar.Sidecar
	backend netip.AddrPort
	policy  *wire.Policy
}

func newFront(backend netip.AddrPort) (*front, error) {
	s, err := sidecar.Start(sidecar.Options{Locate: func(int, bool) (netip.AddrPort, error) { return backend, nil }, Capturing: true})
	if err != nil {
		return nil, err
	}
	s.SetConnected(true)
	return &front{s, backend, wiretest.Policy()}, nil
}

func startFront(t *testing.T, backend netip.AddrPort) *front {
	t.Helper()
	f, err := newFront(backend)
	must(t, err)
	t.Cleanup(f.Stop)
	return f
}

func (f *front) apply(endpoint netip.AddrPort) {
	f.Apply(proto.CloneOf(wiretest.Update(f.policy, wiretest.Service(f.backend, endpoint))))
}

func (f *front) route() (route guard.RouteSnapshot) {
	for _, policy := range f.Snapshot().Policies {
		route = policy.Routes[0]
	}
	return route
}

func listen(t *testing.T) (net.Listener, netip.AddrPort) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener, sidecartest.AddrPort(listener.Addr())
}

func freeAddr(t *testing.T) netip.AddrPort {
	t.Helper()
	listener, addr := listen(t)
	must(t, listener.Close())
	return addr
}

func port(addr netip.AddrPort) string { return strconv.Itoa(int(addr.Port())) }

// command runs with none of the user's settings, and ends with the test at the latest.
func command(t *testing.T, name string, args ...string) *exec.Cmd {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, name, args...)
	must(t, cmd.Err)
	cmd.Env = []string{"LC_ALL=C"}
	return cmd
}

func run(cmd *exec.Cmd, input string) (string, error) {
	cmd.Stdin = strings.NewReader(input)
	output, err := cmd.CombinedOutput()
	return string(output), err
}
