package fleet_test

import (
	"flag"
	"math"
	"net/netip"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/fleet"
	"github.com/fusebox-dev/fusebox/internal/wire"
	"github.com/fusebox-dev/fusebox/internal/wire/wiretest"
)

var seeds = flag.Int("seeds", 1, "how many seeds each story runs with, on each network")

// outage starts callers, crashes the backend after a healthy spell, and returns once the fleet has opened them all.
func (s *simulation) outage(n int, between time.Duration) []*pod {
	s.Helper()
	pods := s.start(n, "shop", between)
	s.run(20 * second)
	s.crash()
	s.awaitPool(breaker.Open, 50*second)
	s.awaitPods(pods, breaker.Open, 15*second)
	return pods
}

// wantProbes checks one round's calls against the budget of three. A caller whose word is lost is taken for dead,
// and its lease goes to another though it may have been used.
func (s *simulation) wantProbes(got int) {
	s.Helper()
	if s.lost > 0 {
		s.within("probes", got, 2, 6)
	} else {
		s.within("probes", got, 2, 3)
	}
}

func (s *simulation) wantNoOpening() {
	s.Helper()
	s.within("times that the fleet opened", s.opened, 0, 0)
}

func TestAHundredQuietCallersOpenTogetherAndSoDoesANewPod(t *testing.T) {
	simulate(t, func(s *simulation) {
		pods := s.outage(100, quiet)
		for _, p := range pods {
			s.within("one caller's calls", p.reached, 0, 19)
		}
		newcomer := s.start(1, "shop", 0)[0]
		if newcomer.call() {
			s.Error("a new pod's first call went out")
		}
		cause := newcomer.guard.Report()[0].GetBreakers()[0].GetCause()
		if !regexp.MustCompile(`^opened by the fleet: \d+ of \d+ calls failed \(\d+%\) in \d+ of \d+ callers$`).MatchString(cause) {
			s.Errorf("the cause is %q", cause)
		}
	})
}

func TestWithoutAFleetQuietCallersNeverOpen(t *testing.T) {
	simulate(t, func(s *simulation) {
		s.edit(func(p *wire.Policy) { p.Fleet = nil })
		pods := s.start(100, "shop", quiet)
		s.crash()
		s.run(2 * time.Minute)
		s.within("closed callers", count(pods, breaker.Closed), 100, 100)
	})
}

func TestOneCallerWithABrokenPathOpensOnlyItself(t *testing.T) {
	simulate(t, func(s *simulation) {
		// The others' stray failures would make a quorum, if any failure counted.
		s.fails = func(netip.AddrPort) bool { return s.Random() < 0.03 }
		others := s.start(4, "shop", second)
		loud := s.start(1, "shop", second/36)
		s.run(40 * second)
		loud[0].broken = true
		s.awaitPods(loud, breaker.Open, time.Minute)
		s.run(2 * time.Minute)
		s.wantNoOpening()
		s.within("others that are closed", count(others, breaker.Closed), 4, 4)
	})
}

func TestTroubleThatCallersHaveRecoveredFromOpensNobody(t *testing.T) {
	simulate(t, func(s *simulation) {
		s.edit(func(p *wire.Policy) { p.Rules.Breaker.BackoffInitial = int64(2 * second) })
		s.crash()
		pods := s.start(5, "shop", busy/10)
		s.awaitPods(pods, breaker.Open, 2*second)
		s.heal()
		s.awaitPods(pods, breaker.Closed, 5*second)
		for _, p := range pods {
			p.between = 0
		}
		s.run(time.Minute)
		s.wantNoOpening()
	})
}

