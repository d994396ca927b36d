// Package coverage decides whether a pod that opted in is really protected.
package coverage

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fusebox-dev/fusebox/internal/inject"
)

// Fault is what the leader knows to be wrong with a pod's sidecar. The zero Fault is none.
type Fault string

// The faults, which are also the codes of their gaps.
const (
	Disconnected Fault = "Disconnected"
	NotCapturing Fault = "NotCapturing"
)

var messages = map[Fault]string{
	Disconnected: "The sidecar is not connected to the leading manager, so it may miss policy changes and is absent from status. " +
		"Read the log of the fusebox container, and check that NetworkPolicies let the pod reach the managers on port 4752.",
	NotCapturing: "The capture rules are not in force, so calls bypass the sidecar. " +
		"Read the log of the init container that sets them; where nftables is missing, annotate the pod with fusebox.dev/capture: proxy-env.",
}

// Message says what the fault means for a pod, and how to mend it.
func (f Fault) Message() string { return messages[f] }

// Gap returns why some or all of a pod's calls are not protected. It is nil if they all are, if the pod has not
// opted in, or if the pod is on its way out.
func Gap(pod *corev1.Pod, namespace metav1.Object, fault Fault) *inject.Gap {
	if pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		return nil
	}
	coverage := inject.Inspect(pod, namespace)
	if message, faulty := messages[fault]; faulty && coverage.Injected {
		return &inject.Gap{Code: string(fault), Message: message}
	}
	return coverage.Gap
}
