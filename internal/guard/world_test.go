package guard

import (
	"flag"
	"iter"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"

	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/clock"
	"github.com/fusebox-dev/fusebox/internal/wire"
	"github.com/fusebox-dev/fusebox/internal/wire/wiretest"
)

// TestMain seeds the property tests. -rapid.seed=0 draws a new seed.
func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	m.Run()
}

// Nothing is ever dialled: these only tell destinations apart.
var (
	clusterIP = netip.MustParseAddrPort("10.96.0.10:80")
	backupIP  = netip.MustParseAddrPort("10.96.0.20:80")
	pods      = []netip.AddrPort{
		netip.MustParseAddrPort("10.0.0.1:8080"), netip.MustParseAddrPort("10.0.0.2:8080"), netip.MustParseAddrPort("10.0.0.3:8080"),
	}
	epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
)

const ms = time.Millisecond

// tester is what *testing.T and *rapid.T have in common.
type tester interface {
	Helper()
	Fatalf(string, ...any)
}

func equal[T any](t tester, what string, got, want T) {
	if reflect.DeepEqual(got, want) { // which is far quicker
		return
	}
	t.Helper()
	if diff := cmp.Diff(want, got, cmp.Comparer(func(a, b netip.AddrPort) bool { return a == b }), cmp.Comparer(proto.Equal)); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func within(t tester, what string, got, low, high int) {
	t.Helper()
	if got < low || got > high {
		t.Fatalf("%s: %d, want %d to %d", what, got, low, high)
	}
}

// world is a guard on a fake clock, with one policy on a Service of one pod, and one client connection to it.
type world struct {
	*Guard
	t      tester
	policy *wire.Policy
	link   *Link
}

// An option edits a policy.
type option func(*wire.Policy)

func newWorld(t tester, options ...option) *world {
	clk := &clock.Clock{}
	clk.Wall = func() time.Time { return epoch.Add(clk.Now()) }
	w := &world{Guard: New(clk, rand.New(rand.NewPCG(1, 2)).Float64), t: t, policy: wiretest.Policy()}
	w.SetConnected(true)
	w.edit(options...)
	w.setPods(pods[0])
	w.link = w.Captured(clusterIP)
	return w
}

func (w *world) edit(options ...option) {
	w.policy = proto.CloneOf(w.policy)
	for _, o := range options {
		o(w.policy)
	}
	w.Apply(wiretest.Update(w.policy))
}

func (w *world) setServices(services ...*wire.Service) { w.Apply(&wire.Update{Services: services}) }
func (w *world) setPods(addrs ...netip.AddrPort) {
	w.setServices(wiretest.Service(clusterIP, addrs...))
}
func (w *world) wait(d time.Duration) { w.clock.Advance(d) }

// figures are those of the default route.
func (w *world) figures() RouteSnapshot {
	for _, p := range w.Snapshot() {
		if i := slices.IndexFunc(p.Routes, func(r RouteSnapshot) bool { return r.Name == "" }); i >= 0 && p.Key == wiretest.Key {
			return p.Routes[i]
		}
	}
	return RouteSnapshot{}
}

func (w *world) wantState(state breaker.State) {
	w.t.Helper()
	equal(w.t, "the breaker", w.figures().Status.State, state)
}

func (w *world) wantWindow(calls, failed int) {
	w.t.Helper()
	got := w.figures().Status.Window
	equal(w.t, "calls and failures in the window", []int{got.Calls, got.Failed}, []int{calls, failed})
}

// calls makes n GETs, which the backend answers with status.
func (w *world) calls(n, status int) {
	for range n {
		w.get("/").serve(always(status))
	}
}

func (w *world) trip() {
	w.t.Helper()
	for i := 0; i < 1000 && w.figures().Status.State != breaker.Open; i++ {
		w.calls(1, http.StatusInternalServerError)
	}
	w.wait(0)
	w.wantState(breaker.Open)
}

func (w *world) get(target string, headers ...string) *caller {
	return w.request(http.MethodGet, target, headers...)
}

func (w *world) request(method, target string, headers ...string) *caller {
	return w.start(w.link, Request{Method: method, Target: target, Host: "payments", Headers: fields(headers)})
}

func (w *world) rpc(timeout string) *caller {
	return w.start(w.link, Request{Kind: GRPC, Method: http.MethodPost, Target: "/shop.Pay/Charge", GRPCTimeout: timeout, HasBody: true})
}

func (w *world) start(link *Link, req Request) *caller {
	c := &caller{world: w, kind: req.Kind}
	if req.Headers == nil {
		req.Headers = fields{}
	}
	c.Start(link, &req, c)
	return c
}

// fields are headers, as name, value, name, value.
type fields []string

func (f fields) All() iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		for i := 0; i < len(f); i += 2 {
			if !yield(f[i], f[i+1]) {
				return
			}
		}
	}
}

// caller plays the proxy for one call, and notes what the guard asks of it.
type caller struct {
	Call
	world *world
	kind  Kind

	sends    []*Upstream
	reads    int  // attempts whose bytes left
	dialling bool // the latest attempt has no connection yet
	awaiting bool // it has one, and no answer
	held     int  // the status of an answer that waits for Deliver
	tooLarge bool // to keep for sending again

	delivered, ended bool
	got              seen
}

// seen is what the app got. Its Status is hungUp for no answer.
type seen struct {
	Status  int
	Code    uint32
	Headers map[string]string
	Body    string
}

const hungUp = -1

