// Package http1 finds where HTTP/1 messages begin and end, without copying or changing them.
package http1

import (
	"errors"
	"iter"
	"net/http"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/net/http/httpguts"
)

// The ways in which a head can fail to parse.
var (
	ErrIncomplete = errors.New("the head is not complete")
	ErrStartLine  = errors.New("the first line is not HTTP/1")
	ErrHeader     = errors.New("a header line is malformed")
	ErrLength     = errors.New("the Content-Length is not a single number")
	ErrEncoding   = errors.New("the Transfer-Encoding is not one HTTP/1.1 header that ends in chunked")
	ErrBoth       = errors.New("both Content-Length and Transfer-Encoding are present")
)

const versionPrefix = "HTTP/1."

// Head is a parsed request or response head. Its strings point into the bytes that were parsed.
type Head struct {
	Size int // in bytes, up to the body
	Body Body

	Method, Target, Host, Accept string // requests
	Status                       int    // responses

	Old     bool // HTTP/1.0
	Close   bool // no message follows this one
	Expect  bool // 100-continue
	Upgrade bool
	H2C     bool // HTTP/2 is among the upgrades on offer

	fields string // the header lines
}

// framing gathers the headers that say where a body ends.
type framing struct {
	length             int64
	lengths, encodings int
	chunked, keepAlive bool
}

// ParseRequest parses the head at the start of p. It refuses whatever two servers might frame differently.
func (h *Head) ParseRequest(p []byte) error {
	text := view(p)
	line, rest, ok := firstLine(text)
	if !ok {
		return ErrIncomplete
	}
	*h = Head{}
	if !h.requestLine(line) {
		return ErrStartLine
	}
	f, err := h.parseFields(rest, len(text)-len(rest), true)
	switch {
	case err != nil:
		return err
	case f.encodings > 0 && f.lengths > 0:
		return ErrBoth
	case f.encodings > 1 || f.encodings == 1 && (!f.chunked || h.Old):
		return ErrEncoding
	case f.chunked:
		h.Body = Body{state: chunkStart}
	default:
		h.Body = sized(f.length)
	}
	return nil
}

// ParseResponse parses the head at the start of p. Bodiless says that the request was a HEAD.
func (h *Head) ParseResponse(p []byte, bodiless bool) error {
	text := view(p)
	line, rest, ok := firstLine(text)
	if !ok {
		line = strings.TrimLeft(text, "\r\n")
		if n := min(len(line), len(versionPrefix)); line[:n] != versionPrefix[:n] {
			return ErrStartLine
		}
		return ErrIncomplete
	}
	*h = Head{}
	if !h.statusLine(line) {
		return ErrStartLine
	}
	f, err := h.parseFields(rest, len(text)-len(rest), false)
	switch {
	case err != nil:
		return err
	case bodiless || h.Status < http.StatusOK || h.Status == http.StatusNoContent || h.Status == http.StatusNotModified:
	case f.chunked && !h.Old:
		h.Body = Body{state: chunkStart}
	case f.lengths > 0 && (f.encodings == 0 || h.Old):
		h.Body = sized(f.length)
	default:
		h.Body, h.Close = Endless(), true
	}
	return nil
}

// MayBeComplete reports whether p, of which seen bytes were ErrIncomplete, is worth parsing again.
// It keeps a head that arrives byte by byte from costing quadratic time.
func MayBeComplete(p []byte, seen int) bool {
	const cheap = 1 << 10
	text := view(p)[max(0, seen-2):]
	return seen < cheap || strings.Contains(text, "\n\r\n") || strings.Contains(text, "\n\n")
}

// All yields the header fields, with folded lines joined.
func (h *Head) All() iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		for rest := h.fields; rest != ""; {
			var line string
			line, rest, _ = cutLine(rest)
			name, value, _ := strings.Cut(line, ":")
			if rest != "" && isSpace(rest[0]) {
				parts := []string{trim(value)}
				for rest != "" && isSpace(rest[0]) {
					line, rest, _ = cutLine(rest)
					parts = append(parts, trim(line))
				}
				value = strings.Join(parts, " ")
			}
			if !yield(name, trim(value)) {
				return
			}
		}
	}
}

func view(p []byte) string { return unsafe.String(unsafe.SliceData(p), len(p)) } //nolint:gosec // Head documents the lifetime.

func cutLine(text string) (line, rest string, ok bool) {
	i := strings.IndexByte(text, '\n')
	if i < 0 {
		return "", "", false
	}
	if line, rest = text[:i], text[i+1:]; i > 0 && line[i-1] == '\r' {
		line = line[:i-1]
	}
	return line, rest, true
}

