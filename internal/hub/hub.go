// Package hub is the manager's end of the stream: it admits sidecars, pushes their config and gathers their reports.
//
// Config is an immutable snapshot that all sidecars share. Each session remembers the snapshot that it last sent
// and sends the difference, so a sidecar costs little memory and a slow one holds up nobody.
package hub

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fusebox-dev/fusebox/internal/wire"
)

// pushCost, times the number of sidecars, is the least time between two pushes: a second for 5,000. So however
// fast endpoints churn, the manager has time left for heartbeats and for sidecars that connect.
const pushCost = 200 * time.Microsecond

// Identity is the pod that a token was issued to.
type Identity struct {
	Namespace, Name, UID string
}

// Cluster answers the hub's questions about sidecars.
type Cluster interface {
	// Authenticate returns the pod that holds token. Its error is a gRPC status.
	Authenticate(ctx context.Context, token string) (Identity, error)
	// Labels returns a pod's labels, or false if there is no such pod.
	Labels(ctx context.Context, pod Identity) (map[string]string, bool)
}

// Observer hears of changes in what sidecars report. Its methods do not block or call the hub.
type Observer interface {
	// Reported is urgent when more than counts has changed.
	Reported(policy string, urgent bool)
	// SidecarChanged is called when a sidecar comes, goes, or gets other labels.
	SidecarChanged(pod Identity)
}

// Hub serves the sidecars of one replica.
type Hub struct {
	wire.UnimplementedControlServer
	cluster  Cluster
	observer Observer
	linger   time.Duration
	refusals *refusals

	// Sessions read these two without the lock.
	snapshot  atomic.Pointer[snapshot]
	heartbeat atomic.Pointer[wire.Heartbeat]

	mu sync.Mutex
	// sidecars holds the connected and the lingering, by pod UID.
	sidecars map[string]*sidecar
	policies map[string]*policyState
	pushDue  bool
	nextPush time.Time
	// fleets is nil on a follower.
	fleets *fleets
}

// New returns a hub with no config. Publish all of it before calling Serve.
// A vanished sidecar's report is kept for linger.
func New(cluster Cluster, observer Observer, linger time.Duration) *Hub {
	h := &Hub{
		cluster:  cluster,
		observer: observer,
		linger:   linger,
		refusals: newRefusals(),
		sidecars: map[string]*sidecar{},
		policies: map[string]*policyState{},
	}
	h.snapshot.Store(&snapshot{})
	h.heartbeat.Store(&wire.Heartbeat{})
	return h
}

// Publish sets the config of one Service; nil withdraws it. A policy belongs to one Service at a time, so when
// it moves, publish the Service that it leaves first.
func (h *Hub) Publish(service string, source Source) error {
	next, err := newTarget(service, source)
	if err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	current, previous := h.snapshot.Load().with(service, next)
	if previous == nil && next == nil {
		return nil
	}
	h.indexPolicies(previous, next, current.version)
	h.snapshot.Store(current)
	h.push()
	return nil
}

// push has sessions send the latest snapshot: at once, unless the last push was recent.
func (h *Hub) push() {
	if h.pushDue {
		return
	}
	h.pushDue = true
	time.AfterFunc(time.Until(h.nextPush), func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.pushDue, h.nextPush = false, time.Now().Add(time.Duration(len(h.sidecars))*pushCost)
		h.wakeAll()
	})
}

func (h *Hub) indexPolicies(previous, next *target, version uint64) {
	if next != nil {
		for key, policy := range next.policies {
			state := h.policies[key]
			if state == nil || state.uid != policy.uid {
				state = &policyState{uid: policy.uid, reports: map[*sidecar]*wire.PolicyReport{}}
				h.policies[key] = state
			}
			if digest := policy.entry.GetDigest(); state.digest != digest {
				state.digest, state.since = digest, version
			}
			state.target = next
		}
	}
	if previous != nil {
		for key := range previous.policies {
			if state := h.policies[key]; state != nil && state.target == previous {
				delete(h.policies, key)
			}
		}
	}
}

// Announce tells sidecars the leader's address (empty if it is this replica, or unknown), and whether this
// replica has lost the API server.
func (h *Hub) Announce(leader string, stale bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if last := h.heartbeat.Load(); last.GetLeader() != leader || last.GetStale() != stale {
		h.heartbeat.Store(&wire.Heartbeat{Leader: leader, Stale: stale})
		h.wakeAll()
	}
}

// PodChanged makes the pod's session, if it has one, look again at its labels and at whether it still exists.
func (h *Hub) PodChanged(uid string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if s := h.sidecars[uid]; s != nil && s.session != nil {
		s.session.podChanged.Store(true)
		s.session.wake()
	}
}

// ForgetVanished drops the reports of sidecars that have left. A new leader calls it, because those that left it
// for the old leader have moved on since.
func (h *Hub) ForgetVanished() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, s := range h.sidecars {
		if s.session == nil {
			h.forget(s)
		}
	}
}

func (h *Hub) wakeAll() {
	for _, s := range h.sidecars {
		if s.session != nil {
			s.session.wake()
		}
	}
}
