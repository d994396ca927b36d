package h2test

import (
	"math"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/proxy"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

type headersFrame = *http2.MetaHeadersFrame

func TestTrailersOnlyStaysOneFrame(t *testing.T) {
	t.Parallel()
	backend := listenRaw(t)
	r := newRig(t, backend.addr)
	r.rules.Breaker.ConsecutiveFailures = 1
	client := r.apply().rawClient(t)
	client.request(1, true, "content-type", "application/grpc")
	server := backend.accept()
	expect[headersFrame](server)
	server.headers(1, true, ":status", "200", "content-type", "application/grpc", "grpc-status", "14")

	for i, reason := range []string{"", "open"} { // the server's answer, then the sidecar's
		f := expect[headersFrame](client)
		equal(t, "ends the stream", f.StreamEnded(), true)
		equal(t, "answer", [3]string{field(f, ":status"), field(f, "grpc-status"), field(f, "fusebox-reason")}, [3]string{"200", "14", reason})
		client.expectNothing()
		client.request(uint32(3+2*i), true, "content-type", "application/grpc")
	}
}

func TestGRPCTimeoutIsEnforced(t *testing.T) {
	t.Parallel()
	r, _, client, server := rawPair(t)
	client.request(3, true, "content-type", "application/grpc+proto", "grpc-timeout", "50m")
	equal(t, "the timeout passed on", field(expect[headersFrame](server), "grpc-timeout"), "50m")
	f := expect[headersFrame](client)
	equal(t, "answer", [2]string{field(f, "grpc-status"), field(f, "fusebox-reason")}, [2]string{"4", "timeout"})
	server.expectReset(3, http2.ErrCodeCancel)
	equal(t, "failures", r.count(breaker.Failure), 1)
}

func TestInterimAnswersAndTrailersPass(t *testing.T) {
	t.Parallel()
	_, _, client, server := rawPair(t)
	client.request(3, false, "expect", "100-continue")
	expect[headersFrame](server)
	server.headers(3, false, ":status", "100")
	equal(t, "status", field(expect[headersFrame](client), ":status"), "100")
	must(t, client.WriteDataPadded(3, false, []byte("body"), make([]byte, 7)))
	client.headers(3, true, "checksum", "abc")
	equal(t, "body", string(expect[*http2.DataFrame](server).Data()), "body")
	f := expect[headersFrame](server)
	equal(t, "trailers", field(f, "checksum") == "abc" && f.StreamEnded(), true)
}

func TestEarlyAnswerEndsTheUpload(t *testing.T) {
	t.Parallel()
	_, _, client, server := rawPair(t)
	client.request(3, false)
	expect[headersFrame](server)
	server.headers(3, false, ":status", "413")
	must(t, server.WriteData(3, true, []byte("too large")))
	must(t, server.WriteRSTStream(3, http2.ErrCodeNo))
	equal(t, "status", field(expect[headersFrame](client), ":status"), "413")
	equal(t, "body", client.body(3), "too large")
	client.expectReset(3, http2.ErrCodeNo)
}

func TestAnswerCutShortIsAnError(t *testing.T) {
	t.Parallel()
	r, _, client, server := rawPair(t)
	server.headers(1, false, ":status", "200")
	must(t, server.WriteData(1, false, []byte("half")))
	expect[headersFrame](client)
	equal(t, "ends the stream", expect[*http2.DataFrame](client).StreamEnded(), false)
	server.conn.Close()
	expect[*http2.GoAwayFrame](client)
	client.expectReset(1, http2.ErrCodeInternal)
	equal(t, "calls", r.Route("").Calls, 1)
}

func TestRefusedStreamIsSentOnceMore(t *testing.T) {
	t.Parallel()
	r, _, client, server := rawPair(t)
	client.request(3, false)
	must(t, client.WriteData(3, true, []byte("order")))
	for _, id := range []uint32{3, 5} {
		equal(t, "stream", expect[headersFrame](server).StreamID, id)
		equal(t, "body", server.body(id), "order")
		must(t, server.WriteRSTStream(id, http2.ErrCodeRefusedStream))
	}
	client.expectReset(3, http2.ErrCodeRefusedStream)
	server.expectNothing()
	equal(t, "failures", r.count(breaker.Failure), 1)
}

// resetInItsPause has the server reset a call, ends the pause before its retry, and expects the same code at the client.
func resetInItsPause(t *testing.T, code http2.ErrCode) (*rig, *raw, *raw) {
	t.Helper()
	r, _, client, server := rawPair(t)
	r.rules.Retry = &wire.Retry{MaxAttempts: 2, Backoff: int64(time.Hour), Methods: []string{"POST"}}
	r.apply()
	client.request(3, true)
	expect[headersFrame](server)
	must(t, server.WriteRSTStream(3, code))
	server.expectNothing()
	r.policy.Override = &wire.Override{State: wire.Override_STATE_OPEN}
	r.apply()
	client.expectReset(3, code)
	return r, client, server
}

func TestResetCodeOutlastsThePauseBeforeARetry(t *testing.T) {
	t.Parallel()
	resetInItsPause(t, http2.ErrCodeEnhanceYourCalm)
}

func TestGoAwayMovesWhatTheServerDidNotTake(t *testing.T) {
	t.Parallel()
	r, backend, client, old := rawPair(t)
	client.request(3, false)
	must(t, client.WriteData(3, false, []byte("first half, ")))
	expect[headersFrame](old)
	expect[*http2.DataFrame](old)
	must(t, old.WriteGoAway(1, http2.ErrCodeNo, nil))
	equal(t, "the first GOAWAY's last stream", expect[*http2.GoAwayFrame](client).LastStreamID, math.MaxInt32)
	must(t, client.WriteData(3, true, []byte("second half")))

	next := backend.accept()
	expect[headersFrame](next)
	equal(t, "body", next.body(1), "first half, second half")
	equal(t, "the final GOAWAY's last stream", expect[*http2.GoAwayFrame](client).LastStreamID, 3)
	client.request(5, true)
	client.expectReset(5, http2.ErrCodeRefusedStream)
	next.expectNothing()

	old.headers(1, true, ":status", "201")
	equal(t, "status", field(expect[headersFrame](client), ":status"), "201")
	old.expectClose()
	next.headers(1, true, ":status", "202")
	equal(t, "status", field(expect[headersFrame](client), ":status"), "202")
	client.expectClose()
	equal(t, "successes", r.count(breaker.Success), 2)
}

func TestRequestThatMayHaveRunIsNotSentAgain(t *testing.T) {
	t.Parallel()
	r, _, client, server := rawPair(t)
	r.rules.Retry = &wire.Retry{MaxAttempts: 3}
	r.apply()
	client.request(3, true)
	expect[headersFrame](server)
	must(t, server.WriteGoAway(3, http2.ErrCodeNo, nil))
	expect[*http2.GoAwayFrame](client)
	server.conn.Close()
	for range 2 {
		f := expect[headersFrame](client)
		equal(t, "answer", [3]string{field(f, ":status"), field(f, "fusebox-reason"), field(f, "fusebox-sent")}, [3]string{"502", "reset", "true"})
		client.body(f.StreamID)
	}
	equal(t, "retries", r.Route("").Retries, 0)
}

// A second GOAWAY that names a higher stream makes clients drop the connection, running streams and all.
func TestNewPolicyAddsNoGoAwayToTheServers(t *testing.T) {
	t.Parallel()
	backend := listenRaw(t)
	r := newRig(t, backend.addr)
	client := r.rawClient(t)
	client.request(1, true)
	server := backend.accept()
	must(t, server.WriteGoAway(1, http2.ErrCodeNo, nil))
	expect[*http2.GoAwayFrame](client)
	r.apply()
	server.headers(1, true, ":status", "200")
	expect[headersFrame](client)
}

func TestServersLimitsReachTheClient(t *testing.T) {
	t.Parallel()
	backend := listenRaw(t)
	client := newRig(t, backend.addr).apply().rawClient(t)
	client.request(1, true)
	client.request(3, true)
	expect[*http2.SettingsFrame](client)
	server := backend.accept(http2.Setting{ID: http2.SettingMaxConcurrentStreams, Val: 1}, http2.Setting{ID: http2.SettingMaxHeaderListSize, Val: 8192})
	var streams, size uint32
	for size == 0 {
		f := expect[*http2.SettingsFrame](client)
		streams, _ = f.Value(http2.SettingMaxConcurrentStreams)
		size, _ = f.Value(http2.SettingMaxHeaderListSize)
	}
	equal(t, "limits", [2]uint32{streams, size}, [2]uint32{1, 8192})
	for _, id := range []uint32{1, 3} { // the second waits its turn
		equal(t, "stream", expect[headersFrame](server).StreamID, id)
		server.expectNothing()
		server.headers(id, true, ":status", "200")
		equal(t, "stream", expect[headersFrame](client).StreamID, id)
	}
}

func TestStreamPastTheLimitIsRefused(t *testing.T) {
	t.Parallel()
	client := newRig(t, listenRaw(t).addr).apply().rawClient(t)
	const extra = 2*proxy.MaxStreams + 1
	for id := uint32(1); id <= extra; id += 2 {
		client.request(id, true)
	}
	client.expectReset(extra, http2.ErrCodeRefusedStream)
	must(t, client.WriteRSTStream(1, http2.ErrCodeCancel))
	client.request(extra+2, true)
	client.expectNothing()
}

func TestHeaderListPastTheLimitCostsOneStream(t *testing.T) {
	t.Parallel()
	_, _, client, server := rawPair(t)
	client.request(3, true, "cookie", strings.Repeat("~", proxy.MaxHead), "indexed", "later")
	equal(t, "status", field(expect[headersFrame](client), ":status"), "431")
	client.body(3)
	large := strings.Repeat("~", proxy.MaxHead-1024)
	client.request(5, true, "cookie", large, "indexed", "later")
	f := expect[headersFrame](server)
	equal(t, "the next request is whole", field(f, "cookie") == large && field(f, "indexed") == "later", true)
}

func TestBreachesEndTheConnectionWithTheirCode(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		code  http2.ErrCode
		write func(*raw) error
	}{
		"a frame over the limit":  {http2.ErrCodeFrameSize, func(c *raw) error { return c.WriteData(1, false, make([]byte, proxy.MaxFrame+1)) }},
		"a window over the limit": {http2.ErrCodeFlowControl, func(c *raw) error { return c.WriteWindowUpdate(0, math.MaxInt32) }},
		"a stream never opened":   {http2.ErrCodeProtocol, func(c *raw) error { return c.WriteData(9, false, nil) }},
		"a broken header block": {http2.ErrCodeCompression, func(c *raw) error {
			return c.WriteHeaders(http2.HeadersFrameParam{StreamID: 3, BlockFragment: []byte{0xff, 0x7f}, EndHeaders: true})
		}},
		"an endless header block": {http2.ErrCodeEnhanceYourCalm, func(c *raw) error {
			block := []byte(strings.Repeat("\x82", proxy.MaxFrame))
			err := c.WriteHeaders(http2.HeadersFrameParam{StreamID: 3, BlockFragment: block})
			for i := 0; i < 130 && err == nil; i++ {
				err = c.WriteContinuation(3, false, block)
			}
			return err
		}},
	} {
		t.Run(name, func(t *testing.T) {
			_, _, client, server := rawPair(t)
			must(t, c.write(client))
			equal(t, "code", expect[*http2.GoAwayFrame](client).ErrCode, c.code)
			client.expectClose()
			server.expectClose()
		})
	}
}

