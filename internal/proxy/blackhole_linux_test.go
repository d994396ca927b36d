package proxy_test

import (
	"net/netip"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fusebox-dev/fusebox/internal/sidecar/sidecartest"
	"github.com/fusebox-dev/fusebox/internal/wire/wiretest"
)

// blackHole never answers a dial: Linux drops the SYNs of a listener whose backlog is full.
func blackHole(t *testing.T) netip.AddrPort {
	t.Helper()
	b := listen(t)
	raw, _ := b.listener.SyscallConn()
	_ = raw.Control(func(fd uintptr) { _ = unix.Listen(int(fd), 0) })
	dialDirect(t, b.addr)
	return b.addr
}

func TestConnectTimeout(t *testing.T) {
	t.Parallel()
	r, live, hole := newRig(t), listen(t), blackHole(t)
	r.policy.Rules.Timeouts.Connect = int64(300 * time.Millisecond)
	r.service = wiretest.Service(r.backend.addr, hole)
	r.expectHTTP()
	client := r.dial()
	client.send(post)
	client.expectAnswer(answer{502, "connect", "false", ""})

	r.service = wiretest.Service(r.backend.addr, hole, live.addr)
	r.expectHTTP()
	for range 2 {
		r.dial().send(post)
		live.accept().expect(post)
	}
}

func TestDialEndsSoonAfterItsClient(t *testing.T) {
	t.Parallel()
	r, hole := newRig(t), blackHole(t)
	for _, first := range []string{get, "\x01", ""} {
		client := r.dialTo(hole)
		client.send(first)
		client.close()
	}
	sidecartest.Eventually(t, "all are dialling", func() bool { return r.Sockets() == 6 })
	sidecartest.Eventually(t, "all have given up", func() bool { return r.Sockets() == 0 })
}
