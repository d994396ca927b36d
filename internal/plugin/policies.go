package plugin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
)

type policy = v1alpha1.CircuitBreakerPolicy

func keyOf(object client.Object) string { return client.ObjectKeyFromObject(object).String() }

// listPolicies lists one namespace, or all if it is empty.
func (c *cluster) listPolicies(ctx context.Context, namespace string) (*v1alpha1.CircuitBreakerPolicyList, error) {
	list := &v1alpha1.CircuitBreakerPolicyList{}
	err := c.List(ctx, list, client.InNamespace(namespace))
	if apierrors.IsNotFound(err) {
		return nil, errNoCRD
	}
	return list, err
}

// parseService reads NAME, NAME.NAMESPACE, a cluster DNS name, or any of them after kubectl's "svc/".
func (c *cluster) parseService(arg string) (types.NamespacedName, error) {
	kind, host, qualified := strings.Cut(strings.ToLower(arg), "/")
	if !qualified {
		kind, host = "svc", kind
	}
	labels := append(strings.Split(host, "."), c.namespace)
	if !slices.Contains([]string{"svc", "service", "services"}, kind) || labels[0] == "" || labels[1] == "" || strings.ContainsAny(host, ":/") {
		return types.NamespacedName{}, fmt.Errorf("%q does not name a Service; write NAME or NAME.NAMESPACE", arg)
	}
	return types.NamespacedName{Name: labels[0], Namespace: labels[1]}, nil
}

// selection is the policies for one Service, as far as the user may see them.
type selection struct {
	service  types.NamespacedName
	policies []*policy
	// others are the visible policies for other Services.
	others []*policy
	// warnings name the places that could not be searched.
	warnings []string
}

// selectPolicies searches every namespace, because callers may keep a policy in their own.
func (c *cluster) selectPolicies(ctx context.Context, arg string) (*selection, error) {
	service, err := c.parseService(arg)
	if err != nil {
		return nil, err
	}
	s := &selection{service: service}
	if err = s.search(ctx, c, metav1.NamespaceAll); !apierrors.IsForbidden(err) {
		return s, err
	}
	var searched []string
	for _, namespace := range slices.Compact([]string{service.Namespace, c.namespace}) {
		if err = s.search(ctx, c, namespace); err == nil {
			searched = append(searched, namespace)
		} else if !apierrors.IsForbidden(err) {
			return nil, err
		}
	}
	if len(searched) == 0 {
		return nil, err
	}
	s.warnings = []string{fmt.Sprintf("you may not list policies in all namespaces, so any for this Service outside %s were missed",
		strings.Join(searched, " and "))}
	return s, nil
}

func (s *selection) search(ctx context.Context, c *cluster, namespace string) error {
	list, err := c.listPolicies(ctx, namespace)
	if err != nil {
		return err
	}
	for i := range list.Items {
		if p := &list.Items[i]; p.Target() == s.service {
			s.policies = append(s.policies, p)
		} else {
			s.others = append(s.others, p)
		}
	}
	return nil
}

// requirePolicies is selectPolicies for the commands that have nothing to do without one.
func (c *cluster) requirePolicies(ctx context.Context, arg string) (*selection, error) {
	s, err := c.selectPolicies(ctx, arg)
	if err != nil || len(s.policies) > 0 {
		return s, err
	}
	problem := fmt.Sprintf("no policy targets Service %s in namespace %s", s.service.Name, s.service.Namespace)
	if len(s.warnings) > 0 {
		problem += ", of those that you may list"
	}
	if near := s.nearestTarget(c.namespace); near != "" {
		return nil, fmt.Errorf("%s; did you mean %s?", problem, near)
	}
	return nil, fmt.Errorf("%s; list them with `kubectl get circuitbreakers -A`", problem)
}

// reach describes the calls that a policy is limited to. It is empty if the policy covers them all.
func reach(p *policy) string {
	var limits []string
	if p.Namespace != p.Target().Namespace {
		limits = append(limits, "callers in namespace "+p.Namespace)
	}
	if selector, err := p.Spec.Callers.Selector(); err == nil && !selector.Empty() {
		limits = append(limits, "callers with "+selector.String())
	}
	if port := p.Spec.TargetRef.Port; port != nil {
		limits = append(limits, "port "+port.String())
	}
	return strings.Join(limits, ", ")
}

// Readiness is whether the sidecars run a policy as it is now written, and if not, why.
type Readiness struct {
	Ready   bool   `json:"ready"`
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`
}

// reasonUnseen is the plugin's own reason, for a status that the manager has not brought up to date.
const reasonUnseen = "Unseen"

func readinessOf(p *policy) Readiness {
	for _, kind := range []string{v1alpha1.ConditionAccepted, v1alpha1.ConditionReady} {
		condition := meta.FindStatusCondition(p.Status.Conditions, kind)
		if condition == nil || condition.ObservedGeneration < p.Generation {
			return Readiness{Reason: reasonUnseen, Message: "The manager has not seen the latest change; is it running?"}
		}
		if condition.Status != metav1.ConditionTrue {
			return Readiness{Reason: condition.Reason, Message: condition.Message}
		}
	}
	return Readiness{Ready: true}
}

func (r Readiness) problem() string {
	if r.Ready {
		return ""
	}
	return r.Reason + ": " + r.Message
}

func stateOf(p *policy) v1alpha1.State { return cmp.Or(p.Status.State, v1alpha1.StateUnknown) }
