package http1

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
)

// readBody follows a body through p in pieces of the given size.
func readBody(body Body, p []byte, piece int) (content []byte, used int, whole bool) {
	for used < len(p) && !body.Done() {
		n, data, err := body.Next(p[used:min(used+piece, len(p))])
		if err != nil {
			return content, used, false
		}
		content, used = append(content, data...), used+n
	}
	return content, used, body.Done() || body.IsEndless()
}

// reference is net/http reading the same bytes.
type reference struct {
	source *bytes.Reader
	*bufio.Reader
}

func newReference(p []byte) reference {
	source := bytes.NewReader(p)
	return reference{source, bufio.NewReaderSize(source, len(p)+64)}
}

// sameBody requires that where both parsers find a whole message, it is the same one. A request that net/http finds
// whole must not leave us waiting; we may refuse it.
func (r reference) sameBody(t *testing.T, h *Head, p []byte, theirs io.Reader) {
	t.Helper()
	content, used, whole := readBody(h.Body, p[h.Size:], len(p))
	if c, u, w := readBody(h.Body, p[h.Size:], 1); !bytes.Equal(c, content) || w != whole || whole && u != used {
		t.Fatalf("byte by byte the body is %q, %d, %v; at once %q, %d, %v", c, u, w, content, used, whole)
	}
	want, err := io.ReadAll(theirs)
	if err != nil || !whole {
		return
	}
	if end := len(p) - r.source.Len() - r.Buffered(); !bytes.Equal(content, want) || h.Size+used != end {
		t.Fatalf("the body is %q and ends at %d; net/http has %q and %d", content, h.Size+used, want, end)
	}
}

// noPrefixParses requires that a head which is whole only at size bytes is incomplete before, and noticed then.
func noPrefixParses(t *testing.T, p []byte, size int, parse func([]byte) error) {
	t.Helper()
	for n := max(0, size-40); n < size; n++ {
		if err := parse(p[:n]); !errors.Is(err, ErrIncomplete) || !MayBeComplete(p, n) {
			t.Fatalf("the first %d of %d bytes give %v", n, size, err)
		}
	}
}

func FuzzRequest(f *testing.F) {
	for _, seed := range []string{
		"GET /a?b HTTP/1.1\r\nHost: a\r\nX-A: 1\r\n 2\r\nx-a: 3\r\n\r\nnext",
		"POST / HTTP/1.0\r\nConnection: keep-alive\r\nContent-Length: 2\r\nContent-Length: 2\r\n\r\nhinext",
		"POST / HTTP/1.1\nTransfer-Encoding: Chunked\n\n2;a=b\r\nhi\r\n0\r\nA: b\r\n\r\nnext",
		"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\nContent-Length: 2\r\n\r\n0\r\n\r\n",
		"CONNECT a:1 HTTP/1.1\r\nConnection: a, close\r\nCookie: " + strings.Repeat("c", 1100) + "\r\n\r\n",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, p []byte) {
		var h Head
		err := h.ParseRequest(p)
		r := newReference(p)
		want, theirErr := http.ReadRequest(r.Reader)
		if err == nil {
			noPrefixParses(t, p, h.Size, new(Head).ParseRequest)
		}
		if theirErr != nil {
			return
		}
		if errors.Is(err, ErrIncomplete) {
			t.Fatal("net/http has a head, and we wait for more")
		}
		if err != nil {
			return
		}
		if h.Method != want.Method || h.Target != want.RequestURI {
			t.Fatalf("got %q %q, net/http has %q %q", h.Method, h.Target, want.Method, want.RequestURI)
		}
		var values []string
		for name, value := range h.All() {
			if is(name, "x-a") {
				values = append(values, strings.Join(strings.Fields(value), " "))
			}
		}
		if !slices.EqualFunc(values, want.Header["X-A"], func(a, b string) bool { return a == strings.Join(strings.Fields(b), " ") }) {
			t.Fatalf("X-A is %q, net/http has %q", values, want.Header["X-A"])
		}
		r.sameBody(t, &h, p, want.Body)
	})
}

func FuzzResponse(f *testing.F) {
	for _, seed := range []string{
		"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhinext",
		"HTTP/1.1 200\r\nTransfer-Encoding: chunked\r\nContent-Length: 1\r\n\r\n2\r\nhi\r\n0\r\n\r\nnext",
		"HTTP/1.0 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nto the end",
		"HTTP/1.1 304 Same\r\nContent-Length: 2\r\nX: a\r\n b\r\n\r\nnext",
		"HTTP/1.1 100 Continue\n\nnext",
	} {
		f.Add([]byte(seed), false)
		f.Add([]byte(seed), true)
	}
	f.Fuzz(func(t *testing.T, p []byte, bodiless bool) {
		var h Head
		err := h.ParseResponse(p, bodiless)
		r, request := newReference(p), &http.Request{Method: http.MethodGet}
		if bodiless {
			request.Method = http.MethodHead
		}
		want, theirErr := http.ReadResponse(r.Reader, request)
		if theirErr != nil {
			return
		}
		defer func() { _ = want.Body.Close() }()
		if errors.Is(err, ErrIncomplete) {
			t.Fatal("net/http has a head, and we wait for more")
		}
		if err != nil {
			return
		}
		if h.Status != want.StatusCode {
			t.Fatalf("the status is %d, net/http has %d", h.Status, want.StatusCode)
		}
		r.sameBody(t, &h, p, want.Body)
	})
}
