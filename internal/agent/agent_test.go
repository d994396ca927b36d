package agent

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/fusebox-dev/fusebox/internal/agent/agenttest"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

func equal[T any](t *testing.T, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func policyEntry(digest uint64, policy *wire.Policy) *wire.Entry {
	encoded, _ := proto.Marshal(policy)
	return &wire.Entry{Digest: digest, Content: &wire.Entry_Policy{Policy: encoded}}
}

func TestConfigFromANewerManagerIsAppliedAndOwnedUpTo(t *testing.T) {
	future := &wire.Breaker{Probes: 3}
	future.ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 999, protowire.VarintType), 1))
	service, _ := proto.Marshal(&wire.Service{Key: "s", Ports: []*wire.Port{{Protocol: 99}}})
	for name, test := range map[string]struct {
		entry   *wire.Entry
		applied int
	}{
		"a nested field": {policyEntry(2, &wire.Policy{Key: "p", Routes: []*wire.Route{{Rules: &wire.Rules{Breaker: future}}}}), 2},
		"an override":    {policyEntry(2, &wire.Policy{Key: "p", Override: &wire.Override{State: 99}}), 2},
		"a protocol":     {&wire.Entry{Digest: 2, Content: &wire.Entry_Service{Service: service}}, 2},
		"a kind":         {&wire.Entry{Digest: 2}, 1},
		"garbage":        {&wire.Entry{Digest: 2, Content: &wire.Entry_Policy{Policy: []byte{0xff}}}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			c := newConfig()
			update, err := c.merge([]*wire.Delta{{Added: []*wire.Entry{test.entry, policyEntry(1, &wire.Policy{Key: "known"})}}})
			equal(t, name == "garbage", err != nil)
			equal(t, test.applied, len(update.GetPolicies())+len(update.GetServices()))
			equal(t, []uint64{2}, c.ack().GetTooNew())
			equal(t, 2, len(c.digests()))
			_, _ = c.merge([]*wire.Delta{{Dropped: []uint64{2}}})
			equal(t, nil, c.ack().GetTooNew())
		})
	}
}

func TestOnlyOpenOverridesInForceAreLifted(t *testing.T) {
	forced := func(key string, state wire.Override_State, until int64) *wire.Policy {
		return &wire.Policy{Key: key, Override: &wire.Override{State: state, Until: until}}
	}
	c := newConfig()
	_, _ = c.merge([]*wire.Delta{{Added: []*wire.Entry{
		policyEntry(1, forced("far", wire.Override_STATE_OPEN, 9000)),
		policyEntry(2, forced("past", wire.Override_STATE_OPEN, 10)),
		policyEntry(3, forced("bypassed", wire.Override_STATE_BYPASS, 0)),
	}}})
	equal(t, &wire.Update{Policies: []*wire.Policy{forced("far", wire.Override_STATE_OPEN, 50)}}, c.liftOverrides(time.UnixMilli(50)))
	_, _ = c.merge([]*wire.Delta{{Dropped: []uint64{2}}})
	equal(t, &wire.Update{Policies: []*wire.Policy{forced("far", wire.Override_STATE_OPEN, 9000)}}, c.restoreOverrides())
	equal(t, nil, c.restoreOverrides())
}

// tape is a stream that notes when each report was sent.
type tape struct {
	wire.Control_SyncClient
	ctx   context.Context
	began time.Time
	sent  []time.Duration
}

func (s *tape) Context() context.Context { return s.ctx }

func (s *tape) Send(message *wire.SidecarMessage) error {
	if message.GetReport() != nil {
		s.sent = append(s.sent, time.Since(s.began))
	}
	return nil
}

func TestWhenReportsAreSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stream, dataplane := &tape{ctx: t.Context(), began: time.Now()}, agenttest.New()
		go (&reporter{stream: stream, dataplane: dataplane}).run(&wire.Hello{}, nil)
		var calls uint32
		after := func(pause time.Duration, signal func(...*wire.PolicyReport)) {
			time.Sleep(pause)
			calls++
			signal(agenttest.NewReport("p", "", 0, 0, calls))
			synctest.Wait()
		}
		after(time.Minute, dataplane.Change)         // at once
		after(10*time.Millisecond, dataplane.Change) // both of these when the gap has passed
		after(10*time.Millisecond, dataplane.Change)
		after(980*time.Millisecond, dataplane.Count) // both of these two seconds after the first
		after(time.Second, dataplane.Count)
		after(20*time.Second, dataplane.Count) // an idle report has come before; this one is overtaken by the change
		time.Sleep(time.Second)
		dataplane.Change() // with nothing to tell, no more follow
		time.Sleep(time.Hour)
		synctest.Wait()
		equal(t, "[1m0s 1m0.1s 1m3s 1m18s 1m23s]", fmt.Sprint(stream.sent))
	})
}

func TestAnOversizedReportKeepsItsTrippedBreakers(t *testing.T) {
	var policies []*wire.PolicyReport
	for i := range 2000 {
		policies = append(policies, agenttest.NewReport(fmt.Sprint(strings.Repeat("k", 300), i), "", 0, 0, 1))
	}
	last := agenttest.NewReport("last", "", wire.BreakerState_BREAKER_STATE_OPEN, 1, 1)
	report := fit(append(policies, last))
	equal(t, last, report.GetPolicies()[0])
	if size := proto.Size(report); size < maxReport/2 || size > wire.MaxSidecarMessage/2 {
		t.Errorf("the report has %d bytes", size)
	}
}
