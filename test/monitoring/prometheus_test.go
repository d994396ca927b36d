//go:build peers

package monitoring

import (
	"context"
	"fmt"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	promapi "github.com/prometheus/client_golang/api"
	promv1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/manager"
	"github.com/fusebox-dev/fusebox/internal/manager/managertest"
	"github.com/fusebox-dev/fusebox/internal/sidecar/sidecartest"
	"github.com/fusebox-dev/fusebox/internal/testenv"
	"github.com/fusebox-dev/fusebox/internal/wire"
	"github.com/fusebox-dev/fusebox/internal/wire/wiretest"
)

const patience = 90 * time.Second

func TestAlertsWithPromtool(t *testing.T) {
	for _, args := range [][]string{
		{"check", "rules", testenv.Path("config", "monitoring", "rules.yaml")},
		{"test", "rules", "testdata/rules_test.yaml"},
	} {
		if out, err := exec.CommandContext(t.Context(), "promtool", args...).CombinedOutput(); err != nil {
			t.Errorf("%v\n%s", err, out)
		}
	}
}

// A real Prometheus scrapes a real sidecar and a real manager, while a Service fails and recovers.
func TestDashboardThroughATrip(t *testing.T) {
	shop := startShop(t)
	prom := startPrometheus(t, shop.admin, startManager(t))
	board := documents[dashboard](t, "monitoring/dashboard.json")[0]
	unasked := map[string]bool{}
	for _, panel := range board.Panels {
		for _, target := range panel.Targets {
			unasked[target.Expr] = true
		}
	}
	// want waits until a query of a panel has a series that holds the label and has a value in the range.
	want := func(title string, query int, label string, low, high float64) {
		t.Helper()
		i := slices.IndexFunc(board.Panels, func(p panel) bool { return p.Title == title })
		expr := board.Panels[i].Targets[query].Expr
		delete(unasked, expr)
		prom.await(expr, label, low, high)
	}
	const above0, unbounded = math.SmallestNonzeroFloat64, math.MaxFloat64

	want("Open breakers", 0, "", 0, 0)
	want("Trips", 0, "", 0, 0)
	want("Calls rejected", 0, "", 0, 0)
	want("Attempts by outcome", 0, `outcome="success"`, above0, unbounded)
	want("Time to answer", 0, `policy="payments"`, above0, 30)
	want("Time to answer", 1, `policy="payments"`, above0, 30)
	want("Bulkhead use", 0, `policy="payments"`, 0, 0.25)
	want("Unprotected pods", 0, "", 1, 1)
	for _, variable := range board.Templating.List[1:] {
		parts := regexp.MustCompile(`^label_values\((.*), (\w+)\)$`).FindStringSubmatch(variable.Query)
		prom.await(parts[1], parts[2]+"=", 0, 1)
	}

	shop.failing[0].Store(true)
	want("Ejected endpoints", 0, `policy="payments"`, 1, 1)

	shop.failing[1].Store(true)
	want("What is open now?", 0, `policy="payments", policy_namespace="shop", state="open"`, 1, 1)
	want("Open breakers", 0, "", 2, 2)
	want("Trips", 0, "", 1, unbounded)
	want("Calls rejected", 0, "", above0, 1)
	want("How often does it trip?", 0, `policy="payments"`, 1, unbounded)
	want("Is the failure rate climbing?", 0, `policy="payments"`, 0.5, 1)
	want("Is the failure rate climbing?", 1, `policy="payments"`, 0.5, 0.5)
	want("Do probes succeed?", 0, `outcome="failure", policy="payments"`, 1, unbounded)
	want("Rejections", 0, `policy="payments", policy_namespace="shop", reason="open"`, above0, unbounded)
	want("Rejections", 1, `policy="trial"`, above0, unbounded)
	want("Retries and fallbacks", 0, `policy="payments"`, above0, unbounded)
	want("Retries and fallbacks", 1, `kind="response"`, above0, unbounded)
	prom.await(`count by (policy) (ALERTS{alertname="FuseboxBreakerOpen", alertstate="firing"})`, `policy="payments"`, 1, 1)
	prom.await(`count(ALERTS{alertname="FuseboxBreakerOpen"})`, "", 1, 1)
	prom.await(`ALERTS{alertname="FuseboxCallsRejected"}`, `policy="payments"`, 1, 1)
	prom.await(`ALERTS{alertname="FuseboxUnprotectedPods"}`, `namespace="shop", reason="NotInjected"`, 1, 1)

	shop.failing[0].Store(false)
	shop.failing[1].Store(false)
	want("Do probes succeed?", 0, `outcome="success", policy="payments"`, 1, unbounded)
	want("Open breakers", 0, "", 0, 0)
	want("Is the failure rate climbing?", 0, `policy="payments"`, 0, 0)

	for expr := range unasked {
		t.Errorf("nothing tests %s", expr)
	}
	// The rules' unit tests make up their series, so they would not notice a metric's new name.
	rules, err := os.ReadFile(testenv.Path("config", "monitoring", "rules.yaml"))
	must(t, err)
	for _, name := range regexp.MustCompile(`fusebox_\w+`).FindAllString(string(rules), -1) {
		prom.await("count("+name+")", "", 1, unbounded)
	}
}

type dashboard struct {
	Panels     []panel
	Templating struct{ List []struct{ Query string } }
}

type panel struct {
	Title   string
	Targets []struct{ Expr string }
}

// shop is a sidecar with steady calls to two Services: payments, which has two endpoints, and trial, in DryRun.
type shop struct {
	admin   string
	failing [2]atomic.Bool
}

