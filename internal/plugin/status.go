package plugin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/plugin/text"
)

const (
	recentEvents = 8
	// parallelRequests bounds the requests in flight when a command makes one for each policy.
	parallelRequests = 8
)

func (in *invocation) statusCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "status SERVICE",
		Short:             "Show whose breakers are open, why, and what happens next",
		Example:           "  kubectl fusebox status payments -n shop",
		Args:              argsAsInUse,
		ValidArgsFunction: in.completeArgs((*cluster).serviceNames),
		RunE: in.connected(func(ctx context.Context, c *cluster, args []string) error {
			r, err := c.status(ctx, args[0])
			if err != nil {
				return err
			}
			return in.print(r)
		}),
	}
}

type statusReport struct {
	Service  string         `json:"service"`
	Policies []policyStatus `json:"policies"`
	Warnings []string       `json:"warnings,omitempty"`
}

type policyStatus struct {
	Policy    string `json:"policy"`
	LimitedTo string `json:"limitedTo,omitempty"`
	Readiness
	Status v1alpha1.PolicyStatus `json:"status"`
	Events []event               `json:"events,omitempty"`

	eventsForbidden bool
}

type event struct {
	Time    time.Time `json:"time"`
	Type    string    `json:"type"`
	Reason  string    `json:"reason"`
	Message string    `json:"message"`
}

func (c *cluster) status(ctx context.Context, service string) (*statusReport, error) {
	s, err := c.requirePolicies(ctx, service)
	if err != nil {
		return nil, err
	}
	r := &statusReport{Service: s.service.String(), Policies: make([]policyStatus, len(s.policies)), Warnings: s.warnings}
	var requests errgroup.Group
	requests.SetLimit(parallelRequests)
	for i, p := range s.policies {
		requests.Go(func() (err error) {
			r.Policies[i], err = c.policyStatus(ctx, p)
			return err
		})
	}
	// Most users may not read the lease, and the status is no less true for that.
	if _, err := c.leader(ctx); errors.Is(err, errNoLeader) {
		r.Warnings = append(r.Warnings, err.Error()+"; run `kubectl fusebox check`")
	}
	return r, requests.Wait()
}

func (c *cluster) policyStatus(ctx context.Context, p *policy) (policyStatus, error) {
	status := policyStatus{Policy: keyOf(p), LimitedTo: reach(p), Readiness: readinessOf(p), Status: p.Status}
	status.Status.State = stateOf(p)
	var list corev1.EventList
	err := c.List(ctx, &list, client.InNamespace(p.Namespace), client.MatchingFields{"involvedObject.uid": string(p.UID)})
	if apierrors.IsForbidden(err) {
		status.eventsForbidden = true
		return status, nil
	}
	for _, e := range list.Items {
		status.Events = append(status.Events, event{Time: lastSeen(&e), Type: e.Type, Reason: e.Reason, Message: e.Message})
	}
	slices.SortStableFunc(status.Events, func(a, b event) int { return a.Time.Compare(b.Time) })
	status.Events = last(status.Events, recentEvents)
	return status, err
}

// lastSeen reads the fields of both Event APIs.
func lastSeen(e *corev1.Event) time.Time {
	switch {
	case e.Series != nil:
		return e.Series.LastObservedTime.Time
	case !e.LastTimestamp.IsZero():
		return e.LastTimestamp.Time
	default:
		return e.EventTime.Time
	}
}

func (r *statusReport) render(p *page) {
	p.field("Service", text.Span{Text: r.Service, Style: text.Bold})
	for _, status := range r.Policies {
		p.separate()
		status.renderSummary(p)
		status.renderFleets(p)
		status.renderBreakers(p)
		status.renderEjected(p)
		status.renderEvents(p)
	}
	p.warn(r.Warnings)
}

