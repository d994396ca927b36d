package controller

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/controller/resolve"
)

// notice is an Event to be.
type notice struct {
	resolve.Problem
	warning bool
	// occasion tells apart Events of one object and reason.
	occasion string
}

// recorder names each Event after what it tells, so that the API server refuses a repeat, from whichever replica.
// client-go's recorders remember only their own process's, and drop Events in a burst.
type recorder struct {
	client  client.Client
	replica string
}

func (r *recorder) record(ctx context.Context, about corev1.ObjectReference, n notice) error {
	now := metav1.Now()
	id := sha256.Sum256([]byte(string(about.UID) + "/" + n.Reason + "/" + n.occasion))
	event := &corev1.Event{
		ObjectMeta:          metav1.ObjectMeta{Namespace: about.Namespace, Name: fmt.Sprintf("%s.%x", strings.TrimRight(fmt.Sprintf("%.200s", about.Name), ".-"), id[:8])},
		InvolvedObject:      about,
		Type:                corev1.EventTypeNormal,
		Reason:              n.Reason,
		Message:             n.Message,
		Source:              corev1.EventSource{Component: v1alpha1.ManagerDeployment},
		ReportingController: v1alpha1.ManagerDeployment,
		ReportingInstance:   r.replica,
		FirstTimestamp:      now,
		LastTimestamp:       now,
		Count:               1,
	}
	if n.warning {
		event.Type = corev1.EventTypeWarning
	}
	err := r.client.Create(ctx, event)
	if apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return nil
	}
	return client.IgnoreAlreadyExists(err)
}

// announce records the Events of a status that has just replaced the policy's.
func (r *recorder) announce(ctx context.Context, policy *storedPolicy, verdict *resolve.Verdict, status v1alpha1.PolicyStatus) {
	about := corev1.ObjectReference{APIVersion: v1alpha1.GroupVersion.String(), Kind: v1alpha1.Kind, Namespace: policy.Namespace, Name: policy.Name, UID: policy.UID}
	for _, n := range notices(&policy.CircuitBreakerPolicy, verdict, status) {
		if err := r.record(ctx, about, n); err != nil {
			ctrl.LoggerFrom(ctx).Error(err, "cannot record an Event", "reason", n.Reason)
		}
	}
}

// notices returns what there is to tell when status replaces the policy's.
func notices(policy *v1alpha1.CircuitBreakerPolicy, verdict *resolve.Verdict, status v1alpha1.PolicyStatus) (list []notice) {
	old := policy.Status
	// A new policy that nobody runs yet has not changed state.
	if status.State != cmp.Or(old.State, v1alpha1.StateUnknown) {
		n := stateNotice(status)
		n.occasion, n.warning = policy.ResourceVersion, n.warning && !onlyHeardAgain(old, status)
		list = append(list, n)
	}
	for _, problem := range []*resolve.Problem{verdict.Refused, verdict.Degraded} {
		if problem != nil && isNew(old, status, problem.Reason) {
			list = append(list, notice{Problem: *problem, warning: true, occasion: policy.ResourceVersion})
		}
	}
	if before := meta.FindStatusCondition(old.Conditions, v1alpha1.ConditionAccepted); before == nil || before.ObservedGeneration != policy.Generation {
		for _, warning := range verdict.Warnings {
			list = append(list, notice{Problem: warning, warning: true, occasion: warning.Message})
		}
	}
	return list
}

// isNew tells whether a condition has just taken on a reason.
func isNew(old, status v1alpha1.PolicyStatus, reason string) bool {
	has := func(c metav1.Condition) bool { return c.Reason == reason }
	return slices.ContainsFunc(status.Conditions, has) && !slices.ContainsFunc(old.Conditions, has)
}

func stateNotice(status v1alpha1.PolicyStatus) (n notice) {
	switch status.State {
	case v1alpha1.StateOpen:
		n.Reason, n.Message, n.warning = v1alpha1.EventOpened, whyOpen(status), status.Mode != v1alpha1.ModeDryRun
	case v1alpha1.StateHalfOpen:
		n.Reason, n.Message = v1alpha1.EventHalfOpened, fmt.Sprintf("Probing in %d of %d callers.", status.Callers.HalfOpen, status.Callers.Total)
	case v1alpha1.StateClosed:
		n.Reason, n.Message = v1alpha1.EventClosed, "Every caller's breaker is Closed."
	default:
		n.Reason, n.Message = v1alpha1.EventStateUnknown, meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady).Message
		if len(status.Breakers) > 0 {
			n.Message = fmt.Sprintf("The sidecar of %s is not connected. Its breaker was %s when last heard from.", status.Breakers[0].Pod, status.Breakers[0].State)
		}
	}
	if status.Mode == v1alpha1.ModeDryRun {
		n.Message = "Dry run: " + n.Message
	}
	return n
}

func whyOpen(status v1alpha1.PolicyStatus) string {
	if o := status.Override; o != nil && o.State == v1alpha1.OverrideOpen {
		if o.Reason == "" {
			return "Forced Open by an override."
		}
		return "Forced Open by an override: " + strconv.Quote(o.Reason) + "."
	}
	first := status.Breakers[0]
	where := first.Pod
	if first.Route != "" {
		where += ", route " + first.Route
	}
	return fmt.Sprintf("Open in %d of %d callers. %s: %s.", status.Callers.Open, status.Callers.Total, where, first.Cause)
}
