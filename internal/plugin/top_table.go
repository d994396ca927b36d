package plugin

import (
	"fmt"
	"strings"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/plugin/text"
)

var topColumns = []text.Column{
	{Title: "NAMESPACE", Elastic: true},
	{Title: "NAME", Elastic: true},
	{Title: "SERVICE", Spare: 3},
	{Title: "STATE"},
	{Title: "OPEN"},
	{Title: "CALLS/S"},
	{Title: "FAILURES"},
	{Title: "TREND"},
	{Title: "SINCE", Spare: 1},
	{Title: "WHY", Spare: 2, Elastic: true},
}

func (r *topReport) render(p *page) {
	for i := range r.Policies {
		r.Policies[i].trend = nil // two readings make no trend
	}
	p.add(r.table(p, r.Policies)...)
	p.warn(r.Warnings)
}

func (r *topReport) table(p *page, rows []topRow) []string {
	if len(rows) == 0 && r.scope != "" {
		return []string{fmt.Sprintf("There are no policies in namespace %s; -A looks in all.", r.scope)}
	}
	if len(rows) == 0 {
		return []string{"There are no policies."}
	}
	t := text.Table{Columns: topColumns}
	for _, row := range rows {
		cells := row.cells(p)
		if r.scope != "" {
			cells[0].Text = ""
		}
		t.Rows = append(t.Rows, cells)
	}
	return p.Compact(t)
}

func (r *topRow) cells(p *page) []text.Span {
	style := stateStyle(r.Status.State)
	var rate, since, trend string
	failures := r.Status.FailureRate
	if r.CallsPerSecond != nil {
		rate = fmt.Sprintf("%.1f", *r.CallsPerSecond)
	}
	if r.FailureRatio != nil {
		failures = fmt.Sprintf("%.0f%%", *r.FailureRatio*100)
		// The column has its full width from the start, so that the others do not move as it fills.
		if room := min(max((p.Width-40)/4, 8), longestTrend); r.trend != nil {
			trend = fmt.Sprintf("%-*s", room, text.Sparkline(last(r.trend, room)))
		}
	}
	if r.Status.Since != nil {
		since = p.age(r.Status.Since.Time)
	}
	service := text.S(strings.TrimPrefix(r.Service, r.Namespace+"/"))
	return []text.Span{
		text.S(r.Namespace), text.S(r.Name), service, {Text: r.state(), Style: style}, text.S(r.Status.Open),
		text.S(rate), text.S(failures), {Text: trend, Style: style}, text.S(since), text.S(r.why(p)),
	}
}

// state is one word, and never lets a forced or a pretended state pass for a real one.
func (r *topRow) state() string {
	override := r.Status.Override
	switch {
	case override != nil && override.State == v1alpha1.OverrideBypass:
		return "Bypass"
	case r.Status.Mode == v1alpha1.ModeDryRun:
		return string(r.Status.State) + "(dry)"
	case override != nil:
		return string(r.Status.State) + "(held)"
	default:
		return string(r.Status.State)
	}
}

func (r *topRow) why(p *page) string {
	switch {
	case r.Status.Override != nil:
		return strings.TrimPrefix(r.Status.Override.Reason+", "+p.ending(r.Status.Override), ", ")
	case len(r.Status.Breakers) > 0 && r.Status.Breakers[0].Route != "":
		return r.Status.Breakers[0].Route + ": " + causeOf(r.Status.Breakers[0])
	case len(r.Status.Breakers) > 0:
		return causeOf(r.Status.Breakers[0])
	case len(r.Status.Ejected) > 0:
		return count(len(r.Status.Ejected), "endpoint", "endpoints") + " ejected"
	default:
		return r.problem
	}
}

// summary counts the policies in each state.
func (r *topReport) summary(p *page) string {
	states := map[v1alpha1.State]int{}
	for i := range r.Policies {
		states[r.Policies[i].Status.State]++
	}
	parts := []string{p.Paint(text.Span{Text: count(len(r.Policies), "policy", "policies"), Style: text.Bold})}
	for _, state := range []v1alpha1.State{v1alpha1.StateOpen, v1alpha1.StateHalfOpen, v1alpha1.StateClosed, v1alpha1.StateUnknown} {
		if n := states[state]; n > 0 {
			parts = append(parts, p.Paint(text.Span{Text: fmt.Sprintf("%d %s", n, state), Style: stateStyle(state)}))
		}
	}
	return strings.Join(parts, "  ")
}
