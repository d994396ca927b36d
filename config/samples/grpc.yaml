# A gRPC Service. Each RPC is one call, and the caller's deadline is its timeout.
apiVersion: fusebox.dev/v1alpha1
kind: CircuitBreakerPolicy
metadata:
  name: inventory
spec:
  targetRef:
    name: inventory
    port: 9090
  protocol: GRPC
  failures:
    grpcCodes: [UNAVAILABLE, DEADLINE_EXCEEDED, INTERNAL, RESOURCE_EXHAUSTED]
    ignoredGRPCCodes: [CANCELLED]
  routes:
  - name: get-stock
    match:
      pathPrefix: /shop.Inventory/GetStock
    retry:
      methods: [POST]           # every RPC is a POST; this one is safe to send twice
    fallback:
      grpcResponse:
        code: OK                # one empty message
