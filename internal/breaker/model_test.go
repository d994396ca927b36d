package breaker_test

import (
	"flag"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/fusebox-dev/fusebox/internal/breaker"
)

// model is a breaker written the slow, obvious way: it lists every call, and counts them again for each question.
type model struct {
	config breaker.Config
	now    time.Duration

	state        breaker.State
	since, until time.Duration
	pinned       bool
	trips        int

	out    []*modelCall // admitted in this state, and not yet ended
	listed []*modelCall // the window
	streak []breaker.Source
	probes []breaker.Outcome
}

type modelCall struct {
	ticket       breaker.Ticket
	source       breaker.Source
	at           time.Duration
	slow, failed bool
}

func (m *model) become(state breaker.State) {
	if m.state == breaker.Closed && m.now-m.since >= m.config.Backoff.ResetAfter {
		m.trips = 0
	}
	if state != m.state {
		m.state, m.since = state, m.now
	}
	m.out, m.streak, m.probes = nil, nil, nil
	if state == breaker.Closed {
		m.listed = nil
	}
}

func (m *model) pass(d time.Duration) {
	end := m.now + d
	if m.state == breaker.Open && m.until <= end {
		m.now = m.until
		m.become(breaker.HalfOpen)
	}
	m.now = end
	if m.state == breaker.Closed && m.config.Window.Calls == 0 {
		step := m.config.Window.Duration / breaker.Slices
		m.listed = slices.DeleteFunc(m.listed, func(c *modelCall) bool { return m.now-c.at.Truncate(step) >= m.config.Window.Duration })
	}
}

func (m *model) trip() {
	m.become(breaker.Open)
	wait := m.config.Backoff.Initial
	for range m.trips {
		wait = min(wait*time.Duration(m.config.Backoff.Multiplier), m.config.Backoff.Max)
	}
	m.until = m.now + wait
	m.trips++
}

func (m *model) admits() bool {
	return m.state == breaker.Closed || m.state == breaker.HalfOpen && len(m.out)+len(m.probes) < m.config.Probes
}

func (m *model) list(c *modelCall) {
	if slices.Contains(m.listed, c) {
		return
	}
	c.at = m.now
	if m.listed = append(m.listed, c); m.config.Window.Calls > 0 && len(m.listed) > m.config.Window.Calls {
		m.listed = m.listed[1:]
	}
}

func (m *model) counts() (w breaker.Counts) {
	for _, c := range m.listed {
		w.Calls++
		if c.failed {
			w.Failed++
		}
		if c.slow {
			w.Slow++
		}
	}
	return w
}

func (m *model) judge() {
	w, c := m.counts(), m.config
	enough := w.Calls >= c.MinimumCalls || w.Calls > 0 && w.Calls == c.Window.Calls
	over := func(bad, percent int) bool { return enough && percent > 0 && 100*bad/w.Calls >= percent }
	streak := c.ConsecutiveFailures > 0 && len(m.streak) >= c.ConsecutiveFailures
	if !m.pinned && (streak || over(w.Failed, c.FailureRatePercent) || over(w.Slow, c.SlowRatePercent)) {
		m.trip()
	}
}

func (m *model) judgeProbes() {
	passed := len(slices.DeleteFunc(slices.Clone(m.probes), func(o breaker.Outcome) bool { return o != breaker.Success }))
	if passed >= m.config.Successes {
		m.become(breaker.Closed)
	} else if stillToCome := max(0, m.config.Probes-len(m.probes)); passed+stillToCome < m.config.Successes {
		m.trip()
	}
}

func (m *model) slow(c *modelCall) {
	switch {
	case !slices.Contains(m.out, c) || c.slow:
	case m.state == breaker.HalfOpen:
		m.end(c, breaker.Failure)
	default:
		c.slow = true
		m.list(c)
		m.judge()
	}
}

func (m *model) end(c *modelCall, outcome breaker.Outcome) {
	i := slices.Index(m.out, c)
	if i < 0 {
		return
	}
	m.out = slices.Delete(m.out, i, i+1)
	switch {
	case outcome == breaker.Ignored:
	case m.state == breaker.HalfOpen:
		m.probes = append(m.probes, outcome)
		m.judgeProbes()
	case outcome == breaker.Success:
		if m.streak = nil; !c.slow {
			m.list(c)
		}
		m.judge()
	default:
		c.failed = true
		m.list(c)
		if !m.pinned {
			m.streak = append(m.streak, c.source)
		}
		m.trimStreak()
		m.judge()
	}
}

func (m *model) trimStreak() {
	for len(m.streak) > m.config.ConsecutiveFailures {
		m.streak = m.streak[1:]
	}
}

func (m *model) reconfigure(config breaker.Config) {
	if config.Window != m.config.Window {
		m.listed = nil
	}
	m.config = config
	m.trimStreak()
	if m.state == breaker.HalfOpen {
		m.judgeProbes()
	}
}

