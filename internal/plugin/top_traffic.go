package plugin

import (
	"context"
	"time"

	dto "github.com/prometheus/client_model/go"
)

const (
	// rateReadings is how many readings a rate spans. Sidecars report in steps, which a short span would show as noise.
	rateReadings = 6
	longestTrend = 40
)

// reading is one scrape of the manager, by policy.
type reading struct {
	at            time.Time
	calls, ratios map[string]float64
	err           error
}

func (c *cluster) readTraffic(ctx context.Context) reading {
	metrics, err := c.scrape(ctx)
	r := reading{at: c.now(), calls: map[string]float64{}, ratios: map[string]float64{}, err: err}
	key := func(m *dto.Metric) string { return label(m, "namespace") + "/" + label(m, "policy") }
	for _, m := range metrics["fusebox_policy_calls_total"].GetMetric() {
		r.calls[key(m)] = m.GetCounter().GetValue()
	}
	for _, m := range metrics["fusebox_policy_failure_ratio"].GetMetric() {
		r.ratios[key(m)] = m.GetGauge().GetValue()
	}
	return r
}

// read keeps only the policies in the reading, so a failed one blanks the figures rather than freezing them.
func (b *board) read(r reading) {
	traffic := make(map[string]*history, len(r.calls))
	for key, calls := range r.calls {
		h := b.traffic[key]
		if h == nil {
			h = &history{}
		}
		h.add(total{r.at, calls}, r.ratios[key])
		traffic[key] = h
	}
	b.traffic, b.trafficErr = traffic, r.err
}

// history is one policy's latest readings, oldest first.
type history struct {
	totals []total
	ratios []float64
}

type total struct {
	at    time.Time
	calls float64
}

func (h *history) add(t total, ratio float64) {
	// A new leader counts from zero.
	if len(h.totals) > 0 && t.calls < h.totals[len(h.totals)-1].calls {
		h.totals = nil
	}
	h.totals = last(append(h.totals, t), rateReadings)
	h.ratios = last(append(h.ratios, ratio), longestTrend)
}

// rate is nil until there are two readings.
func (h *history) rate() *float64 {
	first, latest := h.totals[0], h.totals[len(h.totals)-1]
	if !latest.at.After(first.at) {
		return nil
	}
	return new((latest.calls - first.calls) / latest.at.Sub(first.at).Seconds())
}

func last[T any](items []T, n int) []T { return items[max(len(items)-n, 0):] }
