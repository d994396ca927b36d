package controller

import (
	"context"
	"encoding/json"
	"strings"
	"sync"
	"time"

	"gomodules.xyz/jsonpatch/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
)

const (
	statusWorkers = 4
	// countsDelay gathers the reports that changed only counts.
	countsDelay = 2 * time.Second
	// sweepGap is the least time between two looks at every policy.
	sweepGap     = time.Second
	writeTimeout = 10 * time.Second
)

// statusReconciler is the one writer of status.
type statusReconciler struct {
	client client.Client
	config *configReconciler
	term   *term
	events *recorder
	queue  queue

	mu        sync.Mutex
	pacers    map[objectKey]*pacer
	lastSweep time.Time
}

// sweep is the request that stands for every policy.
var sweep = objectKey{}

func (r *statusReconciler) setup(mgr ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(mgr).Named("status").
		For(&storedPolicy{}).
		WatchesRawSource(r.queue.source()).
		WithOptions(controller.Options{MaxConcurrentReconciles: statusWorkers, RateLimiter: retrySoon()}).
		Complete(r)
}

// retrySoon caps the backoff, so that status is true again soon after an outage of the API server.
func retrySoon() workqueue.TypedRateLimiter[ctrl.Request] {
	return workqueue.NewTypedItemExponentialFailureRateLimiter[ctrl.Request](writeGap, 5*writeGap)
}

func (r *statusReconciler) reported(policy string, urgent bool) {
	namespace, name, _ := strings.Cut(policy, "/")
	delay := countsDelay
	if urgent {
		delay = 0
	}
	r.queue.addAfter(objectKey{Namespace: namespace, Name: name}, delay)
}

// refreshAll looks at every policy soon.
func (r *statusReconciler) refreshAll() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.queue.addAfter(sweep, time.Until(r.lastSweep.Add(sweepGap)))
}

func (r *statusReconciler) sweep(ctx context.Context) error {
	r.mu.Lock()
	r.lastSweep = time.Now()
	r.mu.Unlock()
	var policies storedPolicyList
	err := r.client.List(ctx, &policies)
	for i := range policies.Items {
		r.queue.add(client.ObjectKeyFromObject(&policies.Items[i]))
	}
	return err
}

// Reconcile brings one policy's status up to date, if the limits on writes allow.
func (r *statusReconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	if request.NamespacedName == sweep {
		return ctrl.Result{}, r.sweep(ctx)
	}
	policy, err := find[storedPolicy](ctx, r.client, request.NamespacedName)
	p := r.pacer(request.NamespacedName, policy)
	if p == nil {
		return ctrl.Result{}, err
	}
	if allowed := p.lastWrite.Add(writeGap); time.Now().Before(allowed) {
		return requeueAt(allowed), nil
	}
	verdict, seen := r.observe(ctx, policy)
	if verdict == nil {
		return ctrl.Result{}, nil // the config reconciler will call
	}
	planned := p.plan(policy.Status, verdict, seen, time.Now())
	if planned.write == nil {
		return requeueAt(planned.next), nil
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	switch err := r.write(ctx, policy, planned.write); {
	case apierrors.IsConflict(err) || apierrors.IsNotFound(err):
		return ctrl.Result{}, nil // the watch is about to bring the news
	case err != nil:
		return ctrl.Result{}, err
	}
	p.lastWrite = time.Now()
	r.events.announce(ctx, policy, verdict, *planned.write)
	return requeueAt(planned.next), nil
}

func requeueAt(at time.Time) ctrl.Result {
	if at.IsZero() {
		return ctrl.Result{}
	}
	return ctrl.Result{RequeueAfter: max(time.Until(at), time.Millisecond)}
}

// pacer returns nil if there is nothing to write: the policy is gone, or this replica does not lead.
func (r *statusReconciler) pacer(key objectKey, policy *storedPolicy) *pacer {
	r.mu.Lock()
	defer r.mu.Unlock()
	current := r.term.tenure()
	if policy == nil || current == nil {
		delete(r.pacers, key)
		return nil
	}
	if p := r.pacers[key]; p == nil || p.uid != policy.UID || p.tenure != current {
		r.pacers[key] = &pacer{uid: policy.UID, tenure: current, holdUntil: current.began.Add(r.term.linger)}
	}
	return r.pacers[key]
}

// write replaces the status only if the policy is unchanged since it was read. So however replicas overlap, each
// change of state is seen by one writer, and gets one Event.
func (r *statusReconciler) write(ctx context.Context, policy *storedPolicy, status *v1alpha1.PolicyStatus) error {
	patch, err := json.Marshal([]jsonpatch.Operation{
		jsonpatch.NewOperation("replace", "/metadata/resourceVersion", policy.ResourceVersion),
		jsonpatch.NewOperation("add", "/status", status),
	})
	if err != nil {
		return err
	}
	answer := &storedPolicy{}
	answer.ObjectMeta = identity(policy.ObjectMeta)
	return r.client.Status().Patch(ctx, answer, client.RawPatch(types.JSONPatchType, patch))
}
