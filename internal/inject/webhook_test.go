package inject

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
	"sigs.k8s.io/yaml"
)

var update = flag.Bool("update", false, "rewrite the patches in testdata")

var testOptions = Options{
	Image: "fusebox:test", Manager: "manager:4752", CA: func() []byte { return []byte("PEM") },
	Resources: *decode[corev1.ResourceRequirements]("requests: {cpu: 20m, memory: 32Mi}"),
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func decode[T any](text string) *T {
	value := new(T)
	return must(value, yaml.Unmarshal([]byte(text), value))
}

// shop is a namespace that is opted in, unless its metadata says otherwise.
func shop(metadata string) *corev1.Namespace {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop", Labels: map[string]string{"fusebox.dev/inject": "enabled"}}}
	return must(namespace, yaml.Unmarshal([]byte(metadata), &namespace.ObjectMeta))
}

// admit sends the webhook a pod, and returns its answer and the patched pod.
func admit(t *testing.T, reader client.Reader, options Options, manifest string) (admission.Response, *corev1.Pod) {
	t.Helper()
	var request admission.Request
	request.Namespace, request.Object.Raw = "shop", must(yaml.YAMLToJSON([]byte(manifest)))
	response := NewWebhook(reader, options).Handle(t.Context(), request)
	if !response.Allowed {
		t.Fatalf("the pod was refused: %v", response.Result)
	}
	patched := request.Object.Raw
	if len(response.Patch) > 0 {
		patched = must(must(jsonpatch.DecodePatch(response.Patch)).Apply(patched))
	}
	return response, decode[corev1.Pod](string(patched))
}

func TestPatchFixtures(t *testing.T) {
	for _, name := range []string{"nftables", "native-sidecar", "proxy-env", "skipped"} {
		t.Run(name, func(t *testing.T) {
			reader, path := fake.NewFakeClient(shop("")), filepath.Join("testdata", name)
			response, pod := admit(t, reader, testOptions, string(must(os.ReadFile(path+".yaml"))))
			got := must(yaml.JSONToYAML(response.Patch))
			if *update {
				must(0, os.WriteFile(path+".patch.yaml", got, 0o644))
			}
			if diff := cmp.Diff(string(must(os.ReadFile(path+".patch.yaml"))), string(got)); diff != "" {
				t.Errorf("patch (-want +got):\n%s", diff)
			}
			if again, _ := admit(t, reader, testOptions, string(must(json.Marshal(pod)))); len(again.Patch) > 0 {
				t.Errorf("a second pass patches again: %s", again.Patch)
			}
		})
	}
}

func TestDecisions(t *testing.T) {
	const windowsAffinity = `affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
  {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/os, operator: In, values: [windows]}]}]}}}`
	for name, c := range map[string]struct {
		namespace, metadata, spec string
		defaultMode               Mode
		// mode is empty for a pod that gets no sidecar. warning is a part of what kubectl prints.
		mode         Mode
		gap, warning string
	}{
		"namespace opts in":   {mode: NFTables},
		"pod opts in":         {namespace: "labels: {fusebox.dev/inject: disabled}", metadata: "labels: {fusebox.dev/inject: enabled}", mode: NFTables},
		"pod opts out":        {metadata: "labels: {fusebox.dev/inject: disabled}"},
		"misspelt label":      {namespace: `labels: {fusebox.dev/inject: "true"}`, gap: InvalidLabel, warning: `is "true"; set it to enabled`},
		"label as annotation": {metadata: "annotations: {fusebox.dev/inject: disabled}", mode: NFTables, warning: "works as a label"},

		"host network":     {spec: "hostNetwork: true", gap: HostNetwork, warning: "node's network"},
		"Windows os":       {spec: "os: {name: windows}", gap: Windows, warning: "Windows"},
		"Windows selector": {spec: "nodeSelector: {kubernetes.io/os: windows}", gap: Windows, warning: "Windows"},
		"Windows affinity": {spec: windowsAffinity, gap: Windows, warning: "Windows"},
		"static pod":       {metadata: "annotations: {kubernetes.io/config.mirror: x}", gap: StaticPod, warning: "from a file"},
		"container name":   {spec: "containers: [{name: fusebox}]", gap: NameConflict, warning: "named fusebox;"},
		"init name":        {spec: "initContainers: [{name: fusebox-capture}]", gap: NameConflict, warning: "named fusebox-capture"},
		"volume name":      {spec: "volumes: [{name: fusebox-token}]", gap: NameConflict, warning: "named fusebox-token"},

		"Istio namespace": {namespace: "labels: {istio-injection: enabled}", gap: Meshed, warning: "Istio"},
		"Istio revision":  {metadata: "labels: {istio.io/rev: canary}", gap: Meshed, warning: "Istio"},
		"Istio ambient":   {namespace: "labels: {istio.io/dataplane-mode: ambient}", gap: Meshed, warning: "Istio"},
		"Istio by hand":   {spec: "containers: [{name: istio-proxy}]", gap: Meshed, warning: "Istio"},
		"out of Istio":    {namespace: "labels: {istio-injection: enabled}", metadata: `labels: {sidecar.istio.io/inject: "false"}`, mode: NFTables},
		"Linkerd":         {namespace: "annotations: {linkerd.io/inject: enabled}", gap: Meshed, warning: "Linkerd"},
		"out of Linkerd":  {namespace: "annotations: {linkerd.io/inject: enabled}", metadata: "annotations: {linkerd.io/inject: disabled}", mode: NFTables},

		"flag":                {defaultMode: ProxyEnv, mode: ProxyEnv},
		"namespace over flag": {defaultMode: ProxyEnv, namespace: "annotations: {fusebox.dev/capture: nftables}", mode: NFTables},
		"pod over namespace":  {namespace: "annotations: {fusebox.dev/capture: nftables}", metadata: "annotations: {fusebox.dev/capture: proxy-env}", mode: ProxyEnv},
		"baseline":            {namespace: "labels: {pod-security.kubernetes.io/enforce: baseline}", mode: ProxyEnv},
		"privileged":          {namespace: "labels: {pod-security.kubernetes.io/enforce: privileged}", mode: NFTables},
		"forbidden nftables": {
			namespace: "labels: {pod-security.kubernetes.io/enforce: restricted}", metadata: "annotations: {fusebox.dev/capture: nftables}",
			mode: ProxyEnv, gap: CaptureForbidden, warning: "forbids nftables",
		},
		"proxy from a ConfigMap": {
			defaultMode: ProxyEnv, spec: "containers: [{name: app, envFrom: [{configMapRef: {name: later}}, {configMapRef: {name: corporate}}]}]",
			mode: ProxyEnv, gap: PartialProxy, warning: "(app)",
		},
		"ports in proxy mode": {defaultMode: ProxyEnv, metadata: `annotations: {fusebox.dev/exclude-ports: "80"}`, mode: ProxyEnv, warning: "no effect"},

		"bad mode":          {metadata: "annotations: {fusebox.dev/capture: iptables}", gap: InvalidAnnotation, warning: `"iptables" is neither`},
		"bad port":          {namespace: "annotations: {fusebox.dev/exclude-ports: pg}", gap: InvalidAnnotation, warning: "exclude-ports"},
		"bad CIDR":          {metadata: "annotations: {fusebox.dev/exclude-cidrs: 10/8}", gap: InvalidAnnotation, warning: `"10/8"`},
		"bad quantity":      {metadata: "annotations: {fusebox.dev/sidecar-memory-limit: 64MB}", gap: InvalidAnnotation, warning: "not a quantity"},
		"negative quantity": {metadata: "annotations: {fusebox.dev/sidecar-cpu-request: -1m}", gap: InvalidAnnotation, warning: "not a quantity"},
		"huge quantity":     {metadata: `annotations: {fusebox.dev/sidecar-cpu-limit: "1e999999999"}`, gap: InvalidAnnotation, warning: "not a quantity"},
		"millibytes":        {metadata: "annotations: {fusebox.dev/sidecar-memory-limit: 128m}", gap: InvalidAnnotation, warning: "at least 32Mi"},
		"request over limit": {
			metadata: "annotations: {fusebox.dev/sidecar-cpu-request: 200m, fusebox.dev/sidecar-cpu-limit: 100m}",
			gap:      InvalidAnnotation, warning: "above the limit",
		},
		"misspelt annotation": {metadata: `annotations: {fusebox.dev/exclude-port: "80"}`, mode: NFTables, warning: "exclude-port is unknown"},
	} {
		t.Run(name, func(t *testing.T) {
			namespace, options := shop(c.namespace), testOptions
			options.DefaultCapture = c.defaultMode
			corporate := decode[corev1.ConfigMap]("{metadata: {name: corporate, namespace: shop}, data: {HTTPS_PROXY: gateway}}")
			response, pod := admit(t, fake.NewFakeClient(namespace, corporate), options, fmt.Sprintf("{metadata: {%s}, spec: {%s}}", c.metadata, c.spec))

			coverage := Inspect(&pod.ObjectMeta, namespace)
			if coverage.Mode != c.mode || coverage.Injected != (c.mode != "") || hasSidecar(pod) != coverage.Injected || code(coverage) != c.gap {
				t.Errorf("got %+v and sidecar=%v; want mode %q and gap %q", coverage, hasSidecar(pod), c.mode, c.gap)
			}
			if warnings := strings.Join(response.Warnings, "\n"); !strings.Contains(warnings, c.warning) || c.warning == "" && warnings != "" {
				t.Errorf("warnings = %q, want %q", warnings, c.warning)
			}
		})
	}
}

func code(coverage Coverage) string {
	if coverage.Gap == nil {
		return ""
	}
	return coverage.Gap.Code
}

func TestOwnTroubleAdmitsThePodWithoutASidecar(t *testing.T) {
	failing := interceptor.NewClient(fake.NewFakeClient(shop("")), interceptor.Funcs{
		List: func(context.Context, client.WithWatch, client.ObjectList, ...client.ListOption) error {
			return errors.New("overloaded")
		},
	})
	noCA := testOptions
	noCA.CA = func() []byte { return nil }
	for want, c := range map[string]struct {
		reader  client.Reader
		options Options
	}{LookupFailed: {failing, testOptions}, ManagerNotReady: {fake.NewFakeClient(shop("")), noCA}} {
		_, pod := admit(t, c.reader, c.options, "metadata: {}")
		if got := code(Inspect(pod, shop(""))); got != want || hasSidecar(pod) {
			t.Errorf("gap = %q and sidecar=%v, want %s and none", got, hasSidecar(pod), want)
		}
	}
}

func TestInspectAPodThatTheWebhookNeverSaw(t *testing.T) {
	for manifest, want := range map[string]string{
		"{}":                        NotInjected,
		"spec: {hostNetwork: true}": HostNetwork,
		"metadata: {annotations: {fusebox.dev/coverage-gap: 'Invented: text'}}": NotInjected,
		"metadata: {labels: {fusebox.dev/inject: disabled}}":                    "",
	} {
		if got := code(Inspect(decode[corev1.Pod](manifest), shop(""))); got != want {
			t.Errorf("%s: gap = %q, want %q", manifest, got, want)
		}
	}
}

func TestFlagsReachThePod(t *testing.T) {
	options := testOptions
	options.Resources = corev1.ResourceRequirements{}
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	options.BindFlags(flags)
	for _, bad := range []string{"--default-capture=ebpf", "--sidecar-image-pull-policy=Sometimes", "--sidecar-cpu-limit=1m"} {
		if flags.Parse([]string{bad}) == nil {
			t.Errorf("%s was accepted", bad)
		}
	}
	must(0, flags.Parse(strings.Fields(`--sidecar-image=mirror/fusebox:2 --sidecar-image-pull-policy=Never --sidecar-image-pull-secrets=own,mirror
		--default-capture=proxy-env --sidecar-cpu-request=50m --sidecar-memory-limit=64Mi`)))

	_, pod := admit(t, fake.NewFakeClient(shop("")), options, `
metadata: {annotations: {fusebox.dev/sidecar-memory-request: 100Mi}}
spec: {containers: [{name: app}], imagePullSecrets: [{name: own}], securityContext: {runAsUser: 0}}`)
	sidecar := pod.Spec.InitContainers[0]
	got := fmt.Sprintln(sidecar.Name, sidecar.Image, sidecar.ImagePullPolicy, pod.Spec.ImagePullSecrets, *sidecar.SecurityContext.RunAsUser, sizeOf(sidecar))
	if want := "fusebox mirror/fusebox:2 Never [{own} {mirror}] 47500 cpu 50m/0 memory 100Mi/100Mi\n"; got != want {
		t.Errorf("got  %swant %s", got, want)
	}
}

func TestDefaultSizeIsTheDocumentedOne(t *testing.T) {
	options := testOptions
	options.Resources = corev1.ResourceRequirements{}
	_, pod := admit(t, fake.NewFakeClient(shop("")), options, "{metadata: {}, spec: {"+app("requests: {cpu: 1}")+"}}")
	size := pod.Spec.InitContainers[1].Resources
	sentence := fmt.Sprintf("requests %s of CPU and %s of memory, and has no limits", size.Requests.Cpu(), size.Requests.Memory())
	if manual := must(os.ReadFile("../../docs/install.md")); len(size.Limits) > 0 || !strings.Contains(string(manual), sentence) {
		t.Errorf("the sidecar gets %v, which is not what docs/install.md says", size)
	}
}

// sizeOf prints requests and limits, with 0 for none.
func sizeOf(c corev1.Container) string {
	r := c.Resources
	return fmt.Sprintf("cpu %s/%s memory %s/%s", r.Requests.Cpu(), r.Limits.Cpu(), r.Requests.Memory(), r.Limits.Memory())
}
