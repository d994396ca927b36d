package guard

import (
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/clock"
	"github.com/fusebox-dev/fusebox/internal/wire"
	"github.com/fusebox-dev/fusebox/internal/wire/wiretest"
)

func oneOf[T any](t *rapid.T, name string, values ...T) T {
	return rapid.SampledFrom(values).Draw(t, name)
}

func drawSpan(t *rapid.T) time.Duration {
	return oneOf(t, "span", 0, 20*ms, 300*ms, time.Second, 3*time.Second, 11*time.Second)
}

func drawRules(t *rapid.T) *wire.Rules {
	count := func(name string, low, high uint32) uint32 { return rapid.Uint32Range(low, high).Draw(t, name) }
	span := func() int64 { return int64(drawSpan(t)) }
	flip := func(name string) bool { return rapid.Bool().Draw(t, name) }

	r := wiretest.Rules()
	b := r.Breaker
	if flip("count window") {
		b.WindowDuration, b.WindowCalls = 0, count("window", 1, 6)
	}
	b.MinimumCalls, b.ConsecutiveFailures, b.Probes = count("minimum", 1, 5), count("streak", 0, 3), count("probes", 1, 3)
	b.Successes, b.BackoffInitial, b.BackoffMax = count("successes", 1, b.Probes), int64(ms)+span(), int64(12*time.Second)
	b.SlowLongerThan, b.SlowRatePercent, b.Ramp = span(), 50, span()
	r.Timeouts = &wire.Timeouts{Connect: span(), Response: span(), ResponseIsDefault: flip("default timeout")}
	if flip("retry") {
		r.Retry = &wire.Retry{MaxAttempts: count("attempts", 1, 4), Backoff: span(), Deadline: span(), CountCalls: flip("count calls")}
	}
	if flip("bulkhead") {
		r.Bulkhead = &wire.Bulkhead{MaxConcurrent: count("concurrent", 1, 3), MaxQueued: count("queued", 0, 3), MaxWait: span()}
	}
	if flip("fallback") {
		r.Fallback = &wire.Fallback{
			OnFailure: flip("on failure"), Methods: []string{"POST"},
			Cache: oneOf(t, "cache", &wire.Cache{MaxAge: int64(time.Minute)}, nil), Service: oneOf(t, "service", backup(), nil),
			Response: oneOf(t, "response", nil, &wire.Response{Status: 200}), GrpcResponse: oneOf(t, "gRPC response", nil, &wire.GrpcResponse{}),
		}
	}
	return r
}

func drawRequest(t *rapid.T) Request {
	return oneOf(t, "request",
		Request{Method: "GET", Target: "/"}, Request{Method: "POST", Target: "/"}, Request{Method: "GET", Target: "/reports"},
		Request{Kind: GRPC, Method: "POST", GRPCTimeout: "2S"}, Request{Kind: GRPC, Method: "POST"}, Request{Kind: TCP})
}

// An event is something that the proxy might see.
type event struct {
	name   string
	status int
	fault  Fault
}

func drawEvent(t *rapid.T) event {
	e := event{name: oneOf(t, "event", "answer", "fail", "begin", "connect", "data", "end", "upload", "wait", "leave", "cancel", "garble")}
	switch e.name {
	case "answer", "begin":
		e.status = oneOf(t, "status", 500, 200)
	case "fail":
		e.fault = oneOf(t, "fault", Broken, Unreachable, Refused, Dropped, Excused, Exhausted)
	}
	return e
}

// befall makes the event happen, if it can where the call stands.
func (e event) befall(c *caller) {
	sending := c.dialling || c.awaiting
	switch {
	case c.ended:
	case e.name == "cancel":
		c.cancel()
	case e.name == "leave":
		c.Left()
	case e.name == "connect":
		c.connect()
	case e.name == "fail" && (e.fault == Unreachable || e.fault == Exhausted):
		if c.dialling {
			c.lose(e.fault)
		}
	case e.name == "fail" && (sending || c.delivered):
		c.connect().lose(e.fault)
	case e.name == "end" && (c.kind != GRPC || !c.awaiting):
		c.body("body")
	case c.kind == TCP:
	case e.name == "upload" && c.awaiting:
		c.Uploading()
	case e.name == "wait" && c.awaiting:
		c.Waiting()
	case e.name == "data" && c.delivered:
		c.Data([]byte("data"))
	case e.name == "garble" && c.kind == HTTP && (c.awaiting || c.delivered):
		c.ended = true
		c.Garbled()
	case sending && e.status != 0:
		e.answer(c)
	}
}

func (e event) answer(c *caller) {
	switch {
	case c.kind == HTTP && e.name == "begin":
		c.head(e.status)
	case c.kind == HTTP:
		c.head(e.status).body("body")
	case e.name == "begin":
		c.grpcHeaders()
	default:
		c.grpcStatus(map[int]uint32{500: 14}[e.status])
	}
}

// storm is a world under random calls and reloads.
type storm struct {
	*world
	links   []*Link
	calls   []*caller
	routes  []*route // all there ever were
	resends map[*caller]bool
}

