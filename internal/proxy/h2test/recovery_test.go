package h2test

import (
	"net/http"
	"strconv"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/proxy"
	"github.com/fusebox-dev/fusebox/internal/wire"
	"github.com/fusebox-dev/fusebox/internal/wire/wiretest"
)

func (s *rawServer) asFallback() *wire.FallbackService {
	return &wire.FallbackService{ClusterIps: []string{s.addr.Addr().String()}, Port: uint32(s.addr.Port())}
}

func TestCallResetInItsPauseLeavesNothingToTheNext(t *testing.T) {
	t.Parallel()
	r, client, server := resetInItsPause(t, http2.ErrCodeCancel)

	r.policy.Override = &wire.Override{State: wire.Override_STATE_CLOSED}
	r.apply()
	client.request(5, true)
	server.headers(expect[headersFrame](server).StreamID, true, ":status", "200")
	equal(t, "status", field(expect[headersFrame](client), ":status"), "200")
}

// Clients send a refused stream again by themselves, whatever its method.
func TestCallThatTheFallbackReadIsNotCalledRefused(t *testing.T) {
	t.Parallel()
	r, _, client, server := rawPair(t)
	backup := listenRaw(t)
	r.rules.Fallback = &wire.Fallback{OnFailure: true, Methods: []string{"POST"}, Service: backup.asFallback()}
	r.rules.Timeouts.Response = int64(3 * time.Second)
	r.apply()
	client.request(3, true)
	for range 2 {
		must(t, server.WriteRSTStream(expect[headersFrame](server).StreamID, http2.ErrCodeRefusedStream))
	}
	expect[headersFrame](backup.accept())
	client.expectReset(3, http2.ErrCodeInternal)
}

func TestFallbacksLimitsEndWithIt(t *testing.T) {
	t.Parallel()
	r, _, client, _ := rawPair(t)
	backup := listenRaw(t)
	r.rules.Fallback = &wire.Fallback{Methods: []string{"POST"}, Service: backup.asFallback()}
	r.policy.Override = &wire.Override{State: wire.Override_STATE_OPEN}
	r.apply()
	streamLimit := func() uint32 {
		limit, _ := expect[*http2.SettingsFrame](client).Value(http2.SettingMaxConcurrentStreams)
		return limit
	}
	client.request(3, true)
	backup.accept(http2.Setting{ID: http2.SettingMaxConcurrentStreams, Val: 2})
	for streamLimit() != 2 {
		continue
	}

	r.policy.Override = &wire.Override{State: wire.Override_STATE_CLOSED}
	r.apply()
	client.request(5, true)
	equal(t, "the limit is raised again", streamLimit() > 2, true)
}

// A client that is sending hears nothing from a frozen server, and pings it.
func TestKeepalivePingReachesTheServerDuringAnUpload(t *testing.T) {
	t.Parallel()
	_, _, client, server := rawPair(t)
	client.request(3, false)
	server.headers(expect[headersFrame](server).StreamID, false, ":status", "200")
	expect[headersFrame](client)
	time.Sleep(1100 * time.Millisecond)
	must(t, client.WriteData(3, false, []byte("heartbeat")))
	must(t, client.WritePing(false, [8]byte{'k'}))
	expect[*http2.DataFrame](server)
	equal(t, "the ping", expect[*http2.PingFrame](server).Data, [8]byte{'k'})
}

// gRPC clients ping half as often after this GOAWAY. Without it, the server would cut their streams again and again.
func TestComplaintAboutPingsReachesTheClient(t *testing.T) {
	t.Parallel()
	_, _, client, server := rawPair(t)
	must(t, server.WriteGoAway(1, http2.ErrCodeEnhanceYourCalm, []byte("too_many_pings")))
	f := expect[*http2.GoAwayFrame](client)
	equal(t, "GOAWAY", f.ErrCode.String()+" "+string(f.DebugData()), "ENHANCE_YOUR_CALM too_many_pings")
}

// A client that balances for itself resolves anew only when a connection ends. Our own answers keep its pings away.
func TestClientOfAFrozenPodIsSentAway(t *testing.T) {
	t.Parallel()
	backend := listenRaw(t)
	r := newRig(t, backend.addr)
	r.service.ClusterIps = nil
	r.rules.Timeouts.Connect, r.rules.Timeouts.Response = int64(500*time.Millisecond), int64(500*time.Millisecond)
	client := r.apply().rawClient(t)
	backend.accept()
	for id := uint32(1); id < 20; id += 2 {
		client.request(id, true)
		for ended := false; !ended; {
			frame, err := client.ReadFrame()
			must(t, err)
			if frame.Header().Type == http2.FrameGoAway {
				return
			}
			_, ended = frame.(*http2.DataFrame)
		}
	}
	t.Fatal("the client was kept on its connection")
}