func (c *caller) act(what string) {
	if c.ended || c.delivered && what != "Hangup" && (what != "Reply" || c.kind != GRPC) {
		c.world.t.Fatalf("%s on a call that is delivered (%v) or over (%v)", what, c.delivered, c.ended)
	}
	c.dialling, c.awaiting = false, c.awaiting && what == "Deliver"
}

func (c *caller) Send(to *Upstream) {
	c.act("Send")
	if !c.Replayable() {
		c.world.t.Fatalf("Send of a request that is gone")
	}
	c.sends, c.dialling, c.held = append(c.sends, to), true, 0
}

func (c *caller) Suspend() {
	c.act("Suspend")
	c.held = 0
}

func (c *caller) Replayable() bool { return !c.tooLarge || c.reads == 0 }

func (c *caller) Deliver(extra []Header) {
	c.act("Deliver")
	if c.held == 0 && c.kind != TCP {
		c.world.t.Fatalf("Deliver with no answer held")
	}
	c.delivered, c.got = true, seen{Status: c.held, Headers: headerMap(extra)}
}

func (c *caller) Reply(a *Answer) {
	c.act("Reply")
	c.ended, c.got = true, seen{a.Status, uint32(a.Code), headerMap(a.Headers), string(a.Body)}
}

func (c *caller) Hangup() {
	c.act("Hangup")
	c.ended, c.got = true, seen{Status: hungUp}
}

func headerMap(headers []Header) map[string]string {
	m := map[string]string{}
	for _, h := range headers {
		m[h.Name] = h.Value
	}
	return m
}

func (c *caller) to() netip.AddrPort { return c.sends[len(c.sends)-1].Addrs[0] }

// connect lets the attempt reach the backend, if it has not yet.
func (c *caller) connect() *caller {
	if c.dialling {
		c.dialling, c.awaiting = false, true
		c.Connected()
		c.reads++
		c.Sent()
	}
	return c
}

func (c *caller) head(status int, headers ...string) *caller {
	if !c.connect().awaiting {
		c.world.t.Fatalf("no attempt is waiting for an answer; the caller got %+v", c.got)
	}
	c.awaiting, c.held = false, status
	c.Head(status, fields(headers))
	return c
}

// body ends an answer, if it was let through.
func (c *caller) body(text string) *caller {
	if c.delivered && !c.ended {
		c.Data([]byte(text))
		c.End()
		c.ended, c.got.Body = true, text
	}
	return c
}

func (c *caller) respond(status int, headers ...string) *caller {
	return c.head(status, headers...).body("")
}

func (c *caller) grpcHeaders() *caller {
	c.connect().held = http.StatusOK
	c.GRPCHeaders()
	return c
}

func (c *caller) grpcStatus(code uint32) {
	c.connect().held, c.awaiting = http.StatusOK, false
	c.GRPCStatus(code, fields{})
	c.body("")
}

func (c *caller) lose(fault Fault) *caller {
	c.dialling, c.awaiting = false, false
	c.Failed(fault)
	return c
}

func (c *caller) cancel() {
	c.ended, c.dialling, c.awaiting = true, false, false
	c.Cancel()
}

// A backend deals with one attempt.
type backend func(*caller)

func always(status int) backend { return func(c *caller) { c.respond(status) } }
func refusing(c *caller)        { c.lose(Unreachable) }
func resetting(c *caller)       { c.connect().lose(Broken) }
func hanging(c *caller)         { c.connect() }

// serve takes the call to its end, moving the clock whenever it waits.
func (c *caller) serve(b backend) *caller {
	c.world.t.Helper()
	for clk := c.world.clock; !c.body("").ended; {
		switch {
		case c.dialling:
			b(c)
		case clk.Next() == clock.Never:
			c.world.t.Fatalf("the call would wait for ever")
		default:
			clk.Advance(max(0, clk.Next()-clk.Now()))
		}
	}
	return c
}

// want checks the status, and headers given as name, value, name, value.
func (c *caller) want(status int, headers ...string) *caller {
	c.world.t.Helper()
	equal(c.world.t, "the status", c.got.Status, status)
	for name, value := range fields(headers).All() {
		equal(c.world.t, name, c.got.Headers[name], value)
	}
	return c
}

func retrying(attempts uint32, methods ...string) option {
	return func(p *wire.Policy) {
		p.Rules.Retry = &wire.Retry{MaxAttempts: attempts, Backoff: int64(25 * ms), BudgetPercent: 20, Methods: methods}
	}
}

func bulkhead(concurrent, queued uint32) option {
	return func(p *wire.Policy) {
		p.Rules.Bulkhead = &wire.Bulkhead{MaxConcurrent: concurrent, MaxQueued: queued, MaxWait: int64(time.Second)}
	}
}

func fallback(f *wire.Fallback) option { return func(p *wire.Policy) { p.Rules.Fallback = f } }

func backup() *wire.FallbackService {
	return &wire.FallbackService{ClusterIps: []string{backupIP.Addr().String()}, Port: uint32(backupIP.Port())}
}

func overridden(state wire.Override_State, until time.Duration) option {
	return func(p *wire.Policy) {
		if p.Override = (&wire.Override{State: state, Reason: "maintenance"}); until > 0 {
			p.Override.Until = epoch.Add(until).UnixMilli()
		}
	}
}

func reportsRoute(p *wire.Policy) {
	p.Routes = []*wire.Route{{Name: "reports", PathPrefix: "/reports", Rules: proto.CloneOf(p.Rules)}}
}

func neverTripping(p *wire.Policy) { p.Rules.Breaker.MinimumCalls = 1 << 30 }
func dryRun(p *wire.Policy)        { p.DryRun = true }
