package text

import (
	"cmp"
	"slices"
	"strings"
)

const (
	gap = 2
	// narrowest is the least width at which a name or a sentence is still of use.
	narrowest = 12
)

// Column describes one column of a Table.
type Column struct {
	Title string
	// Spare columns are left out when a compact table is too wide, the highest Spare first.
	Spare int
	// Elastic columns are shortened when a compact table is too wide.
	Elastic bool
}

// Table is rows under titles. A column that is empty in every row is left out.
type Table struct {
	Columns []Column
	Rows    [][]Span
}

// Full renders a table and loses nothing. Its last column wraps, or moves below each row if it has little room.
func (s Screen) Full(t Table, indent string) []string {
	widths, last := t.widths(), len(t.Columns)-1
	before := len(indent) + total(widths[:last]) + gap
	if s.Width > 0 && s.Width-before < min(widths[last], 2*narrowest) {
		widths[last] = 0
	}
	lines := []string{indent + s.row(t.titles(), widths)}
	for _, row := range t.Rows {
		cells, rest, margin := slices.Clone(row), []string{row[last].Text}, len(indent)+gap
		if widths[last] > 0 {
			parts := wrap(row[last].Text, s.Width-before)
			cells[last].Text, rest, margin = parts[0], parts[1:], before
		}
		lines = append(lines, indent+s.row(cells, widths))
		for _, part := range rest {
			if part != "" {
				lines = append(lines, s.Paragraph(S(strings.Repeat(" ", margin)), Span{part, row[last].Style})...)
			}
		}
	}
	return lines
}

// Compact renders the titles and one line for each row, giving up spare columns and long names to fit.
func (s Screen) Compact(t Table) []string {
	widths := t.widths()
	if s.Width > 0 {
		t.fit(widths, s.Width)
	}
	lines := []string{s.row(t.titles(), widths)}
	for _, row := range t.Rows {
		lines = append(lines, s.row(row, widths))
	}
	return lines
}

func (t Table) fit(widths []int, room int) {
	order := make([]int, len(widths))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int {
		return cmp.Or(t.Columns[b].Spare-t.Columns[a].Spare, widths[b]-widths[a])
	})
	for _, i := range order {
		excess, column := total(widths)-room, t.Columns[i]
		switch {
		case excess <= 0:
			return
		case column.Elastic && (column.Spare == 0 || widths[i]-excess >= narrowest):
			widths[i] = max(widths[i]-excess, min(widths[i], narrowest))
		case column.Spare > 0:
			widths[i] = 0
		}
	}
}

func (t Table) titles() []Span {
	titles := make([]Span, len(t.Columns))
	for i, column := range t.Columns {
		titles[i] = Span{column.Title, Bold}
	}
	return titles
}

// widths gives zero for a column that is left out.
func (t Table) widths() []int {
	widths := make([]int, len(t.Columns))
	for _, row := range t.Rows {
		for i, cell := range row {
			if cell.Text != "" {
				widths[i] = max(widths[i], width(cell.Text), width(t.Columns[i].Title))
			}
		}
	}
	return widths
}

func total(widths []int) int {
	sum := -gap
	for _, w := range widths {
		if w > 0 {
			sum += w + gap
		}
	}
	return sum
}

// row shows an empty cell as a dash, so that every row has as many fields as the titles.
func (s Screen) row(cells []Span, widths []int) string {
	var line strings.Builder
	for i, cell := range cells {
		if widths[i] > 0 {
			cell.Text = shorten(cmp.Or(cell.Text, "-"), widths[i])
			line.WriteString(s.Paint(cell) + strings.Repeat(" ", widths[i]-width(cell.Text)+gap))
		}
	}
	return strings.TrimRight(line.String(), " ")
}
