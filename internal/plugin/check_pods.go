package plugin

import (
	"context"
	"fmt"
	"slices"

	dto "github.com/prometheus/client_model/go"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/controller/coverage"
	"github.com/fusebox-dev/fusebox/internal/inject"
)

// checkPods finds the gaps that a pod's own object shows.
func (c *cluster) checkPods(ctx context.Context, f *findings) error {
	namespaces, err := c.namespaces(ctx)
	if err != nil {
		return err
	}
	var pods corev1.PodList
	if err := c.List(ctx, &pods, client.InNamespace(c.scope)); err != nil {
		return err
	}
	covered := 0
	for i := range pods.Items {
		pod := &pods.Items[i]
		namespace := namespaces[pod.Namespace]
		switch gap := coverage.Gap(pod, &namespace, ""); {
		case gap != nil:
			f.about(keyOf(pod), levelFault, gap.Error())
		case pod.Labels[inject.InjectedLabel] != "true" || pod.DeletionTimestamp != nil:
		case sidecarIsDown(pod):
			f.about(keyOf(pod), levelFault, "The sidecar cannot start, or keeps exiting. See `kubectl describe pod` and `kubectl logs -c fusebox --previous`.")
		case pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed:
			covered++
		}
	}
	if covered > 0 {
		f.add(levelOK, "The sidecar is in %s in %s.", count(covered, "pod", "pods"), c.where())
	} else if len(*f) == 0 {
		f.add(levelWarning, "No pod in %s has opted in; %s.", c.where(), optIn(c.namespace))
	}
	return nil
}

func sidecarIsDown(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.InitContainerStatuses, func(status corev1.ContainerStatus) bool {
		waiting := status.State.Waiting
		return status.Name == v1alpha1.SidecarContainer && waiting != nil && waiting.Reason != "PodInitializing" && waiting.Reason != "ContainerCreating"
	})
}

// namespaces reads those in scope. Someone who may get their own namespace often may not list any.
func (c *cluster) namespaces(ctx context.Context) (map[string]metav1.ObjectMeta, error) {
	list := corev1.NamespaceList{Items: make([]corev1.Namespace, 1)}
	var err error
	if c.scope == "" {
		err = c.List(ctx, &list)
	} else {
		err = c.suggest(ctx, c.Get(ctx, client.ObjectKey{Name: c.scope}, &list.Items[0]), "Namespace", client.ObjectKey{Name: c.scope})
	}
	namespaces := map[string]metav1.ObjectMeta{}
	for _, namespace := range list.Items {
		namespaces[namespace.Name] = namespace.ObjectMeta
	}
	return namespaces, err
}

// checkSidecars finds the faults that only the leader knows of.
func (c *cluster) checkSidecars(ctx context.Context, f *findings) error {
	metrics, err := c.scrape(ctx)
	if err != nil {
		f.add(levelSkipped, "Cannot tell whether they are connected: %v.", err)
		return nil
	}
	for _, fault := range []coverage.Fault{coverage.Disconnected, coverage.NotCapturing} {
		// The leader counts all such pods, but names only so many.
		total, named := 0, []string{}
		for _, m := range c.withFault(metrics["fusebox_unprotected_pods"], fault) {
			total += int(m.GetGauge().GetValue())
		}
		for _, m := range c.withFault(metrics["fusebox_faulty_sidecar_info"], fault) {
			named = append(named, label(m, "namespace")+"/"+label(m, "pod"))
		}
		if total > 0 {
			message := fmt.Sprintf("%s in %s: %s", fault, count(total, "pod", "pods"), fault.Message())
			*f = append(*f, finding{Level: levelFault, Message: message, Objects: named})
		}
	}
	if len(*f) == 0 {
		f.add(levelOK, "The manager knows of none that is disconnected or captures nothing.")
	}
	return nil
}

func (c *cluster) withFault(family *dto.MetricFamily, fault coverage.Fault) []*dto.Metric {
	return slices.DeleteFunc(slices.Clone(family.GetMetric()), func(m *dto.Metric) bool {
		return label(m, "reason") != string(fault) || (c.scope != "" && label(m, "namespace") != c.scope)
	})
}
