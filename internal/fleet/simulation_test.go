package fleet_test

import (
	"fmt"
	"iter"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/clock"
	"github.com/fusebox-dev/fusebox/internal/fleet"
	"github.com/fusebox-dev/fusebox/internal/guard"
	"github.com/fusebox-dev/fusebox/internal/testkit"
	"github.com/fusebox-dev/fusebox/internal/wire"
	"github.com/fusebox-dev/fusebox/internal/wire/wiretest"
)

const (
	second = time.Second
	warmUp = 15 * second
	// quiet and busy are the mean times between one caller's calls.
	quiet, busy = 10 * second, 200 * time.Millisecond
)

// Nothing is ever dialled: these only tell destinations apart.
var (
	clusterIP = netip.MustParseAddrPort("10.96.0.10:80")
	backends  = []netip.AddrPort{
		netip.MustParseAddrPort("10.0.0.1:80"), netip.MustParseAddrPort("10.0.0.2:80"), netip.MustParseAddrPort("10.0.0.3:80"),
	}
)

// network says what becomes of reports and orders. A delayed report may be overtaken; orders stay in line.
type network struct {
	name         string
	delay        time.Duration // at most
	lost, copied float64
}

var networks = []network{
	{name: "sound", delay: 5 * time.Millisecond},
	{name: "slow and repeating", delay: 800 * time.Millisecond, copied: 0.3},
	{name: "lossy", delay: 800 * time.Millisecond, copied: 0.2, lost: 0.2},
}

// simulate runs a story on each network with each seed: real guards and real pools, on one fake clock.
func simulate(t *testing.T, story func(*simulation)) {
	t.Parallel()
	for _, n := range networks {
		for seed := range uint64(*seeds) {
			t.Run(fmt.Sprint(n.name, "/", seed), func(t *testing.T) { story(newSimulation(t, n, seed)) })
		}
	}
}

func newSimulation(t *testing.T, n network, seed uint64) *simulation {
	s := &simulation{T: t, network: n, random: rand.New(rand.NewPCG(seed, 0)), policy: wiretest.Policy(), pods: map[string]*pod{}}
	s.clock.Wall = func() time.Time { return time.Unix(2e9, 0).Add(s.clock.Now()) }
	s.policy.Fleet, s.endpoints = &wire.Fleet{QuorumPercent: 50}, backends[:1]
	s.heal()
	s.elect()
	s.every(fleet.TickInterval, s.tick)
	return s
}

type simulation struct {
	*testing.T
	network
	clock  clock.Clock
	random *rand.Rand

	policy    *wire.Policy
	endpoints []netip.AddrPort
	fails     func(to netip.AddrPort) bool
	latency   time.Duration
	reached   int // calls that have reached the backend

	leader *fleet.Pools // nil while there is none
	began  time.Duration
	all    []*pod
	pods   map[string]*pod // those that the leader has a stream with
	opened int             // times that a pool has gone to Open
}

func (s *simulation) crash() { s.fails = func(netip.AddrPort) bool { return true } }
func (s *simulation) heal()  { s.fails = func(netip.AddrPort) bool { return false } }

func (s *simulation) after(d time.Duration, f func()) {
	s.clock.Start(new(clock.Timer), s.clock.Now()+d, clock.Func(f))
}

func (s *simulation) every(d time.Duration, f func()) {
	s.after(d, func() {
		f()
		s.every(d, f)
	})
}

func (s *simulation) upTo(d time.Duration) time.Duration {
	return time.Duration(s.random.Int64N(int64(d)))
}

func (s *simulation) run(d time.Duration) { s.clock.Advance(d) }

func (s *simulation) await(what string, limit time.Duration, condition func() bool) {
	s.Helper()
	from := s.clock.Now()
	for !condition() {
		if s.run(fleet.TickInterval); s.clock.Now()-from > limit {
			s.Fatalf("waited %v in vain until %s; pools: %+v", limit, what, s.tripped())
		}
	}
}

func (s *simulation) awaitPool(state breaker.State, limit time.Duration) {
	s.Helper()
	s.await("the pool is "+state.String(), limit, func() bool {
		tripped := s.tripped()
		return len(tripped) == 0 && state == breaker.Closed || len(tripped) > 0 && tripped[0].State == state
	})
}

func (s *simulation) awaitPods(pods []*pod, state breaker.State, limit time.Duration) {
	s.Helper()
	s.await("all are "+state.String(), limit, func() bool { return count(pods, state) == len(pods) })
}

func (s *simulation) within(what string, got, low, high int) {
	s.Helper()
	if got < low || got > high {
		s.Fatalf("%s: %d, want %d to %d", what, got, low, high)
	}
}

func (s *simulation) edit(change func(*wire.Policy)) {
	s.policy = proto.CloneOf(s.policy)
	change(s.policy)
	for _, p := range s.all {
		p.guard.Apply(wiretest.Update(s.policy))
	}
}

// The leader's side, which the hub plays in the product.

func (s *simulation) now() time.Duration         { return s.clock.Now() - s.began }
func (s *simulation) Random() float64            { return s.random.Float64() }
func (s *simulation) Policy(string) *wire.Policy { return s.policy }

func (s *simulation) Moved(_, namespace string) {
	s.after(0, func() {
		if tripped := s.tripped(); len(tripped) > 0 && tripped[0].State == breaker.Open {
			s.opened++
		}
	})
	for _, p := range s.all {
		p.ordersDue = p.ordersDue || p.Namespace == namespace
	}
}

