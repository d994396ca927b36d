package inject

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"pgregory.net/rapid"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/fusebox-dev/fusebox/internal/testenv"
)

// A cluster is a real API server that calls the webhook through the configuration that we ship.
type cluster struct {
	client.Client
	ctx    context.Context
	marker *corev1.ResourceQuota
}

func startCluster(t *testing.T) *cluster {
	log.SetLogger(logr.Discard())
	env, err := testenv.Start(func(e *envtest.Environment) {
		e.WebhookInstallOptions.Paths = []string{testenv.Path("config", "webhook", "manifests.yaml")}
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { must(0, env.Stop()) })
	env.Config.WarningHandler = rest.NoWarnings{}
	c := &cluster{must(client.New(env.Config, client.Options{})), t.Context(),
		decode[corev1.ResourceQuota]("{metadata: {name: marker, namespace: default}, spec: {hard: {configmaps: 0}}}")}
	must(0, c.Create(c.ctx, c.marker))

	local := env.Envtest.WebhookInstallOptions
	server := webhook.NewServer(webhook.Options{Host: local.LocalServingHost, Port: local.LocalServingPort, CertDir: local.LocalServingCertDir})
	server.Register(Path, NewWebhook(c, testOptions))
	go func() { must(0, server.Start(t.Context())) }()
	c.await(func() bool {
		pod, err := c.try("default", "enabled", "containers: [{name: app, image: app}]")
		return err == nil && hasSidecar(pod)
	})
	return c
}

func (c *cluster) await(done func() bool) {
	must(0, wait.PollUntilContextTimeout(c.ctx, 10*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) { return done(), nil }))
}

// try returns the pod as the API server would store it.
func (c *cluster) try(namespace, label, spec string) (*corev1.Pod, error) {
	pod := decode[corev1.Pod](fmt.Sprintf("{metadata: {generateName: app-, namespace: %s}, spec: {%s}}", namespace, spec))
	if label != "" {
		pod.Labels = map[string]string{"fusebox.dev/inject": label}
	}
	return pod, c.Create(c.ctx, pod, client.DryRunAll)
}

// namespace makes one with the given metadata, LimitRange items and quota spec.
func (c *cluster) namespace(metadata, limits, quota string) (string, error) {
	namespace := &corev1.Namespace{ObjectMeta: *decode[metav1.ObjectMeta]("{generateName: team-, " + metadata + "}")}
	must(0, c.Create(c.ctx, namespace))
	meta := metav1.ObjectMeta{Namespace: namespace.Name, Name: "team"}
	if limits != "" {
		if err := c.Create(c.ctx, &corev1.LimitRange{ObjectMeta: meta, Spec: *decode[corev1.LimitRangeSpec]("limits: [" + limits + "]")}); err != nil {
			return "", err
		}
	}
	if quota != "" {
		// This stands in for the quota controller.
		q := &corev1.ResourceQuota{ObjectMeta: meta, Spec: *decode[corev1.ResourceQuotaSpec]("{" + quota + "}")}
		must(0, c.Create(c.ctx, q))
		q.Status = corev1.ResourceQuotaStatus{Hard: q.Spec.Hard, Used: corev1.ResourceList{}}
		for name := range q.Spec.Hard {
			q.Status.Used[name] = toQuantity(name, 0)
		}
		must(0, c.Status().Update(c.ctx, q))
		c.awaitQuotaCache()
	}
	return namespace.Name, nil
}

// awaitQuotaCache returns once admission has seen every change to quotas so far. It makes one more,
// in the default namespace, and waits for that to show in a refusal.
func (c *cluster) awaitQuotaCache() {
	used := *resource.NewQuantity(c.marker.Status.Used.Name("configmaps", resource.DecimalSI).Value()+1, resource.DecimalSI)
	c.marker.Status = corev1.ResourceQuotaStatus{Hard: c.marker.Spec.Hard, Used: corev1.ResourceList{"configmaps": used}}
	must(0, c.Status().Update(c.ctx, c.marker))
	c.await(func() bool {
		err := c.Create(c.ctx, decode[corev1.ConfigMap]("metadata: {name: marker, namespace: default}"), client.DryRunAll)
		return strings.Contains(fmt.Sprint(err), "used: configmaps="+used.String()+",")
	})
}

func app(resources string) string {
	return "containers: [{name: app, image: app, resources: {" + resources + "}}]"
}

func TestRealAdmission(t *testing.T) {
	c := startCluster(t)
	t.Run("opting in", c.testOptingIn)
	t.Run("restricted namespace", c.testRestricted)
	t.Run("sizes", c.testSizes)
	t.Run("never gets a pod refused", c.testNeverRefused)
	t.Run("annotations at their limit", c.testFullAnnotations)
}

