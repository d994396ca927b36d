package proxy

import (
	"bufio"
	"bytes"
	"net/http"
	"reflect"
	"strings"
	"testing"

	"github.com/fusebox-dev/fusebox/internal/proxy/http1"
)

func readRequest(head []byte) (*http.Request, error) {
	return http.ReadRequest(bufio.NewReader(bytes.NewReader(head)))
}

// FuzzRewriteHead requires that a proxy client's request goes to the host that net/http finds in it, and means the same there.
func FuzzRewriteHead(f *testing.F) {
	for _, target := range []string{"http://a", "http://a:81?q=http://b/", "https://user:pass@[::1]//x/%2F;y"} {
		f.Add([]byte("POST " + target + " HTTP/1.1\r\nHost: a\r\nProxy-Connection: keep-alive\r\nContent-Length: 2\r\n\r\n"))
	}
	f.Add([]byte("GET http://a/ HTTP/1.1\r\nA: b\r\nProxy-Authorization: Basic\r\n secret\r\nC: d\r\n e\r\n\r\n"))
	f.Fuzz(func(t *testing.T, p []byte) {
		var h http1.Head
		if h.ParseRequest(p) != nil || h.Method == http.MethodConnect {
			return
		}
		origin, _ := splitTarget(h.Target)
		host, _, _, err := parseOrigin(origin)
		if err != nil {
			return
		}
		rewritten := headEdits{proxied: true}.apply(nil, p[:h.Size])
		want, err := readRequest(p[:h.Size])
		if err != nil {
			return
		}
		got, err := readRequest(rewritten)
		if err != nil {
			t.Fatalf("%q: %v", rewritten, err)
		}
		want.Header.Del("Proxy-Connection")
		want.Header.Del("Proxy-Authorization")
		want.URL.Path = "/" + strings.TrimPrefix(want.URL.Path, "/")
		if host != want.URL.Hostname() || got.Method != want.Method || got.URL.Path != want.URL.Path || got.URL.RawQuery != want.URL.RawQuery ||
			got.ContentLength != want.ContentLength || !reflect.DeepEqual(got.Header, want.Header) {
			t.Fatalf("%q goes to %q; net/http has %+v", rewritten, host, want)
		}
	})
}