func startShop(t *testing.T) *shop {
	s, sidecar := &shop{}, sidecartest.Start(t)
	serve := func(handler http.Handler) netip.AddrPort {
		server := httptest.NewServer(handler)
		t.Cleanup(server.Close)
		return sidecartest.AddrPort(server.Listener.Addr())
	}
	backend := func(i int) netip.AddrPort {
		return serve(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if s.failing[i].Load() {
				w.WriteHeader(http.StatusInternalServerError)
			}
		}))
	}
	s.admin = serve(sidecar.Admin()).String()

	payments, trial := wiretest.Policy(), wiretest.Policy()
	for _, p := range []*wire.Policy{payments, trial} {
		p.Rules.Breaker.WindowDuration, p.Rules.Breaker.WindowCalls = 0, 20
		p.Rules.Breaker.BackoffInitial, p.Rules.Breaker.BackoffMax = int64(2*time.Second), int64(2*time.Second)
	}
	payments.Rules.Retry = &wire.Retry{MaxAttempts: 2, BudgetPercent: 20}
	payments.Rules.Bulkhead = &wire.Bulkhead{MaxConcurrent: 4}
	payments.Rules.Fallback = &wire.Fallback{Response: &wire.Response{Status: http.StatusOK}}
	trial.Key, trial.DryRun = "shop/trial", true
	paymentsAt, trialAt := backend(0), backend(0)
	trialService := wiretest.Service(trialAt)
	trialService.Key, trialService.Hosts, trialService.Ports[0].Policy = trial.GetKey(), nil, trial.GetKey()
	sidecar.Apply(wiretest.Update(payments, wiretest.Service(paymentsAt, backend(0), backend(1))))
	sidecar.Apply(wiretest.Update(trial, trialService))

	client := &http.Client{Timeout: patience, Transport: &http.Transport{
		DisableKeepAlives: true, // so that calls reach both endpoints
		DialContext:       func(ctx context.Context, _, address string) (net.Conn, error) { return sidecar.Dial(ctx, address) },
	}}
	var calling sync.WaitGroup
	calling.Go(func() {
		for ; t.Context().Err() == nil; time.Sleep(20 * time.Millisecond) {
			for _, address := range []netip.AddrPort{paymentsAt, trialAt} {
				if response, err := client.Get("http://" + address.String()); err == nil {
					response.Body.Close()
				}
			}
		}
	})
	t.Cleanup(calling.Wait)
	return s
}

// startManager returns the metrics address of a manager that has one unprotected pod to report.
func startManager(t *testing.T) string {
	ctrl.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	cluster, err := managertest.Start(t.Context())
	must(t, err)
	t.Cleanup(func() { must(t, cluster.Stop()) })
	must(t, cluster.CreateNamespace(t.Context(), "shop", map[string]string{v1alpha1.LabelInject: v1alpha1.InjectEnabled}))
	must(t, cluster.Client.Create(t.Context(), managertest.Pod("shop", "orders", nil)))
	addresses, err := managertest.FreeAddresses(t.Context(), 2)
	must(t, err)
	var running sync.WaitGroup
	running.Go(func() {
		err := manager.Run(t.Context(), cluster.ManagerConfig, manager.Options{
			Namespace: v1alpha1.ManagerNamespace, ServiceName: v1alpha1.ManagerDeployment, PodName: "manager", AdvertiseHost: "127.0.0.1",
			StreamAddress: addresses[0], MetricsAddress: addresses[1], WebhookAddress: manager.Off, HealthAddress: manager.Off, Linger: time.Second,
		})
		if err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(running.Wait)
	return addresses[1]
}

type prometheus struct {
	*testing.T
	api promv1.API
}

func startPrometheus(t *testing.T, sidecar, manager string) prometheus {
	dir := t.TempDir()
	config := fmt.Sprintf(`
global: {scrape_interval: 500ms, evaluation_interval: 500ms}
rule_files: [%q]
scrape_configs:
- {job_name: sidecars, static_configs: [{targets: [%q], labels: {namespace: callers, pod: orders}}]}
- {job_name: manager, honor_labels: true, static_configs: [{targets: [%q], labels: {namespace: fusebox-system, pod: manager}}]}
`, testenv.Path("config", "monitoring", "rules.yaml"), sidecar, manager)
	must(t, os.WriteFile(filepath.Join(dir, "config.yaml"), []byte(config), 0o600))
	addresses, err := managertest.FreeAddresses(t.Context(), 1)
	must(t, err)
	server := exec.CommandContext(t.Context(), "prometheus", "--config.file=config.yaml", "--storage.tsdb.path=data",
		"--web.listen-address="+addresses[0], "--log.level=error")
	server.Dir, server.Stderr = dir, os.Stderr
	must(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() }) // the test's end kills it
	client, err := promapi.NewClient(promapi.Config{Address: "http://" + addresses[0]})
	must(t, err)
	return prometheus{t, promv1.NewAPI(client)}
}

// grafana fills in a dashboard's variables.
var grafana = strings.NewReplacer("$namespace", "shop", "$policy", ".+", "$__rate_interval", "5m", "$__range", "1h")

func (p prometheus) await(expr, label string, low, high float64) {
	p.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(100 * time.Millisecond) {
		result, _, _, err := p.api.Query(p.Context(), grafana.Replace(expr), time.Time{})
		vector, _ := result.(model.Vector)
		if slices.ContainsFunc(vector, func(s *model.Sample) bool {
			return strings.Contains(s.Metric.String(), label) && low <= float64(s.Value) && float64(s.Value) <= high
		}) {
			return
		}
		if time.Now().After(deadline) {
			p.Fatalf("%s: want {%s} from %v to %v, got %v (error: %v)", expr, label, low, high, result, err)
		}
	}
}
