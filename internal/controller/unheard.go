package controller

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/hub"
)

const (
	// unheardPoll is how soon status notices that the pod of an unheard breaker has ended.
	unheardPoll = 2 * time.Second
	// maxUnheard leaves room in the list for the breakers of connected sidecars.
	maxUnheard = v1alpha1.MaxListed / 2
)

// observation is all that is known of a policy's breakers.
type observation struct {
	hub.Observation
	// unheard are the tripped breakers of pods that still run, and whose reports have lapsed. Silence is no evidence
	// that they have closed. They are remembered in the status itself, so a new leader knows of them too.
	unheard []v1alpha1.BreakerStatus
}

func (r *statusReconciler) unheard(ctx context.Context, old v1alpha1.PolicyStatus, seen hub.Observation) (list []v1alpha1.BreakerStatus) {
	for _, b := range old.Breakers {
		if len(list) < maxUnheard && !hasReported(seen, b.Pod) && r.runsUnheard(ctx, b) {
			b.Disconnected, b.NextProbe = true, nil
			list = append(list, b)
		}
	}
	return list
}

func hasReported(seen hub.Observation, pod string) bool {
	namespace, name, _ := strings.Cut(pod, "/")
	return slices.ContainsFunc(seen.Callers, func(c hub.Caller) bool { return c.Pod.Name == name && c.Pod.Namespace == namespace })
}

func (r *statusReconciler) runsUnheard(ctx context.Context, b v1alpha1.BreakerStatus) bool {
	namespace, name, _ := strings.Cut(b.Pod, "/")
	pod, err := find[corev1.Pod](ctx, r.client, objectKey{Namespace: namespace, Name: name})
	logFailure(ctx, err)
	// A pod that is younger than the trip has only taken over the name.
	if pod == nil || pod.Status.Phase != corev1.PodRunning || pod.DeletionTimestamp != nil || b.Since.Before(&pod.CreationTimestamp) {
		return false
	}
	connected, _ := r.config.hub.Sidecar(string(pod.UID))
	return !connected
}

// listUnheard keeps status from saying Closed while a breaker may not be.
func listUnheard(status *v1alpha1.PolicyStatus, unheard []v1alpha1.BreakerStatus) {
	if len(unheard) == 0 {
		return
	}
	status.Breakers = append(status.Breakers[:min(len(status.Breakers), v1alpha1.MaxListed-len(unheard))], unheard...)
	if status.State == v1alpha1.StateClosed {
		status.State = v1alpha1.StateUnknown
	}
}

// onlyHeardAgain tells whether a status is Open through a trip that the old one already listed.
func onlyHeardAgain(old, status v1alpha1.PolicyStatus) bool {
	return slices.ContainsFunc(status.Breakers, func(b v1alpha1.BreakerStatus) bool {
		return b.State == v1alpha1.StateOpen && !b.Disconnected && slices.ContainsFunc(old.Breakers, func(was v1alpha1.BreakerStatus) bool {
			return was.Pod == b.Pod && was.Route == b.Route && was.State == b.State && was.Since.Equal(&b.Since)
		})
	})
}
