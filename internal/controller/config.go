package controller

import (
	"context"
	"errors"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/controller/resolve"
	"github.com/fusebox-dev/fusebox/internal/hub"
)

// configReconciler publishes the config of one Service at a time. It reads only the cache, so it goes on working
// through an uninstall that has already taken its permissions.
type configReconciler struct {
	reader        client.Reader
	hub           *hub.Hub
	clusterDomain string
	// judged is told of each policy that has a new verdict.
	judged func(policy objectKey)

	// mu makes a verdict and its config change together.
	mu       sync.RWMutex
	targets  map[objectKey]*resolve.Target
	verdicts map[objectKey]*resolve.Verdict
}

func newConfigReconciler(reader client.Reader, h *hub.Hub, clusterDomain string) *configReconciler {
	return &configReconciler{
		reader:        reader,
		hub:           h,
		clusterDomain: clusterDomain,
		targets:       map[objectKey]*resolve.Target{},
		verdicts:      map[objectKey]*resolve.Verdict{},
	}
}

func (r *configReconciler) setup(mgr ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(mgr).Named("config").
		Watches(&storedPolicy{}, enqueue(func(_ context.Context, p *storedPolicy) []objectKey { return targetOf(p) }),
			whenChanged(func(a, b *storedPolicy) bool { return !sameVersion(&a.CircuitBreakerPolicy, &b.CircuitBreakerPolicy) })).
		Watches(&corev1.Service{}, enqueue(func(ctx context.Context, s *corev1.Service) []objectKey {
			return append(r.referrers(ctx, policiesByFallback, s), client.ObjectKeyFromObject(s))
		})).
		Watches(&discoveryv1.EndpointSlice{}, enqueue(func(_ context.Context, s *discoveryv1.EndpointSlice) []objectKey { return serviceOf(s) })).
		Watches(&corev1.ConfigMap{}, enqueue(func(ctx context.Context, c *corev1.ConfigMap) []objectKey {
			return r.referrers(ctx, policiesByConfigMap, c)
		})).
		Watches(&corev1.Pod{}, enqueue(r.backedBy), whenChanged(func(a, b *corev1.Pod) bool {
			return a.UID != b.UID || a.Status.Phase != b.Status.Phase || !slices.Equal(a.Status.PodIPs, b.Status.PodIPs)
		})).
		Complete(r)
}

// sameVersion tells whether two copies of a policy give the same config.
func sameVersion(a, b *v1alpha1.CircuitBreakerPolicy) bool {
	return a.UID == b.UID && a.Generation == b.Generation && resolve.ResetAt(a) == resolve.ResetAt(b)
}

func enqueue[T client.Object](keys func(context.Context, T) []objectKey) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, object client.Object) (requests []ctrl.Request) {
		for _, key := range keys(ctx, object.(T)) {
			requests = append(requests, ctrl.Request{NamespacedName: key})
		}
		return requests
	})
}

func whenChanged[T client.Object](changed func(before, after T) bool) builder.Predicates {
	return builder.WithPredicates(predicate.Funcs{
		UpdateFunc: func(e event.UpdateEvent) bool { return changed(e.ObjectOld.(T), e.ObjectNew.(T)) },
	})
}

// referrers returns the targets of the policies that refer to an object.
func (r *configReconciler) referrers(ctx context.Context, index string, object client.Object) (services []objectKey) {
	var policies storedPolicyList
	logFailure(ctx, r.reader.List(ctx, &policies, client.MatchingFields{index: client.ObjectKeyFromObject(object).String()}))
	for i := range policies.Items {
		services = append(services, targetOf(&policies.Items[i])...)
	}
	return services
}

// backedBy returns the Services that list a pod as an endpoint.
func (r *configReconciler) backedBy(ctx context.Context, pod *corev1.Pod) (services []objectKey) {
	var list discoveryv1.EndpointSliceList
	logFailure(ctx, r.reader.List(ctx, &list, client.MatchingFields{slicesByPod: client.ObjectKeyFromObject(pod).String()}))
	for i := range list.Items {
		services = append(services, serviceOf(&list.Items[i])...)
	}
	return services
}

func logFailure(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		ctrl.LoggerFrom(ctx).Error(err, "cannot read the cache")
	}
}

