package manager_test

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	gocmp "github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/agent"
	"github.com/fusebox-dev/fusebox/internal/agent/agenttest"
	"github.com/fusebox-dev/fusebox/internal/inject"
	"github.com/fusebox-dev/fusebox/internal/manager"
	"github.com/fusebox-dev/fusebox/internal/manager/managertest"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

const (
	patience = time.Minute
	closed   = wire.BreakerState_BREAKER_STATE_CLOSED
	open     = wire.BreakerState_BREAKER_STATE_OPEN
	halfOpen = wire.BreakerState_BREAKER_STATE_HALF_OPEN
)

// Managers see the whole cluster, so the top-level tests take turns, and their subtests run together.
var (
	cluster *managertest.Cluster
	serial  atomic.Int32
	logs    = slog.DiscardHandler
)

func TestMain(m *testing.M) {
	if os.Getenv("FUSEBOX_TEST_LOG") != "" {
		logs = slog.NewTextHandler(os.Stderr, nil)
	}
	ctrl.SetLogger(logr.FromSlogHandler(logs))
	klog.SetLogger(logr.FromSlogHandler(logs))
	var err error
	if cluster, err = managertest.Start(context.Background()); err != nil {
		log.Fatal(err)
	}
	code := m.Run()
	if err := cluster.Stop(); err != nil {
		log.Fatal(err)
	}
	os.Exit(code)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eventually waits until got returns want.
func eventually[T any](t *testing.T, what string, want T, got func() T) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(25 * time.Millisecond) {
		diff := gocmp.Diff(want, got(), protocmp.Transform())
		if diff == "" {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("%s (-want +got):\n%s", what, diff)
		}
	}
}

func equal[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	if diff := gocmp.Diff(want, got, protocmp.Transform()); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

// together runs stories at once. They mostly wait, so t.Parallel's limit of one for each core would waste time.
func together(t *testing.T, r *replica, stories map[string]func(*testing.T, *replica)) {
	var running sync.WaitGroup
	for name, story := range stories {
		running.Go(func() { t.Run(name, func(t *testing.T) { story(t, r) }) })
	}
	running.Wait()
}

// replica is a manager in this process, with the installed RBAC, that reaches the API server through a relay.
type replica struct {
	manager.Options
	api  *managertest.Relay
	stop func()
}

func startReplica(t *testing.T, linger time.Duration) *replica {
	t.Helper()
	api, err := managertest.NewRelay(context.WithoutCancel(t.Context()), apiAddress())
	must(t, err)
	addresses, err := managertest.FreeAddresses(t.Context(), 4)
	must(t, err)
	r := &replica{api: api, Options: manager.Options{
		Namespace: v1alpha1.ManagerNamespace, ServiceName: v1alpha1.ManagerDeployment, ClusterDomain: "cluster.local",
		PodName: fmt.Sprint("manager-", serial.Add(1)), AdvertiseHost: "127.0.0.1", Linger: linger,
		StreamAddress: addresses[0], WebhookAddress: addresses[1], MetricsAddress: addresses[2], HealthAddress: addresses[3],
		Inject: inject.Options{Image: "localhost/fusebox:dev"},
	}}
	config := rest.CopyConfig(cluster.ManagerConfig)
	config.Host = "https://" + api.Address
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := manager.Run(ctx, config, r.Options); err != nil {
			t.Errorf("the manager ended: %v", err)
		}
	})
	r.stop = func() { cancel(); running.Wait() }
	t.Cleanup(r.stop)
	eventually(t, "readiness", "<nil>", func() string {
		_, err := managertest.Get(t.Context(), r.HealthAddress, "/readyz")
		return fmt.Sprint(err)
	})
	return r
}

func apiAddress() string {
	return strings.Trim(strings.TrimPrefix(cluster.Config.Host, "https://"), "/")
}

func (r *replica) awaitMetric(t *testing.T, series string, want float64) {
	t.Helper()
	eventually(t, series, want, func() float64 {
		values, err := managertest.Metrics(t.Context(), r.MetricsAddress)
		must(t, err)
		return values[series]
	})
}

func newNamespace(t *testing.T, labels map[string]string) string {
	t.Helper()
	name := fmt.Sprint("tenant-", serial.Add(1))
	must(t, cluster.CreateNamespace(t.Context(), name, labels))
	return name
}

func create[T client.Object](t *testing.T, object T) T {
	t.Helper()
	must(t, cluster.Client.Create(t.Context(), object))
	return object
}

func patch(t *testing.T, object client.Object, document string) {
	t.Helper()
	encoded, err := yaml.YAMLToJSON([]byte(document))
	must(t, err)
	must(t, cluster.Client.Patch(t.Context(), object, client.RawPatch(types.MergePatchType, encoded)))
}

func newService(t *testing.T, namespace, name string) *corev1.Service {
	t.Helper()
	return create(t, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec:       corev1.ServiceSpec{Ports: []corev1.ServicePort{{Name: "http", Port: 80}}},
	})
}

// newSlice maps addresses to the pods that they claim to be.
func newSlice(t *testing.T, service *corev1.Service, pods map[string]string) *discoveryv1.EndpointSlice {
	t.Helper()
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Namespace: service.Namespace, GenerateName: "slice-", Labels: map[string]string{discoveryv1.LabelServiceName: service.Name}},
		AddressType: discoveryv1.AddressTypeIPv4,
		Ports:       []discoveryv1.EndpointPort{{Name: new("http"), Port: new(int32(8080))}},
	}
	for address, pod := range pods {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{address}, TargetRef: &corev1.ObjectReference{Kind: "Pod", Name: pod}})
	}
	return create(t, slice)
}

