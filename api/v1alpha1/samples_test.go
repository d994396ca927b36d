package v1alpha1_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/fusebox-dev/fusebox/internal/testenv"
)

func TestEverySampleApplies(t *testing.T) {
	folder := testenv.Path("config", "samples")
	output, err := exec.CommandContext(t.Context(), env.Kubectl, "--kubeconfig", env.Kubeconfig, "--cache-dir", t.TempDir(),
		"apply", "--dry-run=server", "-f", folder).CombinedOutput()
	if err != nil || strings.Contains(string(output), "Warning") || !strings.Contains(string(output), "/payments created") {
		t.Errorf("%v\n%s", err, output)
	}
}

func TestWaysOfSavingASampleGiveTheSamePolicy(t *testing.T) {
	clean := string(read(t, testenv.Path("config", "samples", "http.yaml")))
	want, err := apply(t, []byte(clean))
	if err != nil || !strings.Contains(want, `"multiplier":1.5`) {
		t.Fatalf("%v\n%s", err, want)
	}
	for name, text := range map[string]string{
		"CRLF":            strings.ReplaceAll(clean, "\n", "\r\n"),
		"BOM":             "\uFEFF" + clean,
		"trailing spaces": strings.ReplaceAll(clean, "\n", "  \n"),
		"document marks":  "---\n" + clean + "---\n",
		"bare range":      strings.Replace(clean, `"500-599"`, "500-599", 1),
		"whole float":     strings.Replace(clean, "probes: 5", "probes: 5.0", 1),
	} {
		if got, err := apply(t, []byte(text)); err != nil || got != want {
			t.Errorf("%s: %v\n got %s\nwant %s", name, err, got, want)
		}
	}
}

func TestWaysOfMistypingASampleNameTheCause(t *testing.T) {
	clean := string(read(t, testenv.Path("config", "samples", "http.yaml")))
	for _, c := range []struct{ right, wrong, want string }{
		{"minimumCalls: 10", `minimumCalls: "10"`, "spec.thresholds.minimumCalls in body must be of type integer"},
		{"multiplier: 1.5", "multiplier: 1,5", "spec.backoff.multiplier in body must be of type number"},
		{"minimumCalls", "MinimumCalls", `unknown field "spec.thresholds.MinimumCalls"`},
		{"protocol: HTTP", "protocol: http", `supported values: "Auto", "HTTP"`},
		{`"500-599"`, "“500-599”", "such as 500-599"},
		{"response: 3s", "response: 3\u00a0s", "spec.timeouts.response"},
	} {
		if got, err := apply(t, []byte(strings.Replace(clean, c.right, c.wrong, 1))); err == nil || !strings.Contains(got, c.want) {
			t.Errorf("%s: got %v, %s; want %q", c.wrong, err, got, c.want)
		}
	}
}
