//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/test/app"
)

// The sidecar's ports.
const (
	proxyPort = 4750
	adminPort = 4751
)

// newNamespace returns a namespace that lasts until the suite ends.
func newNamespace(t *testing.T, labels map[string]string) string {
	t.Helper()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "e2e-", Labels: labels}}
	metav1.SetMetaDataLabel(&namespace.ObjectMeta, marker, "true")
	must(t, kube.Create(t.Context(), namespace))
	eventually(t, func() error {
		return kube.Get(t.Context(), client.ObjectKey{Namespace: namespace.Name, Name: "default"}, &corev1.ServiceAccount{})
	})
	return namespace.Name
}

// ownNamespace returns a namespace that goes with the test.
func ownNamespace(t *testing.T, labels map[string]string) string {
	t.Helper()
	name := newNamespace(t, labels)
	t.Cleanup(func() {
		// Deleting the namespace would get to these only after some seconds, in which their sidecars still count.
		must(t, errors.Join(
			kube.DeleteAllOf(context.Background(), &appsv1.Deployment{}, client.InNamespace(name)),
			kube.DeleteAllOf(context.Background(), &corev1.Pod{}, client.InNamespace(name)),
			kube.Delete(context.Background(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})))
	})
	return name
}

type podOption func(*corev1.Pod)

// newPod describes a pod of the app, labelled app=name, that meets the restricted Pod Security level.
func newPod(namespace, name string, options ...podOption) *corev1.Pod {
	p := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{"app": name}},
		Spec: corev1.PodSpec{AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false), Containers: []corev1.Container{{
			Name: "app", Image: appImage, ImagePullPolicy: corev1.PullNever, Command: []string{"/app"},
			ReadinessProbe: &corev1.Probe{PeriodSeconds: 1, TimeoutSeconds: 5, ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt(app.ControlPort)}}},
			SecurityContext: &corev1.SecurityContext{
				RunAsNonRoot: new(true), AllowPrivilegeEscalation: new(false),
				Capabilities:   &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
				SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
		}}},
	}
	for _, option := range options {
		option(p)
	}
	return p
}

func injected(p *corev1.Pod) { p.Labels[v1alpha1.LabelInject] = v1alpha1.InjectEnabled }

func notInjected(p *corev1.Pod) { p.Labels[v1alpha1.LabelInject] = v1alpha1.InjectDisabled }

// draining keeps the app serving and calling for d after SIGTERM.
func draining(d time.Duration) podOption {
	return func(p *corev1.Pod) { p.Spec.Containers[0].Args = []string{"-drain", d.String()} }
}

func rootWith(capabilities ...corev1.Capability) podOption {
	return func(p *corev1.Pod) {
		security := p.Spec.Containers[0].SecurityContext
		security.RunAsUser, security.RunAsNonRoot, security.Capabilities.Add = new(int64(0)), nil, capabilities
	}
}

// onNode lets a pod signal the node's processes.
func onNode(p *corev1.Pod) {
	p.Spec.HostPID = true
	rootWith("KILL", "SETUID", "SETGID")(p)
}

func templateOf(p *corev1.Pod) corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: p.Labels}, Spec: p.Spec}
}

// pod is a running pod of the app.
type pod struct{ *corev1.Pod }

// createPod does not wait, so that pods can start together. Call await before using one.
func createPod(t *testing.T, namespace, name string, options ...podOption) pod {
	t.Helper()
	p := pod{newPod(namespace, name, options...)}
	must(t, kube.Create(t.Context(), p.Pod))
	return p
}

// await returns once the pod is ready, and its sidecar, if it has one, hears from the manager.
func (p pod) await(t *testing.T) pod {
	t.Helper()
	eventually(t, func() error {
		err := kube.Get(t.Context(), client.ObjectKeyFromObject(p), p.Pod)
		return errors.Join(err, unless(isReady(*p.Pod), "pod %s is not ready: %+v", p.Name, p.Status))
	})
	if len(p.Spec.InitContainers) > 0 {
		p.awaitConnected(t, true)
	}
	return p
}

