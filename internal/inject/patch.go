package inject

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"gomodules.xyz/jsonpatch/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validation"
)

// A patch is written by hand, not as the difference of two encodings of the pod: that would drop
// every field that a newer Kubernetes has and this program does not know.
type patch = []jsonpatch.Operation

const (
	labelsPath      = "/metadata/labels"
	annotationsPath = "/metadata/annotations"
)

func (p *plan) patch(pod *corev1.Pod) patch {
	var gap string
	if p.gap != nil {
		gap = p.gap.Error()
	}
	spec := &pod.Spec
	return slices.Concat(
		// Variables come first, while the init containers still have their own indexes.
		p.envPatch("/spec/initContainers", spec.InitContainers),
		p.envPatch("/spec/containers", spec.Containers),
		insert("/spec/initContainers", len(spec.InitContainers), p.position, p.containers(pod)),
		appendTo("/spec/volumes", spec.Volumes, []corev1.Volume{tokenVolume()}),
		serviceAccountPatch(spec),
		appendTo("/spec/imagePullSecrets", spec.ImagePullSecrets, p.missingPullSecrets(pod)),
		setKeys(labelsPath, pod.Labels, entry{InjectedLabel, "true"}),
		annotate(pod, entry{modeAnnotation, string(p.mode)}, entry{gapAnnotation, gap}),
	)
}

func (p *plan) envPatch(path string, containers []corev1.Container) (ops patch) {
	for i, c := range containers {
		ops = append(ops, appendTo(fmt.Sprintf("%s/%d/env", path, i), c.Env, p.proxyEnv[c.Name])...)
	}
	return ops
}

// serviceAccountPatch serves clusters that do not fill the account in themselves: a token needs one.
func serviceAccountPatch(spec *corev1.PodSpec) patch {
	if spec.ServiceAccountName != "" {
		return nil
	}
	return patch{jsonpatch.NewOperation("add", "/spec/serviceAccountName", "default")}
}

// skipPatch records the gap, and removes any marks that were copied from an injected pod.
func skipPatch(pod *corev1.Pod, gap *Gap) patch {
	return slices.Concat(
		setKeys(labelsPath, pod.Labels, entry{InjectedLabel, ""}),
		annotate(pod, entry{modeAnnotation, ""}, entry{gapAnnotation, gap.Error()}),
	)
}

func appendTo[T any](path string, list, values []T) patch {
	return insert(path, len(list), len(list), values)
}

// insert adds values to the list at path. An empty list is absent from the pod, and cannot be indexed.
func insert[T any](path string, length, index int, values []T) (ops patch) {
	if length == 0 && len(values) > 0 {
		return patch{jsonpatch.NewOperation("add", path, values)}
	}
	for i, value := range values {
		ops = append(ops, jsonpatch.NewOperation("add", fmt.Sprintf("%s/%d", path, index+i), value))
	}
	return ops
}

// An entry is a label or an annotation. One with no value is to be removed.
type entry struct{ key, value string }

// annotate leaves the pod's annotations alone if ours would take them past the API server's limit.
func annotate(pod *corev1.Pod, entries ...entry) patch {
	after := map[string]string{}
	maps.Copy(after, pod.Annotations)
	for _, e := range entries {
		after[e.key] = e.value
	}
	if validation.ValidateAnnotationsSize(after) != nil {
		return nil
	}
	return setKeys(annotationsPath, pod.Annotations, entries...)
}

func setKeys(path string, current map[string]string, entries ...entry) (ops patch) {
	for _, e := range entries {
		keyPath := path + "/" + strings.ReplaceAll(e.key, "/", "~1")
		switch {
		case current[e.key] == e.value:
		case e.value == "":
			ops = append(ops, jsonpatch.NewOperation("remove", keyPath, nil))
		default:
			ops = append(ops, jsonpatch.NewOperation("add", keyPath, e.value))
		}
	}
	if len(current) == 0 && len(ops) > 0 {
		return append(patch{jsonpatch.NewOperation("add", path, struct{}{})}, ops...)
	}
	return ops
}
