package plugin

import (
	"context"
	"errors"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/inject"
)

const webhookConfiguration = "fusebox"

func (c *cluster) managerLogs() string {
	return "`kubectl -n " + c.managerNamespace + " logs deploy/" + v1alpha1.ManagerDeployment + "`"
}

func (c *cluster) checkManager(ctx context.Context, f *findings) error {
	var deployment appsv1.Deployment
	err := c.Get(ctx, client.ObjectKey{Namespace: c.managerNamespace, Name: v1alpha1.ManagerDeployment}, &deployment)
	if apierrors.IsNotFound(err) {
		f.add(levelFault, "There is no Deployment %s in namespace %s. Install Fusebox, or name its namespace with --fusebox-namespace.",
			v1alpha1.ManagerDeployment, c.managerNamespace)
		return nil
	}
	if err != nil {
		return err
	}
	ready, wanted := deployment.Status.ReadyReplicas, ptr.Deref(deployment.Spec.Replicas, 1)
	if ready == 0 {
		f.add(levelFault, "0 of %d replicas are ready, so new pods get no sidecar. See `kubectl -n %s describe deploy,pods`.", wanted, c.managerNamespace)
		return nil
	}
	switch leader, err := c.leader(ctx); {
	case errors.Is(err, errNoLeader):
		f.add(levelFault, "No replica is leading, so status is not being updated. See %s.", c.managerLogs())
	case err != nil:
		return err
	case ready < wanted:
		f.add(levelWarning, "Only %d of %d replicas are ready. See `kubectl -n %s describe pods`.", ready, wanted, c.managerNamespace)
	default:
		f.add(levelOK, "%d of %d replicas are ready, and %s leads.", ready, wanted, leader)
	}
	return nil
}

func (c *cluster) checkWebhook(ctx context.Context, f *findings) error {
	var configuration admissionv1.MutatingWebhookConfiguration
	err := c.Get(ctx, client.ObjectKey{Name: webhookConfiguration}, &configuration)
	if client.IgnoreNotFound(err) != nil {
		return err
	}
	if len(configuration.Webhooks) == 0 {
		f.add(levelFault, "The MutatingWebhookConfiguration %s is missing or empty. Apply the install again.", webhookConfiguration)
		return nil
	}
	for _, webhook := range configuration.Webhooks {
		if len(webhook.ClientConfig.CABundle) == 0 {
			f.add(levelFault, "%s has no caBundle, which the manager fills in. See %s.", webhook.Name, c.managerLogs())
			return nil
		}
	}
	f.add(levelOK, "It is registered, with a CA.")
	return nil
}

// checkInjection tries the webhook for real, because the API server says nothing when it cannot reach it.
func (c *cluster) checkInjection(ctx context.Context, f *findings) error {
	pod := trialPod(c.namespace, v1alpha1.InjectEnabled)
	err := c.Create(ctx, pod, client.DryRunAll)
	var refusal apierrors.APIStatus
	if errors.As(err, &refusal) {
		c.judgeRefusal(ctx, f, err)
		return nil
	}
	if err != nil {
		return err
	}
	switch coverage := inject.Inspect(pod, &corev1.Namespace{}); {
	case coverage.Injected:
		f.add(levelOK, "A trial pod in namespace %s got the sidecar, in %s mode.", c.namespace, coverage.Mode)
	case coverage.Gap.Code == inject.NotInjected:
		f.add(levelFault, "The webhook did not answer for a trial pod. If the manager is ready, let the API server reach its pods on port 9443.")
	default:
		f.add(levelFault, "A trial pod in namespace %s got no sidecar. %v", c.namespace, coverage.Gap)
	}
	return nil
}

// judgeRefusal tells a rule against the sidecar, which stops every pod that opts in, from one against the trial pod.
func (c *cluster) judgeRefusal(ctx context.Context, f *findings, refusal error) {
	if c.Create(ctx, trialPod(c.namespace, v1alpha1.InjectDisabled), client.DryRunAll) != nil {
		f.add(levelSkipped, "The dry run of a trial pod was refused: %v", refusal)
		return
	}
	f.add(levelFault, "A trial pod in namespace %s is refused with the sidecar, and admitted without. Exempt the sidecar from the rule, "+
		"or if that is against root or NET_ADMIN, annotate the namespace %s=%s. The refusal: %v",
		c.namespace, v1alpha1.AnnotationCapture, v1alpha1.CaptureProxyEnv, refusal)
}

// trialPod meets the strictest Pod Security level.
func trialPod(namespace, injectLabel string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace, GenerateName: "fusebox-check-",
			Labels: map[string]string{v1alpha1.LabelInject: injectLabel},
		},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{
			Name: "trial", Image: "never-pulled",
			SecurityContext: &corev1.SecurityContext{
				RunAsNonRoot:             new(true),
				AllowPrivilegeEscalation: new(false),
				Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
				SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
		}}},
	}
}
