package plugin

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/fusebox-dev/fusebox/internal/testenv"
)

var (
	serviceCommands = []string{"status", "open", "close", "bypass", "resume", "reset"}
	everyCommand    = []string{"status x", "open x", "close x", "bypass x", "resume x", "reset x", "top", "check", "explain p x"}
)

func (o outcome) wantOneLine(t *testing.T, pattern string) {
	t.Helper()
	if o.want(t, 1, "error: …"+pattern); strings.Count(o.out, "\n") != 1 {
		t.Errorf("want one line, got:\n%s", o.out)
	}
}

func TestEveryCommandExplainsAMissingClusterOrPermission(t *testing.T) {
	t.Parallel()
	empty := filepath.Join(t.TempDir(), "empty")
	must(t, os.WriteFile(empty, nil, 0o600))
	hangUp := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer hangUp.Close()
	silent := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-t.Context().Done() }))
	t.Cleanup(silent.Close)

	for flags, want := range map[string]string{
		"--kubeconfig=" + empty:                          "no cluster is configured; set KUBECONFIG",
		"--kubeconfig=" + empty + "2":                    "no such file…kubectl config get-contexts",
		"--context=prod":                                 `"prod"…kubectl config get-contexts`,
		"--request-timeout=100ms --server=" + silent.URL: "cannot reach the cluster at " + silent.URL + "…check your network",
		"--as=nobody":                                    `"nobody" cannot list resource "circuitbreakerpolicies"…ask an administrator`,
		"--token=expired --insecure-skip-tls-verify --server=" + shared.Config.Host:  "does not accept your credentials; log in again",
		"--server=" + strings.Replace(hangUp.URL, "http", "https", 1) + " --token=t": "cannot reach the cluster at https://127.0.0.1",
	} {
		for _, command := range everyCommand {
			run(command+" "+flags).wantOneLine(t, want)
		}
	}
}

func TestWithoutTheCRDAndThenWithoutAManager(t *testing.T) {
	t.Parallel()
	env, err := testenv.Start(func(e *envtest.Environment) { e.CRDInstallOptions.Paths = nil })
	must(t, err)
	defer func() { must(t, env.Stop()) }()
	there := " --kubeconfig=" + env.Kubeconfig
	for _, command := range everyCommand {
		run(command+there).wantOneLine(t, "no CircuitBreakerPolicy type; install Fusebox")
	}

	apply := func(path string) outcome {
		if out, err := kubectl(env, "", "apply", "-f", testenv.Path(path)); err != nil {
			return outcome{out + err.Error(), 1}
		}
		return outcome{}
	}
	apply("config/crd/bases").want(t, 0)
	eventually(t, func() outcome { return apply("config/samples/minimal.yaml") }, 0)
	run("check"+there).want(t, 1, "fault policies Unseen", "fault manager There is no Deployment…--fusebox-namespace",
		"fault webhook …missing", "fault injection The webhook did not answer", "skipped sidecars")
	run("status payments"+there).want(t, 0, "State: Unknown", "warning: no manager is leading")
	run("top"+there).want(t, 0, "payments payments Unknown", "warning: no manager is leading")
	run("open payments --timeout 200ms"+there).want(t, 1, "missed default/payments: …is it running?")

	_, err = kubectl(env, "", "create", "namespace", "fusebox-system")
	must(t, err)
	apply("config/manager/manager.yaml").want(t, 0)
	apply("config/webhook/manifests.yaml").want(t, 0)
	run("check"+there).want(t, 1, "fault manager 0 of 2 replicas are ready", "fault webhook …has no caBundle")
}

func TestSlipsGetOneLineWithTheNextStep(t *testing.T) {
	t.Parallel()
	shop, other := newTenant(t), newTenant(t)
	shop.policy("the-policy", "{targetRef: {name: invoices}}")
	for _, command := range serviceCommands {
		shop.run(command+" invioces").wantOneLine(t, "no policy targets Service invioces in namespace "+shop.name+"; did you mean invoices?")
		shop.run(command+" the-policy").wantOneLine(t, "did you mean invoices."+shop.name+"?")
		other.run(command+" invoices").wantOneLine(t, "did you mean invoices."+shop.name+"?")
		other.run(command+" invioces."+shop.name).wantOneLine(t, "did you mean invoices."+shop.name+"?")
		shop.run(command+" zebra").wantOneLine(t, "kubectl get circuitbreakers -A")
		shop.run(command).wantOneLine(t, "use `kubectl fusebox "+command+" SERVICE`")
	}
	for line, want := range map[string]string{
		"status invoices:80":                     "write NAME or NAME.NAMESPACE",
		"status deploy/invoices":                 "write NAME or NAME.NAMESPACE",
		"explain deploy/orders invoices":         "does not name a pod; write NAME, with its namespace after -n",
		"explain pod/ invoices":                  "does not name a pod",
		"stauts invoices":                        "did you mean status?",
		"top -o yaml":                            "the only format is json",
		"top --interval 0s":                      "at least 100ms",
		"open invoices --for 1d":                 "--for…kubectl fusebox open --help",
		"open invoices --for 0s":                 "at least 1s",
		"open invoices --for=-5m":                "at least 1s",
		"open invoices" + shop.allow("get,list"): "cannot patch…ask an administrator",
	} {
		shop.run(line).wantOneLine(t, want)
	}
	shop.run("open invoices", "--reason", "two\nlines").wantOneLine(t, "spec.override.reason…one line")
	run("check -n defaukt").wantOneLine(t, "there is no Namespace defaukt; did you mean default?")
	if o := shop.run("status invoices").want(t, 0); strings.Contains(o.out, "Override") {
		t.Errorf("a refused command changed the policy:\n%s", o.out)
	}
}

func TestHelpFitsEightyColumns(t *testing.T) {
	for _, command := range append([]string{"help"}, everyCommand...) {
		for line := range strings.SplitSeq(run(command+" --help").want(t, 0).out, "\n") {
			if len(line) > 80 {
				t.Errorf("%s: %s", command, line)
			}
		}
	}
}