func TestDataPastAStreamsWindowCostsThatStream(t *testing.T) {
	t.Parallel()
	client := newRig(t, listenRaw(t).addr).apply().rawClient(t)
	client.request(1, false)
	for range 4 {
		must(t, client.WriteData(1, false, make([]byte, proxy.MaxFrame)))
	}
	client.expectReset(1, http2.ErrCodeFlowControl)
	client.expectNothing()
}

func TestServersBreachFailsItsCalls(t *testing.T) {
	t.Parallel()
	r, _, client, server := rawPair(t)
	must(t, server.WriteData(1, false, make([]byte, proxy.MaxFrame+1)))
	expect[*http2.GoAwayFrame](client)
	equal(t, "status", field(expect[headersFrame](client), ":status"), "502")
	equal(t, "failures", r.count(breaker.Failure), 1)
}

// The connection's window is what holds both streams back.
func TestSmallAnswerIsNotStarvedByADownload(t *testing.T) {
	t.Parallel()
	backend := listenRaw(t)
	client := newRig(t, backend.addr).apply().rawClient(t, http2.Setting{ID: http2.SettingInitialWindowSize, Val: math.MaxInt32})
	client.request(1, true)
	client.request(3, true)
	server := backend.accept()
	expect[headersFrame](server)
	expect[headersFrame](server)
	server.headers(1, false, ":status", "200")
	server.headers(3, false, ":status", "200")
	for range 10 {
		must(t, server.WriteData(1, false, make([]byte, proxy.MaxFrame)))
	}
	must(t, server.WriteData(3, true, []byte("small")))
	server.expectNothing()
	expect[headersFrame](client)
	expect[headersFrame](client)
	for range 4 {
		expect[*http2.DataFrame](client)
	}
	for range 2 {
		must(t, client.WriteWindowUpdate(0, 100))
		if expect[*http2.DataFrame](client).StreamID == 3 {
			return
		}
	}
	t.Fatal("the download took every turn")
}

