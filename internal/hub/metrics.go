package hub

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

var (
	sidecarsDesc = prometheus.NewDesc("fusebox_manager_sidecars", "Sidecars connected to this replica.", nil, nil)
	callsDesc    = prometheus.NewDesc("fusebox_policy_calls_total", "Calls that sidecars have reported to this replica, rejected ones too.", []string{"namespace", "policy"}, nil)
	ratioDesc    = prometheus.NewDesc("fusebox_policy_failure_ratio", "Share of failures in the windows of all callers.", []string{"namespace", "policy"}, nil)
	callersDesc  = prometheus.NewDesc("fusebox_policy_callers", "Calling pods, by the state of their worst breaker.", []string{"namespace", "policy", "state"}, nil)
)

// refusals counts the streams that the hub turned away or ended.
type refusals struct {
	*prometheus.CounterVec
}

var refusalReasons = map[codes.Code]string{
	codes.Unauthenticated:   "token",
	codes.NotFound:          "unknown_pod",
	codes.ResourceExhausted: "limit",
	codes.InvalidArgument:   "protocol",
	codes.DeadlineExceeded:  "slow",
}

func newRefusals() *refusals {
	r := &refusals{prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "fusebox_manager_refused_streams_total",
		Help: "Streams that this replica turned away or ended.",
	}, []string{"reason"})}
	for _, reason := range refusalReasons {
		r.WithLabelValues(reason)
	}
	return r
}

func (r *refusals) count(err error) {
	if reason, ok := refusalReasons[status.Code(err)]; ok {
		r.WithLabelValues(reason).Inc()
	}
}

// Collect sends the hub's metrics. Those of policies are whole only on the leader, so a follower leaves them out.
func (h *Hub) Collect(metrics chan<- prometheus.Metric, leading bool) {
	h.refusals.Collect(metrics)
	metrics <- prometheus.MustNewConstMetric(sidecarsDesc, prometheus.GaugeValue, float64(h.connected()))
	if !leading {
		return
	}
	for _, t := range h.snapshot.Load().targets {
		for key := range t.policies {
			h.collectPolicy(metrics, key)
		}
	}
}

func (h *Hub) connected() (n int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, s := range h.sidecars {
		if s.session != nil && s.configured {
			n++
		}
	}
	return n
}

func (h *Hub) traffic(policy string) (callers []Caller, calls uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if state := h.policies[policy]; state != nil {
		return state.callers(policy), state.calls
	}
	return nil, 0
}

func (h *Hub) collectPolicy(metrics chan<- prometheus.Metric, key string) {
	callers, calls := h.traffic(key)
	t := Sum(callers)
	namespace, name, _ := strings.Cut(key, "/")
	metrics <- prometheus.MustNewConstMetric(callsDesc, prometheus.CounterValue, float64(calls), namespace, name)
	metrics <- prometheus.MustNewConstMetric(ratioDesc, prometheus.GaugeValue, t.FailureRatio(), namespace, name)
	for state, n := range map[string]int{"closed": t.Total - t.Open - t.HalfOpen, "open": t.Open, "half_open": t.HalfOpen} {
		metrics <- prometheus.MustNewConstMetric(callersDesc, prometheus.GaugeValue, float64(n), namespace, name, state)
	}
}