func drawConfig(t *rapid.T) breaker.Config {
	number := func(name string, low, high int) int { return rapid.IntRange(low, high).Draw(t, name) }
	seconds := func(name string, low, high int) time.Duration {
		return time.Duration(number(name, low, high)) * time.Second
	}
	// A few calls can meet the round rates exactly, which tells "at" from "over".
	rate := func(name string, low int) int {
		return rapid.OneOf(rapid.SampledFrom([]int{50, 100, 25}), rapid.IntRange(low, 100)).Draw(t, name)
	}
	c := breaker.Config{
		Window:             rapid.SampledFrom([]breaker.Shape{{Duration: time.Minute}, {Duration: 6 * time.Second}, {Calls: 3}, {Calls: 8}}).Draw(t, "window"),
		FailureRatePercent: rate("rate", 1), MinimumCalls: number("minimum", 1, 6),
		ConsecutiveFailures: number("streak", 0, 4), SlowRatePercent: rate("slow rate", 0),
		Backoff: breaker.Backoff{Initial: seconds("initial", 1, 4), Multiplier: float64(number("multiplier", 1, 3)), Max: seconds("max", 4, 20), ResetAfter: seconds("reset", 0, 10)},
		Probes:  number("probes", 1, 4),
	}
	c.Successes = number("successes", 1, c.Probes)
	return c
}

// pair takes the breaker and the model through the same steps.
type pair struct {
	real  *breaker.Breaker
	model *model
	calls []*modelCall
}

func (p *pair) admit(t *rapid.T) *modelCall {
	ticket, ok := p.real.Admit(p.model.now)
	if ok != p.model.admits() {
		t.Fatalf("admitted: %v, but the model says otherwise", ok)
	}
	c := &modelCall{ticket: ticket, source: breaker.Source(rapid.IntRange(1, 3).Draw(t, "source"))}
	if ok {
		p.model.out, p.calls = append(p.model.out, c), append(p.calls, c)
	}
	return c
}

func (p *pair) end(t *rapid.T, c *modelCall) {
	outcome := rapid.SampledFrom([]breaker.Outcome{breaker.Failure, breaker.Success, breaker.Ignored}).Draw(t, "outcome")
	p.real.Record(p.model.now, &c.ticket, breaker.Result{Outcome: outcome, Source: c.source})
	p.model.end(c, outcome)
}

func (p *pair) recent(t *rapid.T) *modelCall {
	if len(p.calls) == 0 {
		t.Skip("no call yet")
	}
	return p.calls[len(p.calls)-1-rapid.IntRange(0, len(p.calls)-1).Draw(t, "call")]
}

// forget also ends the source's calls, as their owner does.
func (p *pair) forget(source breaker.Source) {
	m := p.model
	p.real.Forget(source)
	for _, c := range slices.Clone(m.out) {
		if c.source == source {
			p.real.Record(m.now, &c.ticket, breaker.Result{})
			m.end(c, breaker.Ignored)
		}
	}
	if m.state == breaker.Closed {
		m.listed = slices.DeleteFunc(m.listed, func(c *modelCall) bool { return c.source == source })
		m.streak = slices.DeleteFunc(m.streak, func(s breaker.Source) bool { return s == source })
	}
}

func (p *pair) meddle(t *rapid.T) {
	m := p.model
	switch rapid.SampledFrom([]string{"reload", "forget", "unpin", "pin open", "pin closed", "reset"}).Draw(t, "step") {
	case "reload":
		config := drawConfig(t)
		p.real.Reconfigure(m.now, config)
		m.reconfigure(config)
	case "forget":
		p.forget(breaker.Source(rapid.IntRange(1, 3).Draw(t, "source")))
	case "pin open":
		p.real.PinOpen(m.now)
		m.become(breaker.Open)
		m.pinned, m.until = true, breaker.Never
	case "pin closed":
		p.real.PinClosed(m.now)
		if m.pinned = true; m.state != breaker.Closed {
			m.become(breaker.Closed)
		}
	case "reset":
		p.real.Reset(m.now)
		m.become(breaker.Closed)
		m.pinned, m.trips = false, 0
	default:
		p.real.Unpin(m.now)
		if m.pinned && m.state == breaker.Open {
			m.become(breaker.HalfOpen)
		} else if m.pinned {
			m.become(breaker.Closed)
			m.trips = 0
		}
		m.pinned = false
	}
}

func (p *pair) compare(t *rapid.T) {
	m := p.model
	got := p.real.Status(m.now)
	if got.State != m.state || got.Since != m.since || got.Window != m.counts() || m.state == breaker.Open && got.OpenUntil != m.until {
		t.Fatalf("the breaker is %+v, the model %v since %v until %v with %+v", got, m.state, m.since, m.until, m.counts())
	}
}

func TestAgreesWithANaiveModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		config := drawConfig(t)
		p := &pair{real: breaker.New(0, config, &rig{}), model: &model{config: config}}
		steps := map[string]func(*rapid.T){
			"":      p.compare,
			"admit": func(t *rapid.T) { p.admit(t) },
			"call":  func(t *rapid.T) { p.end(t, p.admit(t)) },
			"end":   func(t *rapid.T) { p.end(t, p.recent(t)) },
			"slow": func(t *rapid.T) {
				c := p.recent(t)
				p.real.Slow(p.model.now, &c.ticket, c.source)
				p.model.slow(c)
			},
			"wait": func(t *rapid.T) {
				p.model.pass(time.Duration(rapid.IntRange(0, 1400).Draw(t, "wait")) * 50 * time.Millisecond)
			},
			"meddle": p.meddle,
		}
		for range 5 {
			t.Repeat(steps)
		}
	})
}

// TestMain seeds the property tests. -rapid.seed=0 draws a new seed.
func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	m.Run()
}
