package plugin

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/agent"
	"github.com/fusebox-dev/fusebox/internal/inject"
	"github.com/fusebox-dev/fusebox/internal/manager"
	"github.com/fusebox-dev/fusebox/internal/manager/managertest"
	"github.com/fusebox-dev/fusebox/internal/sidecar/sidecartest"
	"github.com/fusebox-dev/fusebox/internal/testenv"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

const patience = time.Minute

// The tests share one API server with a real manager, and each has its own namespaces.
var (
	shared     *managertest.Cluster
	replica    manager.Options
	kubeconfig string
	serial     atomic.Int32
)

func TestMain(m *testing.M) {
	// In a pod, an empty kubeconfig would lead the plugin to the pod's own cluster.
	check(os.Unsetenv("KUBERNETES_SERVICE_HOST"))
	ctx, cancel := context.WithCancel(context.Background())
	var err error
	shared, err = managertest.Start(ctx)
	check(err)
	defer func() { check(shared.Stop()) }()

	addresses, err := managertest.FreeAddresses(ctx, 4)
	check(err)
	replica = manager.Options{
		Namespace: v1alpha1.ManagerNamespace, ServiceName: v1alpha1.ManagerDeployment, ClusterDomain: "cluster.local",
		PodName: "manager-0", AdvertiseHost: "127.0.0.1", Linger: time.Second, Inject: inject.Options{Image: "localhost/fusebox:dev"},
		StreamAddress: addresses[0], WebhookAddress: addresses[1], MetricsAddress: addresses[2], HealthAddress: addresses[3],
	}
	install(ctx)
	var running sync.WaitGroup
	running.Go(func() { check(manager.Run(ctx, shared.ManagerConfig, replica)) })
	defer running.Wait()
	defer cancel()

	front := httptest.NewServer(withPodProxy())
	defer front.Close()
	kubeconfig = writeKubeconfig(shared.Dir, front.URL)
	for deadline := time.Now().Add(patience); ; time.Sleep(100 * time.Millisecond) {
		if r := run("check -n default"); r.code == 0 {
			break
		} else if time.Now().After(deadline) {
			log.Panic("the install is not healthy:\n", r.out)
		}
	}
	m.Run()
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// install applies the real Deployment and webhook, with the manager in this process standing in for the pods.
func install(ctx context.Context) {
	check(shared.Apply(ctx, "config/manager/manager.yaml"))
	_, err := kubectl(shared.Env, "", "-n", v1alpha1.ManagerNamespace, "patch", "deployment", v1alpha1.ManagerDeployment,
		"--subresource=status", "--type=merge", "-p", `{"status":{"replicas":2,"readyReplicas":2}}`)
	check(err)
	document, err := os.ReadFile(testenv.Path("config", "webhook", "manifests.yaml"))
	check(err)
	var hooks admissionv1.MutatingWebhookConfiguration
	check(yaml.Unmarshal(document, &hooks))
	for i := range hooks.Webhooks {
		hooks.Webhooks[i].ClientConfig = admissionv1.WebhookClientConfig{URL: new("https://" + replica.WebhookAddress + inject.Path)}
		hooks.Webhooks[i].TimeoutSeconds = new(int32(30))
	}
	check(shared.Client.Create(ctx, &hooks))
}

// withPodProxy relays to the API server, which cannot proxy to a manager on loopback. So once it has authorised a
// request for the leader's metrics, and found no such pod, this answers in its place.
func withPodProxy() http.Handler {
	target, err := url.Parse(shared.Config.Host)
	check(err)
	relay := httputil.NewSingleHostReverseProxy(target)
	relay.ErrorLog = log.New(io.Discard, "", 0)
	relay.Transport, err = rest.TransportFor(shared.Config)
	check(err)
	relay.ModifyResponse = func(r *http.Response) error {
		if r.StatusCode != http.StatusNotFound || r.Request.URL.Path != "/api/v1/namespaces/fusebox-system/pods/http:manager-0:8080/proxy/metrics" {
			return nil
		}
		r.Body.Close()
		metrics, err := managertest.Get(r.Request.Context(), replica.MetricsAddress, "/metrics")
		r.StatusCode, r.Header, r.Body = http.StatusOK, http.Header{}, io.NopCloser(strings.NewReader(metrics))
		return err
	}
	return relay
}

func writeKubeconfig(dir, server string) string {
	path := filepath.Join(dir, "plugin.kubeconfig")
	check(os.WriteFile(path, fmt.Appendf(nil, `{apiVersion: v1, kind: Config, current-context: test,
  contexts: [{name: test, context: {cluster: test}}], clusters: [{name: test, cluster: {server: %q}}]}`, server), 0o600))
	return path
}

func kubectl(env *testenv.Env, stdin string, args ...string) (string, error) {
	command := exec.Command(env.Kubectl, append([]string{"--kubeconfig", env.Kubeconfig, "--cache-dir", env.Kubeconfig + ".cache"}, args...)...)
	command.Stdin = strings.NewReader(stdin)
	out, err := command.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("kubectl %v: %w: %s", args, err, out)
	}
	return string(out), nil
}

