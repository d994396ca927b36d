package inject

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
)

// obstacle returns the reason why an opted-in pod cannot take the sidecar at all, or nil.
func obstacle(pod *corev1.Pod, namespace metav1.Object) *Gap {
	if value, _ := inherited(v1alpha1.LabelInject, pod.Labels, namespace.GetLabels()); value != v1alpha1.InjectEnabled {
		return newGap(InvalidLabel, "The label %s is %q; set it to enabled or disabled.", v1alpha1.LabelInject, value)
	}
	if pod.Spec.HostNetwork {
		return newGap(HostNetwork, "The pod uses the node's network, so capturing its traffic would capture the node's.")
	}
	if runsOnWindows(&pod.Spec) {
		return newGap(Windows, "The pod runs on Windows, and the sidecar needs Linux.")
	}
	if _, ok := pod.Annotations[corev1.MirrorPodAnnotationKey]; ok {
		return newGap(StaticPod, "The kubelet runs this pod from a file, which a webhook cannot change.")
	}
	if mesh := meshOf(pod, namespace); mesh != "" {
		return newGap(Meshed, "%s captures this pod's traffic; take the pod out of the mesh to use Fusebox.", mesh)
	}
	if name := takenName(pod); name != "" {
		return newGap(NameConflict, "The pod has its own container or volume named %s; rename it.", name)
	}
	return nil
}

func hasSidecar(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.InitContainers, func(c corev1.Container) bool {
		return c.Name == ContainerName && slices.ContainsFunc(c.Env, func(v corev1.EnvVar) bool { return v.Name == caVariable })
	})
}

func allContainers(pod *corev1.Pod) []corev1.Container {
	return slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
}

func takenName(pod *corev1.Pod) string {
	for _, c := range allContainers(pod) {
		if c.Name == ContainerName || c.Name == captureContainerName {
			return c.Name
		}
	}
	if slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == tokenVolumeName }) {
		return tokenVolumeName
	}
	return ""
}

func runsOnWindows(spec *corev1.PodSpec) bool {
	const windows = string(corev1.Windows)
	if spec.OS != nil {
		return spec.OS.Name == corev1.Windows
	}
	if os, ok := spec.NodeSelector[corev1.LabelOSStable]; ok {
		return os == windows
	}
	if spec.Affinity == nil || spec.Affinity.NodeAffinity == nil || spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return false
	}
	for _, term := range spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
		for _, match := range term.MatchExpressions {
			if match.Key == corev1.LabelOSStable && match.Operator == corev1.NodeSelectorOpIn && slices.Contains(match.Values, windows) {
				return true
			}
		}
	}
	return false
}

// meshes lists how each mesh is switched on and what its proxy is called. Their webhooks mostly run
// after ours, so the container alone would not tell. The first key that is set decides.
var meshes = []struct {
	name, container string
	keys            []string
}{
	{"Istio", "istio-proxy", []string{"sidecar.istio.io/inject", "istio-injection", "istio.io/rev"}},
	{"Istio", "", []string{"istio.io/dataplane-mode"}},
	{"Linkerd", "linkerd-proxy", []string{"linkerd.io/inject"}},
	{"Kuma", "kuma-sidecar", []string{"kuma.io/sidecar-injection"}},
	{"Consul", "consul-dataplane", []string{"consul.hashicorp.com/connect-inject"}},
}

func meshOf(pod *corev1.Pod, namespace metav1.Object) string {
	containers := allContainers(pod)
	for _, mesh := range meshes {
		var value string
		for _, key := range mesh.keys {
			value = cmp.Or(value, pod.Labels[key], pod.Annotations[key], namespace.GetLabels()[key], namespace.GetAnnotations()[key])
		}
		switchedOn := !slices.Contains([]string{"", "disabled", "false", "none"}, strings.ToLower(value))
		if switchedOn || slices.ContainsFunc(containers, func(c corev1.Container) bool { return c.Name == mesh.container && c.Name != "" }) {
			return mesh.name
		}
	}
	return ""
}
