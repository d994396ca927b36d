//go:build linux

package main

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/controller/resolve"
	"github.com/fusebox-dev/fusebox/internal/hub"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

const (
	namespace   = "shop"
	serviceName = "payments"
	caConfigMap = "ca"
	routeCount  = 32
	policyCount = 1000
)

// lastRoute is tried last, and so costs most to reach.
var lastRoute = routeName(routeCount - 1)

func routeName(i int) string { return fmt.Sprintf("resource-%02d", i) }

// startSidecar gives each sidecar the manager's own hub, with config from the manager's own resolver.
func startSidecar(ctx context.Context, l *lab, p *proxy) ([]string, error) {
	h := hub.New(onePod{}, onePod{}, 0)
	if err := l.publishAll(h, p); err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", loopback(l.freePort()))
	if err != nil {
		return nil, err
	}
	go func() { // a hub that stops leaves the sidecar unconnected, which fails the row
		_ = h.Serve(ctx, listener, func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &l.certificate, nil })
	}()

	program, mode := l.sidecar, "nftables"
	if p.name == baseline {
		program = l.baseline
	}
	if p.row.proxyMode {
		mode = "proxy-env"
	}
	p.admin = loopback(l.freePort())
	return []string{
		"env", "FUSEBOX_CA=" + string(l.certificatePEM()), program, "--manager=" + listener.Addr().String(), "--token-file=" + l.path("token"),
		"--capture=" + mode, "--proxy-port=" + strconv.Itoa(p.port), "--admin-address=" + p.admin,
	}, nil
}

func (l *lab) publishAll(h *hub.Hub, p *proxy) error {
	spec := p.row.policy
	if p.name == fuseboxRoutes {
		spec = "retry: {maxAttempts: 2}\nbulkhead: {maxConcurrent: 128}\nroutes:\n"
		for i := range routeCount {
			spec += fmt.Sprintf("- {name: %s, match: {pathPrefix: /api/%[1]s, methods: [GET]}}\n", routeName(i))
		}
	}
	err := l.publish(h, serviceName, clusterIP, p.row.backend, spec, backendIP)
	for i := 1; p.name == fuseboxPolicies && i < policyCount && err == nil; i++ {
		host := fmt.Sprintf("%d.%d", 1+i/250, 1+i%250)
		err = l.publish(h, "service-"+strconv.Itoa(i), "10.96."+host, p.row.backend, "", "10.245."+host, "10.246."+host, "10.247."+host)
	}
	return err
}

// publish adds a Service with a policy of the same name. spec is YAML, without the targetRef.
func (l *lab) publish(h *hub.Hub, name, ip string, port backend, spec string, endpoints ...string) error {
	meta := metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID(name), Generation: 1}
	policy := &v1alpha1.CircuitBreakerPolicy{ObjectMeta: meta}
	if err := yaml.UnmarshalStrict(fmt.Appendf(nil, "targetRef: {name: %s}\n%s", name, spec), &policy.Spec); err != nil {
		return err
	}
	slice := &discoveryv1.EndpointSlice{Ports: []discoveryv1.EndpointPort{{Port: new(int32(port))}}}
	for _, address := range endpoints {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{address}})
	}
	target := resolve.Resolve(resolve.Inputs{
		Key:      policy.Target(),
		Service:  &corev1.Service{ObjectMeta: meta, Spec: corev1.ServiceSpec{ClusterIP: ip, ClusterIPs: []string{ip}, Ports: []corev1.ServicePort{{Port: int32(port)}}}},
		Policies: []*v1alpha1.CircuitBreakerPolicy{policy},
		Slices:   []*discoveryv1.EndpointSlice{slice},
		ConfigMaps: map[types.NamespacedName]*corev1.ConfigMap{
			{Namespace: namespace, Name: caConfigMap}: {BinaryData: map[string][]byte{"ca.crt": l.certificatePEM()}},
		},
		ClusterDomain: "cluster.local",
	})
	if refused := target.Verdicts[0].Refused; refused != nil {
		return errors.New(refused.Message)
	}
	return h.Publish(policy.Target().String(), target)
}

// onePod stands in for the API server and the controller.
type onePod struct{}

func (onePod) Authenticate(context.Context, string) (hub.Identity, error) {
	return hub.Identity{Namespace: namespace, Name: "orders", UID: "orders"}, nil
}

func (onePod) Labels(context.Context, hub.Identity) (map[string]string, bool) { return nil, true }
func (onePod) Reported(string, bool)                                          {}
func (onePod) SidecarChanged(hub.Identity)                                    {}

// selfSigned returns a certificate for the hub and the TLS backend, and its key as PEM.
func selfSigned() (tls.Certificate, []byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, nil, err
	}
	template := &x509.Certificate{DNSNames: []string{wire.ServerName, serviceName + "." + namespace + ".svc.cluster.local"}, NotAfter: time.Now().Add(24 * time.Hour)}
	certificate, errCertificate := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	encoded, errKey := x509.MarshalPKCS8PrivateKey(key)
	return tls.Certificate{Certificate: [][]byte{certificate}, PrivateKey: key},
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encoded}), errors.Join(errCertificate, errKey)
}

func (p *proxy) metrics(ctx context.Context) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+p.admin+"/metrics", nil)
	if err != nil {
		return "", err
	}
	response, err := (&http.Client{Timeout: patience}).Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return string(text), err
}

// configured fails while a sidecar lacks its config or its capture rules.
func (p *proxy) configured(ctx context.Context) error {
	if p.admin == "" {
		return nil
	}
	text, err := p.metrics(ctx)
	if err != nil {
		return err
	}
	found, err := numbers(`(?s)\nfusebox_sidecar_capturing (\d).*\nfusebox_sidecar_manager_connected (\d)`, text)
	if err == nil && found[0]*found[1] == 0 {
		err = fmt.Errorf("the sidecar says capturing=%v, connected=%v", found[0], found[1])
	}
	return err
}

// counters are a sidecar's own account of its work.
type counters struct {
	// calls are those that ended as the row expects, under the policy and route that it expects.
	calls       float64
	allocations float64
}

// counters returns zeros for a peer.
func (p *proxy) counters(ctx context.Context) (counters, error) {
	if p.admin == "" {
		return counters{}, nil
	}
	text, err := p.metrics(ctx)
	if err != nil {
		return counters{}, err
	}
	route := ""
	if p.name == fuseboxRoutes {
		route = lastRoute
	}
	policy := fmt.Sprintf(`policy=%q,policy_namespace=%q`, serviceName, namespace)
	series := fmt.Sprintf(`fusebox_calls_total{outcome="success",%s,route=%q}`, policy, route)
	if load, ok := p.row.load.(http1); ok && load.rejected {
		series = fmt.Sprintf(`fusebox_rejections_total{%s,reason="open",route=%q}`, policy, route)
	}
	found, err := numbers(`(?s)\n`+series+` (\S+).*\ngo_memstats_mallocs_total (\S+)`, text)
	if err != nil {
		return counters{}, err
	}
	return counters{found[0], found[1]}, nil
}