func (s *policyStatus) renderSummary(p *page) {
	p.field("Policy", text.Span{Text: s.Policy, Style: text.Bold})
	p.field("Only for", text.S(s.LimitedTo))
	state := string(s.Status.State)
	if s.Status.Since != nil {
		state += " for " + p.age(s.Status.Since.Time)
	}
	if s.Status.Mode == v1alpha1.ModeDryRun {
		state += " (dry run: no call is rejected)"
	}
	p.field("State", text.Span{Text: state, Style: stateStyle(s.Status.State)})
	if override := s.Status.Override; override != nil {
		p.field("Override", text.Span{Text: describeOverride(override) + "; " + p.ending(override), Style: text.Yellow})
	}
	if callers := s.Status.Callers; callers != nil {
		p.field("Callers", text.S(fmt.Sprintf("%d open, %d half-open, %d closed",
			callers.Open, callers.HalfOpen, callers.Total-callers.Open-callers.HalfOpen)))
	}
	p.field("Failures", text.S(s.Status.FailureRate))
	p.field("Problem", text.Span{Text: s.problem(), Style: text.Yellow})
	if s.Status.ConnectionLevel {
		p.field("Note", text.S("Calls are TCP or TLS, so only connection failures can be seen."))
	}
	if s.Status.LowTraffic {
		p.field("Note", text.S("No caller reaches minimumCalls. Lower it, widen the window, or set consecutiveFailures or fleet."))
	}
}

func describeOverride(o *v1alpha1.Override) string {
	description := fmt.Sprintf("%s until %s", o.State, o.Until)
	if o.Until == "" {
		description = fmt.Sprintf("%s until `kubectl fusebox resume`", o.State)
	}
	if o.Reason != "" {
		description += " (" + o.Reason + ")"
	}
	return description
}

func (s *policyStatus) renderFleets(p *page) {
	var rows [][]text.Span
	for _, f := range s.Status.Fleets {
		rows = append(rows, []text.Span{
			text.S(f.Namespace), text.S(f.Route), {Text: string(f.State), Style: stateStyle(f.State)},
			text.S(p.age(f.OpenedAt.Time)), p.nextProbe(f.NextProbe), text.S(f.Cause),
		})
	}
	p.table(listTitle("Opened by the fleet", len(rows)), []string{"NAMESPACE", "ROUTE", "STATE", "OPENED", "NEXT PROBE", "EVIDENCE"}, rows)
}

func (p *page) nextProbe(at *metav1.Time) text.Span {
	if at == nil {
		return text.S("")
	}
	return text.S(p.within(at.Time))
}

func (s *policyStatus) renderBreakers(p *page) {
	var rows [][]text.Span
	for _, b := range s.Status.Breakers {
		rows = append(rows, []text.Span{
			text.S(b.Pod), text.S(b.Route), {Text: string(b.State), Style: stateStyle(b.State)},
			text.S(p.age(b.Since.Time)), p.nextProbe(b.NextProbe), text.S(causeOf(b)),
		})
	}
	p.table(listTitle("Breakers that are not Closed", len(rows)), []string{"POD", "ROUTE", "STATE", "SINCE", "NEXT PROBE", "CAUSE"}, rows)
}

func causeOf(b v1alpha1.BreakerStatus) string {
	if b.Disconnected {
		return "disconnected; last said: " + b.Cause
	}
	return b.Cause
}

func (s *policyStatus) renderEjected(p *page) {
	var rows [][]text.Span
	for _, e := range s.Status.Ejected {
		returns := ""
		if e.Until != nil {
			returns = p.within(e.Until.Time)
		}
		rows = append(rows, []text.Span{text.S(e.Address), text.S(strconv.Itoa(int(e.Callers))), text.S(returns), text.S(e.Name)})
	}
	p.table(listTitle("Ejected endpoints", len(rows)), []string{"ADDRESS", "CALLERS", "RETURNS", "POD"}, rows)
}

func listTitle(title string, rows int) string {
	if rows >= v1alpha1.MaxListed {
		return fmt.Sprintf("%s (the first %d)", title, rows)
	}
	return title
}

func (s *policyStatus) renderEvents(p *page) {
	if s.eventsForbidden {
		p.add("", "Recent events: you may not list them.")
	}
	var rows [][]text.Span
	for _, e := range s.Events {
		reason := text.S(e.Reason)
		if e.Type == corev1.EventTypeWarning {
			reason.Style = text.Yellow
		}
		rows = append(rows, []text.Span{text.S(p.age(e.Time)), reason, text.S(e.Message)})
	}
	p.table("Recent events", []string{"AGE", "REASON", "MESSAGE"}, rows)
}
