package resolve

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

// port is a TCP port that callers can reach.
type port struct {
	// number is zero for "any port".
	number      int32
	name        string
	appProtocol string
	// listed is false for a port that the Service does not name.
	listed bool
	// extra is true if the Service names others. Then the port is covered only by policies that name it.
	extra bool
}

func (p port) is(ref intstr.IntOrString) bool {
	if ref.Type == intstr.Int {
		return p.number == ref.IntVal
	}
	return p.name == ref.StrVal
}

func tcpPorts(service *corev1.Service) (ports []port) {
	for _, p := range service.Spec.Ports {
		if p.Protocol == corev1.ProtocolTCP || p.Protocol == "" {
			ports = append(ports, port{number: p.Port, name: p.Name, appProtocol: ptr.Deref(p.AppProtocol, ""), listed: true})
		}
	}
	return ports
}

// callablePorts adds what DNS alone makes reachable: any port, where a Service lists none or is an ExternalName.
func callablePorts(service *corev1.Service, policies []*v1alpha1.CircuitBreakerPolicy) []port {
	ports := tcpPorts(service)
	portless := len(service.Spec.Ports) == 0
	if !portless && externalName(service) == "" {
		return ports
	}
	for _, policy := range policies {
		ref := policy.Spec.TargetRef.Port
		if ref != nil && ref.Type == intstr.Int && ref.IntVal > 0 && !slices.ContainsFunc(ports, func(p port) bool { return p.is(*ref) }) {
			ports = append(ports, port{number: ref.IntVal, extra: !portless})
		}
	}
	slices.SortFunc(ports, func(a, b port) int { return int(a.number - b.number) })
	if portless {
		ports = append(ports, port{})
	}
	return ports
}

// protocol ignores appProtocol where the sidecar originates TLS, because that tells what the server speaks.
func protocol(c *candidate, p port) wire.Protocol {
	name := strings.ToLower(string(c.Spec.Protocol))
	if c.Spec.Protocol == v1alpha1.ProtocolAuto && c.Spec.TLS == nil {
		name = strings.TrimPrefix(strings.ToLower(p.appProtocol), "kubernetes.io/")
	}
	switch name {
	case "http", "http2", "h2c", "grpc", "grpc-web", "ws":
		return wire.Protocol_PROTOCOL_HTTP
	case "tcp", "tls", "https", "wss", "grpcs", "mysql", "postgresql", "postgres", "redis", "mongo", "mongodb", "amqp", "amqps", "kafka", "smtp":
		return wire.Protocol_PROTOCOL_TCP
	default:
		return wire.Protocol_PROTOCOL_AUTO
	}
}

func clusterIPs(service *corev1.Service) []string {
	if service.Spec.ClusterIP == corev1.ClusterIPNone {
		return nil
	}
	return service.Spec.ClusterIPs
}

func externalName(service *corev1.Service) string {
	if service.Spec.Type != corev1.ServiceTypeExternalName {
		return ""
	}
	return strings.ToLower(strings.TrimSuffix(service.Spec.ExternalName, "."))
}

// clusterBalances tells whether the Service asks for a choice of endpoint that only the cluster can make.
func clusterBalances(service *corev1.Service) bool {
	topology := func(annotation string) bool {
		value := service.Annotations[annotation]
		return value != "" && !strings.EqualFold(value, "disabled")
	}
	return service.Spec.SessionAffinity == corev1.ServiceAffinityClientIP ||
		ptr.Deref(service.Spec.InternalTrafficPolicy, "") == corev1.ServiceInternalTrafficPolicyLocal ||
		service.Spec.TrafficDistribution != nil ||
		topology(corev1.AnnotationTopologyMode) || topology(corev1.DeprecatedAnnotationTopologyAwareHints)
}

func (in *Inputs) fullName() string {
	return in.Key.Name + "." + in.Key.Namespace + ".svc." + in.ClusterDomain
}

// hosts returns the names that a pod's DNS search path turns into the Service's.
func (in *Inputs) hosts(sameNamespace bool) []string {
	qualified := in.Key.Name + "." + in.Key.Namespace
	hosts := []string{in.fullName(), qualified + ".svc", qualified}
	if sameNamespace {
		hosts = append(hosts, in.Key.Name)
	}
	return hosts
}
