//go:build linux

package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
)

const tableHead = "| Row | Work | Fusebox | Others | Ratio (range over rounds) | Target | Met |\n|---|---|--:|---|--:|---|---|\n"

// target limits a figure, or with peers its ratio to the lowest of theirs.
type target struct {
	limit float64
	peers []string
}

func atMost(ratio float64, peers ...string) target { return target{ratio, peers} }

// line is one figure, for several contenders over several rounds. Lower is better.
type line struct {
	title, unit string
	// names starts with the contender that is judged.
	names   []string
	targets []target
	samples map[string][]float64
}

func newLine(title, unit string, proxies []*proxy, targets ...target) line {
	l := line{title: title, unit: unit, targets: targets}
	for _, p := range proxies {
		l.names = append(l.names, p.name)
	}
	return l
}

func (l *line) add(name string, sample float64) {
	if l.samples == nil {
		l.samples = map[string][]float64{}
	}
	l.samples[name] = append(l.samples[name], sample)
}

func (l *line) median(name string) float64 { return quantile(l.samples[name], 0.5) }

// quantile interpolates between the two nearest samples.
func quantile(samples []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	position := q * float64(len(sorted)-1)
	i := int(position)
	return sorted[i] + (position-float64(i))*(sorted[min(i+1, len(sorted)-1)]-sorted[i])
}

// markdown returns a line of the table for each target.
func (l *line) markdown(row string) string {
	ours, others := "", l.names
	if strings.HasPrefix(l.names[0], fusebox) {
		ours, others = l.figure(l.names[0]), others[1:]
	}
	var figures []string
	for _, name := range others {
		figures = append(figures, name+" "+digits(l.median(name)))
	}
	var text strings.Builder
	cells := fmt.Sprintf("`%s` | %s | %s | %s", row, l.title, ours, strings.Join(figures, ", "))
	for _, t := range l.targets {
		ratio, goal, met := l.judge(t)
		fmt.Fprintf(&text, "| %s | %s | %s | %s |\n", cells, ratio, goal, met)
		cells = "| | |"
	}
	return text.String()
}

func (l *line) figure(name string) string {
	return strings.TrimSpace(digits(l.median(name)) + " " + l.unit)
}

// judge gives no verdict unless the sidecar and all of the target's peers ran.
func (l *line) judge(t target) (ratio, goal, met string) {
	ours := l.names[0]
	goal = strings.TrimSpace(fmt.Sprintf("≤ %g %s", t.limit, l.unit))
	if len(t.peers) > 0 {
		goal = fmt.Sprintf("≤ %g × %s", t.limit, strings.Join(t.peers, ", "))
	}
	ran := slices.DeleteFunc(slices.Clone(t.peers), func(name string) bool { return !slices.Contains(l.names[1:], name) })
	if !strings.HasPrefix(ours, fusebox) || len(ran) == 0 && len(t.peers) > 0 {
		return "", goal, ""
	}
	value := l.median(ours)
	if len(ran) > 0 {
		best := slices.MinFunc(ran, func(a, b string) int { return cmp.Compare(l.median(a), l.median(b)) })
		value /= l.median(best)
		ratio = fmt.Sprintf("%.2f%s", value, spread(l.samples[ours], l.samples[best]))
	}
	switch {
	case len(ran) < len(t.peers):
		return ratio, goal, ""
	case value <= t.limit:
		return ratio, goal, "yes"
	default:
		return ratio, goal, "**no**"
	}
}

func spread(ours, theirs []float64) string {
	if len(ours) < 2 {
		return ""
	}
	ratios := make([]float64, len(ours))
	for i := range ours {
		ratios[i] = ours[i] / theirs[i]
	}
	return fmt.Sprintf(" (%.2f–%.2f)", slices.Min(ratios), slices.Max(ratios))
}

// digits keeps three significant ones and at most four decimals, without an exponent.
func digits(value float64) string {
	if value == 0 {
		return "0"
	}
	return fmt.Sprintf("%.*f", min(4, max(0, 2-int(math.Floor(math.Log10(math.Abs(value)))))), value)
}

// setting describes the run, the machine and the programs.
func (l *lab) setting(ctx context.Context) string {
	find := func(pattern string, argv ...string) string {
		text, _ := output(ctx, argv[0], argv[1:]...) // a program that no selected row needs may be missing
		if match := regexp.MustCompile(pattern).FindStringSubmatch(text); match != nil {
			return match[1]
		}
		return "unknown"
	}
	return fmt.Sprintf("Rounds: %d of %s. %s, %s cores, Linux %s, %s, HAProxy %s, nginx %s, Traefik %s.\n", l.rounds, l.duration,
		find(`Model name:\s+(.+)`, "env", "LC_ALL=C", "lscpu"), find(`(\d+)`, "nproc", "--all"), find(`([\d.]+)`, "uname", "-r"), runtime.Version(),
		find(`version ([\d.]+)`, "haproxy", "-v"), find(`nginx/(\S+)`, nginxProgram, "-v"), find(`Version:\s+(\S+)`, traefikProgram, "version"))
}

// replaceTable puts table between the page's two marks.
func replaceTable(page, table string) error {
	const begin, end = "<!-- make bench: begin -->\n", "<!-- make bench: end -->\n"
	text, err := os.ReadFile(page)
	if err != nil {
		return err
	}
	before, rest, _ := strings.Cut(string(text), begin)
	_, after, found := strings.Cut(rest, end)
	if !found {
		return fmt.Errorf("%s needs the lines %q and %q around its table", page, begin, end)
	}
	return os.WriteFile(page, []byte(before+begin+table+end+after), 0o644)
}
