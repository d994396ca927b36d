// Package loop runs all of the sidecar's connections on one goroutine, driven by epoll or kqueue.
//
// A goroutine for each direction would cost two empty reads for each request, two stacks for each idle connection
// and a lock around every breaker. Here a connection is a Handler that is pumped whenever one of its sockets may
// make progress. Apart from Post, Do and Stop, everything in this package belongs to the loop's goroutine.
package loop

import (
	"fmt"
	"log/slog"
	"runtime"
	"runtime/debug"
	"sync"
	"time"

	"github.com/fusebox-dev/fusebox/internal/clock"
)

const (
	// readsPerTurn keeps one bulk transfer from holding up the other connections.
	readsPerTurn = 8
	// yieldEvery stays under the 10 ms after which the Go runtime preempts a goroutine, and then polls it every 20 µs.
	yieldEvery = 8 * time.Millisecond
)

// Handler is the logic of one connection.
type Handler interface {
	// Pump does all that can be done without waiting.
	Pump()
	// Abort releases everything, after Pump has panicked.
	Abort()
}

// Task schedules a Handler. The sockets of one connection share one.
type Task struct {
	Handler Handler
	queued  bool
}

// Loop is the event loop.
type Loop struct {
	Clock clock.Clock

	poller  *poller
	splicer splicer
	origin  time.Time
	sockets []*Socket // by descriptor
	open    int

	ready, running []*Task
	current        *Task
	reads          int       // left in the current turn
	filled         []*Socket // read into during the current turn
	buffers        pool

	mu      sync.Mutex
	posted  []func()
	stopped bool
}

// New returns a loop that is not yet running.
func New() (*Loop, error) {
	p, err := newPoller()
	if err != nil {
		return nil, fmt.Errorf("starting the event loop: %w", err)
	}
	pipe, err := newSplicer()
	if err != nil {
		p.close()
		return nil, fmt.Errorf("starting the event loop: %w", err)
	}
	return &Loop{Clock: clock.Clock{Wall: time.Now}, poller: p, splicer: pipe, origin: time.Now()}, nil
}

// Run serves until Stop, then closes every socket.
func (l *Loop) Run() {
	var yieldAt time.Duration
	for {
		yielded := l.poller.wait(l.Clock.Now(), l.patience())
		if l.Clock.Set(time.Since(l.origin)); yielded {
			yieldAt = l.Clock.Now() + yieldEvery
		}
		if l.poller.dispatch(l.notify) && !l.runPosted() {
			break
		}
		// Sockets go before timers: after a pause, an answer that is already here must not time out.
		l.runTasks()
		for l.Clock.Next() <= l.Clock.Now() {
			l.protect(func() { l.Clock.FireNext() })
		}
		if now := l.Clock.Now(); now >= yieldAt {
			yieldAt = now + yieldEvery
			runtime.Gosched()
		}
	}
	for _, s := range l.sockets {
		if s != nil {
			s.Discard()
		}
	}
	l.poller.close()
	l.splicer.close()
}

// Post runs f on the loop soon. It reports false, and does nothing, if the loop has stopped.
func (l *Loop) Post(f func()) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stopped {
		return false
	}
	l.posted = append(l.posted, f)
	l.poller.wake()
	return true
}

// Do runs f on the loop and waits for it.
func (l *Loop) Do(f func()) {
	done := make(chan struct{})
	if l.Post(func() { defer close(done); f() }) {
		<-done
	}
}

// Stop makes Run return.
func (l *Loop) Stop() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.stopped {
		l.stopped = true
		l.poller.wake()
	}
}

// Sockets returns how many sockets are open, listeners included.
func (l *Loop) Sockets() int { return l.open }

// Wake has the task pumped soon. It does nothing from within that task's own Pump, which runs until it is stuck.
func (l *Loop) Wake(t *Task) {
	if t != l.current {
		l.schedule(t)
	}
}

func (l *Loop) schedule(t *Task) {
	if !t.queued {
		t.queued = true
		l.ready = append(l.ready, t)
	}
}

// patience is how long to wait for events; negative means for ever.
func (l *Loop) patience() time.Duration {
	switch next := l.Clock.Next(); {
	case len(l.ready) > 0:
		return 0
	case next == clock.Never:
		return -1
	default:
		return min(max(0, next-l.Clock.Now()), time.Hour)
	}
}

type events uint8

const (
	canRead events = 1 << iota
	canWrite
	peerClosed
	failed
)

// notify only takes note. Handlers run once the whole batch is in, so that none acts on a stale view of its other sockets.
func (l *Loop) notify(fd int, e events) {
	if s := l.sockets[fd]; s != nil {
		s.events |= e
		if (len(s.out) > 0 || s.shutting) && e&(canWrite|failed) != 0 {
			s.Flush()
			s.shutIfFlushed()
		}
		if s.fd >= 0 {
			l.schedule(s.task)
		}
	}
}

func (l *Loop) runPosted() (goOn bool) {
	l.mu.Lock()
	posted, stopped := l.posted, l.stopped
	l.posted = nil
	l.mu.Unlock()
	for _, f := range posted {
		l.protect(f)
	}
	return !stopped
}

func (l *Loop) runTasks() {
	l.ready, l.running = l.running[:0], l.ready
	for i, t := range l.running {
		l.running[i], t.queued = nil, false
		l.current, l.reads = t, readsPerTurn
		if !l.protect(t.Handler.Pump) {
			l.protect(t.Handler.Abort)
		}
		for j, s := range l.filled {
			s.shrink()
			l.filled[j] = nil
		}
		l.current, l.filled = nil, l.filled[:0]
	}
}

// protect keeps a fault on one connection from ending the process, which would refuse all of the pod's traffic.
func (l *Loop) protect(f func()) (ok bool) {
	defer func() {
		if !ok {
			slog.Error("recovered from a panic", "panic", recover(), "stack", string(debug.Stack()))
		}
	}()
	f()
	return true
}
