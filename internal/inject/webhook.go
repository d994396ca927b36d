package inject

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

// +kubebuilder:rbac:groups="",resources=namespaces;configmaps,verbs=get
// +kubebuilder:rbac:groups="",resources=limitranges;resourcequotas,verbs=list

// lookupTimeout leaves time to answer within the 5 s that the webhook configuration allows.
const lookupTimeout = 4 * time.Second

// NewWebhook returns the handler to serve at Path. The reader should be uncached: a namespace, its
// quota and its pods are often applied together, and a patch made from a stale view gets the pod refused.
func NewWebhook(reader client.Reader, options Options) *admission.Webhook {
	return &admission.Webhook{
		Handler: &injector{reader: reader, options: options},
		// A recovered panic would be answered as a refusal. A dropped connection is ignored.
		RecoverPanic: new(false),
	}
}

type injector struct {
	reader  client.Reader
	options Options
}

func (in *injector) Handle(ctx context.Context, request admission.Request) admission.Response {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()

	var pod corev1.Pod
	if err := json.Unmarshal(request.Object.Raw, &pod); err != nil {
		return admission.Allowed("").WithWarnings(fmt.Sprintf("Fusebox added no sidecar, because it cannot read the pod: %v", err))
	}
	pod.Namespace = request.Namespace
	if hasSidecar(&pod) {
		return admission.Patched("AlreadyInjected: The pod has the sidecar.", setKeys(labelsPath, pod.Labels, entry{InjectedLabel, "true"})...)
	}

	plan, err := in.plan(ctx, &pod)
	if errors.Is(err, errNotOptedIn) {
		return admission.Allowed(err.Error())
	}
	if err != nil {
		gap, ok := errors.AsType[*Gap](err)
		if !ok {
			gap = newGap(LookupFailed, "The manager could not read what it needs (%v); recreate the pod.", err)
		}
		return admission.Patched(gap.Error(), skipPatch(&pod, gap)...).WithWarnings("Fusebox added no sidecar. " + gap.Message)
	}
	return admission.Patched("", plan.patch(&pod)...).WithWarnings(plan.warnings()...)
}

var errNotOptedIn = errors.New("neither the pod nor its namespace opted in")

// A plan is all that has been decided for one pod.
type plan struct {
	settings
	options   Options
	ca        string
	resources corev1.ResourceRequirements
	// position is where our containers go among the init containers.
	position             int
	proxyPort, adminPort int32
	uid                  int64
	// proxyEnv has the variables to add to each container, by its name.
	proxyEnv map[string][]corev1.EnvVar
}

// plan decides how to inject the pod. An error of type *Gap says why it cannot be done.
func (in *injector) plan(ctx context.Context, pod *corev1.Pod) (*plan, error) {
	var namespace corev1.Namespace
	if err := in.reader.Get(ctx, client.ObjectKey{Name: pod.Namespace}, &namespace); err != nil {
		return nil, err
	}
	if !optedIn(pod, &namespace) {
		return nil, errNotOptedIn
	}
	if gap := obstacle(pod, &namespace); gap != nil {
		return nil, gap
	}
	p := &plan{options: in.options, ca: string(in.options.CA()), position: sidecarPosition(pod), uid: freeUID(pod)}
	if p.ca == "" || in.options.Image == "" {
		return nil, newGap(ManagerNotReady, "The manager had no CA certificate or no --sidecar-image; recreate the pod once it has.")
	}
	p.proxyPort, p.adminPort = freePorts(pod)

	var err error
	if p.settings, err = readSettings(pod, &namespace, in.options.DefaultCapture); err != nil {
		return nil, err
	}
	if p.resources, err = in.size(ctx, pod, p.annotated); err != nil {
		return nil, err
	}
	if p.mode == ProxyEnv {
		err = in.planProxyEnv(ctx, pod, p)
	}
	return p, err
}

func (p *plan) warnings() []string {
	if p.gap != nil {
		return append(p.notes, "Fusebox: "+p.gap.Message)
	}
	return p.notes
}
