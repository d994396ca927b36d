// Package sidecartest runs a real data plane inside a test, on loopback, with capture played by a table.
package sidecartest

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fusebox-dev/fusebox/internal/guard"
	"github.com/fusebox-dev/fusebox/internal/sidecar"
)

// Patience bounds every wait. It is long because it is reached only when a test fails.
const Patience = 20 * time.Second

var errNotCaptured = errors.New("not dialled through Dial")

// Sidecar is a data plane that believes itself connected to a manager. Give it config with Apply.
type Sidecar struct {
	*sidecar.Sidecar

	dialling     sync.RWMutex // read-held by each Dial until its entry is made
	destinations sync.Map     // client port to netip.AddrPort
}

// Start runs a sidecar until the test ends.
func Start(tb testing.TB) *Sidecar {
	tb.Helper()
	s := &Sidecar{}
	var err error
	if s.Sidecar, err = sidecar.Start(sidecar.Options{Locate: s.locate, Capturing: true}); err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(s.Stop)
	s.SetConnected(true)
	return s
}

// Dial connects as an app would to the ip:port in address, if nftables redirected it to the sidecar.
func (s *Sidecar) Dial(ctx context.Context, address string) (net.Conn, error) {
	to, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, err
	}
	s.dialling.RLock()
	defer s.dialling.RUnlock()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", s.Addr.String())
	if err == nil {
		s.destinations.Store(int(AddrPort(conn.LocalAddr()).Port()), to)
	}
	return conn, err
}

func (s *Sidecar) locate(fd int, _ bool) (netip.AddrPort, error) {
	s.dialling.Lock()
	defer s.dialling.Unlock()
	peer, _ := unix.Getpeername(fd)
	if client, ok := peer.(*unix.SockaddrInet4); ok {
		if to, found := s.destinations.LoadAndDelete(client.Port); found {
			addr, _ := to.(netip.AddrPort)
			return addr, nil
		}
	}
	return netip.AddrPort{}, errNotCaptured
}

// Route returns the figures of a route of the one policy that has been called; "" is the default route.
func (s *Sidecar) Route(name string) guard.RouteSnapshot {
	for _, policy := range s.Snapshot().Policies {
		for _, route := range policy.Routes {
			if route.Name == name {
				return route
			}
		}
	}
	return guard.RouteSnapshot{}
}

// AddrPort converts a TCP address.
func AddrPort(addr net.Addr) netip.AddrPort { return netip.MustParseAddrPort(addr.String()) }

// Eventually fails the test unless the condition comes true.
func Eventually(tb testing.TB, what string, condition func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(Patience); !condition(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("timed out waiting until %s", what)
		}
	}
}
