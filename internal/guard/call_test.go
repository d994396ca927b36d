package guard

import (
	"net/http"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

func TestCallTwentyOneNeverLeaves(t *testing.T) {
	w := newWorld(t)
	w.calls(20, 500)
	w.wait(10500 * ms)
	c := w.get("/")
	equal(t, "attempts", len(c.sends), 0)
	equal(t, "the answer", c.got, seen{
		Status: 503, Code: uint32(codes.Unavailable), Body: "fusebox: the circuit breaker is open (policy shop/payments)\n",
		Headers: map[string]string{
			"Fusebox-Reason": "open", "Fusebox-Policy": "shop/payments", "Fusebox-Sent": "false", "Retry-After": "20", "Content-Type": "text/plain",
		},
	})
	w.wantWindow(20, 20)
}

func TestAnswersAreClassified(t *testing.T) {
	w := newWorld(t, func(p *wire.Policy) {
		p.Rules.Failures.IgnoredHttpStatuses = []*wire.StatusRange{{First: 501, Last: 501}}
	})
	w.calls(30, 404)
	w.calls(30, 501)
	w.calls(1, 599)
	w.wantWindow(31, 1)
}

func TestEachFaultHasItsAnswer(t *testing.T) {
	w := newWorld(t)
	w.get("/").serve(refusing).want(502, "Fusebox-Reason", "connect", "Fusebox-Sent", "false")
	w.get("/").serve(resetting).want(502, "Fusebox-Reason", "reset", "Fusebox-Sent", "true")
	w.get("/").serve(hanging).want(504, "Fusebox-Reason", "timeout", "Fusebox-Sent", "true")
	equal(t, "the response timeout", w.clock.Now(), 10*time.Second)
	silent := w.get("/")
	w.wait(2 * time.Second)
	silent.want(502, "Fusebox-Reason", "connect", "Fusebox-Sent", "false")
	w.get("/").head(200).lose(Broken).want(hungUp)
	w.get("/").connect().lose(Dropped).want(hungUp)
	w.wantWindow(6, 6)

	w.get("/").connect().lose(Excused).want(hungUp)
	w.get("/").lose(Exhausted).want(502)
	w.wantWindow(6, 6)
}

func TestAStreamCountsOnceAndIsNeverCut(t *testing.T) {
	w := newWorld(t, bulkhead(1, 0))
	stream := w.get("/").head(200)
	w.wait(999 * ms)
	w.wantWindow(0, 0)
	w.get("/").want(503, "Fusebox-Reason", "bulkhead")
	w.wait(ms)
	w.wantWindow(1, 0)
	w.get("/").respond(200).want(200)

	w.wait(time.Hour)
	stream.want(200).lose(Broken)
	w.wantWindow(0, 0)
}

func TestTheResponseTimeoutDoesNotRunDuringAFlowingUpload(t *testing.T) {
	w := newWorld(t)
	c := w.request(http.MethodPost, "/").connect()
	c.Uploading()
	w.wait(time.Hour)
	c.Waiting()
	w.wait(10*time.Second - 1)
	c.want(0)
	w.wait(1)
	c.want(504)
}

func TestDefaultTimeoutsFollowTheProtocol(t *testing.T) {
	w := newWorld(t)
	events := w.start(w.link, Request{Method: http.MethodGet, Accept: "text/event-stream"}).connect()
	watch, patient := w.rpc("").connect(), w.rpc("1M").connect()
	w.wait(59 * time.Second)
	patient.want(0)
	w.wait(time.Second)
	equal(t, "the code", patient.got.Code, uint32(codes.DeadlineExceeded))
	w.wait(time.Hour)
	events.want(0)
	watch.want(0)

	w.edit(func(p *wire.Policy) { p.Rules.Timeouts.ResponseIsDefault = false })
	w.rpc("").serve(hanging).want(504)
}

func TestGRPCTimeoutValues(t *testing.T) {
	for value, want := range map[string]time.Duration{
		"1n": 1, "2u": 2000, "300m": 300 * ms, "4S": 4 * time.Second, "5M": 5 * time.Minute, "6H": 6 * time.Hour,
		"": 0, "S": 0, "5": 0, "5s": 0, "-5S": 0, "99999999H": 0, "99999999999999999999n": 0,
	} {
		equal(t, value, parseGRPCTimeout(value), want)
	}
}

func TestCallersWhoGiveUpOnAHungServiceTripIt(t *testing.T) {
	w := newWorld(t)
	giveUp := func(c *caller, after time.Duration) {
		c.connect()
		w.wait(after)
		c.cancel()
	}
	giveUp(w.get("/"), 249*ms)
	giveUp(w.rpc(""), time.Minute) // it has no timeout
	w.wantWindow(0, 0)
	for range 20 {
		giveUp(w.get("/"), 400*ms)
	}
	w.wantState(breaker.Open)
}

func TestAHalfClosedCallerStillGetsItsAnswer(t *testing.T) {
	w := newWorld(t)
	c := w.get("/").connect()
	c.Left()
	c.respond(200).want(200)
}

func TestACallTurnsSlowBeforeItEnds(t *testing.T) {
	w := newWorld(t, func(p *wire.Policy) {
		p.Rules.Breaker.SlowLongerThan, p.Rules.Breaker.SlowRatePercent = int64(2*time.Second), 80
	})
	upload := w.request(http.MethodPost, "/").connect()
	for range 3 {
		w.wait(3 * time.Second)
		upload.Waiting()
	}
	equal(t, "slow calls", w.figures().Slow, 1)
	for range 19 {
		w.get("/").connect()
	}
	w.wait(2 * time.Second)
	w.wantState(breaker.Closed)
	w.wait(1)
	equal(t, "the cause", w.figures().Status.Cause.String(), "20 of 20 calls were slow (100%)")
}

func TestGRPCIsJudgedByItsCode(t *testing.T) {
	w := newWorld(t)
	for range 30 {
		w.rpc("").grpcStatus(uint32(codes.NotFound))
	}
	w.wantWindow(30, 0)
	for range 15 {
		w.rpc("").grpcHeaders().grpcStatus(uint32(codes.Unavailable))
		c := w.rpc("").grpcHeaders()
		c.Data([]byte("a message"))
		c.grpcStatus(uint32(codes.Unavailable))
	}
	w.wantWindow(60, 30)
	equal(t, "the code", w.rpc("").got.Code, uint32(codes.Unavailable))
}

func TestQuietWatchesLiveOnAndDoNotHoldHalfOpen(t *testing.T) {
	w := newWorld(t)
	w.trip()
	w.wait(30 * time.Second)
	watches := []*caller{w.rpc("").grpcHeaders(), w.rpc("").connect(), w.rpc("").connect()}
	w.get("/").want(503, "Retry-After", "1")
	w.wait(30 * time.Second)
	w.calls(2, 200)
	w.wantState(breaker.Closed)
	for _, c := range watches {
		equal(t, "the watch has ended", c.ended, false)
	}
}

func TestATCPCallIsOneConnection(t *testing.T) {
	w := newWorld(t)
	dial := func() *caller { return w.start(w.link, Request{Kind: TCP}) }
	dial().connect().body("a greeting")
	transaction := dial().connect()
	w.wantWindow(1, 0)
	w.wait(time.Second)
	w.wantWindow(2, 0)
	for range 9 {
		dial().serve(refusing).want(hungUp)
		dial().serve(resetting).want(hungUp)
	}
	equal(t, "attempts while open", len(dial().want(hungUp).sends), 0)
	w.wait(time.Hour)
	equal(t, "the transaction has ended", transaction.ended, false)
}

func TestRetryAfterIsHonoredAsSecondsOrAsADate(t *testing.T) {
	for value, want := range map[string]string{
		"7": "7", epoch.Add(90 * time.Second).Format(http.TimeFormat): "90", "99999999999": "300", "soon": "30", "-1": "30",
	} {
		w := newWorld(t, func(p *wire.Policy) { p.Rules.Breaker.HonorRetryAfter = true })
		w.calls(19, 503)
		w.get("/").respond(503, "retry-after", value)
		w.get("/").want(503, "Retry-After", want)
	}
}

// mute is a transport that allocates nothing.
type mute struct{}

func (mute) Send(*Upstream)   {}
func (mute) Suspend()         {}
func (mute) Replayable() bool { return true }
func (mute) Deliver([]Header) {}
func (mute) Reply(*Answer)    {}
func (mute) Hangup()          {}

func succeed(c *Call, link *Link, req *Request) {
	c.Start(link, req, mute{})
	c.Connected()
	c.Sent()
	c.Head(200, req.Headers)
	c.End()
}

func TestPlainCallsAndRejectionsAllocateNothing(t *testing.T) {
	w := newWorld(t, func(p *wire.Policy) { p.Rules.Breaker.BackoffInitial, p.Fleet = int64(5*time.Minute), &wire.Fleet{} })
	var c Call
	req := &Request{Method: http.MethodGet, Target: "/", Host: "payments", Headers: fields{}}
	equal(t, "allocations for a rejection", func() float64 {
		w.trip()
		return testing.AllocsPerRun(1000, func() { c.Start(w.link, req, mute{}) })
	}(), 0)

	w.wait(5 * time.Minute)
	equal(t, "allocations for a call", testing.AllocsPerRun(1000, func() { succeed(&c, w.link, req) }), 0)
	w.wantWindow(999, 0)
}