// outcome is what a user sees of one run.
type outcome struct {
	out  string
	code int
}

// run splits the line at spaces. A later --kubeconfig replaces the shared one.
func run(line string, more ...string) outcome {
	var out bytes.Buffer
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	command, rest, _ := strings.Cut(line, " ")
	args := append(append([]string{command, "--kubeconfig=" + kubeconfig}, strings.Fields(rest)...), more...)
	code := Run(ctx, args, genericiooptions.IOStreams{In: strings.NewReader(""), Out: &out, ErrOut: &out})
	return outcome{out.String(), code}
}

// mismatch returns what the outcome lacks. In a pattern, a space stands for any number and … for any text in a line.
func (o outcome) mismatch(code int, patterns ...string) string {
	if o.code != code {
		return fmt.Sprintf("exit code %d, want %d, in:\n%s", o.code, code, o.out)
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile(strings.NewReplacer(" ", " +", "…", ".*").Replace(regexp.QuoteMeta(pattern))).MatchString(o.out) {
			return fmt.Sprintf("no %q in:\n%s", pattern, o.out)
		}
	}
	return ""
}

func (o outcome) want(tb testing.TB, code int, patterns ...string) outcome {
	tb.Helper()
	if problem := o.mismatch(code, patterns...); problem != "" {
		tb.Fatal(problem)
	}
	return o
}

func eventually(tb testing.TB, try func() outcome, code int, patterns ...string) {
	tb.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(100 * time.Millisecond) {
		if o := try(); o.mismatch(code, patterns...) == "" || time.Now().After(deadline) {
			o.want(tb, code, patterns...)
			return
		}
	}
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// tenant is a namespace that has opted in.
type tenant struct {
	testing.TB
	name string
}

func newTenant(tb testing.TB) *tenant {
	tb.Helper()
	n := &tenant{tb, fmt.Sprintf("shop%d", serial.Add(1))}
	must(tb, shared.CreateNamespace(tb.Context(), n.name, map[string]string{v1alpha1.LabelInject: v1alpha1.InjectEnabled}))
	return n
}

func (n *tenant) run(line string, more ...string) outcome { return run(line+" -n "+n.name, more...) }

func (n *tenant) await(line string, code int, patterns ...string) {
	n.Helper()
	eventually(n, func() outcome { return n.run(line) }, code, patterns...)
}

func (n *tenant) kubectl(line string) {
	n.Helper()
	_, err := kubectl(shared.Env, "", append([]string{"-n", n.name}, strings.Fields(line)...)...)
	must(n, err)
}

func (n *tenant) create(name string, object client.Object) {
	n.Helper()
	object.SetNamespace(n.name)
	object.SetName(name)
	must(n, shared.Client.Create(n.Context(), object))
}

// policy creates one from a spec in YAML. It goes when the test ends, so that -A shows only running tests'.
func (n *tenant) policy(name, spec string) *policy {
	n.Helper()
	p := &policy{}
	must(n, yaml.UnmarshalStrict([]byte(spec), &p.Spec))
	n.create(name, p)
	n.Cleanup(func() { _ = shared.Client.Delete(context.Background(), p) })
	return p
}

// backend is the Service "payments". EndpointSlices cannot hold loopback addresses, so it is an ExternalName.
type backend struct {
	address string
	status  atomic.Int32
}

func (n *tenant) backend() *backend {
	n.Helper()
	b := &backend{}
	b.status.Store(http.StatusOK)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(int(b.status.Load())) }))
	n.Cleanup(server.Close)
	b.address = server.Listener.Addr().String()
	n.create("payments", &corev1.Service{Spec: corev1.ServiceSpec{
		Type: corev1.ServiceTypeExternalName, ExternalName: "localhost",
		Ports: []corev1.ServicePort{{Name: "http", Port: int32(sidecartest.AddrPort(server.Listener.Addr()).Port())}},
	}})
	return b
}