func TestTheQuorumIsAShareOfTheCallersAndAtLeastTwo(t *testing.T) {
	for _, tc := range []struct {
		percent         uint32
		broken, healthy int
		opens           bool
	}{{50, 5, 5, true}, {60, 5, 5, false}, {1, 1, 1, false}, {100, 2, 0, true}} {
		t.Run("", func(t *testing.T) {
			simulate(t, func(s *simulation) {
				s.edit(func(p *wire.Policy) {
					p.Fleet.QuorumPercent, p.Rules.Breaker.FailureRatePercent, p.Rules.Breaker.MinimumCalls = tc.percent, 10, 10
				})
				s.start(tc.healthy, "shop", 2*second)
				for _, p := range s.start(tc.broken, "shop", busy) {
					p.broken = true
				}
				if s.run(29 * second); (s.opened > 0) != tc.opens {
					s.Errorf("%+v: the fleet opened %d times", tc, s.opened)
				}
			})
		})
	}
}

func TestCallersInOneNamespaceNeverOpenAnothers(t *testing.T) {
	simulate(t, func(s *simulation) {
		bystanders, cutOff := s.start(2, "bank", quiet), s.start(30, "shop", quiet)
		for _, p := range cutOff {
			p.broken = true
		}
		s.awaitPods(cutOff, breaker.Open, 40*second)
		s.within("closed bystanders", count(append(bystanders, s.start(1, "bank", 0)...), breaker.Closed), 3, 3)
	})
}

func TestOneBadPodOfThreeNeverOpensTheFleet(t *testing.T) {
	simulate(t, func(s *simulation) {
		s.endpoints = backends
		s.edit(func(p *wire.Policy) { p.Rules.Breaker.FailureRatePercent, p.Fleet.QuorumPercent = 15, 15 })
		s.start(60, "shop", quiet)
		s.fails = func(to netip.AddrPort) bool { return to == backends[0] }
		s.run(2 * time.Minute)
		s.wantNoOpening()
		s.crash()
		s.awaitPool(breaker.Open, 30*second)
	})
}

func TestEachRouteHasItsOwnPool(t *testing.T) {
	simulate(t, func(s *simulation) {
		s.edit(func(p *wire.Policy) {
			p.Routes = []*wire.Route{{Name: "everything", Rules: wiretest.Rules()}}
		})
		pods := s.start(40, "shop", quiet)
		s.crash()
		s.awaitPool(breaker.Open, 30*second)
		s.run(10 * second)
		if tripped := s.tripped(); len(tripped) != 1 || tripped[0].Route != "everything" || pods[0].call() {
			s.Errorf("the tripped pools are %+v", tripped)
		}
		s.within("callers whose default route is closed", count(pods, breaker.Closed), 40, 40)
	})
}

func TestSlowCallsArePooledToo(t *testing.T) {
	simulate(t, func(s *simulation) {
		s.edit(func(p *wire.Policy) {
			p.Rules.Breaker.SlowLongerThan, p.Rules.Breaker.SlowRatePercent = int64(second), 80
		})
		s.latency = 9 * second
		s.awaitPods(s.start(40, "shop", quiet), breaker.Open, 30*second)
	})
}

func TestAWindowOfCallsIsPooledOverAMinute(t *testing.T) {
	simulate(t, func(s *simulation) {
		s.edit(func(p *wire.Policy) { p.Rules.Breaker.WindowDuration, p.Rules.Breaker.WindowCalls = 0, 20 })
		s.outage(40, quiet)
	})
}

func TestAllCallersTogetherSendThreeProbesARound(t *testing.T) {
	for name, between := range map[string]time.Duration{"quiet": quiet, "busy": busy} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(s *simulation) {
				s.latency = 300 * time.Millisecond
				s.outage(40, between)
				s.run(5 * second)
				for _, open := range []time.Duration{30 * second, 60 * second} {
					before := s.reached
					s.awaitPool(breaker.HalfOpen, open)
					s.awaitPool(breaker.Open, 2*time.Minute)
					s.run(10 * second)
					s.wantProbes(s.reached - before)
				}
			})
		})
	}
}

