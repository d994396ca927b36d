package resolve

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"github.com/fusebox-dev/fusebox/internal/wire"
)

// backend identifies an endpoint across the slices of both IP families: by its pod, or else by its address.
type backend struct {
	pod     string
	address netip.Addr
	port    int32
}

// PodName returns the name of the pod that an endpoint claims to be, or "".
func PodName(endpoint discoveryv1.Endpoint) string {
	if ref := endpoint.TargetRef; ref != nil && ref.Kind == "Pod" && len(ref.Name) <= validation.DNS1123SubdomainMaxLength {
		return ref.Name
	}
	return ""
}

// endpoints returns the backends of one port, in a fixed order. Whoever owns the Service can write any address
// into a slice, so callers in other namespaces get only those of its own pods. whole is false if that left out a
// ready one.
func (in *Inputs) endpoints(p port, sameNamespace bool) (list []*wire.Endpoint, whole bool) {
	whole = true
	found := map[backend]*wire.Endpoint{}
	for _, slice := range in.Slices {
		target, ok := targetPort(slice, p)
		if !ok {
			continue
		}
		for _, endpoint := range slice.Endpoints {
			address, ok := firstAddress(endpoint)
			name, ready := PodName(endpoint), ptr.Deref(endpoint.Conditions.Ready, true)
			if !ok || (!sameNamespace && !owns(in.Pods[types.NamespacedName{Namespace: in.Key.Namespace, Name: name}], address)) {
				whole = whole && !ready
				continue
			}
			key := backend{pod: name, port: target}
			if name == "" {
				key.address = address
			}
			if found[key] == nil {
				found[key] = &wire.Endpoint{Port: uint32(target), Name: name}
			}
			addAddress(found[key], address, ready)
		}
	}
	return slices.SortedFunc(maps.Values(found), compareEndpoints), whole
}

// addAddress keeps one address of each family. A pod has two of one family only while slices still list its
// namesake before it, and then the ready one is right.
func addAddress(e *wire.Endpoint, address netip.Addr, ready bool) {
	switch {
	case ready && !e.GetReady():
		e.Ips, e.Ready = nil, true
	case !ready && e.GetReady():
		return
	}
	if !slices.ContainsFunc(e.GetIps(), func(ip string) bool { return netip.MustParseAddr(ip).Is4() == address.Is4() }) {
		e.Ips = append(e.Ips, address.String())
		slices.Sort(e.Ips)
	}
}

func compareEndpoints(a, b *wire.Endpoint) int {
	return cmp.Or(cmp.Compare(a.GetName(), b.GetName()), slices.Compare(a.GetIps(), b.GetIps()), cmp.Compare(a.GetPort(), b.GetPort()))
}

func targetPort(slice *discoveryv1.EndpointSlice, p port) (int32, bool) {
	if !p.listed {
		return p.number, true
	}
	for _, candidate := range slice.Ports {
		if ptr.Deref(candidate.Name, "") == p.name && ptr.Deref(candidate.Protocol, corev1.ProtocolTCP) == corev1.ProtocolTCP {
			number := ptr.Deref(candidate.Port, 0)
			return number, len(validation.IsValidPortNum(int(number))) == 0
		}
	}
	return 0, false
}

// firstAddress follows kube-proxy, which uses no other.
func firstAddress(endpoint discoveryv1.Endpoint) (netip.Addr, bool) {
	if len(endpoint.Addresses) == 0 {
		return netip.Addr{}, false
	}
	address, err := netip.ParseAddr(endpoint.Addresses[0])
	return address.Unmap(), err == nil
}

// owns tells whether address is the pod's alone. A finished pod still lists an address that may have been reused.
func owns(pod *corev1.Pod, address netip.Addr) bool {
	if pod == nil || pod.Spec.HostNetwork || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		return false
	}
	return slices.ContainsFunc(pod.Status.PodIPs, func(ip corev1.PodIP) bool {
		own, err := netip.ParseAddr(ip.IP)
		return err == nil && own == address
	})
}