func (n *tenant) pod(name string, labels map[string]string) *corev1.Pod {
	n.Helper()
	pod := managertest.Pod(n.name, name, labels)
	n.create(name, pod)
	pod.Status.Phase = corev1.PodRunning
	must(n, shared.Client.Status().Update(n.Context(), pod))
	return pod
}

// connect runs a real agent for a pod.
func (n *tenant) connect(pod *corev1.Pod, dataplane agent.Dataplane, capturing bool) {
	n.Helper()
	token, err := shared.TokenFile(n.Context(), pod)
	must(n, err)
	ca, err := shared.CA(n.Context())
	must(n, err)
	var running sync.WaitGroup
	running.Go(func() {
		check(agent.Run(n.Context(), agent.Options{
			Manager: replica.StreamAddress, CA: ca, TokenFile: token, Log: slog.New(slog.DiscardHandler),
			Capture: wire.CaptureMode_CAPTURE_MODE_NFTABLES, Capturing: capturing,
		}, dataplane))
	})
	n.Cleanup(running.Wait)
}

// caller returns a function that makes one call to b through the real sidecar of a new pod, and returns its status.
func (n *tenant) caller(name string, b *backend) func() int {
	n.Helper()
	sidecar := sidecartest.Start(n)
	n.connect(n.pod(name, map[string]string{"app": name}), sidecar, true)
	select {
	case <-sidecar.Configured():
	case <-time.After(patience):
		n.Fatal("the sidecar got no config")
	}
	transport := &http.Transport{Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: sidecar.Addr.String()})}
	n.Cleanup(transport.CloseIdleConnections)
	_, port, _ := net.SplitHostPort(b.address)
	return func() int {
		response, err := (&http.Client{Transport: transport, Timeout: patience}).Get("http://localhost:" + port)
		if err != nil {
			return 0
		}
		response.Body.Close()
		return response.StatusCode
	}
}

// allow lets a new user use these verbs on policies in the namespace, and nothing else. It returns the user's flag.
func (n *tenant) allow(verbs string) string {
	n.Helper()
	user := fmt.Sprintf("user%d", serial.Add(1))
	n.kubectl("create role " + user + " --resource=circuitbreakerpolicies --verb=" + verbs)
	n.kubectl("create rolebinding " + user + " --role=" + user + " --user=" + user)
	n.await("top --once --as="+user, 0)
	return " --as=" + user
}

// program builds the plugin.
func program(tb testing.TB) string {
	tb.Helper()
	path := filepath.Join(tb.TempDir(), "kubectl-fusebox")
	if out, err := exec.CommandContext(tb.Context(), "go", "build", "-o", path, testenv.Path("cmd", "kubectl-fusebox")).CombinedOutput(); err != nil {
		tb.Fatalf("%v\n%s", err, out)
	}
	return path
}
