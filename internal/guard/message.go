package guard

import (
	"iter"
	"strings"
)

// Kind is a call's protocol, as far as it bears on decisions.
type Kind uint8

// The kinds.
const (
	HTTP Kind = iota
	GRPC
	TCP
)

// Request describes a call. Its strings may point into the proxy's buffers: they are valid only during Start.
type Request struct {
	Kind Kind
	// Method, Target (path and query) and Headers are unset for TCP, where Host is the SNI, if any.
	Method, Target, Host string
	Headers              Headers
	// Accept and GRPCTimeout repeat those headers, to spare most calls a search.
	Accept, GRPCTimeout string
	HasBody             bool
	// Encrypted is set if the app speaks TLS itself.
	Encrypted bool
}

// Headers are the fields of a request or an answer, in order. They are valid only during the call that is given them.
type Headers interface {
	All() iter.Seq2[string, string]
}

// Header is one field.
type Header struct{ Name, Value string }

func (h Header) is(name string) bool {
	return len(h.Name) == len(name) && strings.EqualFold(h.Name, name)
}

// copier makes headers outlive the call that was given them, with one allocation for all of their text.
type copier struct {
	text []byte
	ends [][2]int // of each name and value
}

// copy also returns the size of that text.
func (c *copier) copy(headers Headers, lowerNames bool) ([]Header, int) {
	c.text, c.ends = c.text[:0], c.ends[:0]
	for name, value := range headers.All() {
		start := len(c.text)
		c.text = append(append(c.text, name...), value...)
		c.ends = append(c.ends, [2]int{start + len(name), len(c.text)})
		if lowerNames {
			lower(c.text[start : start+len(name)])
		}
	}
	text, start, list := string(c.text), 0, make([]Header, len(c.ends))
	for i, end := range c.ends {
		list[i], start = Header{text[start:end[0]], text[end[0]:end[1]]}, end[1]
	}
	return list, len(text)
}

func lower(name []byte) {
	for i, c := range name {
		if 'A' <= c && c <= 'Z' {
			name[i] += 'a' - 'A'
		}
	}
}

// headerValue joins the values of all fields of one name.
func headerValue(headers Headers, name string) (joined string) {
	found := false
	for n, value := range headers.All() {
		if (Header{Name: n}).is(name) {
			if found {
				value = joined + "," + value
			}
			joined, found = value, true
		}
	}
	return joined
}

// Transport is the proxy's side of one call. Its methods may be called from anywhere on the loop,
// also from within the Call's own, and must not call back into the Call.
//
// Every call that is not cancelled meets exactly one of Deliver, Reply and Hangup before its answer begins.
// One that is delivered may still meet Hangup; a gRPC one whose headers are out may meet Reply, for its trailers.
type Transport interface {
	// Send starts an attempt, and gives up on any earlier one.
	Send(*Upstream)
	// Suspend gives up on the current attempt for now.
	Suspend()
	// Replayable reports whether the request can be sent from its start.
	Replayable() bool
	// Deliver relays the upstream's answer, which has been held since Head or GRPCStatus, with extra headers.
	Deliver(extra []Header)
	// Reply ends the call with the sidecar's own answer, which is valid only during this call.
	Reply(*Answer)
	// Hangup ends the call the way the upstream ended it.
	Hangup()
}

// Fault is a way for an attempt to end without a whole answer.
type Fault uint8

// The faults.
const (
	// Unreachable: the connect failed.
	Unreachable Fault = iota
	// Exhausted: the sidecar lacked a descriptor or a port, which is no fault of the upstream.
	Exhausted
	// Refused: the upstream says that it did not process the request.
	Refused
	// Broken: the connection or stream broke.
	Broken
	// Dropped: as Broken, but the client knows best what to do about it, so it is mirrored rather than answered.
	Dropped
	// Excused: as Dropped, and no evidence against the upstream.
	Excused
)
