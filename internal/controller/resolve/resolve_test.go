package resolve_test

import (
	"crypto/x509"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/certs"
	"github.com/fusebox-dev/fusebox/internal/controller/resolve"
	"github.com/fusebox-dev/fusebox/internal/wire"
)

const twoPorts = "spec: {clusterIP: 10.0.0.1, clusterIPs: [10.0.0.1], ports: [{name: http, port: 80}, {name: db, port: 5432, appProtocol: postgresql}, {name: dns, port: 53, protocol: UDP}]}"

func decode[T any](document string) *T {
	var value T
	if err := yaml.UnmarshalStrict([]byte(document), &value); err != nil {
		panic(err)
	}
	return &value
}

// policy targets shop/payments, and key is its namespace/name.
func policy(key, spec string) *v1alpha1.CircuitBreakerPolicy {
	namespace, name, _ := strings.Cut(key, "/")
	p := &v1alpha1.CircuitBreakerPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Spec: *decode[v1alpha1.PolicySpec](spec)}
	p.Spec.TargetRef.Namespace, p.Spec.TargetRef.Name = "shop", "payments"
	return p
}

func inputs(service string, policies ...*v1alpha1.CircuitBreakerPolicy) resolve.Inputs {
	return resolve.Inputs{
		Key:     types.NamespacedName{Namespace: "shop", Name: "payments"},
		Service: decode[corev1.Service](service), Policies: policies, ClusterDomain: "cluster.local",
	}
}

func config(t *testing.T, spec string) *wire.Policy {
	t.Helper()
	target := resolve.Resolve(inputs(twoPorts, policy("shop/p", spec)))
	if refused := target.Verdicts[0].Refused; refused != nil {
		t.Fatal(refused.Message)
	}
	return target.Policies()[0]
}

func serviceFor(in resolve.Inputs, namespace string) *wire.Service {
	target := resolve.Resolve(in)
	return target.Service(target.Audience(namespace, nil))
}

// expect compares with a message in text form, in which a duration may be written as <30s>.
func expect(t *testing.T, got proto.Message, want string) {
	t.Helper()
	parts := strings.Split(strings.ReplaceAll(want, ">", "<"), "<")
	for i := 1; i < len(parts); i += 2 {
		d, err := time.ParseDuration(parts[i])
		if err != nil {
			t.Fatal(err)
		}
		parts[i] = fmt.Sprint(int64(d))
	}
	wanted := got.ProtoReflect().New().Interface()
	if err := prototext.Unmarshal([]byte(strings.Join(parts, "")), wanted); err != nil {
		t.Fatal(err)
	}
	equal(t, wanted, got)
}