func TestRecoveryClosesThemAllForGood(t *testing.T) {
	simulate(t, func(s *simulation) {
		s.edit(func(p *wire.Policy) { p.Rules.Breaker.Ramp = int64(100 * second) })
		pods := s.outage(100, quiet)
		s.heal()
		s.awaitPool(breaker.Closed, 90*second)
		s.awaitPods(pods, breaker.Closed, 15*second)

		// The callers would make 200 calls in 20 s.
		for _, admitted := range [][2]int{{20, 80}, {45, 120}, {70, 160}, {100, 200}, {130, 240}} {
			before := s.reached
			s.run(20 * second)
			s.within("calls on the ramp", s.reached-before, admitted[0], admitted[1])
		}
		s.within("times that the fleet opened", s.opened, 1, 1)
	})
}

func TestALeaseMovesOn(t *testing.T) {
	for name, fate := range map[string]func(*pod){
		"no traffic":     func(p *pod) { p.between = 0 },
		"a silent death": func(p *pod) { p.dead = true },
		"an exit":        (*pod).exit,
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(s *simulation) {
				favourites := s.start(3, "shop", busy/4)
				rest := s.outage(10, second)
				s.heal()
				s.run(s.tripped()[0].OpenUntil - s.now() - 1)
				before := s.reached
				for _, p := range favourites {
					fate(p)
				}
				s.awaitPool(breaker.Closed, 25*second)
				s.wantProbes(s.reached - before)
				s.awaitPods(rest, breaker.Closed, 15*second)
			})
		})
	}
}

func TestTheLeaseOfAPodThatExitsMovesOnAtOnce(t *testing.T) {
	simulate(t, func(s *simulation) {
		s.edit(func(p *wire.Policy) { p.Rules.Breaker.Probes, p.Rules.Breaker.Successes = 1, 1 })
		pods := s.outage(10, second)
		holder := func() int {
			return slices.IndexFunc(pods, func(p *pod) bool {
				return !p.dead && s.leader.Orders(s.now(), p.Caller).GetOrders()[0].GetProbes() > 0
			})
		}
		s.await("a pod holds the lease", time.Minute, func() bool { return holder() >= 0 })
		pods[holder()].exit()
		s.await("another holds it", fleet.TickInterval, func() bool { return holder() >= 0 })
	})
}

func TestABrokenCallerCannotKeepTheFleetOpenWithItsProbes(t *testing.T) {
	simulate(t, func(s *simulation) {
		s.edit(func(p *wire.Policy) { p.Rules.Breaker.Probes, p.Rules.Breaker.Successes = 1, 1 })
		s.start(1, "shop", busy/4)[0].broken = true
		s.outage(10, second)
		s.heal()
		s.awaitPool(breaker.Closed, 110*second)
	})
}

func TestNorCanBrokenCallersByTakingTurns(t *testing.T) {
	for _, tc := range []struct {
		probes, successes uint32
		broken            int
	}{{1, 1, 2}, {3, 2, 6}, {3, 3, 6}} {
		t.Run("", func(t *testing.T) {
			simulate(t, func(s *simulation) {
				s.edit(func(p *wire.Policy) {
					b := p.Rules.Breaker
					b.Probes, b.Successes, b.BackoffMultiplier = tc.probes, tc.successes, 1
				})
				for _, p := range s.start(tc.broken, "shop", busy) {
					p.broken = true
				}
				s.outage(14, 2*second)
				s.heal()
				s.awaitPool(breaker.Closed, time.Duration(tc.broken+2)*45*second)
			})
		})
	}
}

func TestPodsThatCallOnceAreNotLockedOut(t *testing.T) {
	simulate(t, func(s *simulation) {
		for _, p := range s.outage(20, quiet) {
			p.between = 0
		}
		s.heal()
		s.await("a new pod's one call goes out", 160*second, func() bool {
			s.run(3 * second)
			return s.start(1, "shop", 0)[0].call()
		})
	})
}

