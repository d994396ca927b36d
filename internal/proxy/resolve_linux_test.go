package proxy_test

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/fusebox-dev/fusebox/internal/guard"
	"github.com/fusebox-dev/fusebox/internal/loop"
	"github.com/fusebox-dev/fusebox/internal/proxy"
)

// directory is a name server in memory that gives one address for every name.
type directory struct{ address atomic.Pointer[[4]byte] }

func (d *directory) dial(context.Context, string, string) (net.Conn, error) {
	near, far := net.Pipe()
	go func() { d.answer(far); _ = far.Close() }()
	return near, nil
}

func (d *directory) answer(conn net.Conn) {
	var size uint16
	_ = binary.Read(conn, binary.BigEndian, &size)
	query := make([]byte, size)
	_, _ = io.ReadFull(conn, query)
	var m dnsmessage.Message
	if m.Unpack(query) != nil {
		return
	}
	m.Response, m.Authoritative = true, true
	if q := m.Questions[0]; q.Type == dnsmessage.TypeA {
		m.Answers = []dnsmessage.Resource{{Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}, Body: &dnsmessage.AResource{A: *d.address.Load()}}}
	}
	reply, _ := m.Pack()
	_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...))
}

// startProxy runs one in proxy mode, with no policies.
func startProxy(t *testing.T, names *directory) netip.AddrPort {
	t.Helper()
	l, err := loop.New()
	if err != nil {
		t.Fatal(err)
	}
	p := proxy.New(l, guard.New(&l.Clock, rand.Float64), func(int, bool) (netip.AddrPort, error) { return netip.AddrPort{}, errors.ErrUnsupported })
	p.Resolver = &net.Resolver{PreferGo: true, Dial: names.dial}
	addr, err := p.Listen(netip.MustParseAddrPort("127.0.0.1:0"))
	if err != nil {
		t.Fatal(err)
	}
	p.Serve()
	var running sync.WaitGroup
	running.Go(l.Run)
	t.Cleanup(func() { l.Do(p.Close); l.Stop(); running.Wait() })
	return addr
}

// The client's connection is to the proxy, so it outlives the pod that a name once led to.
func TestProxyModeLooksANameUpAgainWhenItsAddressFails(t *testing.T) {
	t.Parallel()
	var names directory
	moved := listenOn(t, "127.0.0.3:0")
	client := dialDirect(t, startProxy(t, &names))

	names.address.Store(&[4]byte{127, 0, 0, 2})
	client.send(absolute("db-0.test.", moved))
	client.expectAnswer(answer{502, "connect", "false", ""})

	names.address.Store(&[4]byte{127, 0, 0, 3})
	client.send(absolute("db-0.test.", moved))
	server := moved.accept()
	server.expect(get)
	relay(server, client, ok)
}
