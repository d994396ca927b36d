package inject

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/capture"
)

const (
	annotationPrefix = "fusebox.dev/"
	podSecurityLabel = "pod-security.kubernetes.io/enforce"
)

// settings are what the annotations of a pod and of its namespace ask for.
type settings struct {
	mode         Mode
	excludePorts []capture.PortRange
	excludeCIDRs []netip.Prefix
	annotated    corev1.ResourceRequirements
	// gap is set if the pod will be covered only in part. notes are warnings of less weight.
	gap   *Gap
	notes []string
}

// readSettings fails on a value that it cannot read. Guessing could capture the very traffic that
// the annotation was meant to keep away from the sidecar.
func readSettings(pod *corev1.Pod, namespace *corev1.Namespace, defaultMode Mode) (settings, error) {
	var s settings
	annotations := map[string]string{}
	maps.Copy(annotations, namespace.Annotations)
	maps.Copy(annotations, pod.Annotations)
	maps.DeleteFunc(annotations, func(key, _ string) bool { return !strings.HasPrefix(key, annotationPrefix) })
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		if err := s.read(key, annotations[key]); err != nil {
			return s, newGap(InvalidAnnotation, "Mend the annotation %s and recreate the pod: %v.", key, err)
		}
	}

	if level := namespace.Labels[podSecurityLabel]; level == "baseline" || level == "restricted" {
		if s.mode == NFTables {
			s.gap = newGap(CaptureForbidden, "The namespace's Pod Security level, %s, forbids nftables capture, so only clients that read "+
				"the proxy variables are protected; set %s to proxy-env, or relax the level.", level, v1alpha1.AnnotationCapture)
		}
		s.mode = ProxyEnv
	}
	s.mode = cmp.Or(s.mode, defaultMode, NFTables)
	if s.mode == ProxyEnv && len(s.excludePorts) > 0 {
		s.notes = append(s.notes, fmt.Sprintf("Fusebox: %s has no effect in proxy-env mode.", v1alpha1.AnnotationExcludePorts))
	}
	return s, nil
}

func (s *settings) read(key, value string) (err error) {
	switch key {
	case v1alpha1.AnnotationCapture:
		s.mode, err = ParseMode(value)
	case v1alpha1.AnnotationExcludePorts:
		s.excludePorts, err = capture.ParsePorts(value)
	case v1alpha1.AnnotationExcludeCIDRs:
		s.excludeCIDRs, err = capture.ParseCIDRs(value)
	case modeAnnotation, gapAnnotation: // copied from another pod
	case v1alpha1.LabelInject:
		s.notes = append(s.notes, fmt.Sprintf("Fusebox: %s works as a label, not as an annotation.", key))
	default:
		for _, knob := range sizeKnobs {
			if key == knob.annotation {
				return knob.set(&s.annotated, value)
			}
		}
		s.notes = append(s.notes, fmt.Sprintf("Fusebox: the annotation %s is unknown and has no effect.", key))
	}
	return err
}

// A sizeKnob is one request or limit of the sidecar. Each is both a flag and an annotation.
type sizeKnob struct {
	annotation string
	resource   corev1.ResourceName
	kind       string
}

var sizeKnobs = []sizeKnob{
	{v1alpha1.AnnotationCPURequest, corev1.ResourceCPU, "request"},
	{v1alpha1.AnnotationCPULimit, corev1.ResourceCPU, "limit"},
	{v1alpha1.AnnotationMemoryRequest, corev1.ResourceMemory, "request"},
	{v1alpha1.AnnotationMemoryLimit, corev1.ResourceMemory, "limit"},
}

// plainQuantity has no sign and no exponent, and is small enough to compute with.
var plainQuantity = regexp.MustCompile(`^(\d{1,12}|\d{0,6}\.?\d{1,3}(m|k|Ki|M|Mi|G|Gi)?)$`)

func (k sizeKnob) set(into *corev1.ResourceRequirements, text string) error {
	text = strings.TrimSpace(text)
	if !plainQuantity.MatchString(text) {
		return fmt.Errorf("%.50q is not a quantity such as 100m or 64Mi", text)
	}
	quantity, err := resource.ParseQuantity(text)
	if err != nil {
		return err
	}
	list := &into.Requests
	if k.kind == "limit" {
		list = &into.Limits
		if least := toQuantity(k.resource, sizes[k.resource].leastLimit); quantity.Cmp(least) < 0 {
			return fmt.Errorf("the sidecar needs a %s limit of at least %s, not %s", k.resource, &least, text)
		}
	}
	put(list, k.resource, quantity)
	request, limit := into.Requests[k.resource], into.Limits[k.resource]
	if !limit.IsZero() && request.Cmp(limit) > 0 {
		return fmt.Errorf("the %s request, %s, is above the limit, %s", k.resource, &request, &limit)
	}
	return nil
}

func put(list *corev1.ResourceList, name corev1.ResourceName, quantity resource.Quantity) {
	if *list == nil {
		*list = corev1.ResourceList{}
	}
	(*list)[name] = quantity
}
