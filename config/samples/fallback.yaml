# A page that can live without fresh recommendations. The three fallbacks are tried in this order.
apiVersion: fusebox.dev/v1alpha1
kind: CircuitBreakerPolicy
metadata:
  name: recommendations
spec:
  targetRef:
    name: recommendations
  fallback:
    when: RejectedOrFailed      # also before the breaker has opened
    cache:
      maxAge: 10m
    service:
      name: bestsellers         # in this policy's namespace
      port: 80
    response:
      status: 200
      headers:
        Content-Type: application/json
      body: '{"items": []}'
