package guard

import (
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/fusebox-dev/fusebox/internal/testkit"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

func caching(keyHeaders ...string) option {
	return fallback(&wire.Fallback{OnFailure: true, Cache: &wire.Cache{MaxAge: int64(5 * time.Minute), KeyHeaders: keyHeaders}})
}

// cached returns the body that stands in for a failed GET; "" if none does.
func (w *world) cached(target string, headers ...string) string {
	return w.get(target, headers...).serve(always(500)).got.Body
}

func TestFallbacksAreTriedInOrder(t *testing.T) {
	w := newWorld(t, fallback(&wire.Fallback{
		Cache: &wire.Cache{MaxAge: int64(time.Minute)}, Service: backup(),
		Response: &wire.Response{Status: 200, Body: []byte("[]"), Headers: []*wire.Header{{Name: "Content-Type", Value: "application/json"}}},
	}))
	w.get("/known").head(200, "Age", "5", "ETag", "v1", "Connection", "close").body("fresh")
	w.get("/known").respond(500).want(500) // it was not rejected
	w.trip()
	w.wait(7 * time.Second)

	equal(t, "from the cache", w.get("/known").got, seen{Status: 200, Body: "fresh", Headers: map[string]string{
		"Fusebox-Fallback": "cache", "Fusebox-Reason": "open", "Fusebox-Policy": "shop/payments", "Fusebox-Sent": "false", "Age": "12", "ETag": "v1",
	}})
	equal(t, "the second choice", w.get("/new").respond(200).want(200, "Fusebox-Fallback", "service").to(), backupIP)
	for _, b := range []backend{refusing, hanging, always(503)} {
		c := w.get("/new").serve(b).want(200, "Fusebox-Fallback", "response", "Content-Type", "application/json")
		equal(t, "the body", c.got.Body, "[]")
	}
	w.wantWindow(20, 19)
}

func TestOnlyReadsFallBackUnlessListed(t *testing.T) {
	w := newWorld(t, fallback(&wire.Fallback{OnFailure: true, Methods: []string{"PUT"}, Response: &wire.Response{Status: 202}}))
	w.request(http.MethodHead, "/").respond(500).want(202, "Fusebox-Reason", "status", "Fusebox-Sent", "true")
	w.request(http.MethodPut, "/").serve(refusing).want(202, "Fusebox-Sent", "false")
	w.request(http.MethodPost, "/").respond(500).want(500)
}

func TestAFailedFallbackServiceLeavesTheFirstReason(t *testing.T) {
	w := newWorld(t, fallback(&wire.Fallback{Service: backup()}))
	w.trip()
	w.get("/").serve(refusing).want(503, "Fusebox-Reason", "open")
}

func TestGRPCFallsBackToACodeAndMessage(t *testing.T) {
	w := newWorld(t, fallback(&wire.Fallback{GrpcResponse: &wire.GrpcResponse{Code: uint32(codes.NotFound), Message: "try later"}}))
	w.trip()
	got := w.rpc("").got
	equal(t, "the answer", []string{codes.Code(got.Code).String(), got.Body}, []string{"NotFound", "try later"})
}

func TestNoUserGetsAnothersCachedAnswer(t *testing.T) {
	for _, name := range []string{"Authorization", "Cookie", "X-Api-Key", "X-Tenant", "baggage", "X-Forwarded-For"} {
		w := newWorld(t, caching())
		w.get("/me", name, "alice", "Accept", "*/*", "X-Request-Id", "1").head(200).body("alice's")
		equal(t, name+" of another", w.cached("/me", name, "bob", "Accept", "*/*"), "")
		equal(t, name+" twice", w.cached("/me", name, "alice", name, "bob", "Accept", "*/*"), "")
		equal(t, name+" missing", w.cached("/me", "Accept", "*/*"), "")
		equal(t, "another query", w.cached("/me?as=bob", name, "alice", "Accept", "*/*"), "")
		equal(t, name+" her own", w.cached("/me", "accept", "*/*", "Traceparent", "2", strings.ToUpper(name), "alice"), "alice's")
	}
}

func TestPublicNarrowsTheKeyToVary(t *testing.T) {
	w := newWorld(t, caching())
	w.get("/", "Cookie", "alice", "Accept-Language", "de").head(200, "Cache-Control", "max-age=1, Public", "Vary", "Accept-Language").body("hallo")
	equal(t, "another user", w.cached("/", "Cookie", "bob", "Accept-Language", "de"), "hallo")
	equal(t, "another language", w.cached("/", "Cookie", "alice", "Accept-Language", "fr"), "")

	w.get("/", "Cookie", "alice").head(200).body("alice's")
	equal(t, "once it is no longer public", w.cached("/", "Cookie", "bob"), "")
}

func TestKeyHeadersAlwaysIncludeCredentials(t *testing.T) {
	w := newWorld(t, caching("X-Tenant"))
	w.get("/", "X-Tenant", "a", "User-Agent", "curl").head(200).body("a's")
	equal(t, "another agent", w.cached("/", "X-Tenant", "a"), "a's")
	for _, headers := range []fields{{"X-Tenant", "b"}, {"X-Tenant", "a", "Cookie", "c"}, {"X-Tenant", "a", "Authorization", "c"}} {
		equal(t, strings.Join(headers, " "), w.cached("/", headers...), "")
	}
	w.edit(caching("X-Tenant", "X-User"))
	equal(t, "under a stricter policy", w.cached("/", "X-Tenant", "a", "X-User", "bob"), "")
}

func TestWhatIsNeverCached(t *testing.T) {
	for name, b := range map[string]backend{
		"a cookie":    func(c *caller) { c.head(200, "set-cookie", "a=b").body("x") },
		"no-store":    func(c *caller) { c.head(200, "Cache-Control", "public", "Cache-Control", "no-store").body("x") },
		"private":     func(c *caller) { c.head(200, "Cache-Control", `Private="x"`).body("x") },
		"Vary: *":     func(c *caller) { c.head(200, "Vary", "*").body("x") },
		"a part":      func(c *caller) { c.head(206).body("x") },
		"too large":   func(c *caller) { c.head(200).body(strings.Repeat("x", MaxCachedBody+1)) },
		"a cut body":  func(c *caller) { c.head(200).Data([]byte("x")); c.lose(Broken) },
		"an old body": func(c *caller) { c.head(200).body("x"); c.world.wait(5*time.Minute + 1) },
	} {
		w := newWorld(t, caching())
		b(w.get("/"))
		equal(t, name, w.cached("/"), "")
	}
}

func TestStreamsAndDownloadsPushNothingOutOfTheCache(t *testing.T) {
	w := newWorld(t, caching())
	w.get("/").head(200).body("kept")
	piece := make([]byte, MaxCachedBody)
	for range 10 {
		w.get("/events").head(200, "Content-Type", "text/event-stream").Data(piece)
		w.get("/film").head(200, "Content-Length", "1073741824").Data(piece)
	}
	equal(t, "the cached answer", w.cached("/"), "kept")
}

func TestTheCacheStaysWithinItsMemory(t *testing.T) {
	for size, calls := range map[int]int{1: 30000, 100 << 10: 300} {
		w, body := newWorld(t, caching()), strings.Repeat("x", size)
		before := testkit.LiveHeap()
		for i := range calls {
			w.get("/"+strconv.Itoa(i)).head(200, "Content-Type", "text/plain").body(body)
		}
		var arriving []*caller
		for range 4 {
			arriving = append(arriving, w.get("/arriving").head(200))
			arriving[len(arriving)-1].Data(make([]byte, MaxCachedBody))
		}
		within(t, "bytes held", testkit.LiveHeap()-before, CacheSize/2, CacheSize*21/20)
		equal(t, "the oldest and the newest", []string{w.cached("/0"), w.cached("/" + strconv.Itoa(calls-1))}, []string{"", body})
		runtime.KeepAlive(arriving)
	}
}
