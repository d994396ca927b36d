package controller

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/controller/resolve"
	"github.com/fusebox-dev/fusebox/internal/hub"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

// maxStatus is in bytes of JSON.
const maxStatus = 16<<10 - 256

// summarize returns the status that is true now. It leaves LowTraffic, which depends on history, to the caller.
func summarize(old v1alpha1.PolicyStatus, verdict *resolve.Verdict, seen observation, now time.Time) v1alpha1.PolicyStatus {
	status := v1alpha1.PolicyStatus{
		State:      v1alpha1.StateUnknown,
		Mode:       verdict.Spec.Mode,
		ResetAt:    verdict.ResetAt,
		Conditions: slices.Clone(old.Conditions),
	}
	if seen.Pending != nil {
		status.ResetAt = old.ResetAt
	}
	setCondition(&status, v1alpha1.ConditionAccepted, verdict, verdict.Refused, now)
	setCondition(&status, v1alpha1.ConditionReady, verdict, unready(verdict, seen.Observation), now)
	if end, timed := overrideEnd(verdict); verdict.Refused == nil && (!timed || end.After(now)) {
		status.Override = verdict.Spec.Override
	}
	if verdict.Refused == nil && seen.InScope {
		describeCallers(&status, seen.Callers)
		status.Fleets = trippedFleets(seen.Fleets)
	}
	if verdict.Refused == nil {
		listUnheard(&status, seen.unheard)
	}
	status.Since = old.Since
	if status.State != old.State {
		status.Since = instant(now.UnixMilli())
	}
	return status
}

func overrideEnd(verdict *resolve.Verdict) (end time.Time, timed bool) {
	if verdict.Spec.Override == nil {
		return time.Time{}, false
	}
	end, err := verdict.Spec.Override.Until.Parse()
	return end, err == nil
}

// unready's messages hold no count of sidecars, so that pods which come and go cause no write.
func unready(verdict *resolve.Verdict, seen hub.Observation) *resolve.Problem {
	switch {
	case verdict.Refused != nil:
		return &resolve.Problem{Reason: v1alpha1.ReasonNotAccepted, Message: verdict.Refused.Message}
	case seen.Pending != nil:
		return &resolve.Problem{Reason: v1alpha1.ReasonPending, Message: fmt.Sprintf("The sidecar of %s has not applied this version yet.", podKey(*seen.Pending))}
	case seen.TooOld != nil:
		return &resolve.Problem{Reason: v1alpha1.ReasonSidecarTooOld, Message: fmt.Sprintf(
			"The sidecar of %s ignores a setting that it does not know. Recreate the pod to update it.", podKey(*seen.TooOld))}
	case verdict.Degraded != nil:
		return verdict.Degraded
	case !seen.InScope:
		return &resolve.Problem{Reason: v1alpha1.ReasonNoSidecars, Message: fmt.Sprintf(
			"No sidecar that the policy applies to is connected. Label the callers' namespace %s=%s and recreate their pods.", v1alpha1.LabelInject, v1alpha1.InjectEnabled)}
	default:
		return nil
	}
}

var conditionMet = map[string]resolve.Problem{
	v1alpha1.ConditionAccepted: {Reason: v1alpha1.ReasonAccepted, Message: "The policy can take effect."},
	v1alpha1.ConditionReady:    {Reason: v1alpha1.ReasonReady, Message: "All connected sidecars in scope run this version."},
}

func setCondition(status *v1alpha1.PolicyStatus, kind string, verdict *resolve.Verdict, unmet *resolve.Problem, now time.Time) {
	state, why := metav1.ConditionTrue, conditionMet[kind]
	if unmet != nil {
		state, why = metav1.ConditionFalse, *unmet
	}
	meta.SetStatusCondition(&status.Conditions, metav1.Condition{
		Type:               kind,
		Status:             state,
		Reason:             why.Reason,
		Message:            why.Message,
		ObservedGeneration: verdict.Policy.Generation,
		LastTransitionTime: *instant(now.UnixMilli()),
	})
}

