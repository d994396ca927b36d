package controller

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/controller/resolve"
	"github.com/fusebox-dev/fusebox/internal/hub"
)

const (
	// unheardPoll is how soon status notices that the pod of an unheard breaker has ended.
	unheardPoll = 2 * time.Second
	// unheardShare is how much of a full list they keep.
	unheardShare = v1alpha1.MaxListed / 2
)

// observation is all that is known of a policy's breakers.
type observation struct {
	hub.Observation
	// unheard are the tripped breakers of pods that still run, and whose reports have lapsed. Silence is no evidence
	// that they have closed. They are remembered in the status itself, so a new leader knows of them too.
	unheard []v1alpha1.BreakerStatus
}

// observe looks for absent sidecars before it reads the reports, so that one which returns meanwhile is in either.
func (r *statusReconciler) observe(ctx context.Context, policy *storedPolicy) (*resolve.Verdict, observation) {
	var absent []v1alpha1.BreakerStatus
	for _, b := range policy.Status.Breakers {
		if r.runsUnheard(ctx, b) {
			b.Disconnected, b.NextProbe = true, nil
			absent = append(absent, b)
		}
	}
	verdict, seen := r.config.observe(policy)
	return verdict, observation{seen, slices.DeleteFunc(absent, func(b v1alpha1.BreakerStatus) bool { return hasReported(seen, b.Pod) })}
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
	unheard = unheard[:min(len(unheard), max(unheardShare, v1alpha1.MaxListed-len(status.Breakers)))]
	status.Breakers = append(status.Breakers[:min(len(status.Breakers), v1alpha1.MaxListed-len(unheard))], unheard...)
	if status.State == v1alpha1.StateClosed {
		status.State = v1alpha1.StateUnknown
	}
}

// onlyHeardAgain tells whether a status is Open through nothing but trips that the old one already listed.
func onlyHeardAgain(old, status v1alpha1.PolicyStatus) (again bool) {
	for _, b := range status.Breakers {
		if b.State != v1alpha1.StateOpen || b.Disconnected {
			continue
		}
		again = slices.ContainsFunc(old.Breakers, func(was v1alpha1.BreakerStatus) bool {
			return was.Pod == b.Pod && was.Route == b.Route && was.State == b.State && was.Since.Equal(&b.Since)
		})
		if !again {
			break
		}
	}
	return again
}
