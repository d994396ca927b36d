package controller

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/controller/resolve"
	"github.com/fusebox-dev/fusebox/internal/hub"
)

const (
	writeGap = time.Second
	// A failure rate alone is written when it has moved rateStep points, and rateGap after the last write.
	rateStep = 5
	rateGap  = 10 * time.Second
	// ackGrace lets sidecars acknowledge an edit before Pending is written, and would hold back Ready for a writeGap.
	ackGrace = 500 * time.Millisecond
	ackPoll  = 20 * time.Millisecond
	// Traffic counts as low after lowAfter, but only after lowAgainAfter once it has been enough, so that traffic
	// near the minimum does not keep flipping it.
	lowAfter      = time.Minute
	lowAgainAfter = 10 * time.Minute
)

// pacer decides when one policy's status is written. It lasts for one tenure, and does no I/O.
type pacer struct {
	uid    types.UID
	tenure *tenure
	// holdUntil is when a new leader stops waiting for sidecars to return.
	holdUntil    time.Time
	lastWrite    time.Time
	pendingSince time.Time
	// lowFrom is when traffic will count as low, unless a caller reaches minimumCalls first.
	lowFrom time.Time
}

// plan is what to do about a status.
type plan struct {
	// write is nil if the stored status stands.
	write *v1alpha1.PolicyStatus
	// next is when time alone could change that. It is zero for never.
	next time.Time
}

func (p *plan) revisit(at time.Time) {
	if p.next.IsZero() || at.Before(p.next) {
		p.next = at
	}
}

func (p *pacer) plan(old v1alpha1.PolicyStatus, verdict *resolve.Verdict, known observation, now time.Time) plan {
	var out plan
	status, seen := summarize(old, verdict, known, now), known.Observation
	if len(known.unheard) > 0 {
		out.revisit(now.Add(unheardPoll))
	}
	if end, timed := overrideEnd(verdict); timed && end.After(now) {
		out.revisit(end)
	}
	if status.LowTraffic = p.isLow(old, status, verdict, seen, now); p.lowFrom.After(now) {
		out.revisit(p.lowFrom)
	}
	if now.Before(p.holdUntil) && verdict.Refused == nil {
		if stillMissing(old, status, seen) {
			keepReported(&status, old)
			out.revisit(p.holdUntil)
		} else {
			p.holdUntil = time.Time{}
		}
	}
	if p.awaitsAcks(seen, now) && status.State == old.State {
		out.revisit(now.Add(ackPoll))
		return out
	}
	if seen.Pending != nil {
		out.revisit(now.Add(writeGap))
	}
	shrink(&status)
	switch due := p.lastWrite.Add(rateGap); {
	case differsBeyondRate(old, status):
		out.write = &status
	case math.Abs(percent(old.FailureRate)-percent(status.FailureRate)) < rateStep:
	case now.Before(due):
		out.revisit(due)
	default:
		out.write = &status
	}
	return out
}

func (p *pacer) awaitsAcks(seen hub.Observation, now time.Time) bool {
	switch {
	case seen.Pending == nil:
		p.pendingSince = time.Time{}
		return false
	case p.pendingSince.IsZero():
		p.pendingSince = now
	}
	return now.Sub(p.pendingSince) < ackGrace
}

func (p *pacer) isLow(old, status v1alpha1.PolicyStatus, verdict *resolve.Verdict, seen hub.Observation, now time.Time) bool {
	switch {
	case len(seen.Callers) == 0:
		p.lowFrom = time.Time{}
		return false
	case status.State != v1alpha1.StateClosed || reachesMinimum(verdict.Spec, seen.Callers):
		p.lowFrom = now.Add(lowAgainAfter)
	case p.lowFrom.IsZero() && old.LowTraffic:
		p.lowFrom = now
	case p.lowFrom.IsZero():
		window, _ := verdict.Spec.Window.Duration.Parse() // zero for a window of calls
		p.lowFrom = now.Add(max(window, lowAfter))
	}
	return !now.Before(p.lowFrom)
}

// reachesMinimum tells whether any breaker has the calls that its failure rate needs in order to count.
func reachesMinimum(spec v1alpha1.PolicySpec, callers []hub.Caller) bool {
	minimum := map[string]int32{"": *spec.Thresholds.MinimumCalls}
	for _, route := range spec.Routes {
		minimum[route.Name] = *route.Thresholds.MinimumCalls
	}
	pooled := map[[2]string]int64{} // by namespace and route
	for _, caller := range callers {
		for _, b := range caller.Report.GetBreakers() {
			calls := int64(b.GetWindowCalls())
			if pool := [2]string{caller.Pod.Namespace, b.GetRoute()}; spec.Fleet != nil {
				pooled[pool] += calls
				calls = pooled[pool]
			}
			if calls >= int64(minimum[b.GetRoute()]) {
				return true
			}
		}
	}
	return false
}

// stillMissing tells whether the old leader knew of sidecars that have not reported to this one.
func stillMissing(old, status v1alpha1.PolicyStatus, seen hub.Observation) bool {
	if old.Callers == nil {
		return false
	}
	if status.Callers == nil || status.Callers.Total < old.Callers.Total {
		return true
	}
	return slices.ContainsFunc(old.Breakers, func(b v1alpha1.BreakerStatus) bool { return !hasReported(seen, b.Pod) })
}

// keepReported puts back what the old leader's sidecars said. Worse news stands, though: it cannot be an artefact.
// It keeps the old total, by which stillMissing judges.
func keepReported(status *v1alpha1.PolicyStatus, old v1alpha1.PolicyStatus) {
	if severity(status.State) > severity(old.State) {
		status.Callers.Total = max(status.Callers.Total, old.Callers.Total)
		status.Open = openOfTotal(status.Callers)
		return
	}
	kept := old
	kept.Mode, kept.Override = status.Mode, status.Override
	if meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady).Reason != v1alpha1.ReasonNoSidecars {
		kept.Conditions, kept.ResetAt = status.Conditions, status.ResetAt
	}
	*status = kept
}

func differsBeyondRate(old, status v1alpha1.PolicyStatus) bool {
	status.FailureRate = old.FailureRate
	return !equality.Semantic.DeepEqual(old, status)
}

// percent is 0 for no rate.
func percent(rate string) float64 {
	n, _ := strconv.ParseFloat(strings.TrimSuffix(rate, "%"), 64)
	return n
}
