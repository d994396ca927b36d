package manager_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/agent"
	"github.com/fusebox-dev/fusebox/internal/certs"
	"github.com/fusebox-dev/fusebox/internal/inject"
	"github.com/fusebox-dev/fusebox/internal/manager/managertest"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

const crdFile = "config/crd/bases/fusebox.dev_circuitbreakerpolicies.yaml"

var optedIn = map[string]string{v1alpha1.LabelInject: v1alpha1.InjectEnabled}

// installWebhook points the installed configuration at r, since the test cluster routes to no Service.
func installWebhook(t *testing.T, r *replica) {
	t.Helper()
	must(t, cluster.Apply(t.Context(), "config/webhook/manifests.yaml"))
	config := &admissionv1.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: certs.WebhookName}}
	t.Cleanup(func() { must(t, cluster.Client.Delete(context.Background(), config)) })
	for i := range 2 {
		document := fmt.Appendf(nil, `[{"op":"replace","path":"/webhooks/%d/clientConfig","value":{"url":"https://%s%s"}}]`, i, r.WebhookAddress, inject.Path)
		must(t, cluster.Client.Patch(t.Context(), config, client.RawPatch(types.JSONPatchType, document)))
	}
	namespace := newNamespace(t, optedIn)
	eventually(t, "injection", "true", func() string {
		pod := managertest.Pod(namespace, "probe", nil)
		must(t, cluster.Client.Create(t.Context(), pod, client.DryRunAll))
		return pod.Labels[inject.InjectedLabel]
	})
}

func TestCoverageIsNeverFalselyGreen(t *testing.T) {
	r := startReplica(t, 2*time.Second)
	namespace := newNamespace(t, nil)
	early := create(t, managertest.Pod(namespace, "early", nil))
	optedOut := create(t, managertest.Pod(namespace, "opted-out", map[string]string{v1alpha1.LabelInject: v1alpha1.InjectDisabled}))
	installWebhook(t, r)
	patch(t, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}, "metadata: {labels: {fusebox.dev/inject: enabled}}")

	onHost := managertest.Pod(namespace, "on-host", optedIn)
	onHost.Spec.HostNetwork = true
	create(t, onHost)
	partial := managertest.Pod(namespace, "partial", optedIn)
	partial.Annotations = map[string]string{v1alpha1.AnnotationCapture: v1alpha1.CaptureProxyEnv}
	partial.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "HTTP_PROXY", Value: "http://proxy.example.com"}}
	connect(t, r.StreamAddress, partial, func(o *agent.Options) { o.Capture, o.Capturing = wire.CaptureMode_CAPTURE_MODE_PROXY_ENV, false })
	blind := connect(t, r.StreamAddress, managertest.Pod(namespace, "blind", optedIn), func(o *agent.Options) { o.Capturing = false })
	healthy := connect(t, r.StreamAddress, managertest.Pod(namespace, "healthy", optedIn))
	run(t, healthy.pod, "192.0.2.1")
	lost := connect(t, r.StreamAddress, managertest.Pod(namespace, "lost", optedIn))
	run(t, lost.pod, "192.0.2.2")
	lost.stop()

	unprotected := func(reason string) string {
		return fmt.Sprintf("fusebox_unprotected_pods{namespace=%q,reason=%q}", namespace, reason)
	}
	gaps := map[string]*corev1.Pod{"NotInjected": early, "HostNetwork": onHost, "PartialProxy": partial, "NotCapturing": blind.pod, "Disconnected": lost.pod}
	for reason, pod := range gaps {
		r.awaitMetric(t, unprotected(reason), 1)
		awaitEvents(t, pod, "Warning "+reason)
	}
	r.awaitMetric(t, fmt.Sprintf(`fusebox_faulty_sidecar_info{namespace=%q,pod="lost",reason="Disconnected"}`, namespace), 1)
	awaitEvents(t, healthy.pod)
	awaitEvents(t, optedOut)

	connect(t, r.StreamAddress, lost.pod)
	r.awaitMetric(t, unprotected("Disconnected"), 0)
	must(t, cluster.Client.Delete(t.Context(), onHost))
	r.awaitMetric(t, unprotected("HostNetwork"), 0)

	r.stop()
	startReplica(t, time.Second).awaitMetric(t, unprotected("NotInjected"), 1)
	awaitEvents(t, early, "Warning NotInjected")
}

