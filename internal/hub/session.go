package hub

import (
	"context"
	"maps"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/fusebox-dev/fusebox/internal/wire"
)

const (
	// answerTimeout is how long a sidecar may take to say Hello, or to take and acknowledge a delta.
	answerTimeout = 60 * time.Second
	// reportBurst lets through the reports that pile up while the network stalls.
	reportBurst = 200
)

var (
	errNoPod    = status.Error(codes.NotFound, "the token's pod is not known")
	errReplaced = status.Error(codes.Aborted, "this pod has opened another stream")
	errSlow     = status.Error(codes.DeadlineExceeded, "the sidecar did not answer")
	errNoHello  = status.Error(codes.InvalidArgument, "the first message must be Hello")
	errFlood    = status.Error(codes.ResourceExhausted, "too many reports")
)

// session is one stream. Returning from the handler is the one way to end a blocked Send or Recv, so the handler
// only waits, and each direction has a goroutine.
type session struct {
	hub    *Hub
	stream wire.Control_SyncServer
	pod    Identity
	ctx    context.Context
	end    context.CancelCauseFunc
	// overdue ends the session. It runs while the sidecar owes an answer.
	overdue *time.Timer

	woken      chan struct{}
	acks       chan *wire.Ack
	podChanged atomic.Bool
	owesAck    atomic.Bool
	// ordersChanged asks for a heartbeat, which carries the fleets' orders.
	ordersChanged atomic.Bool

	// These belong to the sending goroutine.
	scope     scope
	sent      *snapshot
	heartbeat *wire.Heartbeat
}

func newSession(h *Hub, stream wire.Control_SyncServer, pod Identity) *session {
	ctx, end := context.WithCancelCause(stream.Context())
	return &session{hub: h, stream: stream, pod: pod, ctx: ctx, end: end, woken: make(chan struct{}, 1), acks: make(chan *wire.Ack, 1)}
}

func (s *session) run() error {
	defer s.end(nil)
	var err error
	if s.scope, err = s.lookUp(); err != nil {
		return err
	}
	if err := s.stream.SendHeader(metadata.MD{}); err != nil {
		return err
	}
	s.overdue = time.AfterFunc(answerTimeout, func() { s.end(errSlow) })
	defer s.overdue.Stop()
	go func() { s.end(s.receive()) }()
	<-s.ctx.Done()
	return context.Cause(s.ctx)
}

func (s *session) lookUp() (scope, error) {
	labels, ok := s.hub.cluster.Labels(s.ctx, s.pod)
	if !ok {
		return scope{}, errNoPod
	}
	return scope{namespace: s.pod.Namespace, labels: labels}, nil
}

func (s *session) wake() {
	select {
	case s.woken <- struct{}{}:
	default:
	}
}

func (s *session) receive() error {
	if err := s.greet(); err != nil {
		return err
	}
	defer s.hub.leave(s)
	// Twice the pace that sidecars keep to.
	limiter := rate.NewLimiter(rate.Every(wire.ReportGap/2), reportBurst)
	for {
		message, err := s.stream.Recv()
		if err != nil {
			return err
		}
		switch ack := message.GetAck(); {
		case ack != nil && s.owesAck.Swap(false):
			s.acks <- ack
		case !limiter.AllowN(time.Now(), wire.ReportCost(proto.Size(message))):
			return errFlood
		case message.GetReport() != nil:
			s.hub.record(s, message.GetReport())
		}
	}
}

// greet takes the sidecar's Hello and starts the sending goroutine.
func (s *session) greet() error {
	message, err := s.stream.Recv()
	if err != nil {
		return err
	}
	hello := message.GetHello()
	if hello == nil {
		return errNoHello
	}
	s.hub.join(s, hello)
	s.podChanged.Store(true) // a change before join went unheard
	s.wake()
	s.sent = s.hub.snapshot.Load()
	first := difference(hello.GetHeld(), s.sent.targets, s.scope)
	go func() { s.end(s.send(first)) }()
	return nil
}

func (s *session) send(first *wire.Delta) error {
	beat := time.NewTicker(wire.HeartbeatInterval)
	defer beat.Stop()
	err := s.sendHeartbeat()
	if err == nil {
		err = s.sendDelta(first)
	}
	// Nothing wakes a session that waits for an Ack: the changes of that time go into one delta.
	var woken <-chan struct{}
	for err == nil {
		select {
		case <-s.ctx.Done():
			return nil
		case <-beat.C:
			err = s.sendHeartbeat()
		case ack := <-s.acks:
			s.overdue.Stop()
			s.hub.acknowledged(s, ack)
			woken = s.woken
		case <-woken:
			var sent bool
			if sent, err = s.catchUp(); sent {
				woken = nil
				beat.Reset(wire.HeartbeatInterval)
			}
		}
	}
	return err
}

// catchUp sends what has changed, and tells whether that took a delta.
func (s *session) catchUp() (bool, error) {
	if s.heartbeat != s.hub.heartbeat.Load() || s.ordersChanged.Load() {
		if err := s.sendHeartbeat(); err != nil {
			return false, err
		}
	}
	delta, err := s.advance()
	if err != nil {
		return false, err
	}
	if len(delta.GetAdded())+len(delta.GetDropped()) == 0 {
		s.hub.acknowledged(s, nil)
		return false, nil
	}
	return true, s.sendDelta(delta)
}

// advance moves the session to the latest snapshot and labels, and returns the delta that does so for the sidecar.
func (s *session) advance() (*wire.Delta, error) {
	before, was := s.sent.targets, s.scope
	if s.podChanged.Swap(false) {
		var err error
		if s.scope, err = s.lookUp(); err != nil {
			return nil, err
		}
	}
	s.sent = s.hub.snapshot.Load()
	after := s.sent.targets
	if maps.Equal(was.labels, s.scope.labels) {
		before, after = differing(before, after)
	} else {
		s.hub.relabel(s)
	}
	return difference(digests(before, was), after, s.scope), nil
}

func (s *session) sendDelta(delta *wire.Delta) error {
	s.overdue.Reset(answerTimeout)
	s.owesAck.Store(true)
	for _, part := range split(delta) {
		if err := s.stream.Send(&wire.ManagerMessage{Kind: &wire.ManagerMessage_Delta{Delta: part}}); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) sendHeartbeat() error {
	s.heartbeat = s.hub.heartbeat.Load()
	s.ordersChanged.Store(false)
	return s.stream.Send(&wire.ManagerMessage{Kind: &wire.ManagerMessage_Heartbeat{Heartbeat: s.hub.withOrders(s.heartbeat, s.pod)}})
}
