//go:build linux

package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// protocol tells HAProxy what to expect. The sidecar finds out for itself.
type protocol string

const (
	protocolHTTP1 protocol = ""
	protocolHTTP2 protocol = "h2"
	protocolTCP   protocol = "tcp"
	// protocolOriginate is HTTP/1 to which the proxy adds TLS.
	protocolOriginate protocol = "originate"
)

// row is one piece of work, and the proxies that do it.
type row struct {
	name, title string
	// proxies starts with the one that is judged.
	proxies []string
	targets []target
	// measure defaults to measureCPU.
	measure func(context.Context, *lab, *row, []*proxy) ([]line, error)

	load      load
	backend   backend
	protocol  protocol
	proxyMode bool
	// policy is YAML for the spec's fields that differ from the defaults.
	policy string
}

var small = http1{connections: 64, requests: []string{get("/small")}, want: smallBody}

func allRows() []row {
	return slices.Concat(targetRows(), untunedRows())
}

// besideHAProxy is a row whose target is to cost no more than HAProxy.
func besideHAProxy(name, title string, b backend, p protocol, l load) row {
	return row{name: name, title: title, backend: b, protocol: p, load: l, proxies: []string{fusebox, haproxy}, targets: []target{atMost(1, haproxy)}}
}

// bulk also runs HAProxy as one would tune it for large bodies, and takes the better of the two.
func (r row) bulk() row {
	r.proxies, r.targets = append(r.proxies, haproxyBulk), []target{atMost(1, haproxy, haproxyBulk)}
	return r
}

func targetRows() []row {
	large := http1{connections: 16, requests: []string{get("/large")}, want: string(largeBody)}
	routed := small.sending(get("/api/" + lastRoute + "/4711"))
	churn := besideHAProxy("churn", "A new connection for each request", nginxHTTP1, protocolHTTP1, small.sending(get("/small", "Connection: close")))
	churn.proxies = append(churn.proxies, haproxyPooled)
	return []row{
		{
			name: "h1", title: "HTTP/1, small", backend: nginxHTTP1, load: small, measure: measureCPUAndAllocations,
			proxies: []string{fusebox, haproxy, nginx, traefik, traefikFast},
			targets: []target{atMost(0.87, haproxy, nginx), atMost(0.25, traefik, traefikFast)},
		},
		{
			name: "latency", title: "HTTP/1, one connection", backend: nginxHTTP1, load: http1{connections: 1, requests: small.requests, want: smallBody},
			proxies: []string{fusebox, haproxy}, targets: []target{atMost(1, haproxy)}, measure: measureLatency,
		},
		{
			name: "open", title: "A rejection while Open", backend: nginxHTTP1, load: http1{connections: 64, requests: small.requests, rejected: true},
			policy: "backoff: {initial: 1h}", proxies: []string{fusebox, traefik}, targets: []target{atMost(0.25, traefik)},
		},
		besideHAProxy("h2-1", "HTTP/2, 1 stream a connection", nginxHTTP2, protocolHTTP2, h2load{connections: 64, streams: 1}),
		besideHAProxy("h2-16", "HTTP/2, 16 streams a connection", nginxHTTP2, protocolHTTP2, h2load{connections: 16, streams: 16}),
		besideHAProxy("grpc-1", "gRPC, 1 stream a connection", cannedGRPC, protocolHTTP2, h2load{connections: 64, streams: 1, grpc: true}),
		besideHAProxy("grpc-16", "gRPC, 16 streams a connection", cannedGRPC, protocolHTTP2, h2load{connections: 16, streams: 16, grpc: true}),
		besideHAProxy("download", "1 MiB answers", nginxHTTP1, protocolHTTP1, large).bulk(),
		besideHAProxy("upload", "1 MiB requests", cannedHTTP1, protocolHTTP1, http1{connections: 16, requests: []string{post(1 << 20)}, want: smallBody}).bulk(),
		besideHAProxy("headers", "8 KiB of headers", nginxHTTP1, protocolHTTP1, small.sending(get("/small", manyHeaders()...))),
		besideHAProxy("chunked", "Answers of 16 chunks", cannedHTTP1, protocolHTTP1, http1{connections: 64, requests: small.requests, want: strings.Repeat(chunk, chunkCount)}),
		churn,
		tunnel(besideHAProxy("tcp", "TCP tunnel, small exchanges", nginxHTTP1, protocolTCP, small)),
		tunnel(besideHAProxy("tcp-large", "TCP tunnel, 1 MiB answers", nginxHTTP1, protocolTCP, large).bulk()),
		{
			name: "routes", title: "32 routes with retry and bulkhead", backend: nginxHTTP1, load: routed,
			proxies: []string{fuseboxRoutes, fusebox}, targets: []target{atMost(1.1, fusebox)},
		},
		{
			name: "policies", title: "1,000 policies loaded", backend: nginxHTTP1, load: small,
			proxies: []string{fuseboxPolicies, fusebox}, targets: []target{atMost(1.1, fusebox)},
		},
		{name: breakerRow, title: "Breaker admit and record", targets: []target{atMost(0.5, failsafe, gobreaker)}, measure: measureBreaker},
		{
			name: "memory", title: "Footprint", backend: nginxHTTP1, load: small, measure: measureFootprint,
			proxies: []string{fusebox, fuseboxPolicies, haproxy, traefik, traefikFast}, targets: []target{atMost(0.2, traefik, traefikFast)},
		},
	}
}

