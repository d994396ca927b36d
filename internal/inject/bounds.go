package inject

import (
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	podresource "k8s.io/component-helpers/resource"
)

// bounds are what admission allows one more container of a pod, for one resource.
type bounds struct {
	name                        corev1.ResourceName
	least, maxRequest, maxLimit int64
	// maxRatio caps limit/request; 0 is no cap.
	maxRatio   float64
	needsLimit bool
	// defaulted is set if a LimitRange would fill in a request that we leave out.
	defaulted bool
	// tightest names what set the lowest cap.
	tightest string
}

func boundsFor(name corev1.ResourceName, pod *corev1.Pod, ranges []corev1.LimitRange, quotas []corev1.ResourceQuota) *bounds {
	b := &bounds{name: name, maxRequest: math.MaxInt64, maxLimit: math.MaxInt64}
	if slices.Contains(computeResources, name) && isGuaranteedByContainers(pod) {
		b.needsLimit, b.maxRatio = true, 1
	}
	b.withinPod(pod)
	for _, limitRange := range ranges {
		for _, item := range limitRange.Spec.Limits {
			b.withinLimitRange(pod, "The LimitRange "+limitRange.Name, item)
		}
	}
	for _, quota := range quotas {
		if quotaCovers(&quota.Spec, pod) {
			b.withinQuota(pod, &quota)
		}
	}
	return b
}

// lower brings one of b's two caps down to room.
func (b *bounds) lower(ceiling *int64, room int64, source string) {
	room = max(room, 0)
	if room < min(b.maxRequest, b.maxLimit) {
		b.tightest = source
	}
	*ceiling = min(*ceiling, room)
}

// withinPod applies pod-level resources: they cap the sum of the containers' requests, and each container's limit.
func (b *bounds) withinPod(pod *corev1.Pod) {
	const source = "The pod's spec.resources"
	used, _ := amount(podresource.AggregateContainerRequests(pod, podresource.PodResourcesOptions{}), b.name)
	if request, ok := amount(podLevel(pod).Requests, b.name); ok {
		b.lower(&b.maxRequest, request-used, source)
	}
	if limit, ok := amount(podLevel(pod).Limits, b.name); ok {
		b.lower(&b.maxRequest, limit-used, source)
		b.lower(&b.maxLimit, limit, source)
	}
}

// capRequests keeps the whole pod's request within total. If the pod states its own, ours adds nothing to it.
func (b *bounds) capRequests(pod *corev1.Pod, total int64, source string) {
	if _, stated := podLevel(pod).Requests[b.name]; !stated {
		used, _ := amount(podresource.PodRequests(pod, podresource.PodResourcesOptions{}), b.name)
		b.lower(&b.maxRequest, total-used, source)
	}
}

// capLimits does the same for the whole pod's limit.
func (b *bounds) capLimits(pod *corev1.Pod, total int64, source string) {
	if _, stated := podLevel(pod).Limits[b.name]; !stated {
		used, _ := amount(podresource.PodLimits(pod, podresource.PodResourcesOptions{}), b.name)
		b.lower(&b.maxLimit, total-used, source)
	}
}

func (b *bounds) withinLimitRange(pod *corev1.Pod, source string, item corev1.LimitRangeItem) {
	most, hasMax := amount(item.Max, b.name)
	ratio, hasRatio := item.MaxLimitRequestRatio[b.name]
	if value := ratio.AsApproximateFloat64(); hasRatio && (b.maxRatio == 0 || value < b.maxRatio) {
		// For the ratio of a whole pod this is mostly enough; breaksPodRatio finds the rest.
		b.maxRatio = value
	}
	if item.Type == corev1.LimitTypePod && hasMax {
		b.capRequests(pod, most, source)
		b.capLimits(pod, most, source)
	}
	if item.Type != corev1.LimitTypeContainer {
		return
	}
	if hasMax {
		b.lower(&b.maxLimit, most, source)
	}
	least, _ := amount(item.Min, b.name)
	b.least = max(b.least, least)
	// Defaults are filled in again after the webhooks, and need not suit our other value or the room left.
	_, hasDefault := item.Default[b.name]
	_, hasDefaultRequest := item.DefaultRequest[b.name]
	b.needsLimit = b.needsLimit || hasMax || hasRatio || hasDefault
	b.defaulted = b.defaulted || hasDefaultRequest
}

