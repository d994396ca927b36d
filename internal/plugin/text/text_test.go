package text

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func equal(t *testing.T, got []string, want ...string) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

var breakers = Table{
	Columns: []Column{{Title: "POD", Elastic: true}, {Title: "ROUTE"}, {Title: "AGE", Spare: 1}, {Title: "CAUSE", Spare: 2, Elastic: true}},
	Rows: [][]Span{
		{S("orders-5d8f7c9b64-x2x4k"), S(""), S("5s"), S("12 of 20 calls failed (60%)")},
		{S("web"), S(""), S(""), S("")},
	},
}

func TestAFullTableLosesNothing(t *testing.T) {
	equal(t, Screen{}.Full(breakers, ""),
		"POD                      AGE  CAUSE",
		"orders-5d8f7c9b64-x2x4k  5s   12 of 20 calls failed (60%)",
		"web                      -    -")
	equal(t, Screen{Width: 55}.Full(breakers, ""),
		"POD                      AGE  CAUSE",
		"orders-5d8f7c9b64-x2x4k  5s   12 of 20 calls failed",
		"                              (60%)",
		"web                      -    -")
	equal(t, Screen{Width: 28}.Full(breakers, ""),
		"POD                      AGE",
		"orders-5d8f7c9b64-x2x4k  5s",
		"  12 of 20 calls failed",
		"  (60%)",
		"web                      -")
}

func TestACompactTableGivesUpTheLeastFirst(t *testing.T) {
	var rows []string
	for _, width := range []int{0, 50, 40, 26, 15} {
		rows = append(rows, Screen{Width: width}.Compact(breakers)[1])
	}
	equal(t, rows,
		"orders-5d8f7c9b64-x2x4k  5s   12 of 20 calls failed (60%)",
		"orders-5d8f7c9b64-x2x4k  5s   12 of 20 calls fail…",
		"orders-5d8f7c9b64-x2x4k  5s",
		"orders-5d8f7c9b64-x2x4k",
		"orders-5d…x2x4k")
}

func TestTextNeverControlsTheTerminal(t *testing.T) {
	hostile := Span{"a\x1b[2J\r\n\u009b\u202eb", Red}
	equal(t, Screen{Color: true}.Paragraph(S(""), hostile), "\x1b[1;31ma [2J    b\x1b[0m")
	if row := (Screen{}).Compact(Table{Columns: []Column{{}}, Rows: [][]Span{{hostile}}})[1]; strings.ContainsAny(row, "\x1b\r\n") {
		t.Errorf("got %q", row)
	}
}

func TestSparkline(t *testing.T) {
	equal(t, []string{Sparkline([]float64{0, 0.001, 0.5, 0.99, 1, 7, -1})}, "▁▂▅▇██▁")
}