func isReady(p corev1.Pod) bool {
	return p.DeletionTimestamp == nil && slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func (p pod) awaitConnected(t *testing.T, want bool) {
	t.Helper()
	eventually(t, func() error {
		metrics, err := p.scrape(t.Context())
		return errors.Join(err, unless((metrics.Sum("fusebox_sidecar_manager_connected") == 1) == want, "want the sidecar of %s connected: %t", p.Name, want))
	})
}

func (p pod) url(port int) string {
	return fmt.Sprintf("%s/api/v1/namespaces/%s/pods/%s:%d/proxy", apiURL, p.Namespace, p.Name, port)
}

func (p pod) scrape(ctx context.Context) (app.Metrics, error) {
	return app.Scrape(ctx, apiClient, p.url(adminPort)+"/metrics")
}

// metric reads the pod's sidecar.
func (p pod) metric(t *testing.T, name string, labels ...string) float64 {
	t.Helper()
	metrics, err := p.scrape(t.Context())
	must(t, err)
	return metrics.Sum(name, labels...)
}

// sidecar returns the present status of the pod's sidecar.
func (p pod) sidecar(t *testing.T) corev1.ContainerStatus {
	t.Helper()
	var now corev1.Pod
	must(t, kube.Get(t.Context(), client.ObjectKeyFromObject(p), &now))
	i := slices.IndexFunc(now.Status.InitContainerStatuses, func(s corev1.ContainerStatus) bool { return s.Name == v1alpha1.SidecarContainer })
	if i < 0 {
		t.Fatalf("pod %s has no sidecar; its annotations are %v", p.Name, now.Annotations)
	}
	return now.Status.InitContainerStatuses[i]
}

func containerID(status corev1.ContainerStatus) string {
	_, id, _ := strings.Cut(status.ContainerID, "://")
	return id
}

// ask gives a pod a command. It also works while the test cleans up.
func ask[In, Out any](t *testing.T, p pod, command app.Command[In, Out], in In) Out {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	out, err := command.Send(ctx, apiClient, p.url(app.ControlPort), in)
	must(t, err)
	return out
}

// deployment is a set of backend pods that stop gracefully. They have no sidecar.
type deployment struct {
	*appsv1.Deployment
	pods []pod
}

// createDeployment does not wait. Call await before using it.
func createDeployment(t *testing.T, namespace, name string, replicas int32) *deployment {
	t.Helper()
	p := newPod(namespace, name, notInjected, draining(5*time.Second))
	d := &deployment{Deployment: &appsv1.Deployment{
		ObjectMeta: p.ObjectMeta,
		Spec:       appsv1.DeploymentSpec{Replicas: &replicas, Selector: &metav1.LabelSelector{MatchLabels: p.Labels}, Template: templateOf(p)},
	}}
	must(t, kube.Create(t.Context(), d.Deployment))
	return d
}

// await returns once all its pods are ready, and none that it knew before is left.
func (d *deployment) await(t *testing.T) {
	t.Helper()
	var list corev1.PodList
	eventually(t, func() error {
		err := kube.List(t.Context(), &list, client.InNamespace(d.Namespace), client.MatchingLabels(d.Labels))
		unfit := slices.ContainsFunc(list.Items, func(p corev1.Pod) bool {
			return !isReady(p) || slices.ContainsFunc(d.pods, func(old pod) bool { return old.UID == p.UID })
		})
		return errors.Join(err, unless(!unfit && len(list.Items) == int(*d.Spec.Replicas), "deployment %s has not rolled out", d.Name))
	})
	d.pods = nil
	for i := range list.Items {
		d.pods = append(d.pods, pod{&list.Items[i]})
	}
}

// roll replaces every pod by a rolling update.
func (d *deployment) roll(t *testing.T) {
	t.Helper()
	mustRun(t, "kubectl", "-n", d.Namespace, "rollout", "restart", "deployment", d.Name)
	d.await(t)
}