// untunedRows show whether the figures hold on traffic that is less tidy.
func untunedRows() []row {
	absoluteForm := fmt.Sprintf("GET http://%s:%d/small HTTP/1.1\r\nHost: %[1]s:%[2]d\r\n\r\n", serviceName, int(nginxHTTP1))
	proxyMode := besideHAProxy("proxy-env", "HTTP/1 in proxy-env mode", nginxHTTP1, protocolHTTP1, small.sending(absoluteForm))
	proxyMode.proxyMode = true
	// Few connections, so that handshakes are a small part of a turn.
	overTLS := http1{connections: 16, requests: small.requests, want: smallBody, tls: true}
	originate := besideHAProxy("originate", "TLS added by the proxy", nginxTLS, protocolOriginate, http1{connections: 16, requests: small.requests, want: smallBody})
	originate.policy = "tls: {originate: true, caConfigMapRef: {name: " + caConfigMap + "}}"
	cache := besideHAProxy("cache", "A browser's headers, each answer kept for fallback", nginxHTTP1, protocolHTTP1, small.sending(browserRequests()...))
	cache.policy = "fallback: {cache: {maxAge: 5m}}"
	return []row{
		proxyMode,
		besideHAProxy("rate-20", "HTTP/1 at 20 requests a second", nginxHTTP1, protocolHTTP1, perSecond(20)),
		besideHAProxy("rate-100", "HTTP/1 at 100 requests a second", nginxHTTP1, protocolHTTP1, perSecond(100)),
		besideHAProxy("rate-1000", "HTTP/1 at 1,000 requests a second", nginxHTTP1, protocolHTTP1, perSecond(1000)),
		besideHAProxy("browser", "A browser's headers", nginxHTTP1, protocolHTTP1, small.sending(browserRequests()...)),
		besideHAProxy("post", "POST bodies of 100 B to 100 KB", cannedHTTP1, protocolHTTP1, small.sending(post(100), post(700), post(300), post(2500), post(20_000), post(1200), post(6000), post(100_000))),
		besideHAProxy("grpc-go", "grpc-go at both ends, new trace headers on each call", libraryGRPC, protocolHTTP2, grpcClient{connections: 8, streams: 8}),
		besideHAProxy("tls", "TLS passed through", nginxTLS, protocolTCP, overTLS),
		originate,
		cache,
	}
}

func tunnel(r row) row {
	r.policy = "protocol: TCP"
	return r
}

func (h http1) sending(requests ...string) http1 {
	h.requests = requests
	return h
}

// manyHeaders returns 32 lines of 256 bytes.
func manyHeaders() (headers []string) {
	for i := range 32 {
		headers = append(headers, fmt.Sprintf("X-Context-%02d: %s", i, chunk[:240]))
	}
	return headers
}

func browserRequests() (requests []string) {
	for i, target := range []string{"/", "/cart?item=4711&size=m", "/search?q=red%20shoes&page=2&sort=price", "/account/orders/2291/invoice"} {
		requests = append(requests, get(target,
			"User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36",
			"Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8",
			"Accept-Encoding: gzip, deflate, br, zstd", "Accept-Language: en-GB,en;q=0.9,de;q=0.7", "Connection: keep-alive",
			"Referer: https://shop.example/catalogue", "Upgrade-Insecure-Requests: 1",
			`Sec-Ch-Ua: "Chromium";v="140", "Not=A?Brand";v="24"`, "Sec-Ch-Ua-Mobile: ?0", `Sec-Ch-Ua-Platform: "Linux"`,
			"Sec-Fetch-Dest: document", "Sec-Fetch-Mode: navigate", "Sec-Fetch-Site: same-origin",
			"Cookie: theme=dark; consent=1; session="+chunk[:64*(i+1)], "X-Forwarded-For: 192.0.2.17", "X-Forwarded-Proto: https"))
	}
	return requests
}
