package plugin

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/plugin/text"
)

func (in *invocation) checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Check the install, the policies, and that pods are protected",
		Long: "Check the install, the policies, and that pods are protected.\n\n" +
			"It fails if it finds a fault. It changes nothing: the webhook is tried with\n" +
			"a dry run. Checks that you lack the permission for are skipped.",
		Example:           "  kubectl fusebox check -A",
		Args:              argsAsInUse,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: in.connected(func(ctx context.Context, c *cluster, _ []string) error {
			r, err := c.check(ctx)
			if err == nil {
				err = in.print(r)
			}
			if err == nil && r.count(levelFault) > 0 {
				return errReported
			}
			return err
		}),
	}
	in.addAllNamespaces(cmd)
	return cmd
}

type level string

const (
	levelOK      level = "ok"
	levelSkipped level = "skipped"
	levelWarning level = "warning"
	levelFault   level = "fault"
)

type finding struct {
	Check   string `json:"check"`
	Level   level  `json:"level"`
	Message string `json:"message"`
	// Objects are the pods or policies that the message is about.
	Objects []string `json:"objects,omitempty"`
}

// findings gathers the results of one check.
type findings []finding

func (f *findings) add(l level, format string, args ...any) {
	*f = append(*f, finding{Level: l, Message: fmt.Sprintf(format, args...)})
}

// about lists all objects with the same message under one finding.
func (f *findings) about(object string, l level, message string) {
	i := slices.IndexFunc(*f, func(other finding) bool { return other.Message == message })
	if i < 0 {
		i, *f = len(*f), append(*f, finding{Level: l, Message: message})
	}
	(*f)[i].Objects = append((*f)[i].Objects, object)
}

type checkReport struct {
	Findings []finding `json:"findings"`
}

// check runs all checks at once. The first is the one without which the others have no meaning.
func (c *cluster) check(ctx context.Context) (*checkReport, error) {
	checks := []struct {
		name string
		run  func(context.Context, *findings) error
		findings
		err error
	}{
		{name: "policies", run: c.checkPolicies},
		{name: "manager", run: c.checkManager},
		{name: "webhook", run: c.checkWebhook},
		{name: "injection", run: c.checkInjection},
		{name: "pods", run: c.checkPods},
		{name: "sidecars", run: c.checkSidecars},
	}
	var running sync.WaitGroup
	for i := range checks {
		running.Go(func() { checks[i].err = checks[i].run(ctx, &checks[i].findings) })
	}
	running.Wait()
	r := &checkReport{}
	for i, check := range checks {
		if i > 0 && apierrors.IsForbidden(check.err) {
			check.add(levelSkipped, "%v", check.err)
		} else if check.err != nil {
			return nil, check.err
		}
		for _, f := range check.findings {
			f.Check = check.name
			r.Findings = append(r.Findings, f)
		}
	}
	return r, nil
}

func (c *cluster) checkPolicies(ctx context.Context, f *findings) error {
	list, err := c.listPolicies(ctx, c.scope)
	if err != nil {
		return err
	}
	ready := 0
	for i := range list.Items {
		p := &list.Items[i]
		switch readiness := readinessOf(p); {
		case readiness.Ready:
			ready++
		// Any change passes through Pending, and a Service may have no caller just now.
		case readiness.Reason == v1alpha1.ReasonPending || readiness.Reason == v1alpha1.ReasonNoSidecars:
			f.about(keyOf(p), levelWarning, readiness.problem())
		default:
			f.about(keyOf(p), levelFault, readiness.problem())
		}
		if override := p.Status.Override; override != nil {
			f.about(keyOf(p), levelWarning, "Under manual control: "+describeOverride(override))
		}
	}
	if len(list.Items) == 0 {
		f.add(levelOK, "The CRD is installed, with 0 policies in %s.", c.where())
	} else if ready > 0 {
		f.add(levelOK, "%d of %d in %s are in force.", ready, len(list.Items), c.where())
	}
	return nil
}

func (r *checkReport) count(l level) (n int) {
	for _, f := range r.Findings {
		if f.Level == l {
			n++
		}
	}
	return n
}

func (r *checkReport) render(p *page) {
	styles := map[level]text.Style{levelOK: text.Green, levelSkipped: text.Faint, levelWarning: text.Yellow, levelFault: text.Red}
	for _, f := range r.Findings {
		label := fmt.Sprintf("%-9s%-11s", f.Level, f.Check)
		p.add(p.Paragraph(text.Span{Text: label, Style: styles[f.Level]}, text.S(f.Message))...)
		for _, object := range f.Objects {
			p.add(strings.Repeat(" ", len(label)) + "- " + text.OneLine(object))
		}
	}
	p.add("", fmt.Sprintf("%s, %s, %d skipped", count(r.count(levelFault), "fault", "faults"),
		count(r.count(levelWarning), "warning", "warnings"), r.count(levelSkipped)))
}
