package resolve

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

// trustNothing stands in for a missing CA. Dropping TLS would send the app's secrets in the clear, and an empty CA
// would trust the public roots.
const trustNothing = "no certificate\n"

// FallbackServices returns the Services that a policy falls back on.
func FallbackServices(policy *v1alpha1.CircuitBreakerPolicy) (services []types.NamespacedName) {
	add := func(f *v1alpha1.Fallback) {
		if f != nil && f.Service != nil {
			services = append(services, types.NamespacedName{Namespace: policy.Namespace, Name: f.Service.Name})
		}
	}
	add(policy.Spec.Fallback)
	for _, route := range policy.Spec.Routes {
		add(route.Fallback)
	}
	return services
}

// CAConfigMaps returns the ConfigMap that holds a policy's CA, if it has one.
func CAConfigMaps(policy *v1alpha1.CircuitBreakerPolicy) []types.NamespacedName {
	if tls := policy.Spec.TLS; tls != nil && tls.CAConfigMapRef != nil {
		return []types.NamespacedName{{Namespace: policy.Namespace, Name: tls.CAConfigMapRef.Name}}
	}
	return nil
}

// degrade keeps the first missing reference.
func (t *translator) degrade(reason, format string, args ...any) {
	t.verdict.Degraded = cmp.Or(t.verdict.Degraded, problem(reason, format, args...))
}

// fallbackService returns nil for a Service that cannot be used, so that the breaker and other fallbacks go on.
func (t *translator) fallbackService(ref *v1alpha1.FallbackService) *wire.FallbackService {
	if ref == nil {
		return nil
	}
	key := types.NamespacedName{Namespace: t.policy.Namespace, Name: ref.Name}
	service := t.in.Fallbacks[key]
	if service == nil || len(clusterIPs(service)) == 0 {
		t.degrade(v1alpha1.ReasonFallbackNotFound, "The fallback Service %s does not exist or has no cluster IP. The rest of the policy is in force.", key)
		return nil
	}
	ports := tcpPorts(service)
	i := slices.IndexFunc(ports, func(p port) bool { return p.is(ref.Port) })
	if i < 0 {
		t.degrade(v1alpha1.ReasonFallbackNotFound, "The fallback Service %s has no TCP port %s. The rest of the policy is in force.", key, ref.Port.String())
		return nil
	}
	return &wire.FallbackService{ClusterIps: clusterIPs(service), Port: uint32(ports[i].number)}
}

func (t *translator) tls(spec *v1alpha1.TLS) *wire.Tls {
	if spec == nil {
		return nil
	}
	out := &wire.Tls{Port: count(spec.Port), ServerName: cmp.Or(externalName(t.in.Service), t.in.fullName())}
	ref := spec.CAConfigMapRef
	if ref == nil {
		return out
	}
	key := types.NamespacedName{Namespace: t.policy.Namespace, Name: ref.Name}
	if out.Ca = certificates(t.in.ConfigMaps[key], ref.Key); out.Ca == nil {
		out.Ca = []byte(trustNothing)
		t.degrade(v1alpha1.ReasonCANotFound, "The ConfigMap %s has no PEM certificate under %s. Calls fail until it does.", key, ref.Key)
	}
	return out
}

// certificates returns an entry's certificates and nothing else, such as a key that was pasted in with them.
func certificates(configMap *corev1.ConfigMap, key string) (bundle []byte) {
	if configMap == nil {
		return nil
	}
	text := slices.Concat([]byte(configMap.Data[key]), configMap.BinaryData[key])
	text = bytes.ReplaceAll(text, []byte("\ufeff"), nil) // editors add a byte order mark
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if _, err := x509.ParseCertificate(block.Bytes); err == nil {
			bundle = append(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: block.Bytes})...)
		}
	}
	return bundle
}
