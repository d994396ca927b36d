package sidecar_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/fusebox-dev/fusebox/internal/metrics"
	"github.com/fusebox-dev/fusebox/internal/sidecar"
	"github.com/fusebox-dev/fusebox/internal/sidecar/sidecartest"
	"github.com/fusebox-dev/fusebox/internal/wire"
	"github.com/fusebox-dev/fusebox/internal/wire/wiretest"
)

func fetch(t *testing.T, admin http.Handler, path string) *httptest.ResponseRecorder {
	t.Helper()
	response := httptest.NewRecorder()
	admin.ServeHTTP(response, httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil))
	return response
}

func TestCallsWaitForTheFirstConfig(t *testing.T) {
	backend := httptest.NewServer(http.NotFoundHandler())
	defer backend.Close()
	to := sidecartest.AddrPort(backend.Listener.Addr())
	s, err := sidecar.Start(sidecar.Options{ConfigWait: time.Hour, Locate: func(int, bool) (netip.AddrPort, error) { return to, nil }})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Stop()
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", s.Addr.String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(sidecartest.Patience))
	_, _ = io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n")
	admin := s.Admin()
	if alive, ready := fetch(t, admin, "/healthz").Code, fetch(t, admin, "/readyz").Code; alive != 200 || ready != 503 {
		t.Errorf("before config: healthz %d, readyz %d", alive, ready)
	}

	policy := wiretest.Policy()
	policy.Override = &wire.Override{State: wire.Override_STATE_OPEN}
	s.Apply(wiretest.Update(policy, wiretest.Service(to)))
	if answer, _ := io.ReadAll(conn); !strings.HasPrefix(string(answer), "HTTP/1.1 503") {
		t.Errorf("the early call got %q", answer)
	}
	sidecartest.Eventually(t, "it is ready", func() bool { return fetch(t, admin, "/readyz").Code == 200 })
}

func TestReadyWithoutConfigAfterTheWait(t *testing.T) {
	admin := sidecartest.Start(t).Admin()
	sidecartest.Eventually(t, "it is ready", func() bool { return fetch(t, admin, "/readyz").Code == 200 })
}

func TestMetricsThroughATrip(t *testing.T) {
	s := sidecartest.Start(t)
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/bad") {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))
	defer backend.Close()
	policy := wiretest.Policy()
	policy.Routes = []*wire.Route{
		{Name: "say \"hi\"\n", PathPrefix: "/bad", Rules: wiretest.Rules()},
		{Name: "unused", PathPrefix: "/unused", Rules: wiretest.Rules()},
	}
	s.Apply(wiretest.Update(policy, wiretest.Service(sidecartest.AddrPort(backend.Listener.Addr()))))

	client := &http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
		return s.Dial(ctx, address)
	}}}
	for i := range 25 {
		for _, prefix := range []string{"/bad/", "/good/"} {
			request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, fmt.Sprint(backend.URL, prefix, i), nil)
			response, err := client.Do(request)
			if err != nil {
				t.Fatal(err)
			}
			_, _ = io.Copy(io.Discard, response.Body)
			_ = response.Body.Close()
		}
	}

	page := fetch(t, s.Admin(), "/metrics").Body.String()
	const labels = `policy="payments",policy_namespace="shop"`
	const bad = `route="say \"hi\"\n"`
	for _, line := range []string{
		`fusebox_breaker_state{` + labels + `,` + bad + `,state="open"} 1`,
		`fusebox_breaker_state{` + labels + `,route="",state="closed"} 1`,
		`fusebox_breaker_trips_total{` + labels + `,` + bad + `} 1`,
		`fusebox_breaker_failure_ratio{` + labels + `,` + bad + `} 1`,
		`fusebox_calls_total{outcome="failure",` + labels + `,` + bad + `} 20`,
		`fusebox_calls_total{outcome="success",` + labels + `,route=""} 25`,
		`fusebox_rejections_total{` + labels + `,reason="open",` + bad + `} 5`,
		`fusebox_call_duration_seconds_count{` + labels + `,` + bad + `} 20`,
		`fusebox_sidecar_manager_connected 1`,
	} {
		if !strings.Contains(page, line+"\n") {
			t.Errorf("no line %s", line)
		}
	}
	if n := strings.Count(page, "fusebox_requests_total{"); n != 2 {
		t.Errorf("%d routes have series, want the 2 that were called", n)
	}
	if problems, err := testutil.CollectAndLint(metrics.Collector(s.Snapshot)); err != nil || len(problems) > 0 {
		t.Errorf("against Prometheus conventions: %v %v", problems, err)
	}
}
