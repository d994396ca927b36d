package guard

import (
	"net/http"
	"strconv"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/fusebox-dev/fusebox/internal/breaker"
)

// Reason is why a caller did not get the upstream's own answer.
type Reason uint8

// The reasons. ReasonStatus appears on fallbacks alone: without one, the caller gets the failing answer itself.
const (
	ReasonOpen Reason = iota
	ReasonBulkhead
	ReasonTimeout
	ReasonConnect
	ReasonReset
	ReasonStatus
	reasons
)

var reasonTable = [reasons]struct {
	name   string
	status int
	code   codes.Code
	text   string
}{
	ReasonOpen:     {"open", http.StatusServiceUnavailable, codes.Unavailable, "the circuit breaker is open"},
	ReasonBulkhead: {"bulkhead", http.StatusServiceUnavailable, codes.Unavailable, "too many calls are in flight"},
	ReasonTimeout:  {"timeout", http.StatusGatewayTimeout, codes.DeadlineExceeded, "the upstream did not answer in time"},
	ReasonConnect:  {"connect", http.StatusBadGateway, codes.Unavailable, "could not connect to the upstream"},
	ReasonReset:    {"reset", http.StatusBadGateway, codes.Unavailable, "the upstream broke off before it answered"},
	ReasonStatus:   {"status", http.StatusBadGateway, codes.Unavailable, "the upstream answered with a failure"},
}

func (r Reason) String() string { return reasonTable[r].name }

// Answer is one that the sidecar makes. The transport adds the framing headers.
type Answer struct {
	Status  int
	Headers []Header
	// Body is also the message of a gRPC answer, which has Code in place of Status.
	Body []byte
	Code codes.Code
}

// marks appends the headers that tell a caller who answered, and why.
func (c *Call) marks(headers []Header, reason Reason, from Substitute) []Header {
	headers = append(headers, Header{"Fusebox-Reason", reason.String()})
	if c.route != nil {
		headers = append(headers, Header{"Fusebox-Policy", c.route.policy.config.GetKey()})
	}
	headers = append(headers, Header{"Fusebox-Sent", strconv.FormatBool(c.sent)})
	if from != noSubstitute {
		headers = append(headers, Header{"Fusebox-Fallback", from.String()})
	}
	return headers
}

// newAnswer starts over the guard's one Answer.
func (c *Call) newAnswer(status int, code codes.Code, body []byte, from Substitute) *Answer {
	a := &c.guard.answer
	*a = Answer{Status: status, Code: code, Body: body, Headers: c.marks(a.Headers[:0], c.last.reason, from)}
	return a
}

func (c *Call) defaultAnswer() *Answer {
	reason := c.last.reason
	a := c.newAnswer(reasonTable[reason].status, reasonTable[reason].code, c.explanation(reason), noSubstitute)
	if a.Status == http.StatusServiceUnavailable {
		if wait, known := c.route.retryAfter(); known {
			a.Headers = append(a.Headers, Header{"Retry-After", c.guard.inSeconds(wait)})
		}
	}
	if c.kind != GRPC {
		a.Headers = append(a.Headers, Header{"Content-Type", "text/plain"})
	}
	return a
}

// inSeconds rounds up, so that a caller who waits that long is not too early.
func (g *Guard) inSeconds(wait time.Duration) string {
	if seconds := int64((wait + time.Second - 1) / time.Second); seconds != g.waitSeconds {
		g.waitSeconds, g.waitText = seconds, strconv.FormatInt(seconds, 10)
	}
	return g.waitText
}

func (c *Call) explanation(reason Reason) []byte {
	if c.route == nil {
		return []byte("fusebox: " + reasonTable[reason].text + "\n")
	}
	p := c.route.policy
	if p.texts[reason] == nil {
		p.texts[reason] = []byte("fusebox: " + reasonTable[reason].text + " (policy " + p.config.GetKey() + ")\n")
	}
	return p.texts[reason]
}

// retryAfter is how long until a call might be admitted. It is unknown under an override with no end.
func (r *route) retryAfter() (time.Duration, bool) {
	status := r.breaker.Status(r.now())
	if status.State != breaker.Open {
		return time.Second, true
	}
	at, known := r.nextProbe(status)
	return max(time.Second, at-r.now()), known
}

func (r *route) nextProbe(status breaker.Status) (time.Duration, bool) {
	if status.OpenUntil != breaker.Never {
		return status.OpenUntil, true
	}
	const longest = 100 * 365 * 24 * time.Hour
	until := r.policy.config.GetOverride().GetUntil()
	return min(time.UnixMilli(until).Sub(r.policy.guard.clock.Time(0)), longest), until != 0
}
