package app

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// patience is a call's default timeout.
	patience = 20 * time.Second
	// maxKept bounds a Tally's lists.
	maxKept = 1000
)

// Load is a series of calls.
type Load struct {
	// Protocol defaults to HTTP.
	Protocol Protocol
	Address  string
	// Method defaults to POST, which net/http never sends twice, so that no lost call is hidden.
	Method, Path string
	// Padding is added to each call's body, in bytes.
	Padding int
	// Proxy is the address of an HTTP proxy. Without one, HTTP and gRPC calls follow the environment.
	Proxy string
	// Reconnect gives each HTTP call a new connection.
	Reconnect bool
	Timeout   time.Duration

	// Calls is the total. Zero is until the load is stopped.
	Calls int
	// Workers, one by default, start Stagger apart and Pause after each call.
	Workers        int
	Stagger, Pause time.Duration
}

// Outcome is what a caller saw: one of the constants, or else an HTTP status or a gRPC code. If the answer has
// Fusebox-Reason and Fusebox-Fallback headers their values follow, as in "503 open".
type Outcome string

// The outcomes that all protocols share.
const (
	OK      Outcome = "ok"
	GaveUp  Outcome = "gave up"
	Broken  Outcome = "broken"
	Garbled Outcome = "garbled"
)

// Outcomes counts calls.
type Outcomes map[Outcome]int

// Total is the number of calls.
func (o Outcomes) Total() (total int) {
	for _, n := range o {
		total += n
	}
	return total
}

// Streak is a run of calls with one outcome. Its times count from the start of the load.
type Streak struct {
	Outcome     Outcome
	Calls       int
	First, Last time.Duration
}

// Tally is what a load has seen.
type Tally struct {
	Outcomes Outcomes
	// Backends counts the good answers by who gave them.
	Backends map[string]int
	// Dials counts connections, but not those that gRPC makes without a Proxy.
	Dials int
	// These hold the first 1,000 of their kind. Errors has no repeats.
	Streaks   []Streak
	Errors    []string
	Latencies []time.Duration `json:"-"`
}

// Run is a load in progress.
type Run struct {
	client  *client
	began   time.Time
	stop    context.CancelFunc
	workers sync.WaitGroup
	calls   atomic.Int64

	mu    sync.Mutex
	tally Tally
}

// Start begins the calls.
func (l Load) Start() (*Run, error) {
	l.Workers = max(l.Workers, 1)
	c, err := newClient(l)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	r := &Run{client: c, began: time.Now(), stop: stop, tally: Tally{Outcomes: Outcomes{}, Backends: map[string]int{}}}
	for i := range l.Workers {
		r.workers.Go(func() { r.work(ctx, time.Duration(i)*l.Stagger) })
	}
	return r, nil
}

// Do makes the calls, or those that start before ctx ends.
func (l Load) Do(ctx context.Context) (Tally, error) {
	r, err := l.Start()
	if err != nil {
		return Tally{}, err
	}
	defer context.AfterFunc(ctx, r.stop)()
	r.workers.Wait()
	return r.Stop(), nil
}

// Stop waits for the calls in flight and closes the connections.
func (r *Run) Stop() Tally {
	r.stop()
	r.workers.Wait()
	r.client.close()
	return r.Tally()
}

// Tally returns the calls that have ended so far.
func (r *Run) Tally() Tally {
	r.mu.Lock()
	defer r.mu.Unlock()
	t := r.tally
	t.Outcomes, t.Backends, t.Streaks = maps.Clone(t.Outcomes), maps.Clone(t.Backends), slices.Clone(t.Streaks)
	t.Dials = int(r.client.dials.Load())
	return t
}

func (r *Run) work(ctx context.Context, pause time.Duration) {
	for load := r.client.load; Sleep(ctx, pause) == nil; pause = load.Pause {
		n := r.calls.Add(1)
		if load.Calls > 0 && n > int64(load.Calls) {
			r.stop()
			return
		}
		began := time.Now()
		a := r.client.call(n)
		r.record(a, time.Since(began))
		if n == int64(load.Calls) {
			r.stop()
		}
	}
}

func (r *Run) record(a answer, latency time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	t, now := &r.tally, time.Since(r.began)
	t.Outcomes[a.outcome]++
	if name, _, _ := strings.Cut(a.body, "\n"); strings.HasPrefix(string(a.outcome), string(OK)) {
		t.Backends[name]++
	}
	if last := len(t.Streaks) - 1; last >= 0 && t.Streaks[last].Outcome == a.outcome {
		t.Streaks[last].Calls++
		t.Streaks[last].Last = now
	} else {
		t.Streaks = keep(t.Streaks, Streak{Outcome: a.outcome, Calls: 1, First: now, Last: now})
	}
	if a.err != nil && !slices.Contains(t.Errors, a.err.Error()) {
		t.Errors = keep(t.Errors, a.err.Error())
	}
	t.Latencies = keep(t.Latencies, latency)
}

func keep[T any](list []T, item T) []T {
	if len(list) == maxKept {
		return list
	}
	return append(list, item)
}

// Sleep waits for d, or returns the error of a ctx that ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return context.Cause(ctx)
}
