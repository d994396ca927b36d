//go:build e2e

package e2e

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/testenv"
	"github.com/fusebox-dev/fusebox/test/app"
)

var plugin = testenv.Path("bin", "kubectl-fusebox")

func TestPluginStatus(t *testing.T) {
	f := shared(t)
	s := f.service(t, app.HTTP)
	s.protect(t, tripsOnFive+noEjection+staysOpen)
	s.trip(t, f.caller, s.load())
	s.awaitEvents(t, "Normal Closed", "Warning Opened")
	expectText(t, mustRun(t, plugin, "status", s.Name, "-n", f.namespace), string(v1alpha1.StateOpen), f.caller.Name, "5 of 5 calls failed (100%)")
}

func TestPluginCheck(t *testing.T) {
	shared(t)
	namespace := ownNamespace(t, optedIn())
	createPod(t, namespace, "covered").await(t)
	t.Log(mustRun(t, plugin, "check", "-n", namespace))

	createPod(t, namespace, "misspelt", func(p *corev1.Pod) { p.Annotations = map[string]string{v1alpha1.AnnotationCapture: "nftable"} }).await(t)
	output, err := run(t.Context(), plugin, "check", "-n", namespace)
	if err == nil {
		t.Error("check passes with a pod that is not protected")
	}
	expectText(t, output, "misspelt", v1alpha1.AnnotationCapture)
}

func expectText(t *testing.T, output string, wanted ...string) {
	t.Helper()
	t.Log(output)
	for _, want := range wanted {
		if !strings.Contains(output, want) {
			t.Errorf("the output lacks %q", want)
		}
	}
}