// Reconcile publishes the config of the Service that request names.
func (r *configReconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return ctrl.Result{}, r.publish(ctx, request.NamespacedName)
}

func (r *configReconciler) publishAll(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	var policies storedPolicyList
	if err := r.reader.List(ctx, &policies); err != nil {
		return err
	}
	for i := range policies.Items {
		for _, service := range targetOf(&policies.Items[i]) {
			if r.targets[service] != nil {
				continue
			}
			if err := r.publish(ctx, service); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *configReconciler) publish(ctx context.Context, service objectKey) error {
	in, err := r.gather(ctx, service)
	if err != nil {
		return err
	}
	if len(in.Policies) == 0 {
		r.replace(service, nil)
		return r.hub.Publish(service.String(), nil)
	}
	for _, policy := range in.Policies {
		// A policy that has changed its target leaves the old one first.
		if old := r.verdicts[client.ObjectKeyFromObject(policy)]; old != nil && old.Policy.Target() != service {
			if err := r.publish(ctx, old.Policy.Target()); err != nil {
				return err
			}
		}
	}
	target := resolve.Resolve(in)
	if err := r.hub.Publish(service.String(), target); err != nil {
		return err
	}
	r.replace(service, target)
	return nil
}

func (r *configReconciler) replace(service objectKey, target *resolve.Target) {
	if old := r.targets[service]; old != nil {
		for _, verdict := range old.Verdicts {
			delete(r.verdicts, client.ObjectKeyFromObject(verdict.Policy))
		}
		delete(r.targets, service)
	}
	if target == nil {
		return
	}
	r.targets[service] = target
	for _, verdict := range target.Verdicts {
		key := client.ObjectKeyFromObject(verdict.Policy)
		r.verdicts[key] = verdict
		r.judged(key)
	}
}

// gather reads what a Service's config depends on. For a Service with no policy that is nothing.
func (r *configReconciler) gather(ctx context.Context, service objectKey) (resolve.Inputs, error) {
	in := resolve.Inputs{Key: service, ClusterDomain: r.clusterDomain}
	var policies storedPolicyList
	if err := r.reader.List(ctx, &policies, client.MatchingFields{policiesByTarget: service.String()}); err != nil || len(policies.Items) == 0 {
		return in, err
	}
	var fallbacks, configMaps, pods []objectKey
	for i := range policies.Items {
		policy := &policies.Items[i].CircuitBreakerPolicy
		in.Policies = append(in.Policies, policy)
		fallbacks = append(fallbacks, resolve.FallbackServices(policy)...)
		configMaps = append(configMaps, resolve.CAConfigMaps(policy)...)
	}
	var list discoveryv1.EndpointSliceList
	errSlices := r.reader.List(ctx, &list, client.MatchingFields{slicesByService: service.String()})
	for i := range list.Items {
		in.Slices = append(in.Slices, &list.Items[i])
		pods = append(pods, podsOf(&list.Items[i])...)
	}
	var errService, errPods, errFallbacks, errConfigMaps error
	in.Service, errService = find[corev1.Service](ctx, r.reader, service)
	in.Pods, errPods = findAll[corev1.Pod](ctx, r.reader, pods)
	in.Fallbacks, errFallbacks = findAll[corev1.Service](ctx, r.reader, fallbacks)
	in.ConfigMaps, errConfigMaps = findAll[corev1.ConfigMap](ctx, r.reader, configMaps)
	return in, errors.Join(errSlices, errService, errPods, errFallbacks, errConfigMaps)
}

// observe returns the verdict on this version of a policy, with what sidecars say of it. The verdict is nil if that
// version is not published yet.
func (r *configReconciler) observe(policy *storedPolicy) (*resolve.Verdict, hub.Observation) {
	if policy.undecodable != nil {
		return &resolve.Verdict{Policy: &policy.CircuitBreakerPolicy, Refused: resolve.Invalid(policy.undecodable)}, hub.Observation{}
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	verdict := r.verdicts[client.ObjectKeyFromObject(policy)]
	if verdict == nil || !sameVersion(verdict.Policy, &policy.CircuitBreakerPolicy) {
		return nil, hub.Observation{}
	}
	return verdict, r.hub.Observe(resolve.Key(verdict.Policy))
}
