package proxy_test

import (
	"encoding/binary"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/sidecar/sidecartest"
	"github.com/fusebox-dev/fusebox/internal/wire"
	"github.com/fusebox-dev/fusebox/internal/wire/wiretest"
)

// eachPolicy runs a test on a port without a policy, and with each kind that sees it as TCP.
func eachPolicy(t *testing.T, test func(*rig)) {
	t.Helper()
	t.Parallel()
	for name, setUp := range map[string]func(*rig){
		"none":    func(*rig) {},
		"auto":    (*rig).apply,
		"dry run": func(r *rig) { r.policy.DryRun = true; r.apply() },
		"TCP":     func(r *rig) { r.service.Ports[0].Protocol = wire.Protocol_PROTOCOL_TCP; r.apply() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			setUp(r)
			test(r)
		})
	}
}

func TestTunnelPassesOtherProtocols(t *testing.T) {
	eachPolicy(t, func(r *rig) {
		for _, first := range []string{
			"*1\r\n$4\r\nPING\r\n", "GET key\r\n", "GET /key\r\n", "\x00\x00\x00\x08\x04\xd2\x16\x2f", "\x16\x03\x01\x02\x00",
			"OPTIONS rtsp://a RTSP/1.0\r\n\r\n", "P", "HELLO no newline",
		} {
			client, server := r.exchange(first, "reply")
			relay(client, server, "POST / HTTP/1.1\r\nContent-Length: nonsense\r\n")
		}
	})
}

func TestTunnelServerSpeaksFirstAndHalfCloses(t *testing.T) {
	eachPolicy(t, func(r *rig) {
		client := r.dial()
		server := r.backend.accept()
		relay(server, client, "greeting")
		server.closeWrite()
		client.expectClosed()
		relay(client, server, strings.Repeat("up", 4<<20))
		client.close()
		server.expectClosed()
	})
}

func TestTunnelKeepsOrderForAReaderThatStalls(t *testing.T) {
	eachPolicy(t, func(r *rig) {
		var numbers []byte
		for i := range uint32(3 << 20) {
			numbers = binary.BigEndian.AppendUint32(numbers, i)
		}
		client, server := r.exchange("\x01", "")
		go func() { _, _ = server.conn.Write(numbers); server.close() }()
		for part := range slices.Chunk(numbers, 1<<20+7) {
			time.Sleep(5 * time.Millisecond)
			client.expect(string(part))
		}
		client.expectClosed()
	})
}

func TestTunnelDeliversWhatWasSentBeforeAClose(t *testing.T) {
	eachPolicy(t, func(r *rig) {
		for _, text := range []string{"metric:1|c\n", post, ""} {
			client := r.dial()
			client.send(text)
			client.close()
			server := r.backend.accept()
			server.expect(text)
			server.expectClosed()
			server.close()
		}
	})
}

func TestTunnelMirrorsResets(t *testing.T) {
	eachPolicy(t, func(r *rig) {
		client, server := r.exchange("\x01", "\x02")
		server.reset()
		client.expectReset()
		client, server = r.exchange("\x01", "\x02")
		client.reset()
		server.expectReset()
	})
}

func TestTunnelResetsTheCallerOfADeadAddress(t *testing.T) {
	eachPolicy(t, func(r *rig) {
		_ = r.backend.listener.Close()
		r.dial().expectReset()
		client := r.dial()
		_, _ = client.conn.Write([]byte{1})
		if _, err := client.reader.ReadByte(); err == nil {
			r.t.Error("got a byte from nowhere")
		}
	})
}

func TestServerFirstIsDialledWithoutWaiting(t *testing.T) {
	t.Parallel()
	r := guarded(t, nil)
	fastest := time.Hour
	for i := 0; i < 50 && fastest >= 90*time.Millisecond; i++ { // one try is enough, unless the machine stalls
		start := time.Now()
		client := r.dial()
		relay(r.backend.accept(), client, "greeting")
		fastest = min(fastest, time.Since(start))
	}
	if fastest >= 90*time.Millisecond {
		t.Errorf("the greeting took %v, as if the sidecar had waited for the client", fastest)
	}
}

func TestConnectionsAreCalls(t *testing.T) {
	t.Parallel()
	r := guarded(t, func(r *wire.Rules) { r.Breaker.ConsecutiveFailures = 2 })
	established, server := r.exchange("\x01", "\x02")
	r.exchange("\x01", "") // succeeds after a second
	r.expectOutcomes(2, 0, 0)
	for range 2 {
		client, server := r.exchange("\x01", "")
		server.reset()
		client.expectReset()
	}
	r.expectOutcomes(2, 2, 0)
	if reports := r.Report(); !reports[0].GetConnectionLevel() || r.Route("").Status.State != breaker.Open {
		t.Fatalf("got %v", reports)
	}
	if conn, err := r.Dial(t.Context(), r.backend.addr.String()); err == nil { // the reset may beat the dial's return
		newEnd(t, conn, err).expectReset()
	}
	r.backend.expectNobody()
	relay(established, server, "still here")
	relay(server, established, "so am I")
}

func TestOpenBreakerOnAnUnknownPort(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.forceOpen()
	r.dial().expectReset()
	sidecartest.Eventually(t, "an HTTP client is answered in HTTP", func() bool { // it must speak within 100 ms
		client := r.dial()
		_, _ = client.conn.Write([]byte(get))
		line, _ := client.reader.ReadString('\n')
		return strings.HasPrefix(line, "HTTP/1.1 503")
	})
	r.backend.expectNobody()
}

func TestConnectionOpenedAheadOfItsRequestIsStillHTTP(t *testing.T) {
	t.Parallel()
	r := guarded(t, nil)
	client := r.dial()
	server := r.backend.accept()
	r.expectOutcomes(1, 0, 0) // as a TCP call
	relay(client, server, get)
	relay(server, client, failure)
	r.expectOutcomes(1, 1, 0)
}

func TestPortThatStopsBeingHTTP(t *testing.T) {
	t.Parallel()
	r := guarded(t, nil)
	r.exchange(get, ok)
	client := r.dial()
	relay(r.backend.accept(), client, "greeting")
	r.exchange("\x16\x03\x01", "\x16\x03\x03")
	r.exchange(get, failure)
	r.expectOutcomes(3, 1, 0)
}

func TestTCPFailsOverToAnotherEndpoint(t *testing.T) {
	t.Parallel()
	for _, protocol := range []wire.Protocol{wire.Protocol_PROTOCOL_AUTO, wire.Protocol_PROTOCOL_TCP} {
		r, live := newRig(t), listen(t)
		r.service = wiretest.Service(r.backend.addr, deadAddress(t), live.addr)
		r.service.Ports[0].Protocol = protocol
		r.apply()
		for range 4 {
			client := r.dial()
			relay(live.accept(), client, "greeting")
		}
		r.expectOutcomes(4, 0, 0)
	}
}
