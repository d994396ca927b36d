package sidecar

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/fusebox-dev/fusebox/internal/metrics"
)

// Admin serves /metrics and the probes.
func (s *Sidecar) Admin() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.Collector(s.Snapshot), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))

	mux := http.NewServeMux()
	// Compressing a few kilobytes is not worth the megabyte that the compressor would keep.
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true, MaxRequestsInFlight: 4}))
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) { s.loop.Do(func() {}) })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		select {
		case <-s.serving:
		default:
			http.Error(w, "waiting for config", http.StatusServiceUnavailable)
		}
	})
	return mux
}
