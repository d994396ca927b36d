package hub

import (
	"slices"
	"time"

	"github.com/fusebox-dev/fusebox/internal/wire"
)

// sidecar is what the hub knows of one pod. It outlasts a stream by Hub.linger. Hub.mu guards it.
type sidecar struct {
	pod   Identity
	scope scope
	// session is nil while the sidecar lingers, and expiry then runs.
	session   *session
	expiry    *time.Timer
	capturing bool
	// configured is false until its first delta is in force. acked is then the snapshot that it runs.
	configured bool
	acked      uint64
	tooNew     []uint64
	// reported lists the policies in its last report.
	reported []string
	// calls is the last total that it gave for each policy, also for those that have since left its report.
	calls map[string]uint64
}

// Sidecar tells whether a pod's sidecar is connected, and whether calls reach it.
func (h *Hub) Sidecar(uid string) (connected, capturing bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	s := h.sidecars[uid]
	return s != nil && s.session != nil, s != nil && s.capturing
}

func (h *Hub) join(from *session, hello *wire.Hello) {
	h.mu.Lock()
	defer h.mu.Unlock()
	s, known := h.sidecars[from.pod.UID]
	switch {
	case !known:
		s = &sidecar{pod: from.pod, calls: map[string]uint64{}}
		h.sidecars[from.pod.UID] = s
	case s.session != nil:
		s.session.end(errReplaced)
	default:
		s.expiry.Stop()
	}
	s.session, s.scope = from, from.scope
	s.capturing = hello.GetCapturing() || hello.GetCapture() == wire.CaptureMode_CAPTURE_MODE_PROXY_ENV
	// The calls in a newcomer's first report were made before this replica counted.
	h.replaceReports(s, hello.GetReport(), known)
	h.observer.SidecarChanged(s.pod)
}

// withSidecar runs f under the lock, unless the session has been replaced.
func (h *Hub) withSidecar(from *session, f func(*sidecar)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if s := h.sidecars[from.pod.UID]; s != nil && s.session == from {
		f(s)
	}
}

func (h *Hub) record(from *session, report *wire.Report) {
	h.withSidecar(from, func(s *sidecar) { h.replaceReports(s, report, true) })
}

// acknowledged notes that the sidecar runs the snapshot last sent. ack is nil if that took no delta.
func (h *Hub) acknowledged(from *session, ack *wire.Ack) {
	slices.Sort(ack.GetTooNew())
	h.withSidecar(from, func(s *sidecar) {
		s.acked = from.sent.version
		if ack == nil {
			return
		}
		if !s.configured || !slices.Equal(s.tooNew, ack.GetTooNew()) {
			s.configured, s.tooNew = true, ack.GetTooNew()
			h.observer.SidecarChanged(s.pod)
		}
	})
}

func (h *Hub) relabel(from *session) {
	h.withSidecar(from, func(s *sidecar) {
		s.scope = from.scope
		h.observer.SidecarChanged(s.pod)
	})
}

func (h *Hub) leave(from *session) {
	h.withSidecar(from, func(s *sidecar) {
		s.session = nil
		h.fleets.leave(s.pod)
		var expiry *time.Timer
		expiry = time.AfterFunc(h.linger, func() {
			h.mu.Lock()
			defer h.mu.Unlock()
			if h.sidecars[s.pod.UID] == s && s.session == nil && s.expiry == expiry {
				h.forget(s)
			}
		})
		s.expiry = expiry
		h.observer.SidecarChanged(s.pod)
	})
}

func (h *Hub) forget(s *sidecar) {
	s.expiry.Stop()
	h.replaceReports(s, nil, false)
	delete(h.sidecars, s.pod.UID)
	h.observer.SidecarChanged(s.pod)
}
