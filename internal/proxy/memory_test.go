package proxy_test

import (
	"io"
	"testing"

	"github.com/fusebox-dev/fusebox/internal/guard"
	"github.com/fusebox-dev/fusebox/internal/testkit"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

// These tests measure the whole process, so they are not parallel.

// passer returns a function that sends text from one end and reads it at the other, without allocating.
func passer(from, to *end, text string) func() {
	out, in := []byte(text), make([]byte, len(text))
	return func() {
		_, _ = from.conn.Write(out)
		if _, err := io.ReadFull(to.reader, in); err != nil {
			from.t.Fatal(err)
		}
	}
}

func TestRelayingACallAllocatesNothing(t *testing.T) {
	for name, edit := range map[string]func(*wire.Rules){"by default": nil, "with retries": retrying(nil)} {
		client, server := guarded(t, edit).exchange(get, ok)
		request, response := passer(client, server, get), passer(server, client, ok)
		if n := testing.AllocsPerRun(200, func() { request(); response() }); n > 0 {
			t.Errorf("%s, a call allocates %v times", name, n)
		}
	}
}

func TestAnUploadThatMayBeRetriedIsKeptOnlyUpToTheLimit(t *testing.T) {
	const uploads = 20
	for name, chunk := range map[string]string{"data": "400\r\n" + string(make([]byte, 0x400)) + "\r\n", "framing": "1;" + string(make([]byte, 0x400)) + "\r\nx\r\n"} {
		r := guarded(t, retrying(func(r *wire.Retry) { r.Methods = []string{"POST"} }))
		before := testkit.LiveHeap()
		for range uploads {
			client, server := r.exchange(chunkedPost, "")
			pass := passer(client, server, chunk)
			for range 600 {
				pass()
			}
		}
		if held := (testkit.LiveHeap() - before) / uploads; held > 5*guard.MaxReplayBody {
			t.Errorf("an upload that is mostly %s holds %d bytes", name, held)
		}
	}
}
