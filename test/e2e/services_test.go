//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/test/app"
)

const servicePort = 80

// fixture is an opted-in namespace with backends, a caller, and an outsider that has no sidecar.
type fixture struct {
	namespace        string
	backends         *deployment
	caller, outsider pod
	services         atomic.Int32
}

func newFixture(t *testing.T, namespace string, backends int32, caller ...podOption) *fixture {
	t.Helper()
	f := &fixture{
		namespace: namespace,
		backends:  createDeployment(t, namespace, "backend", backends),
		caller:    createPod(t, namespace, "caller", caller...),
		outsider:  createPod(t, namespace, "outsider", notInjected),
	}
	f.backends.await(t)
	f.outsider.await(t)
	f.caller.await(t).sidecar(t)
	return f
}

// own returns pods for one test to disturb. It has two backends.
func own(t *testing.T, caller ...podOption) *fixture {
	t.Helper()
	return newFixture(t, ownNamespace(t, optedIn()), 2, caller...)
}

// shared makes the test parallel, and returns the pods that such tests share. It has three backends.
func shared(t *testing.T) *fixture {
	t.Helper()
	t.Parallel()
	install(t)
	installation.Lock()
	defer installation.Unlock()
	if installation.shared == nil {
		installation.shared = newFixture(t, newNamespace(t, optedIn()), 3)
	}
	return installation.shared
}

// service is a Service with a port of the fixture's backends to itself.
type service struct {
	*corev1.Service
	backends   *deployment
	outsider   pod
	protocol   app.Protocol
	targetPort int
}

type serviceOption func(*service)

// onePod puts the outsider alone behind the Service, so that there is no pod to eject.
func onePod(s *service) {
	s.Spec.Selector, s.backends = s.outsider.Labels, &deployment{pods: []pod{s.outsider}}
}

func headless(s *service) { s.Spec.ClusterIP = corev1.ClusterIPNone }

func families(list ...corev1.IPFamily) serviceOption {
	return func(s *service) {
		if s.Spec.IPFamilies = list; len(list) > 1 {
			s.Spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyRequireDualStack)
		}
	}
}

// service returns a new Service once it works without Fusebox.
func (f *fixture) service(t *testing.T, protocol app.Protocol, options ...serviceOption) *service {
	t.Helper()
	port := app.FirstPort[protocol] + int(f.services.Add(1))%app.PortsEach
	s := &service{backends: f.backends, outsider: f.outsider, protocol: protocol, targetPort: port, Service: &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: fmt.Sprint(protocol, "-", port)},
		Spec:       corev1.ServiceSpec{Selector: f.backends.Labels, Ports: []corev1.ServicePort{{Port: servicePort, TargetPort: intstr.FromInt(port)}}},
	}}
	for _, option := range options {
		option(s)
	}
	must(t, kube.Create(t.Context(), s.Service))
	eventually(t, func() error {
		var list discoveryv1.EndpointSliceList
		err := kube.List(t.Context(), &list, client.InNamespace(f.namespace), client.MatchingLabels{discoveryv1.LabelServiceName: s.Name})
		endpoints := 0
		for _, slice := range list.Items {
			endpoints += len(slice.Endpoints)
		}
		return errors.Join(err, unless(endpoints == len(s.backends.pods)*len(s.Spec.IPFamilies), "Service %s has %d endpoints", s.Name, endpoints))
	})
	for _, ip := range s.Spec.ClusterIPs {
		if ip != corev1.ClusterIPNone {
			f.outsider.awaitOutcome(t, s.at(ip, servicePort), app.OK)
		}
	}
	s.hits(t)
	return s
}

// load is calls to the cluster IP. Unless changed, they go on until stopped.
func (s *service) load() app.Load { return s.at(s.Spec.ClusterIP, servicePort) }

func (s *service) at(host string, port int) app.Load {
	return app.Load{Protocol: s.protocol, Address: net.JoinHostPort(host, strconv.Itoa(port))}
}

// set gives the fault to the named backends, or to all.
func (s *service) set(t *testing.T, fault app.Fault, only ...pod) {
	t.Helper()
	if len(only) == 0 {
		only = s.backends.pods
	}
	for _, p := range only {
		ask(t, p, app.SetFault, app.PortFault{Port: s.targetPort, Fault: fault})
	}
}

// hits returns how many calls have reached the backends since it was last called.
func (s *service) hits(t *testing.T) (total int) {
	t.Helper()
	for _, p := range s.backends.pods {
		total += ask(t, p, app.TakeHits, s.targetPort)
	}
	return total
}

func (s *service) expectHits(t *testing.T, want int) {
	t.Helper()
	if got := s.hits(t); got != want {
		t.Fatalf("%d calls reached the backends of %s, want %d", got, s.Name, want)
	}
}

// broken fails every call, in each protocol's own way.
func (s *service) broken() app.Fault {
	return app.Fault{Status: 500, Code: codes.Unavailable, Reset: s.protocol == app.TCP}
}

// What a caller sees of a broken backend, and of an open breaker.
var (
	failed   = map[app.Protocol]app.Outcome{app.HTTP: "500", app.GRPC: "Unavailable", app.TCP: app.Broken}
	rejected = map[app.Protocol]app.Outcome{app.HTTP: "503 open", app.GRPC: "Unavailable open", app.TCP: app.Broken}
)

func optedIn() map[string]string {
	return map[string]string{v1alpha1.LabelInject: v1alpha1.InjectEnabled}
}
