// Package manager assembles one replica of the control plane: the certificates, the reconcilers, the stream to
// sidecars, the pod webhook, the election, the metrics and the probes.
package manager

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/errgroup"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/fusebox-dev/fusebox/internal/certs"
	"github.com/fusebox-dev/fusebox/internal/controller"
	"github.com/fusebox-dev/fusebox/internal/inject"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

// Off is the address of a server that is not wanted.
const Off = "0"

// defaultLinger covers an election and the return of the sidecars.
const defaultLinger = 15 * time.Second

// Options configures a replica.
type Options struct {
	// Namespace holds the manager's Service, Secret and Lease.
	Namespace     string
	ServiceName   string
	ClusterDomain string
	PodName       string
	// AdvertiseHost is where sidecars reach this very replica.
	AdvertiseHost string
	// The addresses to listen on. All but the first may be Off.
	StreamAddress, WebhookAddress, MetricsAddress, HealthAddress string
	// Linger is how long an absent sidecar is waited for. Zero means 15 s.
	Linger time.Duration
	// Inject needs no Manager or CA.
	Inject inject.Options
}

// replica is what Run assembles.
type replica struct {
	opts         Options
	config       *rest.Config
	mgr          ctrl.Manager
	authority    *certs.Authority
	controller   *controller.Controller
	stream       net.Listener
	serving      atomic.Bool
	webhookReady healthz.Checker
}

// Run runs a replica until ctx ends.
func Run(ctx context.Context, restConfig *rest.Config, opts Options) (err error) {
	r := &replica{opts: opts, config: rest.CopyConfig(restConfig), webhookReady: healthz.Ping}
	r.config.QPS = -1 // the API server's own fairness does this better, and each user here bounds its concurrency
	r.authority = certs.NewAuthority(time.Now, wire.ServerName, r.serviceHost(), opts.AdvertiseHost)
	if r.stream, err = new(net.ListenConfig).Listen(ctx, "tcp", opts.StreamAddress); err != nil {
		return fmt.Errorf("listening for sidecars: %w", err)
	}
	defer r.stream.Close()
	if r.mgr, err = ctrl.NewManager(r.config, r.managerOptions()); err != nil {
		return fmt.Errorf("reaching the API server: %w", err)
	}
	r.controller, err = controller.New(ctx, r.mgr, controller.Options{ClusterDomain: opts.ClusterDomain, Replica: opts.PodName, Linger: cmp.Or(opts.Linger, defaultLinger)})
	if err != nil {
		return fmt.Errorf("setting up the reconcilers (is the CRD installed?): %w", err)
	}
	keeper := &certs.Keeper{Client: r.mgr.GetClient(), Namespace: opts.Namespace, Authority: r.authority}
	err = errors.Join(
		keeper.SetupWithManager(r.mgr),
		r.addWebhook(),
		r.addMetrics(),
		r.mgr.Add(manager.RunnableFunc(r.serve)),
		r.mgr.AddHealthzCheck("alive", healthz.Ping),
		r.mgr.AddReadyzCheck("serving", r.ready),
	)
	if err != nil {
		return err
	}
	return r.mgr.Start(ctx)
}

// serviceHost leaves the cluster's domain to the search path, so a wrong ClusterDomain cuts no sidecar off.
func (r *replica) serviceHost() string {
	return r.opts.ServiceName + "." + r.opts.Namespace + ".svc"
}

func (r *replica) onStreamPort(host string) string {
	return net.JoinHostPort(host, strconv.Itoa(r.stream.Addr().(*net.TCPAddr).Port))
}

func (r *replica) managerOptions() ctrl.Options {
	caches := controller.CacheOptions()
	caches.ByObject[&corev1.Secret{}] = cache.ByObject{
		Namespaces: map[string]cache.Config{r.opts.Namespace: {}},
		Field:      fields.OneTermEqualSelector("metadata.name", certs.SecretName),
	}
	caches.ByObject[&admissionv1.MutatingWebhookConfiguration{}] = cache.ByObject{Field: fields.OneTermEqualSelector("metadata.name", certs.WebhookName)}
	return ctrl.Options{
		Scheme:                 controller.NewScheme(),
		Cache:                  caches,
		Metrics:                metricsserver.Options{BindAddress: Off},
		HealthProbeBindAddress: r.opts.HealthAddress,
		// One process may run several replicas, as tests do.
		Controller: config.Controller{SkipNameValidation: new(true)},
	}
}

// serve offers config only once it is whole, and stands for election only once it does.
func (r *replica) serve(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return nil
	case <-r.authority.Loaded():
	}
	if err := r.controller.PublishAll(ctx); err != nil {
		return fmt.Errorf("resolving the policies: %w", err)
	}
	e, err := newElection(r.config, r.opts.Namespace, r.opts.PodName, r.onStreamPort(r.opts.AdvertiseHost), r.controller)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return e.run(ctx) })
	group.Go(func() error { return r.controller.Hub.Serve(ctx, r.stream, r.authority.GetCertificate) })
	r.serving.Store(true)
	return group.Wait()
}

func (r *replica) ready(request *http.Request) error {
	if !r.serving.Load() {
		return errors.New("the CA or the policies are not loaded yet")
	}
	return r.webhookReady(request)
}

func (r *replica) addWebhook() error {
	if r.opts.WebhookAddress == Off {
		return nil
	}
	address, err := net.ResolveTCPAddr("tcp", r.opts.WebhookAddress)
	if err != nil {
		return fmt.Errorf("the webhook's address: %w", err)
	}
	options := webhook.Options{Port: address.Port, TLSOpts: []func(*tls.Config){func(c *tls.Config) { c.GetCertificate = r.authority.GetCertificate }}}
	if address.IP != nil {
		options.Host = address.IP.String()
	}
	server := webhook.NewServer(options)
	injection := r.opts.Inject
	injection.Manager, injection.CA = r.onStreamPort(r.serviceHost()), r.authority.CA
	server.Register(inject.Path, inject.NewWebhook(r.mgr.GetAPIReader(), injection))
	r.webhookReady = server.StartedChecker()
	return r.mgr.Add(server)
}

// addMetrics serves this replica's metrics beside controller-runtime's, whose registry is one for the process.
func (r *replica) addMetrics() error {
	if r.opts.MetricsAddress == Off {
		return nil
	}
	own := prometheus.NewRegistry()
	own.MustRegister(r.controller)
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(prometheus.Gatherers{metrics.Registry, own}, promhttp.HandlerOpts{MaxRequestsInFlight: 8}))
	return r.mgr.Add(&manager.Server{
		Name:            "metrics",
		Server:          &http.Server{Addr: r.opts.MetricsAddress, Handler: mux, ReadHeaderTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 2 * time.Minute},
		ShutdownTimeout: new(time.Second),
	})
}
