package proxy_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/fusebox-dev/fusebox/internal/wire"
)

// numbered returns text in which a lost, repeated or misplaced piece shows.
func numbered(size int) string {
	var b strings.Builder
	for b.Len() < size {
		fmt.Fprintf(&b, "%d,", b.Len())
	}
	return b.String()[:size]
}

// Large bodies pass inside the kernel, which must stop exactly where the framing resumes.
func TestLargeBodiesEndWhereTheirFramingSays(t *testing.T) {
	t.Parallel()
	body := numbered(3<<20 + 17)
	chunks := "\r\nTransfer-Encoding: chunked\r\n\r\n" + strings.Repeat(fmt.Sprintf("%x\r\n%s\r\n", len(body), body), 2) + "0\r\nSum: 1\r\n\r\n"
	for name, rest := range map[string]string{"counted": framed("", body), "chunked": chunks} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := guarded(t, nil)
			client, server := r.exchange(get, "HTTP/1.1 200 OK"+rest)
			upload := "POST / HTTP/1.1\r\nHost: payments" + rest
			go func() { _, _ = client.conn.Write([]byte(upload + get)) }()
			server.expect(upload)
			relay(server, client, ok)
			server.expect(get)
			relay(server, client, failure)
			r.expectOutcomes(2, 1, 0)
		})
	}
}

func TestALargeAnswerIsCachedWhole(t *testing.T) {
	t.Parallel()
	r := guarded(t, func(rules *wire.Rules) {
		rules.Fallback = &wire.Fallback{Cache: &wire.Cache{MaxAge: int64(time.Hour)}}
	})
	body := numbered(900 << 10)
	client, _ := r.exchange(get, framed("HTTP/1.1 200 OK", body))
	r.forceOpen()
	client.send(get)
	if _, got := client.expectAnswer(answer{status: 200, reason: "open", sent: "false", fallback: "cache"}); got != body {
		t.Errorf("got %d bytes from the cache, want %d", len(got), len(body))
	}
}