// breaksPodRatio returns the LimitRange, if any, whose ratio for whole pods the pod would pass with a
// sidecar of this size. That happens where a large init container sets the pod's request but not its limit.
func breaksPodRatio(pod *corev1.Pod, size corev1.ResourceRequirements, ranges []corev1.LimitRange) *corev1.LimitRange {
	pod = pod.DeepCopy()
	sidecar := corev1.Container{Resources: size, RestartPolicy: new(corev1.ContainerRestartPolicyAlways)}
	pod.Spec.InitContainers = slices.Insert(pod.Spec.InitContainers, sidecarPosition(pod), sidecar)
	requests, limits := podresource.PodRequests(pod, podresource.PodResourcesOptions{}), podresource.PodLimits(pod, podresource.PodResourcesOptions{})
	for _, limitRange := range ranges {
		for _, item := range limitRange.Spec.Limits {
			for name, ratio := range item.MaxLimitRequestRatio {
				request, _ := amount(requests, name)
				limit, _ := amount(limits, name)
				if item.Type == corev1.LimitTypePod && float64(limit)*1000 > float64(request)*float64(ratio.MilliValue()) {
					return &limitRange
				}
			}
		}
	}
	return nil
}

func (b *bounds) withinQuota(pod *corev1.Pod, quota *corev1.ResourceQuota) {
	source := "The ResourceQuota " + quota.Name
	left := func(key corev1.ResourceName) (int64, bool) {
		hard, ok := quota.Spec.Hard[key]
		return toAmount(b.name, hard) - toAmount(b.name, quota.Status.Used[key]), ok
	}
	for _, key := range []corev1.ResourceName{b.name, "requests." + b.name} {
		if room, ok := left(key); ok {
			b.capRequests(pod, room, source)
		}
	}
	if room, ok := left("limits." + b.name); ok {
		b.capLimits(pod, room, source)
		// A quota on CPU or memory refuses a container without a value, unless the pod has its own.
		b.needsLimit = b.needsLimit || slices.Contains(computeResources, b.name) && !podresource.IsPodLevelResourcesSet(pod)
	}
}

func quotaCovers(quota *corev1.ResourceQuotaSpec, pod *corev1.Pod) bool {
	var scopes []corev1.ScopedResourceSelectorRequirement
	for _, name := range quota.Scopes {
		scopes = append(scopes, corev1.ScopedResourceSelectorRequirement{ScopeName: name, Operator: corev1.ScopeSelectorOpExists})
	}
	if quota.ScopeSelector != nil {
		scopes = append(scopes, quota.ScopeSelector.MatchExpressions...)
	}
	return !slices.ContainsFunc(scopes, func(scope corev1.ScopedResourceSelectorRequirement) bool { return !inScope(scope, pod) })
}

func inScope(scope corev1.ScopedResourceSelectorRequirement, pod *corev1.Pod) bool {
	switch scope.ScopeName {
	case corev1.ResourceQuotaScopeTerminating:
		return pod.Spec.ActiveDeadlineSeconds != nil
	case corev1.ResourceQuotaScopeNotTerminating:
		return pod.Spec.ActiveDeadlineSeconds == nil
	case corev1.ResourceQuotaScopeBestEffort:
		return isBestEffort(pod)
	case corev1.ResourceQuotaScopeNotBestEffort:
		return !isBestEffort(pod)
	case corev1.ResourceQuotaScopePriorityClass:
		class := pod.Spec.PriorityClassName
		return map[corev1.ScopeSelectorOperator]bool{
			corev1.ScopeSelectorOpIn:           slices.Contains(scope.Values, class),
			corev1.ScopeSelectorOpNotIn:        !slices.Contains(scope.Values, class),
			corev1.ScopeSelectorOpExists:       class != "",
			corev1.ScopeSelectorOpDoesNotExist: class == "",
		}[scope.Operator]
	default:
		return true // heeding a quota needlessly gets no pod refused
	}
}