func TestKeepalivePingWaitsForAQuietServer(t *testing.T) {
	t.Parallel()
	_, _, client, server := rawPair(t)
	server.headers(1, false, ":status", "200")
	expect[headersFrame](client)
	time.Sleep(1100 * time.Millisecond)
	must(t, client.WritePing(false, [8]byte{'k'}))
	ping := expect[*http2.PingFrame](server).Data

	must(t, client.WritePing(false, [8]byte{'2'}))
	equal(t, "the ping answered first", expect[*http2.PingFrame](client).Data, [8]byte{'2'})
	must(t, server.WritePing(true, ping))
	equal(t, "the ping answered next", expect[*http2.PingFrame](client).Data, [8]byte{'k'})
}

func TestSilentConnectionIsReplacedUnderShortTimeouts(t *testing.T) {
	t.Parallel()
	r, backend, client, silent := rawPair(t)
	must(t, client.WriteRSTStream(1, http2.ErrCodeCancel))
	client.expectNothing()
	r.rules.Timeouts.Response = int64(400 * time.Millisecond)
	r.apply()
	for id := uint32(3); r.Sockets() == 2; id += 2 {
		client.request(id, true)
		equal(t, "status", field(expect[headersFrame](client), ":status"), "504")
		client.body(id)
	}
	silent.expectClose()
	client.request(1001, true)
	expect[headersFrame](backend.accept())
}

func TestImpatientCallersStillGetAConnection(t *testing.T) {
	t.Parallel()
	backend := listenRaw(t)
	client := newRig(t, backend.addr).apply().rawClient(t)
	client.request(1, true)
	server := backend.acceptSilently()
	must(t, client.WriteRSTStream(1, http2.ErrCodeCancel))
	client.expectNothing()
	must(t, server.WriteSettings())
	client.request(3, true)
	expect[headersFrame](server)
}

func TestServerThatNeverGreetsIsUnreachable(t *testing.T) {
	t.Parallel()
	r := newRig(t, listenRaw(t).addr)
	r.rules.Timeouts.Connect = int64(50 * time.Millisecond)
	client := r.apply().rawClient(t)
	client.request(1, true)
	f := expect[headersFrame](client)
	equal(t, "answer", [3]string{field(f, ":status"), field(f, "fusebox-reason"), field(f, "fusebox-sent")}, [3]string{"502", "connect", "false"})
}
