//go:build peers

// Package install checks the Helm chart and the kustomize config against each other and against a real API server.
package install

import (
	"bytes"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/fusebox-dev/fusebox/internal/testenv"
)

// run returns what a command prints. A failure or a warning, such as one from Pod Security, fails the test.
func run(t *testing.T, input string, command ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	cmd.Dir, cmd.Stdin, cmd.Stderr = testenv.Path(), strings.NewReader(input), &stderr
	output, err := cmd.Output()
	if err != nil || stderr.Len() > 0 {
		t.Fatalf("%s: %v\n%s%s", strings.Join(command, " "), err, output, &stderr)
	}
	return string(output)
}

func kustomize(t *testing.T) string {
	return run(t, "", "bin/kustomize", "build", "config/default")
}

func helm(namespace string) []string {
	return []string{"bin/helm", "template", "fusebox", "charts/fusebox", "--kube-version=1.34.0", "--kubeconfig=/dev/null", "--values=-", "--namespace=" + namespace}
}

func objects(t *testing.T, manifest string) map[string]unstructured.Unstructured {
	byName := map[string]unstructured.Unstructured{}
	for document := range strings.SplitSeq(manifest, "\n---\n") {
		var object unstructured.Unstructured
		if err := yaml.Unmarshal([]byte(document), &object.Object); err != nil {
			t.Fatal(err)
		}
		if object.Object != nil {
			byName[object.GetKind()+"/"+object.GetName()] = object
		}
	}
	return byName
}

func TestChartAndConfigAgree(t *testing.T) {
	config, chart := kustomize(t), run(t, "", helm("fusebox-system")...)
	if config != kustomize(t) || chart != run(t, "", helm("fusebox-system")...) {
		t.Error("two renders differ")
	}
	want := objects(t, config)
	delete(want, "Namespace/fusebox-system") // Helm's --create-namespace makes it
	if diff := cmp.Diff(want, objects(t, chart)); diff != "" || len(want) == 0 {
		t.Errorf("run `make manifests` (-config +chart):\n%s", diff)
	}
}

func TestChartNamesAMisspeltValue(t *testing.T) {
	cmd := exec.CommandContext(t.Context(), testenv.Path("bin", "helm"), helm("fusebox-system")[1:]...)
	cmd.Dir, cmd.Stdin = testenv.Path(), strings.NewReader("manager: {replica: 3}")
	if output, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(output), "'replica'") {
		t.Errorf("got %v:\n%.500s", err, output)
	}
}

func TestChartCarriesTheMonitoringFiles(t *testing.T) {
	chart := objects(t, run(t, "monitoring: {podMonitors: true, alerts: true, dashboard: true, labels: {release: prom}}", helm("ops")...))
	file := func(name string) string {
		content, err := os.ReadFile(testenv.Path("config", "monitoring", name))
		if err != nil {
			t.Fatal(err)
		}
		return string(content)
	}
	monitors := objects(t, file("podmonitor.yaml"))
	for name, want := range map[string]struct {
		field string
		value any
	}{
		"PodMonitor/fusebox-sidecars": {"spec", monitors["PodMonitor/fusebox-sidecars"].Object["spec"]},
		"PodMonitor/fusebox-manager":  {"spec", monitors["PodMonitor/fusebox-manager"].Object["spec"]},
		"PrometheusRule/fusebox":      {"spec", objects(t, file("rules.yaml"))["/"].Object},
		"ConfigMap/fusebox-dashboard": {"data", map[string]any{"fusebox.json": file("dashboard.json")}},
	} {
		got := chart[name]
		if diff := cmp.Diff(want.value, got.Object[want.field]); diff != "" || got.GetNamespace() != "ops" || got.GetLabels()["release"] != "prom" {
			t.Errorf("%s has the metadata %v and differs (-config +chart):\n%s", name, got.Object["metadata"], diff)
		}
	}
}

const everyValue = `
image: mirror.example/fusebox:2
imagePullPolicy: Always
imagePullSecrets: [one, two]
clusterDomain: corp.example
manager:
  replicas: 3
  resources: {limits: {memory: 1Gi}}
  priorityClassName: high
  tolerations: [{operator: Exists}]
  affinity: {nodeAffinity: {}}
  podAnnotations: {team: "a: b"}
  extraArgs: [--log-level=debug]
sidecar:
  defaultCapture: proxy-env
  resources: {requests: {cpu: 0.5}, limits: {memory: 64Mi}}
`

func TestOnAnAPIServer(t *testing.T) {
	env, err := testenv.Start()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = env.Stop() })
	kubectl := func(t *testing.T, input string, args ...string) string {
		t.Helper()
		return run(t, input, slices.Concat([]string{env.Kubectl, "--kubeconfig", env.Kubeconfig, "--cache-dir", t.TempDir()}, args)...)
	}
	kubectl(t, "", "delete", "-k", "config/crd")
	manifest := kustomize(t)

	for _, side := range []string{"--server-side=false", "--server-side=true"} {
		t.Run("what the manager fills in is no drift with "+side, func(t *testing.T) {
			kubectl(t, manifest, "apply", side, "-f-")
			kubectl(t, "", "patch", "mutatingwebhookconfiguration/fusebox", "--type=json", "-p", `[{"op":"add","path":"/webhooks/0/clientConfig/caBundle","value":"Q0E="}]`)
			kubectl(t, manifest, "diff", side, "-f-")
			kubectl(t, manifest, "apply", side, "-f-")
			kept := kubectl(t, "", "get", "mutatingwebhookconfiguration/fusebox", "-o=jsonpath={..caBundle}")
			if kept != "Q0E=" {
				t.Errorf("after another apply, the CA bundle is %q", kept)
			}
		})
	}
	t.Run("the sample NetworkPolicies are valid", func(t *testing.T) {
		kubectl(t, "", "apply", "--dry-run=server", "-f", "config/network-policy")
	})
	t.Run("every value, in another namespace, at the restricted level", func(t *testing.T) {
		kubectl(t, "", "create", "namespace", "123")
		kubectl(t, "", "label", "namespace", "123", "pod-security.kubernetes.io/warn=restricted")
		chart := run(t, everyValue, helm("123")...)
		kubectl(t, chart, "apply", "--server-side", "--force-conflicts", "--dry-run=server", "-f-")
		if strings.Contains(chart, "fusebox-system") {
			t.Error("the chart still names fusebox-system")
		}
		for _, arg := range []string{"--sidecar-cpu-request=0.5", "--sidecar-memory-limit=64Mi", "--sidecar-image-pull-secrets=one,two", "--default-capture=proxy-env", "--cluster-domain=corp.example"} {
			if !strings.Contains(chart, arg) {
				t.Errorf("the manager does not get %s", arg)
			}
		}
	})
}
