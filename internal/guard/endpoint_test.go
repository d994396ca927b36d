package guard

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/clock"
	"github.com/fusebox-dev/fusebox/internal/wire"
	"github.com/fusebox-dev/fusebox/internal/wire/wiretest"
)

// load keeps one call going on each link. Good pods answer in 50 ms, and bad ones fail in 1 ms.
type load struct {
	world   *world
	failing func(netip.AddrPort) bool
	served  map[netip.AddrPort]int
}

func (w *world) load(links []*Link, bad ...netip.AddrPort) *load {
	l := &load{world: w, served: map[netip.AddrPort]int{}, failing: func(to netip.AddrPort) bool { return slices.Contains(bad, to) }}
	for _, link := range links {
		l.call(link, new(clock.Timer))
	}
	return l
}

func (l *load) call(link *Link, timer *clock.Timer) {
	c, status, latency := l.world.start(link, Request{}).connect(), 200, 50*ms
	if !c.ended {
		if l.served[c.to()]++; l.failing(c.to()) {
			status, latency = 500, ms
		}
	}
	l.world.clock.Start(timer, l.world.clock.Now()+latency, clock.Func(func() {
		if !c.ended {
			c.respond(status)
		}
		l.call(link, timer)
	}))
}

func (w *world) links(n int, to ...netip.AddrPort) (links []*Link) {
	for i := range n {
		links = append(links, w.Captured(to[i%len(to)]))
	}
	return links
}

func (w *world) ejected() (addrs []string) {
	for _, e := range w.Report()[0].GetEjected() {
		addrs = append(addrs, e.GetAddress())
	}
	return addrs
}

// ejectOne fails five calls on the world's connection, and returns the pod that they went to.
func (w *world) ejectOne() netip.AddrPort {
	w.t.Helper()
	w.setPods(pods...)
	w.calls(4, 500)
	bad := w.get("/").respond(500).to()
	equal(w.t, "ejected", w.ejected(), []string{bad.String()})
	return bad
}

func TestOneBadPodOfThreeIsEjectedAndReturns(t *testing.T) {
	for _, concurrency := range []int{1, 64} {
		t.Run(fmt.Sprint(concurrency), func(t *testing.T) {
			w := newWorld(t)
			w.setPods(pods...)
			links := w.links(concurrency, clusterIP)
			links[0].Outlook("")
			bad := links[0].Likely().Addrs[0]
			l := w.load(links, bad)

			w.wait(89 * time.Second) // out for 30 s, and then for 60
			equal(t, "ejected", w.ejected(), []string{bad.String()})
			equal(t, "ejections", w.Snapshot()[0].Ejections, 2)
			within(t, "calls to the bad pod", l.served[bad], 10, 2*(5+concurrency))
			equal(t, "failures in the window", w.figures().Status.Window.Failed, 0)

			l.failing, l.served[bad] = func(netip.AddrPort) bool { return false }, 0
			w.wait(10 * time.Second)
			within(t, "calls to the healed pod", l.served[bad], 100, 1e6)
			equal(t, "trips", w.figures().Trips, 0)
		})
	}
}

func TestOneBadPodNeverOpensTheBreakerWhateverTheThresholds(t *testing.T) {
	for name, o := range map[string]option{
		"a short streak": func(p *wire.Policy) { p.Rules.Breaker.ConsecutiveFailures = 2 },
		"a tiny window":  func(p *wire.Policy) { p.Rules.Breaker.WindowDuration, p.Rules.Breaker.WindowCalls = 0, 3 },
		"a low rate":     func(p *wire.Policy) { p.Rules.Breaker.FailureRatePercent = 5 },
	} {
		w, random := newWorld(t, o), rand.New(rand.NewPCG(5, 6))
		w.setPods(pods...)
		w.load(w.links(64, clusterIP)).failing = func(to netip.AddrPort) bool { return to == pods[0] && random.IntN(4) > 0 }
		w.wait(40 * time.Second)
		equal(t, "trips with "+name, w.figures().Trips, 0)
		equal(t, "ejected with "+name, w.ejected(), []string{pods[0].String()})
	}
}

func TestThreeBadPodsOfThreeOpenTheBreaker(t *testing.T) {
	for _, concurrency := range []int{1, 64} {
		w := newWorld(t)
		w.setPods(pods...)
		w.load(w.links(concurrency, clusterIP), pods...)
		w.wait(100 * ms)
		w.wantState(breaker.Open)
		equal(t, "ejections", w.Snapshot()[0].Ejections, 1)
	}
}

func TestCallersThatNamePods(t *testing.T) {
	for name, tc := range map[string]struct {
		used, bad []netip.AddrPort
		want      breaker.State
	}{
		"one bad of three, failing before any other answers": {pods, pods[:1], breaker.Closed},
		"the one that the app uses":                          {pods[:1], pods[:1], breaker.Open},
		"both that the app uses":                             {pods[:2], pods[:2], breaker.Open},
	} {
		w := newWorld(t, func(p *wire.Policy) { p.Ejection.MaxPercent = 100 })
		w.setPods(pods...)
		l := w.load(w.links(64, tc.used...), tc.bad...)
		w.wait(time.Second)
		equal(t, name, w.figures().Status.State, tc.want)
		equal(t, name+": pods called", len(l.served), len(tc.used))
	}
}

