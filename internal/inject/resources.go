package inject

import (
	"cmp"
	"context"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const mebibyte = 1 << 20

// sizes is the one home of the sidecar's default size, in millicores and bytes. It has no limits
// unless something demands them: a throttled or killed sidecar takes the app's calls with it.
var sizes = map[corev1.ResourceName]struct {
	request int64
	// demandedLimit is the limit where there must be one. Below leastLimit, no sidecar is the safer choice.
	demandedLimit, leastLimit int64
}{
	corev1.ResourceCPU:              {request: 20, demandedLimit: 200, leastLimit: 20},
	corev1.ResourceMemory:           {request: 32 * mebibyte, demandedLimit: 128 * mebibyte, leastLimit: 32 * mebibyte},
	corev1.ResourceEphemeralStorage: {demandedLimit: 128 * mebibyte, leastLimit: mebibyte},
}

var computeResources = []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory}

// size returns requests and limits for our containers that keep the pod's QoS class and that its
// namespace will admit, as near to the wanted ones as that allows.
func (in *injector) size(ctx context.Context, pod *corev1.Pod, annotated corev1.ResourceRequirements) (corev1.ResourceRequirements, error) {
	var result corev1.ResourceRequirements
	var ranges corev1.LimitRangeList
	var quotas corev1.ResourceQuotaList
	for _, list := range []client.ObjectList{&ranges, &quotas} {
		if err := in.reader.List(ctx, list, client.InNamespace(pod.Namespace)); err != nil {
			return result, err
		}
	}
	// An annotation may lift a pod out of BestEffort, unless a quota could then refuse it for its other containers.
	staysBestEffort := isBestEffort(pod) && (len(annotated.Requests)+len(annotated.Limits) == 0 || len(quotas.Items) > 0)

	for _, name := range append(slices.Clone(computeResources), corev1.ResourceEphemeralStorage) {
		b := boundsFor(name, pod, ranges.Items, quotas.Items)
		if !b.needsLimit && !b.defaulted && (staysBestEffort || name == corev1.ResourceEphemeralStorage) {
			continue
		}
		request, limit, ok := b.fit(wanted(name, in.options.Resources, annotated))
		if !ok {
			return result, newGap(NoRoom, "%s leaves too little %s for the sidecar; raise it and recreate the pod.", b.tightest, name)
		}
		put(&result.Requests, name, toQuantity(name, request))
		if limit > 0 {
			put(&result.Limits, name, toQuantity(name, limit))
		}
	}
	if broken := breaksPodRatio(pod, result, ranges.Items); broken != nil {
		return result, newGap(NoRoom, "With the sidecar, the pod would pass the maxLimitRequestRatio of the LimitRange %s; raise it and recreate the pod.", broken.Name)
	}
	return result, nil
}

// wanted lays each source of wishes over the defaults. A limit of 0 is none.
func wanted(name corev1.ResourceName, layers ...corev1.ResourceRequirements) (request, limit int64) {
	request = sizes[name].request
	for _, layer := range layers {
		if value, ok := amount(layer.Requests, name); ok {
			request = value
			if limit > 0 {
				limit = max(limit, request)
			}
		}
		if value, ok := amount(layer.Limits, name); ok {
			limit = value
		}
	}
	return request, limit
}

// fit moves a request and a limit into the bounds, and reports whether a working sidecar fits there.
func (b *bounds) fit(request, limit int64) (fitRequest, fitLimit int64, ok bool) {
	if limit == 0 && !b.needsLimit {
		request = max(min(request, b.maxRequest), b.least)
		return request, 0, request <= b.maxRequest
	}
	limit = cmp.Or(limit, max(request, sizes[b.name].demandedLimit))
	limit = min(max(limit, b.least), b.maxLimit)
	leastRequest := b.least
	if b.maxRatio > 0 {
		if reach := float64(b.maxRequest) * b.maxRatio; reach < float64(limit) {
			limit = int64(reach)
		}
		leastRequest = max(leastRequest, int64(math.Ceil(float64(limit)/b.maxRatio)))
	}
	request = max(min(request, b.maxRequest, limit), leastRequest)
	return request, limit, request <= min(b.maxRequest, limit) && limit >= sizes[b.name].leastLimit
}

func isBestEffort(pod *corev1.Pod) bool {
	all := []corev1.ResourceRequirements{podLevel(pod)}
	for _, c := range allContainers(pod) {
		all = append(all, c.Resources)
	}
	return !slices.ContainsFunc(all, func(r corev1.ResourceRequirements) bool {
		return !r.Requests.Cpu().IsZero() || !r.Requests.Memory().IsZero() || !r.Limits.Cpu().IsZero() || !r.Limits.Memory().IsZero()
	})
}

// isGuaranteedByContainers is false for a pod with pod-level resources, which set its class alone.
func isGuaranteedByContainers(pod *corev1.Pod) bool {
	for _, c := range allContainers(pod) {
		for _, name := range computeResources {
			if limit := c.Resources.Limits[name]; limit.IsZero() || !limit.Equal(c.Resources.Requests[name]) {
				return false
			}
		}
	}
	return len(podLevel(pod).Requests)+len(podLevel(pod).Limits) == 0
}

func podLevel(pod *corev1.Pod) corev1.ResourceRequirements {
	if pod.Spec.Resources == nil {
		return corev1.ResourceRequirements{}
	}
	return *pod.Spec.Resources
}

// amount returns a resource of the list in millicores or bytes.
func amount(list corev1.ResourceList, name corev1.ResourceName) (int64, bool) {
	quantity, ok := list[name]
	return toAmount(name, quantity), ok
}

func toAmount(name corev1.ResourceName, quantity resource.Quantity) int64 {
	if name == corev1.ResourceCPU {
		return quantity.MilliValue()
	}
	return quantity.Value()
}

func toQuantity(name corev1.ResourceName, value int64) resource.Quantity {
	if name == corev1.ResourceCPU {
		return *resource.NewMilliQuantity(value, resource.DecimalSI)
	}
	return *resource.NewQuantity(value, resource.BinarySI)
}