func (s *storm) reload(t *rapid.T) {
	switch oneOf(t, "change", "rules", "routes", "pods", "override", "mode", "reset", "replace", "delete", "manager", "fleet", "orders") {
	case "rules":
		s.edit(func(p *wire.Policy) { p.Rules = drawRules(t) })
	case "routes":
		s.edit(oneOf(t, "routes", reportsRoute, func(p *wire.Policy) { p.Routes = nil }))
	case "pods":
		s.setPods(rapid.SliceOfN(rapid.SampledFrom(pods), 0, 4).Draw(t, "pods")...)
	case "override":
		s.edit(overridden(wire.Override_State(rapid.Int32Range(0, 3).Draw(t, "state")), s.clock.Now()+ms+drawSpan(t)))
	case "mode":
		s.edit(func(p *wire.Policy) { p.DryRun = !p.DryRun })
	case "reset":
		s.edit(func(p *wire.Policy) { p.ResetAt += "1" })
	case "replace":
		s.edit(func(p *wire.Policy) { p.Uid += "1" })
	case "fleet":
		s.edit(func(p *wire.Policy) { p.Fleet = oneOf(t, "fleet", &wire.Fleet{}, nil) })
	case "orders":
		s.Obey(&wire.FleetOrders{Orders: []*wire.FleetOrder{{
			Uid: s.policy.GetUid(), Route: oneOf(t, "route", "", "reports"), Epoch: oneOf[uint64](t, "epoch", 1, 2, 3),
			Recovered: oneOf(t, "recovered", false, true), OpenFor: int64(drawSpan(t)), Probes: oneOf[uint32](t, "probes", 0, 1, 2),
		}}})
	case "delete":
		s.Apply(&wire.Update{RemovedPolicies: []string{wiretest.Key}})
	default:
		s.SetConnected(!s.connected)
	}
}

func (s *storm) begin(t *rapid.T) {
	req := drawRequest(t)
	c := s.start(oneOf(t, "link", s.links...), req)
	c.tooLarge, s.resends[c] = oneOf(t, "too large", false, false, true), req.Method == http.MethodGet
	if s.calls = append(s.calls, c); c.route != nil && !slices.Contains(s.routes, c.route) {
		s.routes = append(s.routes, c.route)
	}
}

func (s *storm) happen(t *rapid.T) {
	if len(s.calls) == 0 {
		s.begin(t)
	}
	c, e := oneOf(t, "call", s.calls...), drawEvent(t)
	if e.fault == Refused { // the upstream did not read it after all
		s.resends[c] = true
	}
	e.befall(c)
}

func (s *storm) check(t *rapid.T) {
	active, reserved := map[*route]int{}, 0
	for _, c := range s.calls {
		equal(t, "the guard holds the call to be over", c.phase == idle, c.ended)
		if sent, ok := c.got.Headers["Fusebox-Sent"]; ok {
			equal(t, "Fusebox-Sent", sent, strconv.FormatBool(c.reads > 0))
		}
		if c.reads > 1 && !s.resends[c] {
			t.Fatalf("a request that is not idempotent was read %d times", c.reads)
		}
		if !c.ended && !c.dialling && !c.awaiting && !c.delivered && c.phaseEnd == clock.Never {
			t.Fatalf("a call waits for nothing")
		}
		if c.occupying {
			active[c.route]++
		}
		if c.entry != nil && c.entry.answer != nil {
			reserved += cap(c.entry.answer.body)
		}
	}
	s.calls = slices.DeleteFunc(s.calls, func(c *caller) bool { return c.ended })
	for _, r := range s.routes {
		equal(t, "places taken in the bulkhead", r.active, active[r])
		if r.queue.Len() > 0 && r.hasRoom() {
			t.Fatalf("calls wait though the bulkhead has room")
		}
	}
	for key := range s.cache.entries {
		reserved += s.cache.get(key).size
	}
	equal(t, "bytes of the cache in use", s.cache.used, reserved)
}

// calm ends every call, after which nothing may be left of them.
func (s *storm) calm(t *rapid.T) {
	for _, c := range s.calls {
		c.cancel()
	}
	s.check(t)
	s.Obey(nil)
	s.wait(time.Minute)
	equal(t, "the next timer", s.clock.Next(), clock.Never)
	for _, r := range s.routes {
		equal(t, "waiting calls", r.queue.Len()+r.pausing.Len(), 0)
		if r.breaker.State(r.now()) != breaker.HalfOpen {
			continue
		}
		// If a probe's slot had leaked, these could not all get in, and the breaker would stay undecided.
		for outcome := breaker.Success; r.breaker.State(r.now()) == breaker.HalfOpen; outcome = breaker.Success + breaker.Failure - outcome {
			ticket, ok := r.breaker.Admit(r.now())
			equal(t, "a probe is admitted", ok, true)
			r.breaker.Record(r.now(), &ticket, breaker.Result{Outcome: outcome})
		}
	}
	s.Apply(&wire.Update{Replace: true})
	equal(t, "what is left of the config", len(s.policies)+len(s.services)+len(s.claims)+len(s.endpoints), 0)
	equal(t, "the next timer", s.clock.Next(), clock.Never)
}

func TestNothingLeaksAndEveryCallEndsOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := &storm{resends: map[*caller]bool{}, world: newWorld(t, func(p *wire.Policy) { p.Rules, p.Ejection.ConsecutiveFailures = drawRules(t), 2 })}
		s.setPods(pods...)
		s.edit(func(p *wire.Policy) { p.Fleet = oneOf(t, "fleet", &wire.Fleet{}, nil) })
		s.links = s.world.links(4, []netip.AddrPort{clusterIP, clusterIP, pods[0], pods[1]}...)
		pass := func(t *rapid.T) { s.wait(drawSpan(t)) }
		for range 200 {
			oneOf(t, "step", s.happen, s.begin, s.happen, pass, s.begin, s.happen, s.happen, s.reload)(t)
			s.check(t)
		}
		s.calm(t)
	})
}
