package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/plugin/text"
)

const minInterval = 100 * time.Millisecond

func (in *invocation) topCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Watch all breakers, with call rates and failure trends",
		Long: "Watch all breakers, with call rates and failure trends. Open ones come first.\n\n" +
			"Arrow keys, j, k, PgUp and PgDn scroll, and q quits. When piped, or with\n" +
			"--once, it measures for two intervals and prints one table.",
		Example:           "  kubectl fusebox top -A",
		Args:              argsAsInUse,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	in.addAllNamespaces(cmd)
	interval := cmd.Flags().Duration("interval", 2*time.Second, "How often to read call counts")
	once := cmd.Flags().Bool("once", false, "Print one table and exit")
	cmd.RunE = in.connected(func(ctx context.Context, c *cluster, _ []string) error {
		if *interval < minInterval {
			return fmt.Errorf("--interval must be at least %v", minInterval)
		}
		list, err := c.listPolicies(ctx, c.scope)
		if err != nil {
			return err
		}
		b := newBoard(c.scope, list)
		if !*once && in.output != formatJSON && text.Detect(in.Out).Width > 0 {
			return in.live(ctx, c, b, *interval)
		}
		if err := c.measure(ctx, b, 2**interval); err != nil {
			return err
		}
		return in.print(b.report())
	})
	return cmd
}

// measure takes the two readings that a rate needs, and the states as they are at the second.
func (c *cluster) measure(ctx context.Context, b *board, span time.Duration) error {
	if b.read(c.readTraffic(ctx)); b.trafficErr != nil || len(b.policies) == 0 {
		return nil //nolint:nilerr // The report shows the states, with the error as a warning.
	}
	if !pause(ctx, span) {
		return ctx.Err()
	}
	b.read(c.readTraffic(ctx))
	list, err := c.listPolicies(ctx, c.scope)
	if err == nil {
		b.replace(list)
	}
	return err
}

// pause tells whether the whole time passed.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// board is all that top knows.
type board struct {
	scope    string
	policies map[string]*policy
	// version is where a watch of the policies starts.
	version string
	traffic map[string]*history
	// These tell why the policies or the traffic are not up to date.
	watchErr, trafficErr error
}

func newBoard(scope string, list *v1alpha1.CircuitBreakerPolicyList) *board {
	b := &board{scope: scope}
	b.replace(list)
	return b
}

func (b *board) replace(list *v1alpha1.CircuitBreakerPolicyList) {
	b.policies, b.version, b.watchErr = make(map[string]*policy, len(list.Items)), list.ResourceVersion, nil
	for i := range list.Items {
		b.policies[keyOf(&list.Items[i])] = &list.Items[i]
	}
}

type topReport struct {
	Policies []topRow `json:"policies"`
	Warnings []string `json:"warnings,omitempty"`

	scope string
}

type topRow struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Service   string `json:"service"`
	// These two are absent when the manager's metrics cannot be read.
	CallsPerSecond *float64              `json:"callsPerSecond,omitempty"`
	FailureRatio   *float64              `json:"failureRatio,omitempty"`
	Status         v1alpha1.PolicyStatus `json:"status"`

	trend   []float64
	problem string
}

func (b *board) report() *topReport {
	r := &topReport{Policies: make([]topRow, 0, len(b.policies)), scope: b.scope}
	for key, p := range b.policies {
		row := topRow{Namespace: p.Namespace, Name: p.Name, Service: p.Target().String(), Status: p.Status, problem: readinessOf(p).problem()}
		row.Status.State = stateOf(p)
		if h := b.traffic[key]; h != nil {
			row.CallsPerSecond, row.trend = h.rate(), h.ratios
			row.FailureRatio = &h.ratios[len(h.ratios)-1]
		}
		r.Policies = append(r.Policies, row)
	}
	slices.SortFunc(r.Policies, func(a, b topRow) int {
		return cmp.Or(cmp.Compare(b.urgency(), a.urgency()), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	if b.watchErr != nil {
		r.Warnings = append(r.Warnings, "states are stale: "+b.watchErr.Error())
	}
	if errors.Is(b.trafficErr, errNoLeader) {
		r.Warnings = append(r.Warnings, b.trafficErr.Error()+"; run `kubectl fusebox check`")
	} else if b.trafficErr != nil {
		r.Warnings = append(r.Warnings, "no call rates: "+b.trafficErr.Error())
	}
	return r
}

// urgency ranks by state, and Closed breakers by their failures in coarse steps, so that rows keep still.
func (r *topRow) urgency() float64 {
	switch {
	case r.Status.State == v1alpha1.StateOpen:
		return 3
	case r.Status.State == v1alpha1.StateHalfOpen:
		return 2
	case r.Status.State == v1alpha1.StateUnknown:
		return -1
	case r.FailureRatio != nil:
		return math.Round(*r.FailureRatio*5) / 5
	default:
		return 0
	}
}
