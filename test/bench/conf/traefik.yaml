http:
  routers:
    payments: {rule: "PathPrefix(`/`)", service: payments, middlewares: [breaker]}
  middlewares:
    breaker:
      circuitBreaker: {expression: "ResponseCodeRatio(500, 600, 0, 600) >= 0.5", fallbackDuration: 1h}
  services:
    payments:
      loadBalancer: {servers: [{url: "http://{{.Backend}}"}], serversTransport: pooled}
  serversTransports:
    pooled:
      maxIdleConnsPerHost: 256
      forwardingTimeouts: {dialTimeout: 2s, responseHeaderTimeout: 10s}
