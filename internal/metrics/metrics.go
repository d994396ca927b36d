// Package metrics shows the sidecar's counters to Prometheus.
//
// Calls only bump plain integers in the guard; series are made from a snapshot at each scrape. Labels come from
// policies alone, never from traffic, and a route has no series until this pod has called it.
package metrics

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/fusebox-dev/fusebox/internal/breaker"
	"github.com/fusebox-dev/fusebox/internal/guard"
)

// Snapshot is the sidecar's state at one instant.
type Snapshot struct {
	Policies    []guard.PolicySnapshot
	Connections int
	Shed        uint64
	Connected   bool
	Capturing   bool
}

// Collector makes series from the snapshots that it returns.
type Collector func() Snapshot

var descriptions []*prometheus.Desc

func describe(name, help string, labels ...string) *prometheus.Desc {
	desc := prometheus.NewDesc("fusebox_"+name, help, labels, nil)
	descriptions = append(descriptions, desc)
	return desc
}

// The policy's namespace is not labelled "namespace", which Prometheus gives to the scraped pod's.
func ofPolicy(name, help string, labels ...string) *prometheus.Desc {
	return describe(name, help, append([]string{"policy_namespace", "policy"}, labels...)...)
}

func ofRoute(name, help string, labels ...string) *prometheus.Desc {
	return ofPolicy(name, help, append([]string{"route"}, labels...)...)
}

var (
	connections = describe("sidecar_connections", "Client connections that are open.")
	shed        = describe("sidecar_shed_connections_total", "Connections closed at once for want of file descriptors.")
	connected   = describe("sidecar_manager_connected", "1 while the sidecar hears from the manager.")
	capturing   = describe("sidecar_capturing", "0 if the pod's capture rules are missing.")

	dryRun    = ofPolicy("dry_run", "1 if the policy is in DryRun mode.")
	ejected   = ofPolicy("ejected_endpoints", "Endpoints that are ejected now.")
	ejections = ofPolicy("ejections_total", "Times that an endpoint was ejected.")

	state       = ofRoute("breaker_state", "1 for the breaker's state, 0 for the others.", "state")
	trips       = ofRoute("breaker_trips_total", "Times that the breaker opened.")
	ratio       = ofRoute("breaker_failure_ratio", "Share of the window's calls that failed.")
	threshold   = ofRoute("breaker_failure_threshold_ratio", "Share of failed calls at which the breaker opens.")
	windowCalls = ofRoute("breaker_window_calls", "Calls in the window.")
	probes      = ofRoute("probes_total", "Probes, by outcome.", "outcome")
	requests    = ofRoute("requests_total", "Calls that the app made, rejected ones included.")
	calls       = ofRoute("calls_total", "Recorded attempts, by outcome.", "outcome")
	slow        = ofRoute("slow_calls_total", "Attempts that passed slowCalls.longerThan.")
	latency     = ofRoute("call_duration_seconds", "How long attempts waited for their answer.")
	rejections  = ofRoute("rejections_total", "Calls that were not admitted, by reason.", "reason")
	wouldReject = ofRoute("dry_run_rejections_total", "Calls that Enforce mode would have rejected, by reason.", "reason")
	retries     = ofRoute("retries_total", "Attempts after a call's first.")
	denied      = ofRoute("retries_denied_total", "Retries that the budget did not allow.")
	active      = ofRoute("bulkhead_active_calls", "Calls in flight, streams aside.")
	queued      = ofRoute("bulkhead_queued_calls", "Calls that wait for a place in the bulkhead.")
	limit       = ofRoute("bulkhead_max_concurrent_calls", "The bulkhead's size, if there is one.")
	fallbacks   = ofRoute("fallbacks_total", "Calls that went to a fallback, by kind.", "kind")
)

// Describe implements prometheus.Collector.
func (Collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range descriptions {
		out <- desc
	}
}

// Collect implements prometheus.Collector.
func (c Collector) Collect(out chan<- prometheus.Metric) {
	snapshot, w := c(), writer{out: out}
	w.gauge(connections, float64(snapshot.Connections))
	w.counter(shed, snapshot.Shed)
	w.gauge(connected, truth(snapshot.Connected))
	w.gauge(capturing, truth(snapshot.Capturing))
	for _, p := range snapshot.Policies {
		namespace, name, _ := strings.Cut(p.Key, "/")
		w.labels = []string{namespace, name}
		w.gauge(dryRun, truth(p.DryRun))
		w.gauge(ejected, float64(p.Ejected))
		w.counter(ejections, p.Ejections)
		for i := range p.Routes {
			w.labels = []string{namespace, name, p.Routes[i].Name}
			w.breaker(&p.Routes[i])
			w.traffic(&p.Routes[i])
		}
	}
}

type writer struct {
	out    chan<- prometheus.Metric
	labels []string
}

func (w writer) gauge(desc *prometheus.Desc, value float64, labels ...string) {
	w.out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, append(w.labels, labels...)...)
}

func (w writer) counter(desc *prometheus.Desc, value uint64, labels ...string) {
	w.out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value), append(w.labels, labels...)...)
}

func (w writer) breaker(r *guard.RouteSnapshot) {
	for s, name := range map[breaker.State]string{breaker.Closed: "closed", breaker.Open: "open", breaker.HalfOpen: "half_open"} {
		w.gauge(state, truth(r.Status.State == s), name)
	}
	w.counter(trips, r.Trips)
	w.gauge(ratio, float64(r.Status.Window.Failed)/float64(max(1, r.Status.Window.Calls)))
	w.gauge(threshold, float64(r.Config.FailureRatePercent)/100)
	w.gauge(windowCalls, float64(r.Status.Window.Calls))
	for outcome, name := range map[breaker.Outcome]string{breaker.Success: "success", breaker.Failure: "failure", breaker.Ignored: "ignored"} {
		w.counter(calls, r.Outcomes[outcome], name)
		w.counter(probes, r.Probes[outcome], name)
	}
	w.counter(slow, r.Slow)
}

func (w writer) traffic(r *guard.RouteSnapshot) {
	w.counter(requests, r.Calls)
	for _, reason := range []guard.Reason{guard.ReasonOpen, guard.ReasonBulkhead} {
		w.counter(rejections, r.Rejected[reason], reason.String())
		w.counter(wouldReject, r.WouldReject[reason], reason.String())
	}
	for _, kind := range []guard.Substitute{guard.FromCache, guard.FromService, guard.FromResponse} {
		w.counter(fallbacks, r.Fallbacks[kind], kind.String())
	}
	w.counter(retries, r.Retries)
	w.counter(denied, r.RetriesDenied)
	w.gauge(active, float64(r.Active))
	w.gauge(queued, float64(r.Queued))
	if r.MaxConcurrent > 0 {
		w.gauge(limit, float64(r.MaxConcurrent))
	}

	buckets, count := make(map[float64]uint64, len(guard.LatencyBounds)), uint64(0)
	for i, n := range r.Latency {
		if count += n; i < len(guard.LatencyBounds) {
			buckets[guard.LatencyBounds[i].Seconds()] = count
		}
	}
	w.out <- prometheus.MustNewConstHistogram(latency, count, r.LatencySum.Seconds(), buckets, w.labels...)
}

func truth(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
