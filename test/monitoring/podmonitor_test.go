package monitoring

import (
	"bytes"
	"errors"
	"io"
	"os"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/fusebox-dev/fusebox/internal/inject"
	"github.com/fusebox-dev/fusebox/internal/testenv"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// documents decodes the documents of a file in config/.
func documents[T any](t *testing.T, path string) []T {
	t.Helper()
	text, err := os.ReadFile(testenv.Path("config", path))
	must(t, err)
	decoder := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(text), len(text))
	var list []T
	for {
		var document *T
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return list
		}
		if must(t, err); document != nil {
			list = append(list, *document)
		}
	}
}

func TestPodMonitorsFindThePodsAndTheirPorts(t *testing.T) {
	monitors := documents[struct {
		Spec struct {
			Selector            metav1.LabelSelector
			PodMetricsEndpoints []struct{ Port string }
		}
	}](t, "monitoring/podmonitor.yaml")
	sidecar := corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{inject.InjectedLabel: "true"}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Ports: []corev1.ContainerPort{{Name: inject.MetricsPortName}}}}},
	}
	type workload struct {
		Kind string
		Spec struct{ Template corev1.PodTemplateSpec }
	}
	install := documents[workload](t, "manager/manager.yaml")
	manager := install[slices.IndexFunc(install, func(w workload) bool { return w.Kind == "Deployment" })].Spec.Template

	for i, pod := range []corev1.PodTemplateSpec{sidecar, manager} {
		spec := monitors[i].Spec
		selector, err := metav1.LabelSelectorAsSelector(&spec.Selector)
		must(t, err)
		if selector.Empty() || !selector.Matches(labels.Set(pod.Labels)) {
			t.Errorf("%q does not select %v", selector, pod.Labels)
		}
		port := spec.PodMetricsEndpoints[0].Port
		if !slices.ContainsFunc(pod.Spec.Containers[0].Ports, func(p corev1.ContainerPort) bool { return p.Name == port }) {
			t.Errorf("the pod has no port %s", port)
		}
	}
}