// Go's and Node's servers end the stream in good order when a handler writes less than it has declared.
func TestAnswerShorterThanItsLengthFailsAndIsNotCached(t *testing.T) {
	t.Parallel()
	r := newRig(t, serveHTTP(t, func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Content-Length", "10")
		status, _ := strconv.Atoi(req.URL.Path[1:])
		w.WriteHeader(status)
		_, _ = w.Write([]byte("half"))
	}))
	r.rules.Fallback = &wire.Fallback{Cache: &wire.Cache{MaxAge: int64(time.Hour)}}
	client := r.apply().client(t, cleartextHTTP2())
	head, _ := http.NewRequest(http.MethodHead, "http://payments.shop/200", http.NoBody)
	do(client, head)
	get(client, "http://payments.shop/304", nil)
	equal(t, "successes with a length and no body", r.count(breaker.Success), 2)

	get(client, "http://payments.shop/200", nil)
	failures := r.count(breaker.Failure)
	r.policy.Override = &wire.Override{State: wire.Override_STATE_OPEN}
	r.apply()
	equal(t, "answer", get(client, "http://payments.shop/200", nil), rejected)
	equal(t, "failures", failures, 1)
}

func TestRejectedUploadIsResetOnlyIfItsEndIsUnknown(t *testing.T) {
	t.Parallel()
	r := newRig(t, listenRaw(t).addr)
	r.policy.Override = &wire.Override{State: wire.Override_STATE_OPEN}
	client := r.apply().rawClient(t)
	client.request(1, false)
	expect[headersFrame](client)
	client.body(1)
	client.expectReset(1, http2.ErrCodeNo)

	const frames = 40
	client.request(3, false, "content-length", strconv.Itoa(frames*proxy.MaxFrame))
	expect[headersFrame](client)
	client.body(3)
	for i, window := 0, 65535; i < frames; i++ {
		for window < proxy.MaxFrame {
			if f := expect[*http2.WindowUpdateFrame](client); f.StreamID == 3 {
				window += int(f.Increment)
			}
		}
		must(t, client.WriteData(3, i == frames-1, make([]byte, proxy.MaxFrame)))
		window -= proxy.MaxFrame
	}
	client.expectNothing()
}

// nginx sends no :authority once it is told to set Host.
func TestHostStandsInForAuthority(t *testing.T) {
	t.Parallel()
	r := newRig(t, serveHTTP(t, describe)).external()
	r.policy.Override = &wire.Override{State: wire.Override_STATE_OPEN}
	client := r.apply().rawClient(t)
	client.headers(1, true, ":method", "GET", ":scheme", "http", ":path", "/", "host", "payments.shop")
	equal(t, "reason", field(expect[headersFrame](client), "fusebox-reason"), "open")
}

// gRPC's C core measures bandwidth with a ping that may come seconds after the data. A quiet server would count it as abuse.
func TestPingAfterAnotherServersAnswerIsNotPassedOn(t *testing.T) {
	t.Parallel()
	r, _, client, quiet := rawPair(t)
	quiet.headers(1, false, ":status", "200")
	expect[headersFrame](client)
	next := listenRaw(t)
	r.service = wiretest.Service(r.cluster, next.addr)
	r.apply()
	client.request(3, true)
	busy := next.accept()
	busy.headers(expect[headersFrame](busy).StreamID, true, ":status", "200")
	expect[headersFrame](client)

	time.Sleep(1100 * time.Millisecond)
	client.expectNothing()
	time.Sleep(1100 * time.Millisecond)
	must(t, client.WritePing(false, [8]byte{'k'}))
	equal(t, "a second ping in a row", expect[*http2.PingFrame](quiet).Data, [8]byte{'k'})
}

// The client has its answer and has sent all, so it closes. It cannot know that we took more than the server had.
func TestUploadAnsweredEarlyOutlivesItsClient(t *testing.T) {
	t.Parallel()
	backend := listenRaw(t)
	client := newRig(t, backend.addr).apply().rawClient(t)
	client.request(1, false)
	client.request(3, true)
	server := backend.accept(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 0})
	expect[headersFrame](server)
	expect[headersFrame](server)
	server.headers(1, true, ":status", "202")
	expect[headersFrame](client)
	must(t, client.WriteData(1, true, []byte("the whole report")))
	client.expectNothing()
	client.conn.Close()

	server.expectReset(3, http2.ErrCodeCancel)
	must(t, server.WriteWindowUpdate(1, 100))
	equal(t, "body", server.body(1), "the whole report")
	server.expectClose()
	server.conn.Close()
}
