package hub

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
	"unicode"

	"github.com/fusebox-dev/fusebox/internal/wire"
)

// A report comes from a tenant's pod, and goes into another tenant's status.
const (
	maxCause   = 160
	maxName    = 253
	maxEjected = 32
	// maxTime is the year 9000 in Unix milliseconds. The API server refuses a year of five digits.
	maxTime = 221_845_392_000_000
)

// policyState is what the hub knows of one published policy. Hub.mu guards it.
type policyState struct {
	uid    string
	target *target
	// digest names the policy's content, and since is the first snapshot that had it.
	digest, since uint64
	reports       map[*sidecar]*wire.PolicyReport
	calls         uint64
}

// Observation is what sidecars say of one policy.
type Observation struct {
	// InScope is true if the policy is in force for any sidecar that has its config.
	InScope bool
	// Pending is a pod in scope that does not run the latest version, if there is one.
	// A vanished pod counts only while no other runs it.
	Pending *Identity
	// TooOld is a pod in scope whose sidecar does not know a field of the policy, if there is one.
	TooOld  *Identity
	Callers []Caller
	Fleets  []Fleet
}

// Caller is a pod that has called the Service.
type Caller struct {
	Pod Identity
	// Report is shared: do not modify it.
	Report *wire.PolicyReport
}

// Observe returns what sidecars say of the published version of a policy.
func (h *Hub) Observe(policy string) Observation {
	h.mu.Lock()
	defer h.mu.Unlock()
	state := h.policies[policy]
	if state == nil {
		return Observation{}
	}
	o := Observation{Callers: state.callers(policy), Fleets: h.fleets.tripped(policy)}
	o.InScope = len(o.Callers) > 0
	var (
		running bool
		missed  *Identity
	)
	for _, s := range h.sidecars {
		behind := s.acked < state.since
		if !s.configured || (running && !behind && len(s.tooNew) == 0) {
			continue
		}
		v := state.target.view(s.scope)
		if !v.has(policy) {
			continue
		}
		o.InScope = true
		switch {
		case !behind:
			running = true
		case s.session != nil:
			o.Pending = first(o.Pending, &s.pod)
		default:
			missed = first(missed, &s.pod)
		}
		if s.misses(state.digest) || s.misses(v.entries[0].GetDigest()) {
			o.TooOld = first(o.TooOld, &s.pod)
		}
	}
	if !running && o.Pending == nil {
		o.Pending = missed
	}
	return o
}

// first picks the same pod in whatever order they come.
func first(a, b *Identity) *Identity {
	if a != nil && a.UID < b.UID {
		return a
	}
	return b
}

func (s *sidecar) misses(digest uint64) bool {
	_, found := slices.BinarySearch(s.tooNew, digest)
	return found
}

// callers checks scope again, because it may have narrowed since a report came.
func (p *policyState) callers(policy string) []Caller {
	callers := make([]Caller, 0, len(p.reports))
	for s, report := range p.reports {
		if p.target.view(s.scope).has(policy) {
			callers = append(callers, Caller{Pod: s.pod, Report: report})
		}
	}
	return callers
}

// replaceReports makes report the sidecar's whole state, less what it has no right to say.
func (h *Hub) replaceReports(s *sidecar, report *wire.Report, countCalls bool) {
	accepted := make(map[string]bool, len(s.reported))
	for _, r := range report.GetPolicies() {
		key := r.GetKey()
		state := h.policies[key]
		if state == nil || state.uid != r.GetUid() || accepted[key] || !state.target.view(s.scope).has(key) {
			continue
		}
		accepted[key] = true
		h.fleets.report(s.pod, r)
		r = sanitize(r, state.target.policies[key].routes)
		if calls := s.newCalls(r); countCalls {
			state.calls += calls
		}
		urgent := isNews(state.reports[s], r)
		state.reports[s] = r
		h.observer.Reported(key, urgent)
	}
	for _, key := range s.reported {
		if state := h.policies[key]; state != nil && !accepted[key] {
			delete(state.reports, s)
			h.observer.Reported(key, true)
		}
	}
	s.reported = slices.AppendSeq(s.reported[:0], maps.Keys(accepted))
	if len(s.calls) > 2*len(h.policies) {
		maps.DeleteFunc(s.calls, func(key string, _ uint64) bool { return h.policies[key] == nil })
	}
}

// newCalls returns the calls made since the sidecar's last report of this policy.
func (s *sidecar) newCalls(r *wire.PolicyReport) uint64 {
	var total uint64
	for _, breaker := range r.GetBreakers() {
		total += breaker.GetTotalCalls()
	}
	before := s.calls[r.GetKey()]
	s.calls[r.GetKey()] = total
	// A total that fell belongs to breakers that were replaced; counting goes on from there.
	return total - min(before, total)
}

// isNews tells whether more than counts has changed.
func isNews(before, after *wire.PolicyReport) bool {
	sameBreaker := func(a, b *wire.BreakerReport) bool {
		return a.GetRoute() == b.GetRoute() && a.GetState() == b.GetState() && a.GetSince() == b.GetSince()
	}
	sameEndpoint := func(a, b *wire.EjectedEndpoint) bool { return a.GetAddress() == b.GetAddress() }
	return before == nil || before.GetConnectionLevel() != after.GetConnectionLevel() ||
		!slices.EqualFunc(before.GetBreakers(), after.GetBreakers(), sameBreaker) ||
		!slices.EqualFunc(before.GetEjected(), after.GetEjected(), sameEndpoint)
}

// sanitize returns a copy of bounded size, with one breaker at most for each of routes, in that order.
func sanitize(r *wire.PolicyReport, routes []string) *wire.PolicyReport {
	clean := &wire.PolicyReport{Key: r.GetKey(), LastCall: instant(r.GetLastCall()), ConnectionLevel: r.GetConnectionLevel()}
	for _, route := range routes {
		if i := slices.IndexFunc(r.GetBreakers(), func(b *wire.BreakerReport) bool { return b.GetRoute() == route }); i >= 0 {
			b := r.GetBreakers()[i]
			clean.Breakers = append(clean.Breakers, &wire.BreakerReport{
				Route:          route,
				State:          b.GetState(),
				Since:          instant(b.GetSince()),
				NextProbe:      instant(b.GetNextProbe()),
				Cause:          printable(b.GetCause(), maxCause),
				WindowCalls:    b.GetWindowCalls(),
				WindowFailures: min(b.GetWindowFailures(), b.GetWindowCalls()),
				TotalCalls:     b.GetTotalCalls(),
			})
		}
	}
	for _, e := range r.GetEjected()[:min(len(r.GetEjected()), maxEjected)] {
		if address, err := netip.ParseAddrPort(e.GetAddress()); err == nil && address.Addr().Zone() == "" {
			clean.Ejected = append(clean.Ejected, &wire.EjectedEndpoint{
				Address: address.String(),
				Name:    printable(e.GetName(), maxName),
				Until:   instant(e.GetUntil()),
			})
		}
	}
	return clean
}

func instant(milliseconds int64) int64 {
	return min(max(milliseconds, 0), maxTime)
}

// printable cuts text to limit bytes, and blanks what would break a line or steer a terminal.
func printable(text string, limit int) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, strings.Clone(strings.ToValidUTF8(text[:min(len(text), limit)], "")))
}