func (c *cluster) testFullAnnotations(t *testing.T) {
	for spec, wantSidecar := range map[string]bool{app(""): true, app("") + ", hostNetwork: true": false} {
		pod := decode[corev1.Pod]("{metadata: {name: full, namespace: default, labels: {fusebox.dev/inject: enabled}}, spec: {" + spec + "}}")
		pod.Annotations = map[string]string{"a": strings.Repeat("x", 256<<10-1)}
		if err := c.Create(c.ctx, pod, client.DryRunAll); err != nil || hasSidecar(pod) != wantSidecar {
			t.Errorf("%s: sidecar=%v, and %v", spec, hasSidecar(pod), err)
		}
	}
}

func (c *cluster) testOptingIn(t *testing.T) {
	for _, namespaceLabel := range []string{"", "enabled", "disabled"} {
		labels := "labels: {}"
		if namespaceLabel != "" {
			labels = "labels: {fusebox.dev/inject: " + namespaceLabel + "}"
		}
		namespace := must(c.namespace(labels, "", ""))
		for _, podLabel := range []string{"", "enabled", "disabled"} {
			want := podLabel == "enabled" || podLabel == "" && namespaceLabel == "enabled"
			if got := hasSidecar(must(c.try(namespace, podLabel, app("")))); got != want {
				t.Errorf("namespace %q, pod %q: sidecar=%v", namespaceLabel, podLabel, got)
			}
		}
	}
}

func (c *cluster) testRestricted(t *testing.T) {
	namespace := must(c.namespace("labels: {pod-security.kubernetes.io/enforce: restricted}, annotations: {fusebox.dev/capture: nftables}", "", ""))
	pod, err := c.try(namespace, "enabled", `containers: [{name: app, image: app, securityContext: {runAsNonRoot: true,
		allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}}]`)
	if err != nil || !hasSidecar(pod) {
		t.Errorf("sidecar=%v, error %v", hasSidecar(pod), err)
	}
}

