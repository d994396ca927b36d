package plugin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/plugin/text"
)

const pollInterval = 100 * time.Millisecond

// order is one change to every policy for a Service.
type order struct {
	summary  string
	override *v1alpha1.Override
	// resetAt, if set, makes the order a reset, which leaves the override alone.
	resetAt string
}

func (in *invocation) steeringCommands() []*cobra.Command {
	return []*cobra.Command{
		in.overrideCommand("open", "Reject every call to a Service", v1alpha1.OverrideOpen),
		in.overrideCommand("close", "Keep a Service's breakers closed, however many calls fail", v1alpha1.OverrideClosed),
		in.overrideCommand("bypass", "Turn a Service's policies off, timeouts and fallbacks too", v1alpha1.OverrideBypass),
		in.steeringCommand("resume", "End an open, close or bypass", func(*cobra.Command) (order, error) {
			return order{summary: "no override"}, nil
		}),
		in.steeringCommand("reset", "Close a Service's breakers now, and forget past failures", func(*cobra.Command) (order, error) {
			return order{summary: "reset", resetAt: in.now().UTC().Format(time.RFC3339Nano)}, nil
		}),
	}
}

func (in *invocation) overrideCommand(name, short string, state v1alpha1.OverrideState) *cobra.Command {
	override := &v1alpha1.Override{State: state}
	var span time.Duration
	cmd := in.steeringCommand(name, short, func(cmd *cobra.Command) (order, error) {
		if cmd.Flags().Changed("for") {
			if span < time.Second {
				return order{}, errors.New("--for must be at least 1s; leave it out to hold until `kubectl fusebox resume`")
			}
			override.Until = v1alpha1.NewTimestamp(in.now().Add(span).Round(time.Second))
		}
		return order{summary: describeOverride(override), override: override}, nil
	})
	cmd.Example += ` --for 30m --reason "schema change"`
	cmd.Flags().DurationVar(&span, "for", 0, "End by itself after this time, such as 30m")
	cmd.Flags().StringVar(&override.Reason, "reason", "", "A note for whoever looks next")
	return cmd
}

func (in *invocation) steeringCommand(name, short string, prepare func(*cobra.Command) (order, error)) *cobra.Command {
	cmd := &cobra.Command{
		Use:               name + " SERVICE",
		Short:             short,
		Long:              short + ".\n\nIt changes every policy for the Service and waits until the sidecars have\nthe change. It fails if it missed any.",
		Example:           "  kubectl fusebox " + name + " payments -n shop",
		Args:              argsAsInUse,
		ValidArgsFunction: in.completeArgs((*cluster).serviceNames),
	}
	timeout := cmd.Flags().Duration("timeout", 30*time.Second, "How long to wait for sidecars, or 0")
	cmd.RunE = in.connected(func(ctx context.Context, c *cluster, args []string) error {
		o, err := prepare(cmd)
		if err != nil {
			return err
		}
		r, err := c.steer(ctx, args[0], o, *timeout)
		if err != nil {
			return err
		}
		if err := in.print(r); err != nil {
			return err
		}
		return r.verdict()
	})
	return cmd
}

// patch is a JSON merge patch. It nulls what the order leaves unset, so nothing of an earlier override stays.
func (o order) patch() ([]byte, error) {
	if o.resetAt != "" {
		return fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, v1alpha1.AnnotationResetAt, o.resetAt), nil
	}
	var fields map[string]*string
	if o.override != nil {
		fields = map[string]*string{
			"state": orNull(string(o.override.State)), "until": orNull(string(o.override.Until)), "reason": orNull(o.override.Reason),
		}
	}
	override, err := json.Marshal(fields)
	return fmt.Appendf(nil, `{"spec":{"override":%s}}`, override), err
}

func orNull(value string) *string {
	if value == "" {
		return nil
	}
	return &value
}

// standsIn tells whether the policy still says what the order wrote.
func (o order) standsIn(p *policy) bool {
	if o.resetAt != "" {
		return p.Annotations[v1alpha1.AnnotationResetAt] != ""
	}
	if o.override == nil || p.Spec.Override == nil {
		return o.override == p.Spec.Override
	}
	return *o.override == *p.Spec.Override
}

type result string

const (
	resultDone result = "done"
	// resultWritten is for a change that was not waited for, or that no sidecar has to apply.
	resultWritten result = "written"
	resultMissed  result = "missed"
)

type steeringReport struct {
	Service  string          `json:"service"`
	Policies []steeredPolicy `json:"policies"`
	Warnings []string        `json:"warnings,omitempty"`
}

type steeredPolicy struct {
	Policy  string `json:"policy"`
	Result  result `json:"result"`
	Message string `json:"message"`
}

