package controller

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fusebox-dev/fusebox/internal/controller/resolve"
)

type objectKey = types.NamespacedName

// CacheOptions keeps only what the reconcilers read. They modify nothing that they read, so nothing is copied.
func CacheOptions() cache.Options {
	return cache.Options{
		DefaultTransform:             cache.TransformStripManagedFields(),
		DefaultUnsafeDisableDeepCopy: new(true),
		ByObject: map[client.Object]cache.ByObject{
			&corev1.Pod{}:       {Transform: trimmer(trimPod)},
			&corev1.ConfigMap{}: {Transform: trimmer(trimConfigMap)},
		},
	}
}

func trimmer[T client.Object](trim func(T) T) func(any) (any, error) {
	return func(object any) (any, error) {
		if typed, ok := object.(T); ok {
			return trim(typed), nil
		}
		return object, nil
	}
}

func identity(meta metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: meta.Namespace, Name: meta.Name, UID: meta.UID, ResourceVersion: meta.ResourceVersion}
}

func trimPod(pod *corev1.Pod) *corev1.Pod {
	out := &corev1.Pod{
		ObjectMeta: identity(pod.ObjectMeta),
		Spec:       corev1.PodSpec{HostNetwork: pod.Spec.HostNetwork, OS: pod.Spec.OS},
		Status:     corev1.PodStatus{Phase: pod.Status.Phase, PodIPs: pod.Status.PodIPs},
	}
	out.Labels, out.CreationTimestamp, out.DeletionTimestamp = pod.Labels, pod.CreationTimestamp, pod.DeletionTimestamp
	out.Annotations = maps.Clone(pod.Annotations)
	delete(out.Annotations, corev1.LastAppliedConfigAnnotation)
	return out
}

// trimConfigMap keeps the entries that could be a CA.
func trimConfigMap(configMap *corev1.ConfigMap) *corev1.ConfigMap {
	const marker = "-----BEGIN CERTIFICATE-----"
	out := &corev1.ConfigMap{ObjectMeta: identity(configMap.ObjectMeta), BinaryData: map[string][]byte{}}
	for key, value := range configMap.Data {
		if strings.Contains(value, marker) {
			out.BinaryData[key] = []byte(value)
		}
	}
	for key, value := range configMap.BinaryData {
		if bytes.Contains(value, []byte(marker)) {
			out.BinaryData[key] = value
		}
	}
	return out
}

// The cache's indexes. Their values are namespace/name.
const (
	policiesByTarget    = "target"
	policiesByFallback  = "fallback"
	policiesByConfigMap = "configMap"
	slicesByService     = "service"
	slicesByPod         = "pod"
)

func addIndexes(ctx context.Context, indexer client.FieldIndexer) error {
	return errors.Join(
		index(ctx, indexer, &storedPolicy{}, policiesByTarget, targetOf),
		index(ctx, indexer, &storedPolicy{}, policiesByFallback, func(p *storedPolicy) []objectKey { return resolve.FallbackServices(&p.CircuitBreakerPolicy) }),
		index(ctx, indexer, &storedPolicy{}, policiesByConfigMap, func(p *storedPolicy) []objectKey { return resolve.CAConfigMaps(&p.CircuitBreakerPolicy) }),
		index(ctx, indexer, &discoveryv1.EndpointSlice{}, slicesByService, serviceOf),
		index(ctx, indexer, &discoveryv1.EndpointSlice{}, slicesByPod, podsOf),
	)
}

func index[T client.Object](ctx context.Context, indexer client.FieldIndexer, kind T, name string, keys func(T) []objectKey) error {
	return indexer.IndexField(ctx, kind, name, func(object client.Object) (values []string) {
		for _, key := range keys(object.(T)) {
			values = append(values, key.String())
		}
		return values
	})
}

func targetOf(policy *storedPolicy) []objectKey {
	if policy.undecodable != nil {
		return nil
	}
	return []objectKey{policy.Target()}
}

func serviceOf(slice *discoveryv1.EndpointSlice) []objectKey {
	return []objectKey{{Namespace: slice.Namespace, Name: slice.Labels[discoveryv1.LabelServiceName]}}
}

func podsOf(slice *discoveryv1.EndpointSlice) (pods []objectKey) {
	for _, endpoint := range slice.Endpoints {
		if name := resolve.PodName(endpoint); name != "" {
			pods = append(pods, objectKey{Namespace: slice.Namespace, Name: name})
		}
	}
	return pods
}

type objectPointer[T any] interface {
	*T
	client.Object
}

// find returns nil for an object that does not exist.
func find[T any, P objectPointer[T]](ctx context.Context, reader client.Reader, key objectKey) (P, error) {
	object := P(new(T))
	if err := reader.Get(ctx, key, object); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return object, nil
}

func findAll[T any, P objectPointer[T]](ctx context.Context, reader client.Reader, keys []objectKey) (found map[objectKey]P, err error) {
	found = make(map[objectKey]P, len(keys))
	for _, key := range keys {
		if found[key], err = find[T, P](ctx, reader, key); err != nil {
			return nil, err
		}
	}
	return found, nil
}
