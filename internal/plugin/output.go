package plugin

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/plugin/text"
)

// format is the value of --output.
type format string

const formatJSON format = "json"

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "format" }

func (f *format) Set(value string) error {
	if format(value) != formatJSON {
		return errors.New("the only format is json")
	}
	*f = formatJSON
	return nil
}

// report is a command's result. Its exported fields are its JSON form.
type report interface {
	render(*page)
}

func (in *invocation) print(r report) error {
	if in.output == formatJSON {
		encoder := json.NewEncoder(in.Out)
		encoder.SetIndent("", "  ")
		return encoder.Encode(r)
	}
	p := &page{Screen: text.Detect(in.Out), now: in.now()}
	r.render(p)
	_, err := fmt.Fprintln(in.Out, strings.Join(p.lines, "\n"))
	return err
}

// page collects the lines of a report.
type page struct {
	text.Screen
	now   time.Time
	lines []string
}

func (p *page) add(lines ...string) { p.lines = append(p.lines, lines...) }

// separate starts a new block.
func (p *page) separate() {
	if len(p.lines) > 0 {
		p.add("")
	}
}

// field adds a labelled value, unless the value is empty.
func (p *page) field(label string, value text.Span) {
	if value.Text != "" {
		p.add(p.Paragraph(text.S(fmt.Sprintf("%-10s", label+":")), value)...)
	}
}

// table adds a titled table, unless it has no rows.
func (p *page) table(title string, columns []string, rows [][]text.Span) {
	if len(rows) == 0 {
		return
	}
	t := text.Table{Rows: rows}
	for _, column := range columns {
		t.Columns = append(t.Columns, text.Column{Title: column})
	}
	p.add("", title+":")
	p.add(p.Full(t, "  ")...)
}

func (p *page) warn(warnings []string) {
	if len(warnings) > 0 {
		p.separate()
	}
	for _, warning := range warnings {
		p.add(p.Paragraph(text.Span{Text: "warning: ", Style: text.Yellow}, text.S(warning))...)
	}
}

// age is the time since t. The clocks of pods may run a little ahead of ours.
func (p *page) age(t time.Time) string {
	return duration.HumanDuration(max(p.now.Sub(t), 0))
}

func (p *page) within(t time.Time) string {
	if t.Sub(p.now) < time.Second {
		return "now"
	}
	return "in " + duration.HumanDuration(t.Sub(p.now))
}

func (p *page) ending(o *v1alpha1.Override) string {
	until, err := o.Until.Parse()
	if err != nil {
		return "no end is set"
	}
	return "ends " + p.within(until)
}

func stateStyle(state v1alpha1.State) text.Style {
	switch state {
	case v1alpha1.StateOpen:
		return text.Red
	case v1alpha1.StateHalfOpen:
		return text.Yellow
	case v1alpha1.StateClosed:
		return text.Green
	default:
		return text.Faint
	}
}

// count returns "1 pod" or "2 pods".
func count(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", n, many)
}

// some lists the first few names, and counts the rest.
func some(names []string) string {
	const shown = 5
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}