func run(t *testing.T, pod *corev1.Pod, address string) {
	t.Helper()
	pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, PodIP: address, PodIPs: []corev1.PodIP{{IP: address}}}
	must(t, cluster.Client.Status().Update(t.Context(), pod))
}

type policy struct {
	*v1alpha1.CircuitBreakerPolicy
	t *testing.T
}

func newPolicy(t *testing.T, namespace, name, spec string) policy {
	t.Helper()
	p := &v1alpha1.CircuitBreakerPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
	must(t, yaml.UnmarshalStrict([]byte(spec), &p.Spec))
	create(t, p)
	t.Cleanup(func() { _ = cluster.Client.Delete(context.Background(), p) })
	return policy{p, t}
}

func (p policy) key() string { return p.Namespace + "/" + p.Name }

func (p policy) edit(document string) {
	p.t.Helper()
	patch(p.t, p.CircuitBreakerPolicy, document)
}

func (p policy) report(state wire.BreakerState, failures, calls uint32) *wire.PolicyReport {
	return agenttest.NewReport(p.key(), string(p.UID), state, failures, calls)
}

func (p policy) stored() *v1alpha1.CircuitBreakerPolicy {
	p.t.Helper()
	var stored v1alpha1.CircuitBreakerPolicy
	must(p.t, cluster.Client.Get(p.t.Context(), client.ObjectKeyFromObject(p), &stored))
	return &stored
}

// await waits for a status of the current generation that reads "STATE OPEN ACCEPTED-REASON READY-REASON".
func (p policy) await(want string) v1alpha1.PolicyStatus {
	p.t.Helper()
	var stored *v1alpha1.CircuitBreakerPolicy
	eventually(p.t, "the status of "+p.key(), want, func() string {
		stored = p.stored()
		words := []string{string(stored.Status.State), cmp.Or(stored.Status.Open, "-")}
		for _, kind := range []string{v1alpha1.ConditionAccepted, v1alpha1.ConditionReady} {
			if c := meta.FindStatusCondition(stored.Status.Conditions, kind); c != nil && c.ObservedGeneration == stored.Generation {
				words = append(words, c.Reason)
			}
		}
		return strings.Join(words, " ")
	})
	return stored.Status
}

func eventsOf(t *testing.T, object client.Object) []corev1.Event {
	t.Helper()
	var list corev1.EventList
	must(t, cluster.Client.List(t.Context(), &list, client.InNamespace(object.GetNamespace()), client.MatchingFields{"involvedObject.uid": string(object.GetUID())}))
	slices.SortFunc(list.Items, func(a, b corev1.Event) int {
		return cmp.Or(len(a.ResourceVersion)-len(b.ResourceVersion), strings.Compare(a.ResourceVersion, b.ResourceVersion))
	})
	return list.Items
}

// awaitEvents waits until the object's Events read "TYPE REASON", in order.
func awaitEvents(t *testing.T, object client.Object, want ...string) {
	t.Helper()
	eventually(t, "the Events of "+object.GetName(), want, func() (got []string) {
		for _, event := range eventsOf(t, object) {
			got = append(got, event.Type+" "+event.Reason)
		}
		return got
	})
}

type sidecar struct {
	*agenttest.Dataplane
	t    *testing.T
	pod  *corev1.Pod
	stop func()
}

// connect creates a pod and runs its agent, and returns once that has its config.
func connect(t *testing.T, address string, pod *corev1.Pod, adjust ...func(*agent.Options)) *sidecar {
	t.Helper()
	if pod.UID == "" {
		create(t, pod)
	}
	token, err := cluster.TokenFile(t.Context(), pod)
	must(t, err)
	ca, err := cluster.CA(t.Context())
	must(t, err)
	opts := agent.Options{Manager: address, CA: ca, TokenFile: token, Capture: wire.CaptureMode_CAPTURE_MODE_NFTABLES, Capturing: true, Log: slog.New(logs)}
	for _, f := range adjust {
		f(&opts)
	}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	s := &sidecar{Dataplane: agenttest.New(), t: t, pod: pod, stop: func() { cancel(); running.Wait() }}
	running.Go(func() {
		if err := agent.Run(ctx, opts, s); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(s.stop)
	eventually(t, "connected", true, s.Connected)
	return s
}

// awaitPolicy waits until the Service's first port has the given policy, or none for "".
func (s *sidecar) awaitPolicy(service *corev1.Service, want string) {
	s.t.Helper()
	eventually(s.t, "the policy of "+s.pod.Name, want, func() string { return s.port(service).GetPolicy() })
}

func (s *sidecar) port(service *corev1.Service) *wire.Port {
	if ports := s.Services()[client.ObjectKeyFromObject(service).String()].GetPorts(); len(ports) > 0 {
		return ports[0]
	}
	return nil
}

func (s *sidecar) awaitEndpoints(service *corev1.Service, want ...string) {
	s.t.Helper()
	eventually(s.t, "the endpoints of "+s.pod.Name, want, func() (got []string) {
		for _, endpoint := range s.port(service).GetEndpoints() {
			got = append(got, endpoint.GetIps()...)
		}
		slices.Sort(got)
		return got
	})
}
