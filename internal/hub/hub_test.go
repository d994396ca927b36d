package hub_test

import (
	"context"
	"errors"
	"flag"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"
	"pgregory.net/rapid"

	"github.com/fusebox-dev/fusebox/internal/agent"
	"github.com/fusebox-dev/fusebox/internal/agent/agenttest"
	"github.com/fusebox-dev/fusebox/internal/certs"
	"github.com/fusebox-dev/fusebox/internal/hub"
	"github.com/fusebox-dev/fusebox/internal/manager/managertest"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "10")
	os.Exit(m.Run())
}

// source gives one policy to the pods whose team label matches.
type source struct {
	team    string
	service *wire.Service
	policy  *wire.Policy
}

func newSource(key, team string, generation int64, size int) source {
	return source{
		team:    team,
		service: &wire.Service{Key: key, Ports: []*wire.Port{{Policy: key}}},
		policy:  &wire.Policy{Key: key, Generation: generation, Tls: &wire.Tls{Ca: make([]byte, size)}},
	}
}

func (s source) Policies() []*wire.Policy { return []*wire.Policy{s.policy} }

func (s source) Audience(_ string, labels map[string]string) string { return labels["team"] }

func (s source) Service(audience string) *wire.Service {
	if audience != s.team {
		return nil
	}
	return s.service
}

// world is a served hub, and the cluster around it, in which a token is a pod's name and all pods are of one team.
type world struct {
	*hub.Hub
	ctx     context.Context
	options agent.Options
	dir     string
	relay   *managertest.Relay

	mu   sync.Mutex
	team string
}

func (w *world) Authenticate(_ context.Context, token string) (hub.Identity, error) {
	return hub.Identity{Name: token, UID: token}, nil
}

func (w *world) Labels(context.Context, hub.Identity) (map[string]string, bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return map[string]string{"team": w.team}, true
}

func (w *world) Reported(string, bool)       {}
func (w *world) SidecarChanged(hub.Identity) {}

type failer interface {
	Fatalf(format string, args ...any)
	Context() context.Context
}

func must(t failer, err error) {
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func newWorld(t failer, dir string) *world {
	w := &world{ctx: t.Context(), dir: dir, team: "a"}
	w.options = agent.Options{Log: slog.New(slog.DiscardHandler)}
	w.Hub = hub.New(w, w, time.Minute)
	pair, err := certs.NewKeyPair(time.Now())
	must(t, err)
	authority := certs.NewAuthority(time.Now, wire.ServerName)
	must(t, authority.Use(pair))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	go func() { _ = w.Serve(w.ctx, listener, authority.GetCertificate) }()
	w.relay, err = managertest.NewRelay(w.ctx, listener.Addr().String())
	must(t, err)
	w.options.Manager, w.options.CA = w.relay.Address, pair.Certificate
	return w
}

func (w *world) connect(t failer, name string, dataplane *agenttest.Dataplane) *agenttest.Dataplane {
	options := w.options
	options.TokenFile = filepath.Join(w.dir, name)
	must(t, os.WriteFile(options.TokenFile, []byte(name+"\n"), 0o600))
	go func() { _ = agent.Run(w.ctx, options, dataplane) }()
	eventually(t, true, dataplane.Connected)
	return dataplane
}

func eventually[T any](t failer, want T, got func() T) {
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(2 * time.Millisecond) {
		diff := cmp.Diff(want, got(), protocmp.Transform())
		if diff == "" {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("(-want +got):\n%.2000s", diff)
		}
	}
}

func generations(dataplane *agenttest.Dataplane) func() map[string]int64 {
	return func() map[string]int64 {
		held := map[string]int64{}
		for key := range dataplane.Services() {
			held[key] = -1
		}
		for key, policy := range dataplane.Policies() {
			held[key] *= -policy.GetGeneration() // zero without its Service
		}
		return held
	}
}

func TestASidecarConvergesThroughEditsRelabellingAndReconnects(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		w, published := newWorld(t, dir), map[string]source{}
		dataplane := w.connect(t, "pod", agenttest.New())
		keys, teams := rapid.SampledFrom([]string{"a", "b", "c", "d"}), rapid.SampledFrom([]string{"a", "b"})
		check := func(t *rapid.T) {
			want := map[string]int64{}
			for key, s := range published {
				if s.team == w.team {
					want[key] = s.policy.GetGeneration()
				}
			}
			eventually(t, want, generations(dataplane))
		}
		t.Repeat(map[string]func(*rapid.T){
			"publish": func(t *rapid.T) {
				key := keys.Draw(t, "key")
				published[key] = newSource(key, teams.Draw(t, "team"), rapid.Int64Range(1, 3).Draw(t, "generation"), rapid.IntRange(0, 20).Draw(t, "KiB")<<10)
				must(t, w.Publish(key, published[key]))
			},
			"withdraw": func(t *rapid.T) {
				key := keys.Draw(t, "key")
				delete(published, key)
				must(t, w.Publish(key, nil))
			},
			"relabel": func(t *rapid.T) {
				team := teams.Draw(t, "team")
				w.mu.Lock()
				w.team = team
				w.mu.Unlock()
				w.PodChanged("pod")
			},
			"check": check,
		})
		w.relay.Reset()
		published["late"] = newSource("late", w.team, 1, 0)
		delete(published, "a")
		must(t, errors.Join(w.Publish("a", nil), w.Publish("late", published["late"])))
		check(t)
	})
}

func TestConfigPastTheMessageLimitArrivesAsOneUpdate(t *testing.T) {
	w := newWorld(t, t.TempDir())
	for _, key := range []string{"a", "b", "c"} {
		must(t, w.Publish(key, newSource(key, "a", 1, wire.MaxEntry-100)))
	}
	dataplane := w.connect(t, "pod", agenttest.New())
	if updates := dataplane.Updates(); len(updates) != 1 || len(updates[0].GetPolicies()) != 3 || !updates[0].GetReplace() {
		t.Errorf("got %d updates", len(updates))
	}
}

func TestAStuckSidecarHoldsUpNobodyAndThenSkipsAhead(t *testing.T) {
	w := newWorld(t, t.TempDir())
	stuck, applied := agenttest.New(), make(chan int64)
	stuck.OnApply = func(update *wire.Update) {
		for _, policy := range update.GetPolicies() {
			applied <- policy.GetGeneration()
			<-applied
		}
	}
	w.connect(t, "stuck", stuck)
	quick := w.connect(t, "quick", agenttest.New())
	must(t, w.Publish("a", newSource("a", "a", 1, 0)))
	<-applied
	for generation := range int64(1000) {
		must(t, w.Publish("a", newSource("a", "a", generation+2, 10<<10)))
	}
	eventually(t, map[string]int64{"a": 1001}, generations(quick))
	eventually(t, &hub.Identity{Name: "stuck", UID: "stuck"}, func() *hub.Identity { return w.Observe("a").Pending })

	applied <- 0
	if next := <-applied; next != 1001 {
		t.Errorf("after generation 1 came %d", next)
	}
	applied <- 0
	eventually(t, nil, func() *hub.Identity { return w.Observe("a").Pending })
}

func TestTheLatestTokenIsUsed(t *testing.T) {
	w := newWorld(t, t.TempDir())
	w.connect(t, "first", agenttest.New())
	must(t, os.WriteFile(filepath.Join(w.dir, "first"), []byte("rotated"), 0o600))
	w.relay.Reset()
	eventually(t, true, func() bool {
		connected, _ := w.Sidecar("rotated")
		return connected
	})
}
