package guard

import (
	"net/http"
	"slices"
	"strconv"
	"time"

	"golang.org/x/net/http/httpguts"
	"google.golang.org/grpc/codes"
)

// Substitute is a kind of fallback.
type Substitute uint8

// The substitutes, in the order in which they are tried.
const (
	FromCache Substitute = iota
	FromService
	FromResponse
	noSubstitute
)

func (s Substitute) String() string { return [...]string{"cache", "service", "response"}[s] }

func (c *Call) planFallback(req *Request) {
	fallback := c.rules.GetFallback()
	if fallback == nil || c.kind == TCP {
		return
	}
	reads := req.Method == http.MethodGet || req.Method == http.MethodHead
	c.fallsBack = reads || slices.Contains(fallback.GetMethods(), req.Method)
	if reads && fallback.GetCache() != nil && !req.HasBody {
		c.entry = c.newPendingEntry(req)
	}
}

// fallBack reports whether something stands in for the call.
func (c *Call) fallBack() bool {
	if c.passive || c.committed || c.left {
		return false
	}
	return c.serveCached() || c.divert() || c.serveFixed()
}

func (c *Call) serveCached() bool {
	if c.entry == nil {
		return false
	}
	stored := c.entry.lookup(time.Duration(c.rules.GetFallback().GetCache().GetMaxAge()))
	if stored == nil {
		return false
	}
	c.substitute(FromCache)
	a := c.newAnswer(http.StatusOK, codes.OK, stored.body, FromCache)
	a.Headers = append(a.Headers, stored.headers...)
	a.Headers = append(a.Headers, Header{"Age", strconv.Itoa(stored.age + int((c.now()-stored.at)/time.Second))})
	c.transport.Reply(a)
	return true
}

func (c *Call) divert() bool {
	service := c.rules.GetFallback().GetService()
	addrs := withPort(parseAddrs(service.GetClusterIps()), portNumber(service.GetPort()))
	if !c.fallsBack || len(addrs) == 0 || !c.canResend() {
		return false
	}
	c.route.traffic.stats.Fallbacks[FromService]++
	c.diverted = true
	c.send(&Upstream{Addrs: addrs})
	c.vacate()
	return true
}

// diversionFailed ends a call whose fallback Service has failed too.
func (c *Call) diversionFailed(s setback) {
	if !c.committed && !c.left && c.serveFixed() {
		return
	}
	switch {
	case s.reason == ReasonStatus:
		c.answer(s.outcome)
		c.deliver()
		return
	case c.committed || c.last.reason == ReasonStatus: // the first answer is gone
		c.last = s
	}
	c.conclude()
}

func (c *Call) serveFixed() bool {
	fallback := c.rules.GetFallback()
	if fixed := fallback.GetGrpcResponse(); c.kind == GRPC && fixed != nil {
		c.substitute(FromResponse)
		c.transport.Reply(c.newAnswer(http.StatusOK, codes.Code(fixed.GetCode()), []byte(fixed.GetMessage()), FromResponse))
		return true
	}
	fixed := fallback.GetResponse()
	if c.kind != HTTP || !c.fallsBack || fixed == nil {
		return false
	}
	c.substitute(FromResponse)
	a := c.newAnswer(int(fixed.GetStatus()), codes.OK, fixed.GetBody(), FromResponse)
	for _, h := range fixed.GetHeaders() {
		if httpguts.ValidHeaderFieldName(h.GetName()) && httpguts.ValidHeaderFieldValue(h.GetValue()) && endToEnd(h.GetName()) {
			a.Headers = append(a.Headers, Header{h.GetName(), h.GetValue()})
		}
	}
	c.transport.Reply(a)
	return true
}

// substitute ends the call, before its answer is made: ending may admit others, whose answers share the same memory.
func (c *Call) substitute(from Substitute) {
	c.route.traffic.stats.Fallbacks[from]++
	c.finish()
}
