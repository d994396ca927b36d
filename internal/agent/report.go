package agent

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/fusebox-dev/fusebox/internal/wire"
)

const (
	// busyInterval is how often counts are reported while there are calls.
	busyInterval = 2 * time.Second
	// idleInterval is how often they are reported afterwards, while windows drain and callers age out. It also mends
	// a report that the manager dropped because it did not know the policy yet.
	idleInterval = 15 * time.Second
	// maxReport leaves the rest of a message to Hello's digests.
	maxReport = wire.MaxSidecarMessage / 4
)

// reporter is the one sender on a stream.
type reporter struct {
	stream    wire.Control_SyncClient
	dataplane Dataplane
	last      *wire.Report
	// notBefore keeps reports under the manager's flood limit.
	notBefore time.Time
}

// run sends until the stream ends. It drops a send's error, because the receiving side gets the reason.
func (r *reporter) run(hello *wire.Hello, acks <-chan *wire.Ack) {
	r.last = fit(r.dataplane.Report())
	hello.Report = r.last
	err := r.stream.Send(&wire.SidecarMessage{Kind: &wire.SidecarMessage_Hello{Hello: hello}})
	due := time.NewTimer(idleInterval)
	defer due.Stop()
	if len(r.last.GetPolicies()) == 0 {
		due.Stop()
	}
	// Each signal is heard once between two reports.
	changed, active := r.dataplane.Changed(), r.dataplane.Active()
	for err == nil {
		select {
		case <-r.stream.Context().Done():
			return
		case ack := <-acks:
			err = r.stream.Send(&wire.SidecarMessage{Kind: &wire.SidecarMessage_Ack{Ack: ack}})
		case <-changed:
			changed, active = nil, nil
			due.Reset(time.Until(r.notBefore))
		case <-active:
			active = nil
			due.Reset(busyInterval)
		case <-due.C:
			err = r.report()
			changed, active = r.dataplane.Changed(), r.dataplane.Active()
			if len(r.last.GetPolicies()) > 0 {
				due.Reset(idleInterval)
			}
		}
	}
}

func (r *reporter) report() error {
	// This report covers the signals that came while it was due.
	for _, signal := range []<-chan struct{}{r.dataplane.Changed(), r.dataplane.Active()} {
		select {
		case <-signal:
		default:
		}
	}
	report := fit(r.dataplane.Report())
	r.last = report
	r.notBefore = time.Now().Add(time.Duration(wire.ReportCost(proto.Size(report))) * wire.ReportGap)
	return r.stream.Send(&wire.SidecarMessage{Kind: &wire.SidecarMessage_Report{Report: report}})
}

// fit makes a report that the manager will accept. If some policies must go, those with a tripped breaker stay.
func fit(policies []*wire.PolicyReport) *wire.Report {
	report := &wire.Report{Policies: policies}
	if proto.Size(report) <= maxReport {
		return report
	}
	report = &wire.Report{}
	room := maxReport
	for _, wanted := range []bool{true, false} {
		for _, policy := range policies {
			if size := proto.Size(policy); tripped(policy) == wanted && size <= room {
				room -= size
				report.Policies = append(report.Policies, policy)
			}
		}
	}
	return report
}

func tripped(policy *wire.PolicyReport) bool {
	return slices.ContainsFunc(policy.GetBreakers(), func(b *wire.BreakerReport) bool {
		return b.GetState() != wire.BreakerState_BREAKER_STATE_CLOSED
	})
}