func TestWithTheLeaderKilledNoCallerStaysOpen(t *testing.T) {
	for _, state := range []breaker.State{breaker.Closed, breaker.Open, breaker.HalfOpen} {
		t.Run(state.String(), func(t *testing.T) {
			simulate(t, func(s *simulation) {
				pods := s.start(10, "shop", second)
				idle := s.start(1, "shop", 0)
				if s.run(warmUp); state != breaker.Closed {
					s.crash()
					s.awaitPool(state, 2*time.Minute)
					s.run(fleet.TickInterval)
				}
				s.killLeader()
				s.crash()
				s.run(6 * second)
				s.awaitPods(idle, breaker.Closed, 0)
				s.await("each has opened by itself", 2*time.Minute, func() bool {
					return !slices.ContainsFunc(pods, func(p *pod) bool {
						return p.guard.Snapshot()[0].Routes[0].Status.Cause.Bad == 0
					})
				})
				s.heal()
				s.awaitPods(pods, breaker.Closed, 5*time.Minute)
			})
		})
	}
}

func TestANewLeaderDecidesNothingFromItsFirstReporters(t *testing.T) {
	simulate(t, func(s *simulation) {
		healthy, cutOff := s.start(20, "shop", second), s.start(2, "shop", second)
		s.run(warmUp)
		s.killLeader()
		s.elect()
		for _, p := range cutOff {
			p.broken = true
			p.connect()
		}
		s.edit(func(p *wire.Policy) { p.Rules.Breaker.MinimumCalls, p.Rules.Breaker.FailureRatePercent = 4, 5 })
		s.run(12 * second)
		for _, p := range healthy {
			p.connect()
		}
		s.run(time.Minute)
		s.wantNoOpening()

		s.crash()
		s.awaitPool(breaker.Open, time.Minute)
	})
}

func TestAResetOrAnOverrideOutranksTheFleet(t *testing.T) {
	for name, change := range map[string]func(*wire.Policy){
		"reset":  func(p *wire.Policy) { p.ResetAt = "now" },
		"closed": func(p *wire.Policy) { p.Override = &wire.Override{State: wire.Override_STATE_CLOSED} },
		"mode":   func(p *wire.Policy) { p.DryRun = true },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(s *simulation) {
				pods := s.outage(20, quiet)
				s.heal()
				s.edit(change)
				for range 100 {
					s.within("closed callers", count(pods, breaker.Closed), 20, 20)
					s.run(100 * time.Millisecond)
				}
				s.awaitPool(breaker.Closed, 0)
			})
		})
	}
}

func TestAnEditKeepsTheFleetOpenAndRemovingItHandsOver(t *testing.T) {
	simulate(t, func(s *simulation) {
		pods := s.outage(10, second)
		s.heal()
		s.edit(func(p *wire.Policy) { p.Rules.Breaker.MinimumCalls = 30 })
		s.run(5 * second)
		s.awaitPool(breaker.Open, 0)
		s.edit(func(p *wire.Policy) { p.Fleet = nil })
		s.awaitPods(pods, breaker.Open, 0)
		s.awaitPods(pods, breaker.Closed, 45*second)
	})
}

func TestOnePodsWildReportsOpenAndCloseNobody(t *testing.T) {
	simulate(t, func(s *simulation) {
		var sequence uint64
		s.every(second, func() {
			sequence++
			evidence := &wire.FleetEvidence{
				Series: int64(sequence), Young: true, Calls: math.MaxUint64, Failed: math.MaxUint64, ProbesPassed: math.MaxUint32,
			}
			caller := fleet.Caller{Namespace: "shop", UID: "wild"}
			for _, order := range s.leader.Orders(s.now(), caller).GetOrders() {
				evidence.Epoch = order.GetEpoch()
			}
			s.leader.Report(s.now(), caller, &wire.PolicyReport{Key: wiretest.Key, Uid: "uid", Breakers: []*wire.BreakerReport{
				{Fleet: evidence}, {Route: "no such route", Fleet: evidence},
			}})
		})
		s.start(10, "shop", second)
		s.run(time.Minute)
		s.wantNoOpening()

		s.crash()
		s.awaitPool(breaker.HalfOpen, 2*time.Minute)
		s.awaitPool(breaker.Open, time.Minute)
		if cause := s.tripped()[0].Cause; !regexp.MustCompile(`probes failed$`).MatchString(cause) {
			s.Errorf("the cause is %q", cause)
		}
	})
}