func (s *simulation) Leased(uid string) {
	if p := s.pods[uid]; p != nil {
		p.ordersDue = true
	}
}

func (s *simulation) tripped() []fleet.Status {
	if s.leader == nil {
		return nil
	}
	return s.leader.Tripped(s.now(), wiretest.Key)
}

func (s *simulation) elect() { s.began, s.leader = s.clock.Now(), fleet.New(s, warmUp) }

// killLeader lets each sidecar find out within the agent's five seconds.
func (s *simulation) killLeader() {
	s.leader = nil
	clear(s.pods)
	for _, p := range s.all {
		s.after(s.upTo(5*second), func() {
			if s.pods[p.UID] == nil {
				p.guard.Obey(nil)
			}
		})
	}
}

func (s *simulation) tick() {
	if s.leader != nil {
		s.leader.Tick(s.now())
	}
	for _, p := range s.all {
		if s.pods[p.UID] != nil && !p.dead {
			p.sendOrders()
			p.sendReport()
		}
	}
}

// pod is a caller with its sidecar, and the pacing of its agent.
type pod struct {
	fleet.Caller
	sim   *simulation
	guard *guard.Guard
	link  *guard.Link

	between      time.Duration // on average; 0 while it makes no calls
	broken, dead bool          // its path to the backend; the whole pod
	reached      int

	ordersDue                  bool
	lastOrders, ordersArrive   time.Duration
	reportDue, reportNotBefore time.Duration
}

func (s *simulation) start(n int, namespace string, between time.Duration) (pods []*pod) {
	for range n {
		p := &pod{Caller: fleet.Caller{Namespace: namespace, UID: fmt.Sprint(len(s.all))}, sim: s, between: between, guard: guard.New(&s.clock, s.Random)}
		s.all, pods = append(s.all, p), append(pods, p)
		p.guard.Obey(s.leader.Orders(s.now(), p.Caller)) // the first heartbeat comes before the config
		p.guard.Apply(wiretest.Update(s.policy, wiretest.Service(clusterIP, s.endpoints...)))
		p.guard.SetConnected(true)
		p.link = p.guard.Captured(clusterIP)
		p.connect()
		p.keepCalling()
	}
	return pods
}

func (p *pod) connect() { p.sim.pods[p.UID], p.ordersDue, p.reportDue = p, true, 0 }

func (p *pod) exit() {
	p.dead = true
	delete(p.sim.pods, p.UID)
	p.sim.leader.Leave(p.Caller)
}

func (p *pod) keepCalling() {
	if p.between > 0 {
		p.sim.after(time.Duration(p.sim.random.ExpFloat64()*float64(p.between)), func() {
			if p.between > 0 && !p.dead {
				p.call()
				p.keepCalling()
			}
		})
	}
}

func (p *pod) sendOrders() {
	s, now := p.sim, p.sim.clock.Now()
	if !p.ordersDue && now-p.lastOrders < wire.HeartbeatInterval {
		return
	}
	p.ordersDue, p.lastOrders = false, now
	if s.Random() < s.lost {
		return
	}
	leader, orders := s.leader, s.leader.Orders(s.now(), p.Caller)
	p.ordersArrive = max(p.ordersArrive+1, now+s.upTo(s.delay))
	s.after(p.ordersArrive-now, func() {
		if s.leader == leader {
			p.guard.Obey(orders)
		}
	})
}

func (p *pod) sendReport() {
	s, now := p.sim, p.sim.clock.Now()
	if testkit.Signalled(p.guard.Changed()) {
		p.reportDue = min(p.reportDue, p.reportNotBefore)
	}
	if testkit.Signalled(p.guard.Active()) {
		p.reportDue = min(p.reportDue, now+2*second)
	}
	if now < p.reportDue {
		return
	}
	p.reportDue, p.reportNotBefore = now+15*second, now+wire.ReportGap
	for _, report := range p.guard.Report() {
		leader := s.leader
		for copies, again := 1, s.Random() >= s.lost; again; copies, again = copies+3, s.Random() < s.copied {
			s.after(s.upTo(time.Duration(copies)*s.delay), func() {
				if s.leader == leader && s.pods[p.UID] != nil {
					leader.Report(s.now(), p.Caller, report)
				}
			})
		}
	}
}

func (p *pod) state() breaker.State { return p.link.Outlook("").State }

func count(pods []*pod, state breaker.State) (n int) {
	for _, p := range pods {
		if p.state() == state {
			n++
		}
	}
	return n
}

// call reports whether it got through to the network.
func (p *pod) call() bool {
	s, c := p.sim, &call{}
	c.Start(p.link, &guard.Request{Headers: c}, c)
	if c.to == nil {
		return false
	}
	s.reached++
	p.reached++
	status := 200
	if p.broken || s.fails(c.to.Addrs[0]) {
		status = 500
	}
	c.Connected()
	s.after(s.latency, func() {
		c.Head(status, c)
		c.End()
	})
	return true
}

type call struct {
	guard.Call
	to *guard.Upstream
}

func (c *call) Send(to *guard.Upstream)      { c.to = to }
func (*call) Suspend()                       {}
func (*call) Replayable() bool               { return false }
func (*call) Deliver([]guard.Header)         {}
func (*call) Reply(*guard.Answer)            {}
func (*call) Hangup()                        {}
func (*call) All() iter.Seq2[string, string] { return func(func(string, string) bool) {} }