func TestMaxPercentRoundsDownAndLeavesOne(t *testing.T) {
	for percent, want := range map[uint32]uint64{0: 0, 33: 0, 34: 1, 66: 1, 100: 2} {
		w := newWorld(t, neverTripping, func(p *wire.Policy) { p.Ejection.MaxPercent = percent })
		w.setPods(pods...)
		w.calls(50, 500)
		equal(t, fmt.Sprint("ejections at ", percent), w.Snapshot()[0].Ejections, want)
	}
}

func TestAnEjectedPodReturnsWhenTheRulesNoLongerAllowIt(t *testing.T) {
	for name, change := range map[string]func(*world, netip.AddrPort){
		"it is the last": func(w *world, bad netip.AddrPort) { w.setPods(bad) },
		"it is gone":     func(w *world, _ netip.AddrPort) { w.setPods() },
		"ejection is off": func(w *world, _ netip.AddrPort) {
			w.edit(func(p *wire.Policy) { p.Ejection.MaxPercent = 0 })
		},
		"a reset":  func(w *world, _ netip.AddrPort) { w.edit(func(p *wire.Policy) { p.ResetAt = "now" }) },
		"a bypass": func(w *world, _ netip.AddrPort) { w.edit(overridden(wire.Override_STATE_BYPASS, 0)) },
	} {
		w := newWorld(t)
		change(w, w.ejectOne())
		equal(t, name, w.ejected(), nil)
	}
}

func TestABreakerHeldClosedStillEjects(t *testing.T) {
	newWorld(t, overridden(wire.Override_STATE_CLOSED, 0)).ejectOne()
}

func TestAConnectionLeavesAPodThatIsNoLongerReady(t *testing.T) {
	w := newWorld(t)
	inFlight := w.get("/").connect()
	service := wiretest.Service(clusterIP, pods[0], pods[1])
	service.Ports[0].Endpoints[0].Ready = false
	w.setServices(service)
	equal(t, "the next call's pod", w.get("/").to(), pods[1])
	inFlight.respond(200).want(200)
}

func TestWhenTheOriginalAddressIsDialled(t *testing.T) {
	for name, change := range map[string]func(*world){
		"the manager is lost": func(w *world) { w.SetConnected(false) },
		"no endpoint":         func(w *world) { w.setPods() },
		"a dry run":           func(w *world) { w.edit(dryRun) },
		"session affinity": func(w *world) {
			service := wiretest.Service(clusterIP, pods...)
			service.ClusterBalances = true
			w.setServices(service)
		},
	} {
		w := newWorld(t)
		change(w)
		equal(t, name, w.get("/").to(), clusterIP)
		w.trip()
	}
}

func TestWithoutTheManagerAConnectionKeepsItsPodUntilItIsLost(t *testing.T) {
	w := newWorld(t)
	upstream := w.get("/").respond(200).sends[0]
	w.SetConnected(false)
	equal(t, "while it lasts", w.get("/").respond(200).to(), pods[0])
	equal(t, "after a failed connect", w.get("/").lose(Unreachable).to(), clusterIP)
	w.SetConnected(true)
	w.get("/").respond(200)
	w.SetConnected(false)
	w.link.Lost(upstream)
	equal(t, "after a close", w.get("/").to(), clusterIP)
}

// hangOn leaves thirty calls waiting on the world's connection, and returns the place in pods of the one that has them.
func (w *world) hangOn() int {
	w.setPods(pods...)
	for range 29 {
		w.get("/").connect()
	}
	return slices.Index(pods, w.get("/").connect().to())
}

func TestAPodThatKubernetesTakesOutFirstDoesNotOpenTheBreaker(t *testing.T) {
	slow := func(p *wire.Policy) {
		p.Rules.Breaker.SlowLongerThan, p.Rules.Breaker.SlowRatePercent = int64(time.Second), 80
	}
	for name, tc := range map[string]struct {
		policy   option
		takenOut func(port *wire.Port, bad int)
		want     breaker.State
	}{
		"not ready":          {takenOut: notReady, want: breaker.Closed},
		"not ready and slow": {policy: slow, takenOut: notReady, want: breaker.Closed},
		"deleted": {want: breaker.Closed, takenOut: func(p *wire.Port, bad int) {
			p.Endpoints = slices.Delete(p.Endpoints, bad, bad+1)
		}},
		"with no other left": {takenOut: func(p *wire.Port, _ int) { p.Endpoints = nil }, want: breaker.Open},
		"with ejection off":  {policy: func(p *wire.Policy) { p.Ejection.MaxPercent = 0 }, takenOut: notReady, want: breaker.Open},
	} {
		w, service := newWorld(t), wiretest.Service(clusterIP, pods...)
		if tc.policy != nil {
			w.edit(tc.policy)
		}
		tc.takenOut(service.Ports[0], w.hangOn())
		w.setServices(service)
		w.wait(10 * time.Second)
		equal(t, name, w.figures().Status.State, tc.want)
	}
}

func notReady(p *wire.Port, i int) { p.Endpoints[i].Ready = false }

func TestTheOnlyPodThatAnAppNamesCountsThoughItIsNotReady(t *testing.T) {
	w, service := newWorld(t), wiretest.Service(clusterIP, pods...)
	notReady(service.Ports[0], 0)
	w.setServices(service)
	w.link = w.Captured(pods[0])
	w.trip()
}
