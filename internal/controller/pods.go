package controller

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"github.com/fusebox-dev/fusebox/internal/controller/coverage"
	"github.com/fusebox-dev/fusebox/internal/controller/resolve"
	"github.com/fusebox-dev/fusebox/internal/hub"
	"github.com/fusebox-dev/fusebox/internal/inject"
)

const (
	// eventRenewal is just over the hour for which the API server keeps an Event by default.
	eventRenewal = 62 * time.Minute
	// maxNamedPods bounds the series that carry a pod's name.
	maxNamedPods = 500
)

// podReconciler reports the pods that opted in and are not protected.
type podReconciler struct {
	reader client.Reader
	hub    *hub.Hub
	term   *term
	events *recorder
	queue  queue

	mu sync.Mutex
	// pods holds those that have a gap, or whose sidecar is absent.
	pods map[objectKey]podState
}

type podState struct {
	uid    types.UID
	tenure *tenure
	// absentSince is when the sidecar of a running pod was first seen not to be connected.
	absentSince time.Time
	// gap is the code of the pod's gap, and told is when its Event was recorded.
	gap  string
	told time.Time
}

func (r *podReconciler) setup(mgr ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(mgr).Named("pods").
		For(&corev1.Pod{}).
		Watches(&corev1.Pod{}, handler.Funcs{UpdateFunc: r.podUpdated, DeleteFunc: r.podDeleted}).
		Watches(&corev1.Namespace{}, enqueue(func(ctx context.Context, ns *corev1.Namespace) []objectKey { return r.podsIn(ctx, ns.Name) })).
		WatchesRawSource(r.queue.source()).
		WithOptions(controller.Options{RateLimiter: retrySoon()}).
		Complete(r)
}

func (r *podReconciler) podUpdated(_ context.Context, e event.UpdateEvent, _ requestQueue) {
	if e.ObjectOld.GetUID() != e.ObjectNew.GetUID() || !maps.Equal(e.ObjectOld.GetLabels(), e.ObjectNew.GetLabels()) {
		r.hub.PodChanged(string(e.ObjectOld.GetUID()))
	}
}

func (r *podReconciler) podDeleted(_ context.Context, e event.DeleteEvent, _ requestQueue) {
	r.hub.PodChanged(string(e.Object.GetUID()))
}

func (r *podReconciler) podsIn(ctx context.Context, namespace string) (keys []objectKey) {
	var pods corev1.PodList
	logFailure(ctx, r.reader.List(ctx, &pods, client.InNamespace(namespace)))
	for i := range pods.Items {
		keys = append(keys, client.ObjectKeyFromObject(&pods.Items[i]))
	}
	return keys
}

func (r *podReconciler) refreshAll(ctx context.Context) {
	for _, key := range r.podsIn(ctx, corev1.NamespaceAll) {
		r.queue.add(key)
	}
}

// Reconcile judges one pod, and records an Event when it has a new gap.
func (r *podReconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	pod, errPod := find[corev1.Pod](ctx, r.reader, request.NamespacedName)
	namespace, errNamespace := find[corev1.Namespace](ctx, r.reader, objectKey{Name: request.Namespace})
	current := r.term.tenure()
	if pod == nil || namespace == nil || current == nil {
		r.store(request.NamespacedName, podState{})
		return ctrl.Result{}, errors.Join(errPod, errNamespace)
	}
	state, now := r.load(request.NamespacedName), time.Now()
	if state.uid != pod.UID || state.tenure != current {
		state = podState{uid: pod.UID, tenure: current}
	}
	defer func() { r.store(request.NamespacedName, state) }()

	fault, recheck := r.fault(pod, namespace, &state, now)
	gap := coverage.Gap(pod, namespace, fault)
	if gap == nil {
		state.gap = ""
		return requeueAt(recheck), nil
	}
	if state.gap != gap.Code || now.Sub(state.told) >= eventRenewal {
		state.gap, state.told = gap.Code, time.Time{}
		ctx, cancel := context.WithTimeout(ctx, writeTimeout)
		defer cancel()
		about := corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}
		if err := r.events.record(ctx, about, notice{Problem: resolve.Problem{Reason: gap.Code, Message: gap.Message}, warning: true}); err != nil {
			return ctrl.Result{}, err
		}
		state.told = now
	}
	return requeueAt(cmp.Or(recheck, state.told.Add(eventRenewal))), nil
}

// fault gives an absent sidecar time to connect, and returns the end of that time while it runs.
func (r *podReconciler) fault(pod *corev1.Pod, namespace *corev1.Namespace, state *podState, now time.Time) (_ coverage.Fault, recheck time.Time) {
	connected, capturing := r.hub.Sidecar(string(pod.UID))
	if connected || pod.Status.Phase != corev1.PodRunning || !inject.Inspect(pod, namespace).Injected {
		state.absentSince = time.Time{}
		if connected && !capturing {
			return coverage.NotCapturing, time.Time{}
		}
		return "", time.Time{}
	}
	state.absentSince = cmp.Or(state.absentSince, now)
	if due := state.absentSince.Add(r.term.linger); now.Before(due) {
		return coverage.Fault(state.gap), due // what was wrong still is, for all we know
	}
	return coverage.Disconnected, time.Time{}
}

func (r *podReconciler) load(key objectKey) podState {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.pods[key]
}

func (r *podReconciler) store(key objectKey, state podState) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if state.gap == "" && state.absentSince.IsZero() {
		delete(r.pods, key)
	} else {
		r.pods[key] = state
	}
}

var (
	unprotectedDesc = prometheus.NewDesc("fusebox_unprotected_pods",
		"Pods that opted in and have calls that are not protected.", []string{"namespace", "reason"}, nil)
	faultyDesc = prometheus.NewDesc("fusebox_faulty_sidecar_info",
		"1 for each of up to 500 pods whose sidecar is disconnected or captures nothing.", []string{"namespace", "pod", "reason"}, nil)
)

func (r *podReconciler) collect(metrics chan<- prometheus.Metric) {
	r.mu.Lock()
	pods := maps.Clone(r.pods)
	r.mu.Unlock()
	type series struct{ namespace, reason string }
	counts, named := map[series]int{}, 0
	for _, key := range slices.SortedFunc(maps.Keys(pods), compareKeys) {
		gap := pods[key].gap
		if gap == "" {
			continue
		}
		counts[series{key.Namespace, gap}]++
		if fault := coverage.Fault(gap); named < maxNamedPods && (fault == coverage.Disconnected || fault == coverage.NotCapturing) {
			named++
			metrics <- prometheus.MustNewConstMetric(faultyDesc, prometheus.GaugeValue, 1, key.Namespace, key.Name, gap)
		}
	}
	for s, n := range counts {
		metrics <- prometheus.MustNewConstMetric(unprotectedDesc, prometheus.GaugeValue, float64(n), s.namespace, s.reason)
	}
}

func compareKeys(a, b objectKey) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}
