package inject

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
)

// The webhook leaves these on a pod, as the record of what it did.
const (
	modeAnnotation = "fusebox.dev/captured-by"
	gapAnnotation  = "fusebox.dev/coverage-gap"
)

// The codes of a Gap. The last two belong to pods that do have the sidecar.
const (
	NotInjected       = "NotInjected"
	HostNetwork       = "HostNetwork"
	Windows           = "Windows"
	StaticPod         = "StaticPod"
	Meshed            = "Meshed"
	NameConflict      = "NameConflict"
	InvalidLabel      = "InvalidLabel"
	InvalidAnnotation = "InvalidAnnotation"
	NoRoom            = "NoRoom"
	ManagerNotReady   = "ManagerNotReady"
	LookupFailed      = "LookupFailed"
	PartialProxy      = "PartialProxy"
	CaptureForbidden  = "CaptureForbidden"
)

// A Gap is a reason why some or all of an opted-in pod's calls are not protected.
type Gap struct {
	// Code is one of a fixed set, fit for an Event's reason or a metric's label.
	Code string
	// Message is a sentence or two with the cause and, if there is one, the mend.
	Message string
}

func newGap(code, format string, args ...any) *Gap {
	return &Gap{Code: code, Message: fmt.Sprintf("%.600s", fmt.Sprintf(format, args...))}
}

func (g *Gap) Error() string { return g.Code + ": " + g.Message }

// parseGap reads the annotation. Whoever can edit the pod can write it, so unknown codes are dropped.
func parseGap(text string) *Gap {
	switch code, message, _ := strings.Cut(text, ": "); code {
	case HostNetwork, Windows, StaticPod, Meshed, NameConflict, InvalidLabel, InvalidAnnotation,
		NoRoom, ManagerNotReady, LookupFailed, PartialProxy, CaptureForbidden:
		return newGap(code, "%s", message)
	default:
		return nil
	}
}

// Coverage is what the webhook did with a pod.
type Coverage struct {
	OptedIn  bool
	Injected bool
	// Mode is set if the pod is injected.
	Mode Mode
	// Gap is nil if the pod is fully covered, or neither opted in nor injected.
	Gap *Gap
}

// Inspect tells how far an existing pod is covered. Labels and annotations are enough; given a
// whole *corev1.Pod it can also say why a pod that the webhook never saw would be skipped.
func Inspect(pod, namespace metav1.Object) Coverage {
	coverage := Coverage{OptedIn: optedIn(pod, namespace), Injected: pod.GetLabels()[InjectedLabel] == "true"}
	if !coverage.OptedIn && !coverage.Injected {
		return coverage
	}
	coverage.Gap = parseGap(pod.GetAnnotations()[gapAnnotation])
	if coverage.Injected {
		coverage.Mode, _ = ParseMode(pod.GetAnnotations()[modeAnnotation])
		return coverage
	}
	if whole, ok := pod.(*corev1.Pod); ok && coverage.Gap == nil {
		coverage.Gap = obstacle(whole, namespace)
	}
	if coverage.Gap == nil {
		coverage.Gap = newGap(NotInjected, "The pod was created before it opted in, or while the webhook was down; recreate it.")
	}
	return coverage
}

// optedIn counts a misspelt value as a wish to be protected, so that it gets reported.
func optedIn(pod, namespace metav1.Object) bool {
	value, found := inherited(v1alpha1.LabelInject, pod.GetLabels(), namespace.GetLabels())
	return found && value != v1alpha1.InjectDisabled
}

// inherited looks a key up among the pod's labels or annotations, and then among the namespace's.
func inherited(key string, pod, namespace map[string]string) (value string, found bool) {
	if value, found = pod[key]; !found {
		value, found = namespace[key]
	}
	return value, found
}
