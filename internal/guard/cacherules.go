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
	switch name = strings.ToLower(name); name {
	case "connection", "keep-alive", "proxy-connection", "transfer-encoding", "trailer", "upgrade", "te", "content-length":
		return false
	}
	return !strings.HasPrefix(name, "fusebox-")
}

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
	for name, value := range req.Headers.All() {
		p.request = append(p.request, Header{strings.Clone(strings.ToLower(name)), strings.Clone(value)})
	}
	// Some clients shuffle their headers. Values of one name keep their order.
	slices.SortStableFunc(p.request, func(a, b Header) int { return strings.Compare(a.Name, b.Name) })
	_, noStore := directives(req.Headers, "Cache-Control")["no-store"]
	p.storable = req.Method == http.MethodGet && !noStore

	// The key headers are part of it, so that answers stored under a laxer setting are not found under a stricter one.
	text := appendTexts(nil, c.route.policy.config.GetKey(), c.route.policy.config.GetUid(), c.route.name,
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
	text := appendTexts(p.resource[:len(p.resource):len(p.resource)], strconv.FormatBool(s.all), strings.Join(s.names, ","))
	for _, h := range p.request {
		if s.includes(h.Name) {
			text = appendTexts(text, h.Name, h.Value)
		}
	}
	return sha256.Sum256(text)
}

// directives splits a list header into its lower-case names.
func directives(headers Headers, name string) map[string]struct{} {
	value, found := headerValue(headers, name)
	if !found {
		return nil
	}
	set := map[string]struct{}{}
	for item := range strings.SplitSeq(value, ",") {
		item, _, _ = strings.Cut(item, "=")
		set[strings.Clone(strings.ToLower(strings.TrimSpace(item)))] = struct{}{}
	}
	return set
}

// mayFit rules out the answers that would push others out of the cache only to be dropped.
func mayFit(headers Headers) bool {
	kind, _ := headerValue(headers, "Content-Type")
	length, _ := headerValue(headers, "Content-Length")
	size, _ := strconv.ParseUint(length, 10, 64)
	return size <= MaxCachedBody && !strings.HasPrefix(kind, eventStream)
}

func (p *pendingEntry) begin(status int, headers Headers) {
	if !p.storable || status != http.StatusOK || !mayFit(headers) {
		return
	}
	control, vary := directives(headers, "Cache-Control"), directives(headers, "Vary")
	has := func(set map[string]struct{}, name string) bool { _, ok := set[name]; return ok }
	if _, cookie := headerValue(headers, "Set-Cookie"); cookie || has(control, "no-store") || has(control, "private") || has(vary, "*") {
		return
	}

	p.selector = selector{all: len(p.keyHeaders) == 0 && !has(control, "public")}
	for name := range vary {
		p.selector.names = append(p.selector.names, name)
	}
	for _, name := range p.keyHeaders {
		p.selector.names = append(p.selector.names, strings.ToLower(name), "authorization", "cookie")
	}
	p.answer = &entry{}
	for name, value := range headers.All() {
		if strings.EqualFold(name, "Content-Encoding") { // a caller that cannot decode it must not get it
			p.selector.names = append(p.selector.names, "accept-encoding")
		}
		if strings.EqualFold(name, "Age") {
			age, _ := strconv.ParseUint(value, 10, 31) // 0 if malformed, and capped
			p.answer.age = int(age)
		} else if endToEnd(name) {
			p.answer.headers = append(p.answer.headers, Header{strings.Clone(name), strings.Clone(value)})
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
	p.guard.cache.put(&entry{key: p.resource, selector: p.selector})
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
