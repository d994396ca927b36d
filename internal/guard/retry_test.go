package guard

import (
	"math/rand/v2"
	"net/http"
	"testing"
	"time"

	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

func TestAPostThatWasReadIsNeverSentAgain(t *testing.T) {
	for name, b := range map[string]backend{
		"503": always(503), "reset": resetting, "timeout": hanging,
		"keep-alive race": func(c *caller) { c.connect().lose(Excused) },
	} {
		w := newWorld(t, retrying(5), fallback(&wire.Fallback{OnFailure: true, Methods: []string{"POST"}, Service: backup()}))
		w.setPods(pods...)
		equal(t, "sendings of a POST after a "+name, len(w.request(http.MethodPost, "/").serve(b).sends), 1)
		equal(t, "sendings of a GET after a "+name, len(w.get("/").serve(b).sends), 6)
	}
}

func TestAPostThatNeverLeftIsTriedAgain(t *testing.T) {
	w := newWorld(t, retrying(3))
	c := w.request(http.MethodPost, "/").lose(Unreachable).serve(resetting)
	c.want(502, "Fusebox-Reason", "reset", "Fusebox-Sent", "true")
	equal(t, "attempts and readings", []int{len(c.sends), c.reads}, []int{2, 1})
}

func TestSentSpeaksOfEveryAttempt(t *testing.T) {
	w := newWorld(t, retrying(2))
	w.get("/").serve(refusing).want(502, "Fusebox-Sent", "false")
	w.get("/").respond(503).serve(refusing).want(502, "Fusebox-Reason", "connect", "Fusebox-Sent", "true")
}

func TestAListedMethodNeedsItsHeaderAndABodyThatFits(t *testing.T) {
	w := newWorld(t, retrying(2, "POST"), func(p *wire.Policy) { p.Rules.Retry.RequireHeader = "Idempotency-Key" })
	reads := func(c *caller) int { return c.serve(always(503)).want(503).reads }
	equal(t, "with the header", reads(w.request("POST", "/", "idempotency-key", "k")), 2)
	equal(t, "with it empty", reads(w.request("POST", "/", "Idempotency-Key", "")), 1)
	equal(t, "without it", reads(w.request("POST", "/")), 1)
	equal(t, "an unlisted method", reads(w.request("PATCH", "/", "Idempotency-Key", "k")), 1)
	large := w.request("PUT", "/")
	large.tooLarge = true
	equal(t, "a large body", reads(large), 1)
}

func TestWithoutRetryAFailedConnectOrRefusedStreamTriesOneOtherEndpoint(t *testing.T) {
	for _, b := range []backend{refusing, func(c *caller) { c.connect().lose(Refused) }} {
		w := newWorld(t)
		w.setPods(pods...)
		c := w.request(http.MethodPost, "/")
		first := c.to()
		b(c)
		equal(t, "it went to the same pod", c.respond(200).want(200).to() == first, false)
		w.wantWindow(1, 0)

		equal(t, "attempts when all fail", len(w.get("/").serve(b).sends), 2)
		w.wantWindow(2, 1)
	}
}

func TestRetryBackoffDoublesWithJitter(t *testing.T) {
	w := newWorld(t, retrying(4))
	var at []time.Duration
	w.get("/").serve(func(c *caller) {
		at = append(at, w.clock.Now())
		c.respond(503)
	})
	for i, full := range []int{25000, 50000, 100000} {
		within(t, "the pause in µs", int((at[i+1] - at[i]).Microseconds()), full/2, full)
	}
}

func TestTheRetryDeadlineEndsTheCall(t *testing.T) {
	w := newWorld(t, retrying(5), func(p *wire.Policy) { p.Rules.Retry.Deadline = int64(15 * time.Second) })
	equal(t, "attempts", w.get("/").serve(hanging).want(504).reads, 2)
	equal(t, "its end", w.clock.Now(), 15*time.Second)
}

func TestCountingAttemptsOrCalls(t *testing.T) {
	w := newWorld(t, retrying(3))
	w.get("/").respond(503).serve(always(200))
	w.wantWindow(2, 1)

	w = newWorld(t, retrying(3), func(p *wire.Policy) { p.Rules.Retry.CountCalls = true })
	w.get("/").respond(503).serve(always(200))
	w.wantWindow(1, 0)
	w.get("/").serve(always(503))
	w.get("/").respond(503).cancel()
	w.wantWindow(3, 2)
}

func TestRetriesStayWithinTheBudget(t *testing.T) {
	w := newWorld(t, retrying(5), neverTripping, func(p *wire.Policy) { p.Rules.Retry.Backoff = 0 })
	const perSecond, seconds = 1000, 30
	for range perSecond * seconds {
		w.get("/").serve(refusing)
		w.wait(time.Second / perSecond)
	}
	allowed := perSecond*seconds/5 + 10*seconds
	within(t, "retries", int(w.figures().Retries), allowed*9/10, allowed*21/20)
}

func TestRejectedCallsFundNoRetries(t *testing.T) {
	w := newWorld(t, retrying(1000), overridden(wire.Override_STATE_OPEN, 0), func(p *wire.Policy) { p.Rules.Retry.Backoff = 0 })
	w.calls(5000, 200)
	w.edit(overridden(wire.Override_STATE_CLOSED, 0))
	equal(t, "attempts", len(w.get("/").serve(refusing).sends), 101)
}

func TestAnOpenBreakerEndsRetriesAtOnceWithTheLastRealOutcome(t *testing.T) {
	w := newWorld(t, retrying(50))
	waiting := w.get("/").respond(500)
	for range 19 {
		w.get("/").respond(503)
	}
	w.wait(0)
	waiting.body("the backend's own").want(500, "Fusebox-Reason", "")
	w.wait(time.Second)
	w.wantState(breaker.Open)
	equal(t, "retries", w.figures().Retries, 0)
}

func TestOneRetryTurnsTenPercentIntoOne(t *testing.T) {
	w, random, failed := newWorld(t, retrying(2)), rand.New(rand.NewPCG(3, 4)), 0
	flaky := func(c *caller) {
		if random.IntN(10) == 0 {
			c.respond(503)
		} else {
			c.respond(200)
		}
	}
	for range 20000 {
		if w.get("/").serve(flaky).got.Status != 200 {
			failed++
		}
	}
	within(t, "failures in 20,000 calls", failed, 150, 250)
}
