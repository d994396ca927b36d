package v1alpha1_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
)

// route wraps fields in a route.
func route(fields string) string {
	return "routes: [{name: r, match: {pathPrefix: /r}, " + fields + "}]"
}

func response(fields string) string {
	return "fallback: {response: {status: 200, " + fields + "}}"
}

// list repeats a format, whose one verb takes the index, between commas.
func list(n int, format string) string {
	items := make([]string, n)
	for i := range items {
		items[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(items, ", ")
}

var refusals = []struct{ spec, field, mend string }{
	{"targetRef: {}", "targetRef.name", "Required"},
	{"targetRef: {name: ''}", "targetRef.name", "bare name"},
	{"targetRef: {name: Payments}", "targetRef.name", "lower case"},
	{"targetRef: {name: payments.shop.svc.cluster.local}", "targetRef.name", "fields of their own"},
	{"targetRef: {name: 'payments:80'}", "targetRef.name", "fields of their own"},
	{"targetRef: {name: api.example.com}", "targetRef.name", "ExternalName"},
	{"targetRef: {name: p, namespace: Shop}", "targetRef.namespace", "lower case"},
	{"targetRef: {name: p, kind: Deployment}", "targetRef.kind", `"Service"`},
	{"targetRef: {name: p, port: 0}", "targetRef.port", "1 to 65535"},
	{"targetRef: {name: p, port: 99999999999}", "targetRef.port", "1 to 65535"},
	{"targetRef: {name: p, port: '80'}", "targetRef.port", "without quotes"},
	{"targetRef: {name: p, port: HTTP}", "targetRef.port", "lower case"},

	{"callers: {matchLabels: {'app name': x}}", "callers.matchLabels", "label's key"},
	{"callers: {matchLabels: {" + strings.Repeat("a", 254) + "/b: x}}", "callers.matchLabels", "label's key"},
	{"callers: {matchLabels: {app: 'orders*'}}", "callers.matchLabels", "label's value"},
	{"callers: {matchExpressions: [{key: a/b/c, operator: Exists}]}", "callers.matchExpressions[0].key", "label's key"},
	{"callers: {matchExpressions: [{key: a, operator: Equals, values: [b]}]}", "callers.matchExpressions[0].operator", `"In"`},
	{"callers: {matchExpressions: [{key: a, operator: In}]}", "callers.matchExpressions[0].values", "list values"},
	{"callers: {matchExpressions: [{key: a, operator: Exists, values: [b]}]}", "callers.matchExpressions[0].values", "none for Exists"},
	{"callers: {app: orders}", "callers.app", "unknown field"},

	{"mode: dryrun", "mode", `"DryRun"`},
	{"protocol: grpc", "protocol", `"GRPC"`},
	{"window: {duration: 60s, calls: 100}", "window", "not both"},
	{"window: {duration: 500ms}", "window.duration", "from 1s to 1h"},
	{"window: {duration: 2h}", "window.duration", "from 1s to 1h"},
	{"window: {duration: 1d}", "window.duration", "such as 250ms"},
	{"window: {calls: 0}", "window.calls", "greater than or equal to 1"},
	{"thresholds: {failureRatePercent: 0}", "thresholds.failureRatePercent", "greater than or equal to 1"},
	{"thresholds: {failureRatePercent: 101}", "thresholds.failureRatePercent", "less than or equal to 100"},
	{"thresholds: {failureRatePercent: 0.5}", "thresholds.failureRatePercent", "integer"},
	{"thresholds: {failureRatePercent: 50%}", "thresholds.failureRatePercent", "integer"},
	{"thresholds: {slowCalls: {ratePercent: 50}}", "thresholds.slowCalls.longerThan", "set longerThan"},
	{route("thresholds: {slowCalls: {ratePercent: 50}}"), "routes", "no longerThan to inherit"},

	{"timeouts: {response: 1d}", "timeouts.response", "such as 250ms"},
	{"timeouts: {response: -5s}", "timeouts.response", "such as 250ms"},
	{"timeouts: {response: '30'}", "timeouts.response", "such as 250ms"},
	{"timeouts: {response: 30}", "timeouts.response", "must be of type string"},
	{"timeouts: {response: 30S}", "timeouts.response", "such as 250ms"},
	{"timeouts: {response: 30 s}", "timeouts.response", "such as 250ms"},
	{"timeouts: {response: ''}", "timeouts.response", "such as 250ms"},
	{"timeouts: {response: 169h}", "timeouts.response", "to 168h"},
	{"timeouts: {response: 999999h999999h999999h}", "timeouts.response", "to 168h"},
	{"backoff: {initial: 0s}", "backoff.initial", "longer than 0s"},
	{"backoff: {max: 0m0s}", "backoff.max", "longer than 0s"},
	{"backoff: {initial: 10m, max: 90s}", "backoff.initial", "lower initial or raise max"},
	{"backoff: {initial: 1d, max: 90s}", "backoff.initial", "such as 250ms"},
	{"backoff: {multiplier: 0.5}", "backoff.multiplier", "greater than or equal to 1"},
	{"recovery: {probes: 3, successes: 4}", "recovery.successes", "lower successes or raise probes"},
	{route("recovery: {probes: 1, successes: 2}"), "routes[0].recovery.successes", "raise probes"},

	{"failures: {httpStatuses: [5xx]}", "failures.httpStatuses[0]", "such as 500-599"},
	{"failures: {httpStatuses: [500, 4XX]}", "failures.httpStatuses[1]", "such as 500-599"},
	{"failures: {httpStatuses: [600]}", "failures.httpStatuses[0]", "from 100 to 599"},
	{"failures: {httpStatuses: [99999999999]}", "failures.httpStatuses[0]", "from 100 to 599"},
	{"failures: {httpStatuses: [500 - 599]}", "failures.httpStatuses[0]", "such as 500-599"},
	{"failures: {ignoredHTTPStatuses: [500-600]}", "failures.ignoredHTTPStatuses[0]", "should match"},
	{"failures: {httpStatuses: [" + list(33, "5%02d") + "]}", "failures.httpStatuses", "at most 32"},
	{"failures: {grpcCodes: [Unavailable]}", "failures.grpcCodes[0]", `"UNAVAILABLE"`},
	{"failures: {grpcCodes: [CANCELED]}", "failures.grpcCodes[0]", `"CANCELLED"`},

	{"retry: {maxAttempts: 11}", "retry.maxAttempts", "less than or equal to 10"},
	{"retry: {methods: [post]}", "retry.methods[0]", `"POST"`},
	{"retry: {methods: [POST], requireHeader: 'Idempotency-Key: 1'}", "retry.requireHeader", "name alone"},
	{"bulkhead: {maxQueued: 5}", "bulkhead.maxConcurrent", "set maxConcurrent"},
	{route("bulkhead: {maxQueued: 5}"), "routes", "no maxConcurrent to inherit"},

	{"fallback: {when: Rejected}", "fallback", "set cache, service, response or grpcResponse"},
	{route("fallback: {when: Rejected}"), "routes", "nothing to fall back on"},
	{"fallback: {cache: {maxAge: 0s}}", "fallback.cache.maxAge", "longer than 0s"},
	{"fallback: {cache: {keyHeaders: ['X-A, X-B']}}", "fallback.cache.keyHeaders[0]", "name alone"},
	{"fallback: {service: {name: backup.other, port: 80}}", "fallback.service.name", "policy's namespace"},
	{"fallback: {service: {name: backup}}", "fallback.service.port", "Required"},
	{"fallback: {service: {name: backup, port: 65536}}", "fallback.service.port", "1 to 65535"},
	{"fallback: {service: {name: backup, port: '8080'}}", "fallback.service.port", "without quotes"},
	{"fallback: {response: {body: x}}", "fallback.response.status", "Required"},
	{"fallback: {response: {status: 101}}", "fallback.response.status", "greater than or equal to 200"},
	{"fallback: {response: {status: 204, body: x}}", "fallback.response.body", "remove body"},
	{"fallback: {grpcResponse: {message: x}}", "fallback.grpcResponse.code", "Required"},
	{response("body: " + strings.Repeat("x", 16385)), "fallback.response.body", "16384"},
	{response(`headers: {X-A: "1\r\nX-B: 2"}`), "fallback.response.headers", "one line"},
	{response(`headers: {X-A: "1\0"}`), "fallback.response.headers", "control character"},
	{response(`headers: {X-A: " 1"}`), "fallback.response.headers", "either end"},
	{response(`headers: {"X-A:": b}`), "fallback.response.headers", "a header's name must be"},
	{response(`headers: {"X-A\n": b}`), "fallback.response.headers", "a header's name must be"},
	{response("headers: {Content-Length: '5'}"), "fallback.response.headers", "remove that header"},
	{response("headers: {transfer-encoding: chunked}"), "fallback.response.headers", "remove that header"},
	{response("headers: {CONNECTION: close}"), "fallback.response.headers", "remove that header"},
	{response("headers: {Fusebox-Sent: 'false'}"), "fallback.response.headers", "remove that header"},
	{response("headers: {" + list(17, "X-%d: v") + "}"), "fallback.response.headers", "at most 16"},

	{"routes: [{name: r}]", "routes[0].match", "Required"},
	{"routes: [{name: r, match: {methods: []}}]", "routes[0].match", "set pathPrefix, methods or both"},
	{"routes: [{name: My Route, match: {pathPrefix: /}}]", "routes[0].name", "lower-case"},
	{"routes: [{name: r, match: {pathPrefix: reports}}]", "routes[0].match.pathPrefix", "start with /"},
	{"routes: [{name: r, match: {pathPrefix: /reports/*}}]", "routes[0].match.pathPrefix", "wildcard"},
	{"routes: [{name: r, match: {pathPrefix: '/a?b=c'}}]", "routes[0].match.pathPrefix", "no query"},
	{"routes: [{name: r, match: {pathPrefix: /café}}]", "routes[0].match.pathPrefix", "percent-encode"},
	{"routes: [" + list(2, "{name: r, match: {pathPrefix: /%d}}") + "]", "routes[1]", "Duplicate"},
	{"routes: [" + list(33, "{name: r%d, match: {pathPrefix: /}}") + "]", "routes", "at most 32"},

	{"protocol: TCP, " + route(""), "routes", "remove routes"},
	{"protocol: TCP, failures: {httpStatuses: [500]}", "failures", "remove failures"},
	{"protocol: TCP, " + response(""), "fallback", "remove fallback"},
	{"protocol: TCP, timeouts: {response: 1s}", "timeouts.response", "use timeouts.connect"},
	{"protocol: TCP, thresholds: {slowCalls: {longerThan: 1s}}", "thresholds.slowCalls", "remove slowCalls"},
	{"protocol: TCP, backoff: {honorRetryAfter: true}", "backoff.honorRetryAfter", "remove honorRetryAfter"},
	{"protocol: TCP, retry: {methods: [POST]}", "retry", "remove retry.methods"},
	{"protocol: GRPC, " + response(""), "protocol", "use fallback.grpcResponse"},
	{"protocol: GRPC, " + route("fallback: {cache: {}}"), "protocol", "use fallback.grpcResponse"},

	{"tls: {originate: true}, mode: DryRun", "mode", "unencrypted"},
	{"tls: {originate: true}, override: {state: Bypass}", "override.state", "use Closed"},
	{"tls: {port: 443}", "tls.originate", "Required"},
	{"tls: {originate: true, caConfigMapRef: {name: other/ca}}", "tls.caConfigMapRef.name", "without a namespace"},
	{"tls: {originate: true, caConfigMapRef: {name: ca, key: /etc/ca.crt}}", "tls.caConfigMapRef.key", "such as ca.crt"},
	{"fleet: {quorumPercent: 0}", "fleet.quorumPercent", "greater than or equal to 1"},
	{"fleet: {quorumPercent: 101}", "fleet.quorumPercent", "less than or equal to 100"},
	{"fleet: true", "fleet", "must be of type object"},
	{"override: {reason: x}", "override.state", "Required"},
	{"override: {state: open}", "override.state", `"Open"`},
	{`override: {state: Open, reason: "a\nb"}`, "override.reason", "one line"},
	{"override: {state: Open, until: '2030-01-01t00:00:00z'}", "override.until", "such as 2030-01-31T18:00:00Z"},
	{"override: {state: Open, until: '2030-01-01T00:00:00'}", "override.until", "with a zone"},
	{"override: {state: Open, until: '2030-02-30T00:00:00Z'}", "override.until", "such as 2030-01-31T18:00:00Z"},
	{"override: {state: Open, until: '1970-01-01T00:00:00Z'}", "override.until", "such as 2030-01-31T18:00:00Z"},
	{"override: {state: Open, until: 30m}", "override.until", "date and time"},
}

func TestRefusalsNameTheFieldAndTheMend(t *testing.T) {
	var messages []string
	for _, c := range refusals {
		_, err := submit(t, c.spec)
		if err == nil {
			t.Errorf("%.100s: accepted", c.spec)
			continue
		}
		messages = append(messages, err.Error())
		if !strings.Contains(err.Error(), "spec."+c.field) || !strings.Contains(err.Error(), c.mend) {
			t.Errorf("%.100s: want spec.%s and %q in: %.600v", c.spec, c.field, c.mend, err)
		}
	}
	walkSpec(t, func(path string, schema *apiextensionsv1.JSONSchemaProps) {
		for _, rule := range schema.XValidations {
			if !slices.ContainsFunc(messages, func(m string) bool { return strings.Contains(m, rule.Message) }) {
				t.Errorf("no case breaks the rule of %s that says %q", path, rule.Message)
			}
		}
	})
}

func TestOneMistakeGetsOneMessage(t *testing.T) {
	for _, spec := range []string{"window: {duration: 1d}", "backoff: {initial: 1d, max: 5m}", "backoff: {initial: 1s, max: -5s}"} {
		if _, err := submit(t, spec); err == nil || strings.Count(err.Error(), "spec.") != 1 {
			t.Errorf("%s: got %v", spec, err)
		}
	}
}

func TestEdgesAreAccepted(t *testing.T) {
	for _, spec := range []string{
		"",
		"targetRef: {name: 3scale, port: 65535}",
		"targetRef: {name: p, port: 8080-tcp}",
		"callers: {}",
		"callers: {matchExpressions: [{key: a, operator: DoesNotExist, values: []}]}",
		"window: {calls: 5}, thresholds: {minimumCalls: 20}",
		"window: {duration: 1h}",
		"backoff: {initial: 60s, max: 1m}",
		"backoff: {initial: 168h}",
		"backoff: {max: 1ms}",
		"recovery: {probes: 1, successes: 1}",
		"timeouts: {connect: 0s, response: 120000ms}",
		"failures: {httpStatuses: [100, 599, '429', 599-500]}",
		"retry: {}",
		"bulkhead: {disabled: true}, fallback: {disabled: true}",
		"bulkhead: {maxConcurrent: 1}, " + route("bulkhead: {maxQueued: 5}"),
		"thresholds: {slowCalls: {longerThan: 1s}}, " + route("thresholds: {slowCalls: {ratePercent: 50}}"),
		"fallback: {cache: {}}, " + route("fallback: {when: RejectedOrFailed}"),
		"fallback: {service: {name: backup, port: http}}",
		"fallback: {service: {name: backup, port: 8080-tcp}}",
		"fallback: {response: {status: 204}}",
		response("headers: {Retry-After: '5', Content-Language: de, Tea: grün}"),
		"protocol: TCP, retry: {maxAttempts: 2}, tls: {originate: true}, bulkhead: {maxConcurrent: 5}, timeouts: {connect: 1s}",
		"timeouts: {response: 60s}, retry: {deadline: 1s}",
		"override: {state: Open, until: 2030-01-01T00:00:00.123456789-08:00}",
	} {
		if _, err := submit(t, spec); err != nil {
			t.Errorf("%s: %v", spec, err)
		}
	}
}

func TestThirtyTwoFullRoutesFitTheRuleBudget(t *testing.T) {
	long := strings.Repeat("a", 60)
	statuses := "[" + list(32, "500-5%02d") + "]"
	full := `match: {pathPrefix: /` + strings.Repeat("p", 255) + `}, window: {duration: 1m1s},
		thresholds: {slowCalls: {longerThan: 1s}}, backoff: {initial: 1s, max: 2s, resetAfter: 1s},
		recovery: {probes: 2, successes: 1, ramp: 1s}, timeouts: {connect: 1s, response: 1s},
		failures: {httpStatuses: ` + statuses + `, ignoredHTTPStatuses: ` + statuses + `, abandonedAfter: 1s},
		retry: {backoff: 1s, deadline: 1s, requireHeader: ` + long + `}, bulkhead: {maxConcurrent: 1, maxWait: 1s},
		fallback: {cache: {maxAge: 1s, keyHeaders: [` + list(16, long+"%d") + `]}, service: {name: b, port: http},
			grpcResponse: {code: OK, message: ` + strings.Repeat("m", 1024) + `},
			response: {status: 200, body: ` + strings.Repeat("b", 16384) + `,
				headers: {` + list(16, long+"%d: "+strings.Repeat("v", 1024)) + `}}}`
	policy, err := submit(t, "routes: ["+list(32, "{name: r%d, "+full+"}")+"]")
	if err != nil {
		t.Fatalf("%.600v", err)
	}
	if got := len(policy.Spec.Routes); got != 32 {
		t.Errorf("got %d routes", got)
	}
}

// A value without bounds may overflow its Go type, or a sidecar's memory. A stored default breaks inheritance.
func TestEveryFieldIsBoundedAndHasNoStoredDefault(t *testing.T) {
	walkSpec(t, func(path string, s *apiextensionsv1.JSONSchemaProps) {
		bounded := true
		switch {
		case s.XIntOrString:
			bounded = s.MaxLength != nil && len(s.XValidations) > 0
		case s.Type == "integer" || s.Type == "number":
			bounded = s.Minimum != nil && s.Maximum != nil
		case s.Type == "string":
			bounded = s.MaxLength != nil || len(s.Enum) > 0
		case s.Type == "array":
			bounded = s.MaxItems != nil
		case s.AdditionalProperties != nil:
			bounded = s.MaxProperties != nil
		}
		if !bounded || s.Default != nil {
			t.Errorf("%s: bounded is %v, default is %v", path, bounded, s.Default)
		}
	})
}