// firstLine passes over the empty lines that some peers leave after a body.
func firstLine(text string) (line, rest string, ok bool) {
	for line, rest, ok = cutLine(text); ok && line == ""; {
		line, rest, ok = cutLine(rest)
	}
	return line, rest, ok
}

func (h *Head) version(text string) bool {
	h.Old = text == "HTTP/1.0"
	return len(text) == len("HTTP/1.1") && strings.HasPrefix(text, versionPrefix) && isDigit(text[len(versionPrefix)])
}

func (h *Head) requestLine(line string) bool {
	start, end := tokenLength(line), len(line)-len(" HTTP/1.1")
	if start == 0 || start+1 >= end || line[start] != ' ' || line[end] != ' ' {
		return false
	}
	h.Method, h.Target = line[:start], line[start+1:end]
	return strings.IndexByte(h.Target, '\r') < 0 && h.version(line[end+1:])
}

func (h *Head) statusLine(line string) bool {
	const versionEnd = len("HTTP/1.1")
	if len(line) < versionEnd+4 || !h.version(line[:versionEnd]) || line[versionEnd] != ' ' {
		return false
	}
	code := trim(line[versionEnd:])
	if len(code) < 3 || len(code) > 3 && code[3] != ' ' || !isDigit(code[0]) || !isDigit(code[1]) || !isDigit(code[2]) {
		return false
	}
	h.Status = int(code[0]-'0')*100 + int(code[1]-'0')*10 + int(code[2]-'0')
	return h.Status >= http.StatusContinue
}

// parseFields reads header lines up to the empty one. Only requests are held to the letter:
// a client must get whatever answer it would have got without us.
func (h *Head) parseFields(text string, offset int, strict bool) (f framing, err error) {
	foldable := false
	for rest := text; ; {
		line, next, ok := cutLine(rest)
		switch {
		case !ok:
			return f, ErrIncomplete
		case line == "":
			h.fields, h.Size = text[:len(text)-len(rest)], offset+len(text)-len(next)
			h.Close = h.Close || h.Old && !f.keepAlive
			return f, nil
		case strict && strings.IndexByte(line, '\r') >= 0:
			return f, ErrHeader
		case isSpace(line[0]):
			if !foldable {
				return f, ErrHeader
			}
		case !strict && line[0]|0x20 != 'c' && line[0]|0x20 != 't':
			foldable = true // no header that matters in a response begins like this
		default:
			n := tokenLength(line)
			if n > 0 && n < len(line) && line[n] == ':' {
				if foldable, err = h.field(&f, line[:n], line[n+1:]); err != nil {
					return f, err
				}
			} else if strict {
				return f, ErrHeader
			}
		}
		rest = next
	}
}

// field notes one header, and reports whether it is harmless for a folded line to continue it.
func (h *Head) field(f *framing, name, value string) (foldable bool, err error) {
	switch {
	case is(name, "content-length"):
		value = trim(value)
		n, err := strconv.ParseInt(value, 10, 64)
		if err != nil || !isDigit(value[0]) || f.lengths > 0 && n != f.length {
			return false, ErrLength
		}
		f.length = n
		f.lengths++
		return false, nil
	case is(name, "transfer-encoding"):
		f.chunked = is(trim(value[strings.LastIndexByte(value, ',')+1:]), "chunked")
		f.encodings++
		return false, nil
	case is(name, "connection"):
		for token := range strings.SplitSeq(value, ",") {
			token = trim(token)
			h.Close, f.keepAlive = h.Close || is(token, "close"), f.keepAlive || is(token, "keep-alive")
		}
	case is(name, "host"):
		h.Host = trim(value)
	case is(name, "accept"):
		if h.Accept == "" || strings.Contains(value, "text/event-stream") {
			h.Accept = value
		}
	case is(name, "expect"):
		h.Expect = is(trim(value), "100-continue")
	case is(name, "upgrade"):
		h.Upgrade = true
		for token := range strings.SplitSeq(value, ",") {
			h.H2C = h.H2C || is(trim(token), "h2c")
		}
	}
	return true, nil
}

// is compares in ASCII: equal lengths rule out the other characters that fold to a letter.
func is(text, lower string) bool { return len(text) == len(lower) && strings.EqualFold(text, lower) }

var tokenBytes = func() (table [256]bool) {
	for c := range 128 {
		table[c] = httpguts.IsTokenRune(rune(c))
	}
	return table
}()

func tokenLength(text string) int {
	for i := range len(text) {
		if !tokenBytes[text[i]] {
			return i
		}
	}
	return len(text)
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }
func isSpace(c byte) bool { return c == ' ' || c == '\t' }

func trim(text string) string {
	for text != "" && isSpace(text[0]) {
		text = text[1:]
	}
	for text != "" && isSpace(text[len(text)-1]) {
		text = text[:len(text)-1]
	}
	return text
}
