package proxy_test

import (
	"strings"
	"testing"

	"github.com/fusebox-dev/fusebox/internal/wire"
)

const (
	offersHTTP2 = "GET / HTTP/1.1\r\nHost: payments\r\nConnection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n\r\n"
	offersNone  = "GET / HTTP/1.1\r\nHost: payments\r\nConnection: Upgrade, HTTP2-Settings\r\nHTTP2-Settings: AAMAAABk\r\n\r\n"
)

func TestAnEnforcedConnectionIsNotUpgradedToHTTP2(t *testing.T) {
	t.Parallel()
	r := guarded(t, nil)
	client := r.dial()
	client.send(offersHTTP2)
	server := r.backend.accept()
	server.expect(offersNone)
	relay(server, client, failure)

	client.send(strings.Replace(offersHTTP2, "h2c", "tls, H2C\r\nUpgrade: other", 1))
	server.expect(offersNone)
	relay(server, client, ok)

	r.forceOpen()
	client.send(offersHTTP2)
	client.expectAnswer(answer{status: 503, reason: "open", sent: "false"})
}

func TestAnOfferOfHTTP2PassesWhereNothingIsEnforced(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.Apply(new(wire.Update))
	r.exchange(offersHTTP2, ok)
	r.policy.DryRun = true
	r.apply()
	r.exchange(offersHTTP2, ok)
}
