package plugin

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/controller/resolve"
	"github.com/fusebox-dev/fusebox/internal/inject"
	"github.com/fusebox-dev/fusebox/internal/plugin/text"
)

func (in *invocation) explainCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "explain POD SERVICE",
		Short:             "Show the policy that a pod gets for a Service, and why",
		Example:           "  kubectl fusebox explain orders-5d8f7c9b64-x2x4k payments -n shop",
		Args:              argsAsInUse,
		ValidArgsFunction: in.completeArgs((*cluster).podNames, (*cluster).serviceNames),
		RunE: in.connected(func(ctx context.Context, c *cluster, args []string) error {
			r, err := c.explain(ctx, args[0], args[1])
			if err != nil {
				return err
			}
			return in.print(r)
		}),
	}
}

type explainReport struct {
	Pod     string `json:"pod"`
	Service string `json:"service"`
	// Capture is empty if the pod has no sidecar.
	Capture inject.Mode  `json:"capture,omitempty"`
	Ports   []portChoice `json:"ports"`
	// Effective has each winner's spec as it is enforced.
	Effective map[string]v1alpha1.PolicySpec `json:"effective"`
	Warnings  []string                       `json:"warnings,omitempty"`
}

type portChoice struct {
	// Port is zero for every port of a Service that lists none.
	Port   int32   `json:"port"`
	Name   string  `json:"name,omitempty"`
	Winner string  `json:"winner,omitempty"`
	Losers []loser `json:"losers,omitempty"`
}

type loser struct {
	Policy string `json:"policy"`
	Why    string `json:"why"`
}

// parsePod reads NAME, or that after kubectl's "pod/".
func (c *cluster) parsePod(arg string) (client.ObjectKey, error) {
	kind, name, qualified := strings.Cut(arg, "/")
	if !qualified {
		kind, name = "pod", kind
	}
	if !slices.Contains([]string{"po", "pod", "pods"}, kind) || name == "" || strings.Contains(name, "/") {
		return client.ObjectKey{}, fmt.Errorf("%q does not name a pod; write NAME, with its namespace after -n", arg)
	}
	return client.ObjectKey{Namespace: c.namespace, Name: name}, nil
}

func (c *cluster) explain(ctx context.Context, podName, service string) (*explainReport, error) {
	podKey, err := c.parsePod(podName)
	if err != nil {
		return nil, err
	}
	s, err := c.selectPolicies(ctx, service)
	if err != nil {
		return nil, err
	}
	pod := &corev1.Pod{}
	if err := c.Get(ctx, podKey, pod); err != nil {
		return nil, c.suggest(ctx, err, "Pod", podKey)
	}
	// The cluster's domain shapes host names, which precedence does not look at.
	target, err := resolve.Load(ctx, c, s.service, s.policies, "")
	if err != nil {
		return nil, c.suggest(ctx, err, "Service", s.service)
	}
	r := &explainReport{Pod: keyOf(pod), Service: s.service.String(), Effective: map[string]v1alpha1.PolicySpec{}, Warnings: s.warnings}
	r.addCoverage(pod, c.namespaceOf(ctx, pod))
	for _, choice := range target.Explain(pod.Namespace, pod.Labels) {
		r.addChoice(choice)
	}
	if len(r.Ports) == 0 {
		r.Warnings = append(r.Warnings, "the Service has no TCP port, and only TCP can be protected")
	}
	return r, nil
}

// namespaceOf has no labels if the user may not read it. Those only tell why a pod has no sidecar, not whether.
func (c *cluster) namespaceOf(ctx context.Context, pod *corev1.Pod) *corev1.Namespace {
	namespace := &corev1.Namespace{}
	_ = c.Get(ctx, client.ObjectKey{Name: pod.Namespace}, namespace)
	return namespace
}

func (r *explainReport) addCoverage(pod *corev1.Pod, namespace *corev1.Namespace) {
	coverage := inject.Inspect(pod, namespace)
	r.Capture = coverage.Mode
	switch {
	case coverage.Injected && coverage.Gap != nil:
		r.Warnings = append(r.Warnings, coverage.Gap.Error())
	case coverage.Gap != nil:
		r.Warnings = append(r.Warnings, "the pod has no sidecar, so no policy is in force. "+coverage.Gap.Error())
	case !coverage.Injected:
		r.Warnings = append(r.Warnings, "the pod has no sidecar, so no policy is in force; "+optIn(pod.Namespace))
	}
}

func optIn(namespace string) string {
	return fmt.Sprintf("run `kubectl label namespace %s %s=%s` and recreate its pods", namespace, v1alpha1.LabelInject, v1alpha1.InjectEnabled)
}

func (r *explainReport) addChoice(choice resolve.PortChoice) {
	port := portChoice{Port: choice.Port, Name: choice.Name}
	if choice.Winner != nil {
		port.Winner = keyOf(choice.Winner)
		r.Effective[port.Winner] = resolve.Effective(choice.Winner.Spec)
	}
	for _, lost := range choice.Losers {
		port.Losers = append(port.Losers, loser{Policy: keyOf(lost.Policy), Why: lost.Why})
	}
	r.Ports = append(r.Ports, port)
}

func (r *explainReport) render(p *page) {
	p.field("Pod", text.S(r.Pod))
	p.field("Capture", text.S(string(r.Capture)))
	p.field("Service", text.S(r.Service))
	var winners []string
	for _, port := range r.Ports {
		port.render(p)
		if port.Winner != "" && !slices.Contains(winners, port.Winner) {
			winners = append(winners, port.Winner)
		}
	}
	for _, winner := range winners {
		p.add("", p.Paint(text.Span{Text: winner + ", with defaults filled in:", Style: text.Bold}))
		renderSpec(p, r.Effective[winner])
	}
	p.warn(r.Warnings)
}

func (c portChoice) render(p *page) {
	port := strconv.Itoa(int(c.Port))
	if c.Port == 0 {
		port = "any"
	}
	if c.Name != "" {
		port += " (" + c.Name + ")"
	}
	p.separate()
	p.field("Port", text.S(port))
	if c.Winner == "" {
		p.field("Policy", text.Span{Text: "none applies", Style: text.Yellow})
	}
	p.field("Policy", text.Span{Text: c.Winner, Style: text.Green})
	for _, lost := range c.Losers {
		p.field("Not", text.S(lost.Policy+". "+lost.Why))
	}
}

func renderSpec(p *page, spec v1alpha1.PolicySpec) {
	document, _ := yaml.Marshal(spec) // it was decoded from JSON
	for line := range strings.SplitSeq(strings.TrimSpace(string(document)), "\n") {
		p.add("  " + text.OneLine(line))
	}
	if spec.Timeouts.Response == "" && spec.Protocol != v1alpha1.ProtocolTCP {
		note := fmt.Sprintf("Where timeouts.response is unset it is %s for HTTP, the caller's deadline for gRPC, and no limit for event streams.",
			resolve.DefaultResponseTimeout)
		p.add(p.Paragraph(text.S("  "), text.Span{Text: note, Style: text.Faint})...)
	}
}
