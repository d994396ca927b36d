package guard

import (
	"crypto/sha256"
	"encoding/binary"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// selector names the request headers that tell one user's answer from another's.
type selector struct {
	all   bool     // every header but the per-request ones
	names []string // in lower case
}

func (s selector) includes(name string) bool {
	return s.all && !perRequest(name) || slices.Contains(s.names, name)
}

func (s selector) equal(o selector) bool { return s.all == o.all && slices.Equal(s.names, o.names) }

// perRequest reports whether a header differs for each request and never carries an identity.
// Baggage headers are not listed, since they often do.
func perRequest(name string) bool {
	switch name {
	case "traceparent", "tracestate", "b3", "x-b3-traceid", "x-b3-spanid", "x-b3-parentspanid", "x-b3-sampled", "x-b3-flags",
		"uber-trace-id", "x-amzn-trace-id", "x-cloud-trace-context", "sentry-trace", "grpc-trace-bin",
		"x-datadog-trace-id", "x-datadog-parent-id", "x-datadog-sampling-priority",
		"request-id", "x-request-id", "x-correlation-id":
		return true
	}
	return false
}

// endToEnd reports whether a header may go into an answer that the sidecar frames itself.
func endToEnd(name string) bool {
	const own = "fusebox-"
	return !slices.ContainsFunc(hopByHop, Header{Name: name}.is) && !strings.EqualFold(name[:min(len(name), len(own))], own)
}

var hopByHop = []string{"connection", "keep-alive", "proxy-connection", "transfer-encoding", "trailer", "upgrade", "te", "content-length"}

// pendingEntry follows one call, to store its answer or to find an earlier one.
type pendingEntry struct {
	guard      *Guard
	keyHeaders []string
	resource   cacheKey
	request    []Header // names in lower case
	storable   bool

	selector selector
	answer   *entry // nil unless an answer is being collected; its body's capacity is reserved in the cache
}

func (c *Call) newPendingEntry(req *Request) *pendingEntry {
	p := &pendingEntry{guard: c.guard, keyHeaders: c.rules.GetFallback().GetCache().GetKeyHeaders()}
	p.request, _ = c.guard.copier.copy(req.Headers, true)
	// Some clients shuffle their headers. Values of one name keep their order.
	slices.SortStableFunc(p.request, func(a, b Header) int { return strings.Compare(a.Name, b.Name) })
	p.storable = req.Method == http.MethodGet && !slices.Contains(directives(p.request, "Cache-Control"), "no-store")

	// The key headers are part of it, so that answers stored under a laxer setting are not found under a stricter one.
	text := appendTexts(c.guard.copier.text[:0], c.route.policy.config.GetKey(), c.route.policy.config.GetUid(), c.route.name,
		strconv.Itoa(int(c.link.original.Port)), req.Host, req.Target)
	if named := c.binding.named; named != nil {
		text = appendTexts(text, named.address().String())
	}
	p.resource = sha256.Sum256(appendTexts(text, p.keyHeaders...))
	return p
}

// appendTexts puts its length before each text, so that no two lists give the same bytes.
func appendTexts(b []byte, texts ...string) []byte {
	for _, text := range texts {
		b = append(binary.AppendUvarint(b, uint64(len(text))), text...)
	}
	return b
}

func (p *pendingEntry) key(s selector) cacheKey {
	text := appendTexts(append(p.guard.copier.text[:0], p.resource[:]...), strconv.FormatBool(s.all), strings.Join(s.names, ","))
	for _, h := range p.request {
		if s.includes(h.Name) {
			text = appendTexts(text, h.Name, h.Value)
		}
	}
	p.guard.copier.text = text
	return sha256.Sum256(text)
}

// directives returns the items of a list header, in lower case and without their values.
func directives(headers []Header, name string) (items []string) {
	for _, h := range headers {
		if !h.is(name) {
			continue
		}
		for item := range strings.SplitSeq(h.Value, ",") {
			item, _, _ = strings.Cut(item, "=")
			items = append(items, strings.Clone(strings.ToLower(strings.TrimSpace(item))))
		}
	}
	return items
}

// forbidsStoring also rules out the answers that would push others out of the cache only to be dropped.
func forbidsStoring(h Header) bool {
	if h.is("Content-Length") {
		size, _ := strconv.ParseUint(h.Value, 10, 64)
		return size > MaxCachedBody
	}
	return h.is("Set-Cookie") || h.is("Content-Type") && strings.HasPrefix(h.Value, eventStream)
}

func (p *pendingEntry) begin(status int, fields Headers) {
	if !p.storable || status != http.StatusOK {
		return
	}
	headers, size := p.guard.copier.copy(fields, false)
	control, vary := directives(headers, "Cache-Control"), directives(headers, "Vary")
	if slices.ContainsFunc(headers, forbidsStoring) || slices.Contains(control, "no-store") || slices.Contains(control, "private") || slices.Contains(vary, "*") {
		return
	}

	p.selector = selector{all: len(p.keyHeaders) == 0 && !slices.Contains(control, "public"), names: vary}
	for _, name := range p.keyHeaders {
		p.selector.names = append(p.selector.names, strings.ToLower(name), "authorization", "cookie")
	}
	p.answer = &entry{headers: headers[:0], headerBytes: size}
	for _, h := range headers {
		if h.is("Content-Encoding") { // a caller that cannot decode it must not get it
			p.selector.names = append(p.selector.names, "accept-encoding")
		}
		if h.is("Age") {
			age, _ := strconv.ParseUint(h.Value, 10, 31) // 0 if malformed, and capped
			p.answer.age = int(age)
		} else if endToEnd(h.Name) {
			p.answer.headers = append(p.answer.headers, h)
		}
	}
	slices.Sort(p.selector.names)
	p.selector.names = slices.Compact(p.selector.names)
}

func (p *pendingEntry) add(data []byte) {
	if p.answer == nil {
		return
	}
	body := p.answer.body
	if need := len(body) + len(data); need > cap(body) {
		size := min(max(need, 2*cap(body)), MaxCachedBody)
		if need > MaxCachedBody || !p.guard.cache.reserve(size-cap(body)) {
			p.discard()
			return
		}
		body = append(make([]byte, 0, size), body...)
	}
	p.answer.body = append(body, data...) //nolint:gocritic // body is the answer's own, perhaps regrown.
}

func (p *pendingEntry) discard() {
	if p.answer != nil {
		p.guard.cache.used -= cap(p.answer.body)
		p.answer = nil
	}
}

func (p *pendingEntry) store() {
	answer := p.answer
	if answer == nil {
		return
	}
	p.discard()
	answer.key, answer.at = p.key(p.selector), p.guard.clock.Now()
	p.guard.cache.put(answer)
	if known := p.guard.cache.get(p.resource); known == nil || !known.selector.equal(p.selector) {
		p.guard.cache.put(&entry{key: p.resource, selector: p.selector})
	}
}

func (p *pendingEntry) lookup(maxAge time.Duration) *entry {
	resource := p.guard.cache.get(p.resource)
	if resource == nil {
		return nil
	}
	answer := p.guard.cache.get(p.key(resource.selector))
	if answer == nil || p.guard.clock.Now()-answer.at > maxAge {
		return nil
	}
	return answer
}
