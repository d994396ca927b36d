package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/manager/managertest"
)

// Everything is in one namespace, so every sidecar gets every policy: the most work for the manager.
const namespace = "shop"

// bench keeps the cluster's objects from one part to the next.
type bench struct {
	program, sizes string

	cluster  *managertest.Cluster
	tokens   []string
	services int
	// rounds counts the endpoints replaced.
	rounds   int
	policies []*v1alpha1.CircuitBreakerPolicy
}

func (b *bench) start(ctx context.Context) (err error) {
	b.cluster, err = managertest.Start(ctx, func(e *envtest.Environment) {
		e.ControlPlane.GetAPIServer().Configure().Set("service-cluster-ip-range", "10.96.0.0/16")
	})
	if err != nil {
		return err
	}
	if err := b.cluster.CreateNamespace(ctx, namespace, nil); err != nil {
		return errors.Join(err, b.cluster.Stop())
	}
	return nil
}

// each calls f for the numbers from first up to end, several at a time.
func each(first, end int, f func(int) error) error {
	var group errgroup.Group
	group.SetLimit(8)
	for i := first; i < end; i++ {
		group.Go(func() error { return f(i) })
	}
	return group.Wait()
}

func serviceMeta(i int) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprint("service-", i)}
}

// populate leaves the cluster with at least so many pods, and exactly so many policies, all new.
func (b *bench) populate(ctx context.Context, pods, policies int) error {
	api := b.cluster.Client
	known := len(b.tokens)
	b.tokens = append(b.tokens, make([]string, max(pods-known, 0))...)
	errPods := each(known, pods, func(i int) (err error) {
		pod := managertest.Pod(namespace, fmt.Sprintf("orders-7d9f8c6b5d-%05d", i), map[string]string{"app": "orders"})
		if err = api.Create(ctx, pod); err == nil {
			b.tokens[i], err = b.cluster.TokenFile(ctx, pod)
		}
		return err
	})
	errServices := each(b.services, policies, func(i int) error {
		service := &corev1.Service{ObjectMeta: serviceMeta(i), Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}}}
		return errors.Join(api.Create(ctx, service), api.Create(ctx, endpoints(i, 0)))
	})
	b.services = max(b.services, policies)
	errOld := each(0, len(b.policies), func(i int) error { return api.Delete(ctx, b.policies[i]) })
	b.policies = make([]*v1alpha1.CircuitBreakerPolicy, policies)
	return errors.Join(errPods, errServices, errOld, each(0, policies, func(i int) error {
		b.policies[i] = &v1alpha1.CircuitBreakerPolicy{ObjectMeta: serviceMeta(i)}
		b.policies[i].Spec.TargetRef.Name = b.policies[i].Name
		return api.Create(ctx, b.policies[i])
	}))
}

// endpoints returns a Service's slice of three pods. Each round replaces one.
func endpoints(service, round int) *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{ObjectMeta: serviceMeta(service), AddressType: discoveryv1.AddressTypeIPv4}
	slice.Labels = map[string]string{discoveryv1.LabelServiceName: slice.Name}
	slice.Ports = []discoveryv1.EndpointPort{{Port: new(int32(8080))}}
	for _, n := range []int{1, 2, 3 + round%250} {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
			Addresses: []string{fmt.Sprintf("10.%d.%d.%d", 128+service/256, service%256, n)},
			TargetRef: &corev1.ObjectReference{Kind: "Pod", Name: fmt.Sprintf("%s-5c7b9d8f64-%05d", slice.Name, n)},
		})
	}
	return slice
}

// edit changes the first policy, which takes it to its next generation.
func (b *bench) edit(ctx context.Context) error {
	policy := b.policies[0]
	patch := fmt.Appendf(nil, `{"spec":{"thresholds":{"minimumCalls":%d}}}`, policy.Generation+1)
	return b.cluster.Client.Patch(ctx, policy, client.RawPatch(types.MergePatchType, patch))
}

// watch calls seen with each change of a policy, until ctx ends.
func (b *bench) watch(ctx context.Context, seen func(*v1alpha1.CircuitBreakerPolicy)) error {
	watcher, err := b.cluster.Client.Watch(ctx, &v1alpha1.CircuitBreakerPolicyList{}, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}})
	if err != nil {
		return err
	}
	go func() {
		for event := range watcher.ResultChan() {
			if policy, ok := event.Object.(*v1alpha1.CircuitBreakerPolicy); ok {
				seen(policy)
			} else if ctx.Err() == nil {
				log.Printf("the watch failed: %v", event.Object)
			}
		}
	}()
	return nil
}

// awaitStatus waits until every policy's status has so many callers, none of them open.
func (b *bench) awaitStatus(ctx context.Context, callers int) error {
	want := fmt.Sprint("0/", callers)
	return await(ctx, "status "+want, func() bool {
		var list v1alpha1.CircuitBreakerPolicyList
		return pause(ctx, time.Second) && b.cluster.Client.List(ctx, &list) == nil &&
			!slices.ContainsFunc(list.Items, func(p v1alpha1.CircuitBreakerPolicy) bool { return p.Status.Open != want })
	})
}