func describeCallers(status *v1alpha1.PolicyStatus, callers []hub.Caller) {
	tally := hub.Sum(callers)
	switch forced := status.Override != nil && status.Override.State == v1alpha1.OverrideOpen; {
	case tally.Open > 0 || forced:
		status.State = v1alpha1.StateOpen
	case tally.HalfOpen > 0:
		status.State = v1alpha1.StateHalfOpen
	default:
		status.State = v1alpha1.StateClosed
	}
	status.Callers = &v1alpha1.CallerCounts{Total: int32(tally.Total), Open: int32(tally.Open), HalfOpen: int32(tally.HalfOpen)}
	status.Open = openOfTotal(status.Callers)
	if tally.Total > 0 {
		status.FailureRate = fmt.Sprintf("%.0f%%", math.Round(100*tally.FailureRatio()))
	}
	status.ConnectionLevel = tally.ConnectionLevel
	status.Breakers, status.Ejected = trippedBreakers(callers), ejectedEndpoints(callers)
}

func openOfTotal(callers *v1alpha1.CallerCounts) string {
	return fmt.Sprintf("%d/%d", callers.Open, callers.Total)
}

var breakerStates = map[wire.BreakerState]v1alpha1.State{
	wire.BreakerState_BREAKER_STATE_OPEN:      v1alpha1.StateOpen,
	wire.BreakerState_BREAKER_STATE_HALF_OPEN: v1alpha1.StateHalfOpen,
}

// severity orders states from the least alarming.
func severity(state v1alpha1.State) int {
	return slices.Index([]v1alpha1.State{v1alpha1.StateUnknown, v1alpha1.StateClosed, v1alpha1.StateHalfOpen, v1alpha1.StateOpen}, state)
}

// trippedBreakers lists the Open ones first, and otherwise goes by name, so that the list is stable.
func trippedBreakers(callers []hub.Caller) (list []v1alpha1.BreakerStatus) {
	for _, caller := range callers {
		for _, b := range caller.Report.GetBreakers() {
			state, tripped := breakerStates[b.GetState()]
			if !tripped {
				continue
			}
			list = append(list, v1alpha1.BreakerStatus{
				Pod:       podKey(caller.Pod).String(),
				Route:     b.GetRoute(),
				State:     state,
				Since:     *instant(max(b.GetSince(), 1)),
				NextProbe: instant(b.GetNextProbe()),
				Cause:     b.GetCause(),
			})
		}
	}
	slices.SortFunc(list, func(a, b v1alpha1.BreakerStatus) int {
		return cmp.Or(severity(b.State)-severity(a.State), cmp.Compare(a.Pod, b.Pod), cmp.Compare(a.Route, b.Route), a.Since.Compare(b.Since.Time))
	})
	return list[:min(len(list), v1alpha1.MaxListed)]
}

func ejectedEndpoints(callers []hub.Caller) []v1alpha1.EjectedEndpoint {
	byAddress := map[string]v1alpha1.EjectedEndpoint{}
	for _, caller := range callers {
		for _, e := range caller.Report.GetEjected() {
			sum := byAddress[e.GetAddress()]
			sum.Address, sum.Name, sum.Callers = e.GetAddress(), max(sum.Name, e.GetName()), sum.Callers+1
			if until := instant(e.GetUntil()); sum.Until == nil || sum.Until.Before(until) {
				sum.Until = until
			}
			byAddress[e.GetAddress()] = sum
		}
	}
	list := slices.SortedFunc(maps.Values(byAddress), func(a, b v1alpha1.EjectedEndpoint) int {
		return cmp.Or(cmp.Compare(b.Callers, a.Callers), cmp.Compare(a.Address, b.Address))
	})
	return list[:min(len(list), v1alpha1.MaxListed)]
}

// instant drops what the API server would, so that a status compares equal to its stored self. Zero is nil.
func instant(milliseconds int64) *metav1.Time {
	if milliseconds == 0 {
		return nil
	}
	return new(metav1.Unix(milliseconds/1000, 0))
}

// shrink shortens the longer list until the status fits, which matters only with very long names.
func shrink(status *v1alpha1.PolicyStatus) {
	for len(status.Breakers)+len(status.Ejected) > 0 {
		if encoded, _ := json.Marshal(status); len(encoded) <= maxStatus { // a status always encodes
			return
		}
		if len(status.Ejected) >= len(status.Breakers) {
			status.Ejected = status.Ejected[:len(status.Ejected)-1]
		} else {
			status.Breakers = status.Breakers[:len(status.Breakers)-1]
		}
	}
}