func equal[T any](t *testing.T, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestDefaults(t *testing.T) {
	expect(t, config(t, "{}"), `key: "shop/p" ejection {consecutive_failures: 5 max_percent: 50} rules {
		breaker {window_duration: <60s> failure_rate_percent: 50 minimum_calls: 20 backoff_initial: <30s> backoff_multiplier: 2
			backoff_max: <5m> backoff_jitter_percent: 10 backoff_reset_after: <60s> probes: 3 successes: 2}
		failures {http_statuses {first: 500 last: 599} grpc_codes: [2, 4, 13, 14, 15] abandoned_after: <250ms>}
		timeouts {connect: <2s> response: <10s> response_is_default: true}}`)

	rules := config(t, "{retry: {}, bulkhead: {maxConcurrent: 4}, fallback: {cache: {}}, thresholds: {slowCalls: {longerThan: 1s}}}").GetRules()
	expect(t, rules.GetRetry(), "max_attempts: 2 backoff: <25ms> budget_percent: 20")
	expect(t, rules.GetBulkhead(), "max_concurrent: 4 max_wait: <1s>")
	expect(t, rules.GetFallback(), "cache {max_age: <5m>}")
	equal(t, 80, rules.GetBreaker().GetSlowRatePercent())
}

func TestEveryFieldReachesTheSidecar(t *testing.T) {
	expect(t, config(t, `
mode: DryRun
window: {calls: 100}
thresholds: {failureRatePercent: 1, minimumCalls: 2, consecutiveFailures: 3, slowCalls: {longerThan: 4s, ratePercent: 5}}
backoff: {initial: 6s, multiplier: 1.5, max: 7s, jitterPercent: 0, resetAfter: 8s, honorRetryAfter: true}
recovery: {probes: 10, successes: 9, ramp: 11s}
failures: {httpStatuses: [429, 503-502], ignoredHTTPStatuses: ["404"], grpcCodes: [], ignoredGRPCCodes: [NOT_FOUND], abandonedAfter: 0s}
timeouts: {connect: 0s, response: 0s}
retry: {maxAttempts: 3, backoff: 1ms, deadline: 12s, budgetPercent: 0, count: Call, methods: [POST], requireHeader: Key}
bulkhead: {maxConcurrent: 13, maxQueued: 14, maxWait: 0s}
fallback:
  when: RejectedOrFailed
  methods: [PUT]
  cache: {maxAge: 15s, keyHeaders: [Tenant]}
  response: {status: 200, headers: {B: "2", A: "1"}, body: "[]"}
  grpcResponse: {code: ABORTED, message: later}
ejection: {consecutiveFailures: 16, maxPercent: 0}
tls: {originate: true, port: 443}
override: {state: Bypass, until: "1970-01-01T00:00:17Z", reason: why}`), `key: "shop/p" dry_run: true
		ejection {consecutive_failures: 16}
		tls {port: 443 server_name: "payments.shop.svc.cluster.local"}
		override {state: STATE_BYPASS until: 17000 reason: "why"}
		rules {
			breaker {window_calls: 100 failure_rate_percent: 1 minimum_calls: 2 consecutive_failures: 3 slow_longer_than: <4s>
				slow_rate_percent: 5 backoff_initial: <6s> backoff_multiplier: 1.5 backoff_max: <7s> backoff_reset_after: <8s>
				honor_retry_after: true probes: 10 successes: 9 ramp: <11s>}
			failures {http_statuses: [{first: 429 last: 429}, {first: 502 last: 503}] ignored_http_statuses {first: 404 last: 404} ignored_grpc_codes: 5}
			timeouts {}
			retry {max_attempts: 3 backoff: <1ms> deadline: <12s> count_calls: true methods: "POST" require_header: "Key"}
			bulkhead {max_concurrent: 13 max_queued: 14}
			fallback {on_failure: true methods: "PUT" cache {max_age: <15s> key_headers: "Tenant"} grpc_response {code: 10 message: "later"}
				response {status: 200 headers: [{name: "A" value: "1"}, {name: "B" value: "2"}] body: "[]"}}}`)
}

func TestARouteInheritsFieldByField(t *testing.T) {
	for _, test := range []struct{ spec, route, same string }{
		{"timeouts: {connect: 1s}", "timeouts: {response: 1m}", "timeouts: {connect: 1s, response: 1m}"},
		{"window: {calls: 5}", "window: {duration: 1s}", "window: {duration: 1s}"},
		{"window: {duration: 1s}", "window: {calls: 5}", "window: {calls: 5}, thresholds: {minimumCalls: 5}"},
		{"window: {calls: 5}", "window: {}", "window: {calls: 5}"},
		{"recovery: {probes: 9}", "recovery: {probes: 4}", "recovery: {probes: 4, successes: 3}"},
		{"recovery: {probes: 9, successes: 8}", "recovery: {probes: 4}", "recovery: {probes: 4, successes: 4}"},
		{"backoff: {max: 10s}", "", "backoff: {initial: 10s, max: 10s}"},
		{"backoff: {initial: 1h}", "", "backoff: {initial: 1h, max: 1h}"},
		{"backoff: {initial: 1h}", "backoff: {initial: 1s}", "backoff: {initial: 1s, max: 5m}"},
		{"backoff: {initial: 1m}", "backoff: {max: 10s}", "backoff: {initial: 10s, max: 10s}"},
		{"backoff: {max: 1m}", "backoff: {initial: 2m}", "backoff: {initial: 2m, max: 2m}"},
		{"failures: {httpStatuses: [429, 500]}", "failures: {httpStatuses: []}", "failures: {httpStatuses: []}"},
		{"thresholds: {consecutiveFailures: 3, slowCalls: {longerThan: 1s}}", "thresholds: {consecutiveFailures: 0, slowCalls: {longerThan: 0s}}", ""},
		{"retry: {}, bulkhead: {maxConcurrent: 1}, fallback: {cache: {}}", "retry: {disabled: true}, bulkhead: {disabled: true}, fallback: {disabled: true}", ""},
		{"retry: {disabled: true, maxAttempts: 5}", "retry: {disabled: false}", "retry: {maxAttempts: 5}"},
		{
			"fallback: {cache: {}, response: {status: 200, headers: {A: b}, body: c}, grpcResponse: {code: OK, message: d}}",
			"fallback: {response: {status: 204}, grpcResponse: {code: ABORTED}}",
			"fallback: {cache: {}, response: {status: 204}, grpcResponse: {code: ABORTED}}",
		},
	} {
		t.Run(test.spec+" under "+test.route, func(t *testing.T) {
			got := config(t, fmt.Sprintf("{%s, routes: [{name: r, match: {pathPrefix: /r}, %s}]}", test.spec, test.route))
			equal(t, config(t, "{"+test.same+"}").GetRules(), got.GetRoutes()[0].GetRules())
			equal(t, config(t, "{"+test.spec+"}").GetRules(), got.GetRules())
		})
	}
}

func TestAnOverrideThatEndedAtTheEpochHasEnded(t *testing.T) {
	equal(t, 1, config(t, `override: {state: Open, until: "1970-01-01T00:00:00Z"}`).GetOverride().GetUntil())
}

func TestRefusals(t *testing.T) {
	const external = "spec: {type: ExternalName, externalName: db.example.com}"
	for _, test := range []struct{ service, key, spec, reason string }{
		{twoPorts, "shop/p", "targetRef: {port: 8080}", "PortNotFound"},
		{twoPorts, "shop/p", "targetRef: {port: dns}", "PortNotFound"},
		{"spec: {ports: [{port: 53, protocol: UDP}]}", "shop/p", "{}", "UnsupportedTarget"},
		{external, "other/p", "protocol: TCP", "UnsupportedTarget"},
		{external, "shop/p", "targetRef: {port: db}", "PortNotFound"},
		{twoPorts, "shop/p", "backoff: {max: 1d}", "Invalid"},
		{twoPorts, "shop/p", "window: {duration: 1s, calls: 1}", "Invalid"},
		{twoPorts, "shop/p", "callers: {matchExpressions: [{key: a, operator: In}]}", "Invalid"},
		{twoPorts, "shop/p", "fallback: {response: {status: 200, body: " + strings.Repeat("x", wire.MaxEntry) + "}}", "Invalid"},
	} {
		target := resolve.Resolve(inputs(test.service, policy(test.key, test.spec)))
		if refused := target.Verdicts[0].Refused; refused == nil || refused.Reason != test.reason || len(target.Policies()) > 0 {
			t.Errorf("%.80s: got %v, want %s", test.spec, refused, test.reason)
		}
	}
}

func TestAMissingCATrustsNothingAndAKeyIsNeverSent(t *testing.T) {
	in := inputs(twoPorts, policy("shop/p", "tls: {originate: true, caConfigMapRef: {name: ca}}"))
	pair, err := certs.NewKeyPair(time.Now())
	if err != nil {
		t.Fatal(err)
	}
	ca := resolve.Resolve(in).Policies()[0].GetTls().GetCa()
	if len(ca) == 0 || x509.NewCertPool().AppendCertsFromPEM(ca) {
		t.Errorf("got the CA %q", ca)
	}
	saved := "\ufeff" + strings.ReplaceAll(string(pair.Certificate)+string(pair.Key), "\n", "\r\n")
	in.ConfigMaps = map[types.NamespacedName]*corev1.ConfigMap{{Namespace: "shop", Name: "ca"}: {Data: map[string]string{"ca.crt": saved}}}
	equal(t, pair.Certificate, resolve.Resolve(in).Policies()[0].GetTls().GetCa())
}

func TestADualStackServiceWithTwoPorts(t *testing.T) {
	in := inputs(twoPorts, policy("shop/p", "{}"))
	in.Slices = []*discoveryv1.EndpointSlice{
		decode[discoveryv1.EndpointSlice](`{ports: [{name: http, port: 8080}], endpoints: [{addresses: ["2001:db8::1"], targetRef: {kind: Pod, name: a}}]}`),
		decode[discoveryv1.EndpointSlice](`{ports: [{name: http, port: 8080}], endpoints: [
			{addresses: [192.0.2.9], conditions: {ready: false}, targetRef: {kind: Pod, name: a}},
			{addresses: [192.0.2.1], targetRef: {kind: Pod, name: a}},
			{addresses: [192.0.2.2], conditions: {ready: false}, targetRef: {kind: Pod, name: b}}]}`),
		decode[discoveryv1.EndpointSlice](`{ports: [{name: db, port: 5433}], endpoints: [{addresses: [192.0.2.3]}]}`),
	}
	const names = `key: "shop/payments" cluster_ips: "10.0.0.1" hosts: ["payments.shop.svc.cluster.local", "payments.shop.svc", "payments.shop"]`
	expect(t, serviceFor(in, "shop"), names+` hosts: "payments"
		ports {number: 80 policy: "shop/p" endpoints: [{ips: ["192.0.2.1", "2001:db8::1"] port: 8080 ready: true name: "a"}, {ips: "192.0.2.2" port: 8080 name: "b"}]}
		ports {number: 5432 policy: "shop/p" protocol: PROTOCOL_TCP endpoints {ips: "192.0.2.3" port: 5433 ready: true}}`)

	// Elsewhere only pods count, and since that leaves out a ready endpoint, the cluster chooses.
	in.Pods = map[types.NamespacedName]*corev1.Pod{{Namespace: "shop", Name: "a"}: decode[corev1.Pod](`status: {podIPs: [{ip: 192.0.2.1}, {ip: "2001:db8::1"}]}`)}
	expect(t, serviceFor(in, "other"), names+` cluster_balances: true
		ports {number: 80 policy: "shop/p" endpoints {ips: ["192.0.2.1", "2001:db8::1"] port: 8080 ready: true name: "a"}}
		ports {number: 5432 policy: "shop/p" protocol: PROTOCOL_TCP}`)
}

func TestServicesThatListNoPort(t *testing.T) {
	policies := []*v1alpha1.CircuitBreakerPolicy{policy("shop/all", "{}"), policy("shop/db", "{targetRef: {port: 5432}, protocol: TCP}")}
	external := serviceFor(inputs("spec: {type: ExternalName, externalName: DB.example.com.}", policies...), "shop")
	external.Hosts = nil
	expect(t, external, `key: "shop/payments" external_name: "db.example.com" claims_external_name: true
		ports: [{number: 5432 policy: "shop/db" protocol: PROTOCOL_TCP}, {policy: "shop/all"}]`)

	in := inputs("spec: {clusterIP: None, clusterIPs: [None]}", policies...)
	in.Slices = []*discoveryv1.EndpointSlice{decode[discoveryv1.EndpointSlice]("endpoints: [{addresses: [192.0.2.1]}]")}
	headless := serviceFor(in, "shop")
	headless.Hosts = nil
	expect(t, headless, `key: "shop/payments"
		ports {number: 5432 policy: "shop/db" protocol: PROTOCOL_TCP endpoints {ips: "192.0.2.1" port: 5432 ready: true}}
		ports {policy: "shop/all" endpoints {ips: "192.0.2.1" ready: true}}`)
}

func TestWhenTheClusterBalances(t *testing.T) {
	for service, want := range map[string]bool{
		"spec: {ports: [{port: 80}], internalTrafficPolicy: Cluster, sessionAffinity: None}":                  false,
		"spec: {ports: [{port: 80}], sessionAffinity: ClientIP}":                                              true,
		"spec: {ports: [{port: 80}], internalTrafficPolicy: Local}":                                           true,
		"spec: {ports: [{port: 80}], trafficDistribution: PreferClose}":                                       true,
		"{spec: {ports: [{port: 80}]}, metadata: {annotations: {service.kubernetes.io/topology-mode: Auto}}}": true,
	} {
		if got := serviceFor(inputs(service, policy("shop/p", "{}")), "shop").GetClusterBalances(); got != want {
			t.Errorf("%s: got %v", service, got)
		}
	}
}

func TestAHugeServiceIsSentWithoutEndpoints(t *testing.T) {
	slice := decode[discoveryv1.EndpointSlice]("ports: [{name: http, port: 80}]")
	in := inputs(twoPorts, policy("shop/p", "{}"))
	in.Slices = []*discoveryv1.EndpointSlice{slice}
	for i := range 20_001 {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{fmt.Sprintf("10.1.%d.%d", i/256, i%256)}})
	}
	equal(t, 0, len(serviceFor(in, "shop").GetPorts()[0].GetEndpoints()))
	slice.Endpoints = slice.Endpoints[1:]
	equal(t, 20_000, len(serviceFor(in, "shop").GetPorts()[0].GetEndpoints()))
}