func (c *cluster) testSizes(t *testing.T) {
	burstable, guaranteed := app("requests: {cpu: 100m, memory: 100Mi}, limits: {cpu: 200m, memory: 200Mi}"), app("limits: {cpu: 1, memory: 1Gi}")
	for name, test := range map[string]struct{ limits, quota, spec, want string }{
		"BestEffort":        {spec: app(""), want: "cpu 0/0 memory 0/0"},
		"Burstable":         {spec: burstable, want: "cpu 20m/0 memory 32Mi/0"},
		"Guaranteed":        {spec: guaranteed, want: "cpu 200m/200m memory 128Mi/128Mi"},
		"quota on requests": {quota: "hard: {requests.cpu: 4, memory: 4Gi}", spec: burstable, want: "cpu 20m/0 memory 32Mi/0"},
		"quota on limits":   {quota: "hard: {limits.memory: 4Gi}", spec: burstable, want: "cpu 20m/0 memory 32Mi/128Mi"},
		"quota nearly full": {quota: "hard: {cpu: 104m, limits.memory: 250Mi}", spec: burstable, want: "cpu 4m/0 memory 32Mi/50Mi"},
		"quota full":        {quota: "hard: {limits.cpu: 200m}", spec: burstable, want: "NoRoom: The ResourceQuota team leaves too little cpu"},
		"quota of Jobs":     {quota: "hard: {limits.cpu: 200m}, scopes: [Terminating]", spec: burstable, want: "cpu 20m/0 memory 32Mi/0"},
		"quota of a class": {
			quota: "hard: {limits.cpu: 200m}, scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: In, values: [high]}]}",
			spec:  burstable, want: "cpu 20m/0 memory 32Mi/0",
		},
		"minimum":       {limits: "{type: Container, min: {cpu: 50m, memory: 64Mi}}", spec: burstable, want: "cpu 50m/0 memory 64Mi/0"},
		"ratio":         {limits: "{type: Container, maxLimitRequestRatio: {cpu: 3}}", spec: burstable, want: "cpu 67m/200m memory 32Mi/0"},
		"small default": {limits: "{type: Container, default: {memory: 16Mi}}", spec: app(""), want: "cpu 20m/0 memory 32Mi/128Mi"},
		"tiny maximum":  {limits: "{type: Container, max: {memory: 16Mi}}", spec: app(""), want: "NoRoom: The LimitRange team leaves too little memory"},
		"pod maximum":   {limits: "{type: Pod, max: {cpu: 1100m}}", spec: guaranteed, want: "cpu 100m/100m memory 128Mi/128Mi"},
		"pod ratio": {
			limits: "{type: Pod, maxLimitRequestRatio: {cpu: 1}}", quota: "hard: {limits.cpu: 4}", want: "NoRoom: With the sidecar, the pod would pass",
			spec: app("requests: {cpu: 100m}, limits: {cpu: 400m}") + ", initContainers: [{name: init, image: app, resources: {limits: {cpu: 400m}}}]",
		},
		"pod-level":         {spec: app("") + ", resources: {limits: {cpu: 1, memory: 1Gi}}", want: "cpu 20m/0 memory 32Mi/0"},
		"pod-level used up": {spec: burstable + ", resources: {requests: {cpu: 100m, memory: 110Mi}}", want: "cpu 0/0 memory 10Mi/0"},
	} {
		t.Run(name, func(t *testing.T) {
			pod, err := c.compare(must(c.namespace("", test.limits, test.quota)), test.spec)
			if pod == nil || err != nil {
				t.Fatal(err)
			}
			got := pod.Annotations[gapAnnotation]
			if hasSidecar(pod) {
				got = sizeOf(pod.Spec.InitContainers[1])
			}
			if !strings.HasPrefix(got+" ", test.want+" ") {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}

// compare admits a pod without Fusebox and then with it. It returns no pod if the first is refused.
func (c *cluster) compare(namespace, spec string) (*corev1.Pod, error) {
	before, err := c.try(namespace, "disabled", spec)
	if err != nil {
		return nil, err
	}
	after, err := c.try(namespace, "enabled", spec)
	if err == nil && after.Status.QOSClass != before.Status.QOSClass {
		err = fmt.Errorf("the pod went from %s to %s", before.Status.QOSClass, after.Status.QOSClass)
	}
	return after, err
}

func (c *cluster) testNeverRefused(t *testing.T) {
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" {
		must(0, seed.Value.Set("1"))
	}
	injected := 0
	rapid.Check(t, func(t *rapid.T) {
		limits := fmt.Sprintf("{type: Container, %s, %s}, {type: Pod, %s, %s}",
			drawLists(t, "min", "defaultRequest", "default", "max"), drawRatio(t), drawLists(t, "min", "max"), drawRatio(t))
		quota := rapid.SampledFrom([]string{"", "hard: {cpu: 410m, memory: 420Mi}", "hard: {limits.cpu: 450m, limits.memory: 1Gi}",
			"hard: {limits.cpu: 4, requests.memory: 130Mi, limits.ephemeral-storage: 420Mi}", "hard: {cpu: 1}, scopes: [NotBestEffort]"}).Draw(t, "quota")
		spec := app(drawLists(t, "requests", "limits")) + rapid.SampledFrom([]string{
			"", "", ", resources: {limits: {cpu: 400m, memory: 400Mi}}", ", resources: {requests: {cpu: 400m}}",
			", initContainers: [{name: init, image: app, resources: {limits: {cpu: 400m, memory: 400Mi}}}]",
			", initContainers: [{name: logs, image: app, restartPolicy: Always, resources: {limits: {cpu: 50m, memory: 50Mi}}}]",
		}).Draw(t, "rest")
		namespace, err := c.namespace("", limits, quota)
		if err != nil {
			t.Skip("not a valid LimitRange")
		}
		pod, err := c.compare(namespace, spec)
		if pod == nil {
			t.Skip("refused without Fusebox too")
		}
		if err != nil {
			t.Fatalf("%v\nlimits: %s\nquota: %s\npod: %s", err, limits, quota, spec)
		}
		if hasSidecar(pod) {
			injected++
		}
	})
	if injected == 0 {
		t.Error("no pod got a sidecar, so nothing was shown")
	}
}

// drawLists draws a resource list for each field, in which no amount is below that of an earlier field.
func drawLists(t *rapid.T, fields ...string) string {
	lists := make([][]string, len(fields))
	for _, format := range []string{"cpu: %dm", "memory: %dMi", "ephemeral-storage: %dMi"} {
		amounts := rapid.SliceOfN(rapid.SampledFrom([]int{100, 400, 5, 50, 1000}), len(fields), len(fields)).Draw(t, "amounts")
		slices.Sort(amounts)
		for i, field := range fields {
			chance := 3
			if field == "requests" || field == "limits" {
				chance = 1
			}
			if rapid.IntRange(0, chance).Draw(t, field) == 1 {
				lists[i] = append(lists[i], fmt.Sprintf(format, amounts[i]))
			}
		}
	}
	var parts []string
	for i, field := range fields {
		parts = append(parts, field+": {"+strings.Join(lists[i], ", ")+"}")
	}
	return strings.Join(parts, ", ")
}

func drawRatio(t *rapid.T) string {
	return "maxLimitRequestRatio: {" + rapid.SampledFrom([]string{"", "", "", "", "cpu: 1", "cpu: 4", "memory: 1100m", "memory: 2500m"}).Draw(t, "ratio") + "}"
}