func (c *cluster) steer(ctx context.Context, service string, o order, timeout time.Duration) (*steeringReport, error) {
	s, err := c.requirePolicies(ctx, service)
	if err != nil {
		return nil, err
	}
	// Every write goes out before any waiting starts.
	refusals := c.write(ctx, s.policies, o)
	if !slices.Contains(refusals, nil) {
		return nil, refusals[0]
	}
	r := &steeringReport{Service: s.service.String(), Warnings: append(s.warnings, caveats(s.policies, o)...)}
	deadline := c.now().Add(timeout)
	for i, p := range s.policies {
		outcome := steeredPolicy{Policy: keyOf(p), Result: resultWritten, Message: o.summary}
		switch {
		case refusals[i] != nil:
			outcome.Result, outcome.Message = resultMissed, refusals[i].Error()
		case timeout > 0:
			outcome.Result, outcome.Message = c.await(ctx, p, o, deadline)
		}
		r.Policies = append(r.Policies, outcome)
	}
	if timeout > 0 && !r.has(resultDone) && !r.has(resultMissed) {
		r.Warnings = append(r.Warnings, "no sidecar runs any of these policies, so no call is affected yet; run `kubectl fusebox check`")
	}
	return r, nil
}

// write patches the policies in place, and returns an error or nil for each.
func (c *cluster) write(ctx context.Context, policies []*policy, o order) []error {
	refusals := make([]error, len(policies))
	var requests errgroup.Group
	requests.SetLimit(parallelRequests)
	for i, p := range policies {
		requests.Go(func() error {
			patch, err := o.patch()
			if err == nil {
				err = c.Patch(ctx, p, client.RawPatch(types.MergePatchType, patch))
			}
			refusals[i] = err
			return nil
		})
	}
	_ = requests.Wait() // the errors are in refusals
	return refusals
}

// await waits until the sidecars have an order, or the deadline has passed. It looks at least once.
func (c *cluster) await(ctx context.Context, written *policy, o order, deadline time.Time) (outcome result, message string) {
	err := wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (settled bool, err error) {
		var p policy
		if err := c.Get(ctx, client.ObjectKeyFromObject(written), &p); err != nil {
			return false, err
		}
		outcome, message, settled = o.progress(&p)
		return settled || c.now().After(deadline), nil
	})
	if err != nil {
		return resultMissed, "written, but not confirmed: " + c.advise(err).Error()
	}
	return outcome, message
}

func (o order) progress(p *policy) (outcome result, message string, settled bool) {
	readiness, lost := readinessOf(p), outOfReach(p)
	switch {
	case !o.standsIn(p):
		return resultMissed, "written, but someone changed it again; if a GitOps tool owns the policy, make the change there", true
	case o.resetAt != "" && p.Status.ResetAt != p.Annotations[v1alpha1.AnnotationResetAt]:
		return resultMissed, "written, but not confirmed. The manager has not seen the reset; is it running?", false
	case readiness.Reason == reasonUnseen || readiness.Reason == v1alpha1.ReasonPending:
		return resultMissed, "written, but not confirmed. " + readiness.Message, false
	case readiness.Reason == v1alpha1.ReasonSidecarTooOld:
		return resultMissed, "written, but not in force everywhere. " + readiness.problem(), true
	case len(lost) > 0:
		return resultMissed, fmt.Sprintf("written, but not in force in %s, which tripped and then lost the manager. Run `kubectl fusebox check`.", some(lost)), true
	case readiness.Ready:
		return resultDone, o.summary, true
	case p.Status.Callers != nil: // sidecars run it, though something that it refers to is missing
		return resultDone, o.summary + ". " + readiness.problem(), true
	default:
		return resultWritten, fmt.Sprintf("%s, but no sidecar runs this policy. %s", o.summary, readiness.problem()), true
	}
}

// outOfReach lists the pods that may be rejecting calls, and cannot hear of an order.
func outOfReach(p *policy) (pods []string) {
	for _, b := range p.Status.Breakers {
		if b.Disconnected && !slices.Contains(pods, b.Pod) {
			pods = append(pods, b.Pod)
		}
	}
	return pods
}

// caveats name the calls that an order does not reach even when every sidecar has it.
func caveats(policies []*policy, o order) []string {
	var warnings, limits []string
	opening := o.override != nil && o.override.State == v1alpha1.OverrideOpen
	for _, p := range policies {
		switch {
		case opening && p.Spec.Mode == v1alpha1.ModeDryRun:
			warnings = append(warnings, keyOf(p)+" is in DryRun mode and rejects no call; set its mode to Enforce")
		case o.resetAt != "" && p.Status.Override != nil:
			warnings = append(warnings, fmt.Sprintf("%s keeps its override: %s", keyOf(p), describeOverride(p.Status.Override)))
		default:
			limits = append(limits, reach(p))
		}
	}
	if opening && len(limits) > 0 && !slices.Contains(limits, "") {
		warnings = append(warnings, "other calls still go through: the policies cover only "+some(limits))
	}
	return warnings
}

func (r *steeringReport) has(wanted result) bool {
	return slices.ContainsFunc(r.Policies, func(p steeredPolicy) bool { return p.Result == wanted })
}

func (r *steeringReport) verdict() error {
	if r.has(resultMissed) {
		return errReported
	}
	return nil
}

func (r *steeringReport) render(p *page) {
	styles := map[result]text.Style{resultDone: text.Green, resultWritten: text.Yellow, resultMissed: text.Red}
	for _, outcome := range r.Policies {
		label := text.Span{Text: fmt.Sprintf("%-9s", outcome.Result), Style: styles[outcome.Result]}
		p.add(p.Paragraph(label, text.S(outcome.Policy+": "+outcome.Message))...)
	}
	p.warn(r.Warnings)
}