func TestADeletedCAIsPutBack(t *testing.T) {
	startReplica(t, time.Second)
	before, err := cluster.CA(t.Context())
	must(t, err)
	must(t, cluster.Client.Delete(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: v1alpha1.ManagerNamespace, Name: certs.SecretName}}))
	eventually(t, "the CA", before, func() []byte {
		after, _ := cluster.CA(t.Context())
		return after
	})
	connect(t, startReplica(t, time.Second).StreamAddress, managertest.Pod(newNamespace(t, nil), "old", nil), func(o *agent.Options) { o.CA = before })
}

func crd() *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetAPIVersion("apiextensions.k8s.io/v1")
	object.SetKind("CustomResourceDefinition")
	object.SetName(v1alpha1.Resource + "." + v1alpha1.GroupVersion.Group)
	return object
}

func TestAnUndecodablePolicyStopsNoOther(t *testing.T) {
	// A looser schema, as another version of the CRD might have.
	const loosen = `[{"op":"replace","path":"/spec/versions/0/schema/openAPIV3Schema/properties/spec","value":{"type":"object","x-kubernetes-preserve-unknown-fields":true}}]`
	must(t, cluster.Client.Patch(t.Context(), crd(), client.RawPatch(types.JSONPatchType, []byte(loosen))))
	t.Cleanup(func() { must(t, cluster.Apply(context.Background(), crdFile)) })
	namespace := newNamespace(t, nil)
	newService(t, namespace, "payments")
	var broken []*unstructured.Unstructured
	for i, spec := range []string{`{"targetRef":{"name":"payments","port":99999999999}}`, `{"targetRef":{"name":"payments"},"backoff":{"initial":"1d"}}`} {
		object := &unstructured.Unstructured{}
		must(t, object.UnmarshalJSON(fmt.Appendf(nil, `{"apiVersion":"fusebox.dev/v1alpha1","kind":"CircuitBreakerPolicy","metadata":{"namespace":%q,"name":"broken-%d"},"spec":%s}`, namespace, i, spec)))
		eventually(t, "the looser schema", "<nil>", func() string { return fmt.Sprint(cluster.Client.Create(t.Context(), object)) })
		t.Cleanup(func() { must(t, cluster.Client.Delete(context.Background(), object)) })
		broken = append(broken, object)
	}
	must(t, cluster.Apply(t.Context(), crdFile))

	newStory(t, startReplica(t, time.Second).StreamAddress, "").policy.await("Closed 0/0 Accepted Ready")
	for i, cause := range []string{"99999999999", `"1d"`} {
		awaitEvents(t, broken[i], "Warning Invalid")
		if message := eventsOf(t, broken[i])[0].Message; !strings.Contains(message, cause) {
			t.Errorf("%q does not name %s", message, cause)
		}
	}
}

func TestUninstallingClearsEverySidecar(t *testing.T) {
	s := newStory(t, startReplica(t, time.Second).StreamAddress, "override: {state: Open}")
	t.Cleanup(func() {
		eventually(t, "the CRD is gone", true, func() bool {
			return cluster.Client.Get(context.Background(), client.ObjectKeyFromObject(crd()), crd()) != nil
		})
		must(t, cluster.Apply(context.Background(), crdFile, "config/rbac/access.yaml"))
		eventually(t, "the CRD is back", "<nil>", func() string {
			return fmt.Sprint(cluster.Client.Create(context.Background(), &v1alpha1.CircuitBreakerPolicy{
				ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: "probe"}, Spec: s.policy.Spec,
			}, client.DryRunAll))
		})
	})
	must(t, cluster.Client.Delete(t.Context(), &rbacv1.ClusterRoleBinding{ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.ManagerDeployment}}))
	must(t, cluster.Client.Delete(t.Context(), crd()))
	eventually(t, "what the sidecar holds", 0, func() int { return len(s.sidecar.Policies()) + len(s.sidecar.Services()) })
}
