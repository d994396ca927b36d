// Package controller connects the cluster to the hub.
//
// On every replica, the config reconciler resolves each Service that has a policy and publishes it to the hub.
// On the leader, the status reconciler turns the hub's reports into status and Events, and the pod reconciler
// reports pods that are not protected.
package controller

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/fusebox-dev/fusebox/internal/hub"
)

// +kubebuilder:rbac:groups=fusebox.dev,resources=circuitbreakerpolicies,verbs=list;watch
// +kubebuilder:rbac:groups=fusebox.dev,resources=circuitbreakerpolicies/status,verbs=patch
// +kubebuilder:rbac:groups="",resources=services;pods;namespaces;configmaps,verbs=list;watch
// +kubebuilder:rbac:groups=discovery.k8s.io,resources=endpointslices,verbs=list;watch
// +kubebuilder:rbac:groups="",resources=events,verbs=create
// +kubebuilder:rbac:groups=authentication.k8s.io,resources=tokenreviews,verbs=create

// Options configures a Controller.
type Options struct {
	ClusterDomain string
	// Replica names this manager in its Events.
	Replica string
	// Linger is how long a vanished sidecar is waited for.
	Linger time.Duration
}

// Controller holds the reconcilers of one replica.
type Controller struct {
	// Hub has the whole config once PublishAll has returned.
	Hub *hub.Hub

	term   *term
	config *configReconciler
	status *statusReconciler
	pods   *podReconciler
}

// New adds the reconcilers to mgr, which needs NewScheme and CacheOptions.
func New(ctx context.Context, mgr ctrl.Manager, opts Options) (*Controller, error) {
	c := &Controller{term: &term{linger: opts.Linger}}
	c.Hub = hub.New(newCluster(mgr.GetClient()), c, opts.Linger)
	events := &recorder{client: mgr.GetClient(), replica: opts.Replica}
	c.config = newConfigReconciler(mgr.GetClient(), c.Hub, opts.ClusterDomain)
	c.status = &statusReconciler{client: mgr.GetClient(), config: c.config, term: c.term, events: events, pacers: map[objectKey]*pacer{}}
	c.pods = &podReconciler{reader: mgr.GetClient(), hub: c.Hub, term: c.term, events: events, pods: map[objectKey]podState{}}
	c.config.judged = c.status.queue.add
	return c, errors.Join(addIndexes(ctx, mgr.GetFieldIndexer()), c.config.setup(mgr), c.status.setup(mgr), c.pods.setup(mgr))
}

// PublishAll gives the hub the config of every policy in the synced cache.
func (c *Controller) PublishAll(ctx context.Context) error {
	return c.config.publishAll(ctx)
}

// Lead makes this replica the one that writes status and Events, until ctx ends.
func (c *Controller) Lead(ctx context.Context) {
	c.Hub.ForgetVanished()
	go c.Hub.LeadFleets(ctx)
	c.term.current.Store(&tenure{began: time.Now(), over: ctx.Done()})
	c.status.refreshAll()
	c.pods.refreshAll(ctx)
}

// Reported implements hub.Observer.
func (c *Controller) Reported(policy string, urgent bool) {
	if c.term.tenure() != nil {
		c.status.reported(policy, urgent)
	}
}

// SidecarChanged implements hub.Observer.
func (c *Controller) SidecarChanged(pod hub.Identity) {
	if c.term.tenure() != nil {
		c.status.refreshAll()
		c.pods.queue.add(podKey(pod))
	}
}

var leaderDesc = prometheus.NewDesc("fusebox_manager_leader", "1 on the replica that gathers reports and writes status.", nil, nil)

// Describe describes nothing, because the metrics come and go with leadership.
func (c *Controller) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (c *Controller) Collect(metrics chan<- prometheus.Metric) {
	leading := c.term.tenure() != nil
	c.Hub.Collect(metrics, leading)
	if !leading {
		metrics <- prometheus.MustNewConstMetric(leaderDesc, prometheus.GaugeValue, 0)
		return
	}
	metrics <- prometheus.MustNewConstMetric(leaderDesc, prometheus.GaugeValue, 1)
	c.pods.collect(metrics)
}

// term tells whether this replica leads. It may win and lose the lead many times.
type term struct {
	linger  time.Duration
	current atomic.Pointer[tenure]
}

// tenure is one spell as the leader.
type tenure struct {
	began time.Time
	over  <-chan struct{}
}

// tenure returns nil on a follower.
func (t *term) tenure() *tenure {
	current := t.current.Load()
	if current == nil {
		return nil
	}
	select {
	case <-current.over:
		return nil
	default:
		return current
	}
}

type requestQueue = workqueue.TypedRateLimitingInterface[ctrl.Request]

// queue lets events from outside the cluster reach a reconciler. Those from before its start are dropped, which is
// safe because it starts with every object.
type queue struct {
	started atomic.Pointer[requestQueue]
}

func (q *queue) source() source.Source {
	return source.Func(func(_ context.Context, started requestQueue) error {
		q.started.Store(&started)
		return nil
	})
}

func (q *queue) add(key objectKey) {
	q.addAfter(key, 0)
}

func (q *queue) addAfter(key objectKey, delay time.Duration) {
	if started := q.started.Load(); started != nil {
		(*started).AddAfter(ctrl.Request{NamespacedName: key}, delay)
	}
}
