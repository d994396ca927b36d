// Package text lays out tables and paragraphs for a terminal or a pipe. Nothing that it is given can reach a
// terminal as a control sequence.
package text

import (
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
)

// Style is an ANSI graphic rendition.
type Style string

// The styles.
const (
	Plain  Style = ""
	Bold   Style = "1"
	Faint  Style = "2"
	Red    Style = "1;31"
	Green  Style = "32"
	Yellow Style = "33"
)

// Span is text in one style.
type Span struct {
	Text  string
	Style Style
}

// S returns an unstyled span.
func S(text string) Span { return Span{Text: text} }

// Screen is what the output can show. The zero Screen is a pipe: no colour, and lines of any length.
type Screen struct {
	Width, Height int
	Color         bool
}

// Detect describes the terminal that out is, if it is one.
func Detect(out io.Writer) Screen {
	file, ok := out.(*os.File)
	if !ok {
		return Screen{}
	}
	width, height, err := term.GetSize(int(file.Fd()))
	if err != nil || os.Getenv("TERM") == "dumb" {
		return Screen{}
	}
	return Screen{Width: width, Height: height, Color: os.Getenv("NO_COLOR") == ""}
}

// OneLine replaces line breaks and all else that is not printable with spaces.
func OneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) {
			return r
		}
		return ' '
	}, text)
}

// Paint renders a span.
func (s Screen) Paint(span Span) string {
	if !s.Color || span.Style == Plain || span.Text == "" {
		return OneLine(span.Text)
	}
	return fmt.Sprintf("\x1b[%sm%s\x1b[0m", span.Style, OneLine(span.Text))
}

// Paragraph renders a label and then the body, wrapped between words and indented by the label's width.
func (s Screen) Paragraph(label, body Span) []string {
	indent := width(label.Text)
	var lines []string
	lead := s.Paint(label)
	for _, line := range wrap(OneLine(body.Text), s.Width-indent) {
		lines = append(lines, lead+s.Paint(Span{line, body.Style}))
		lead = strings.Repeat(" ", indent)
	}
	return lines
}

// wrap never splits a word, so that names can be copied, and wraps nothing if there is no room at all.
func wrap(text string, room int) []string {
	if room <= 0 || width(text) <= room || strings.TrimSpace(text) == "" {
		return []string{text}
	}
	var lines []string
	for word := range strings.FieldsSeq(text) {
		if last := len(lines) - 1; last >= 0 && width(lines[last])+1+width(word) <= room {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return lines
}

// shorten cuts text to a width. A sentence loses its end; a name its middle, since names often differ at the end.
func shorten(text string, room int) string {
	runes, tail := []rune(text), 0
	if len(runes) <= room {
		return text
	}
	if !strings.Contains(text, " ") {
		tail = room / 3
	}
	return string(runes[:room-1-tail]) + "…" + string(runes[len(runes)-tail:])
}

func width(text string) int { return utf8.RuneCountInString(text) }

// Sparkline draws ratios from 0 to 1 as bars. The lowest bar stands for zero alone.
func Sparkline(ratios []float64) string {
	bars := []rune("▁▂▃▄▅▆▇█")
	line := make([]rune, len(ratios))
	for i, ratio := range ratios {
		line[i] = bars[0]
		if ratio > 0 {
			line[i] = bars[1+int(min(ratio, 1)*float64(len(bars)-2))]
		}
	}
	return string(line)
}
