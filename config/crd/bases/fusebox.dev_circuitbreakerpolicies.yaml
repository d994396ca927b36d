---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: circuitbreakerpolicies.fusebox.dev
spec:
  group: fusebox.dev
  names:
    kind: CircuitBreakerPolicy
    listKind: CircuitBreakerPolicyList
    plural: circuitbreakerpolicies
    shortNames:
    - circuitbreakers
    - circuitbreaker
    - cb
    singular: circuitbreakerpolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.targetRef.name
      name: Service
      type: string
    - jsonPath: .status.mode
      name: Mode
      type: string
    - jsonPath: .status.state
      name: State
      type: string
    - description: Callers with an open breaker, out of all callers
      jsonPath: .status.open
      name: Open
      type: string
    - jsonPath: .status.failureRate
      name: Failures
      type: string
    - jsonPath: .status.since
      name: Since
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.override.state
      name: Override
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          CircuitBreakerPolicy makes calls to one Service fail fast while that Service is failing.
          Every calling pod keeps its own breaker.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: What to protect, and how. Only `targetRef.name` is required.
            properties:
              backoff:
                description: How long a breaker stays Open.
                properties:
                  honorRetryAfter:
                    description: |-
                      Takes the open time from the `Retry-After` header of the answer that trips the breaker, up to `max`.
                      Default: `false`.
                    type: boolean
                  initial:
                    description: 'The open time after the first trip. Default: `30s`.'
                    maxLength: 24
                    type: string
                    x-kubernetes-validations:
                    - message: must be longer than 0s
                      rule: self.matches('[1-9]')
                    - message: must be a duration from 0s to 168h in the units ms,
                        s, m and h, such as 250ms, 30s or 1h30m
                      rule: self.matches('^([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h))+$')
                        && duration(self) <= duration('168h')
                  jitterPercent:
                    description: 'Shortens each open time by a random share up to
                      this, so that callers do not all probe at once. Default: `10`.'
                    format: int32
                    maximum: 100
                    minimum: 0
                    type: integer
                  max:
                    description: 'The longest open time. Default: `5m`, or `initial`
                      if that is longer.'
                    maxLength: 24
                    type: string
                    x-kubernetes-validations:
                    - message: must be longer than 0s
                      rule: self.matches('[1-9]')
                    - message: must be a duration from 0s to 168h in the units ms,
                        s, m and h, such as 250ms, 30s or 1h30m
                      rule: self.matches('^([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h))+$')
                        && duration(self) <= duration('168h')
                  multiplier:
                    description: 'Each further trip multiplies the open time by this.
                      `1` keeps it constant. Default: `2`.'
                    maximum: 100
                    minimum: 1
                    type: number
                  resetAfter:
                    description: 'Once the breaker has been Closed for this long,
                      the next trip starts from `initial` again. Default: `60s`.'
                    maxLength: 24
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 0s to 168h in the units ms,
                        s, m and h, such as 250ms, 30s or 1h30m
                      rule: self.matches('^([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h))+$')
                        && duration(self) <= duration('168h')
                type: object
                x-kubernetes-validations:
                - fieldPath: .initial
                  message: 'must not be longer than max: lower initial or raise max'
                  rule: '!has(self.initial) || !has(self.max) || ![self.initial, self.max].all(d,
                    d.matches(''^([0-9.]+(ms|s|m|h))+$'')) || duration(self.initial)
                    <= duration(self.max)'
              bulkhead:
                description: 'Limits the calls that each calling pod has in flight.
                  Default: off.'
                properties:
                  disabled:
                    description: 'Turns the bulkhead off, as for a route that would
                      inherit it. Default: `false`.'
                    type: boolean
                  maxConcurrent:
                    description: The calls that may be in flight at once. Required,
                      unless a route inherits it.
                    format: int32
                    maximum: 100000
                    minimum: 1
                    type: integer
                  maxQueued:
                    description: 'The calls that may wait for a place. Any more are
                      rejected. Default: `0`.'
                    format: int32
                    maximum: 100000
                    minimum: 0
                    type: integer
                  maxWait:
                    description: 'How long a queued call waits before it is rejected.
                      With `0s` no call waits. Default: `1s`.'
                    maxLength: 24
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 0s to 168h in the units ms,
                        s, m and h, such as 250ms, 30s or 1h30m
                      rule: self.matches('^([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h))+$')
                        && duration(self) <= duration('168h')
                type: object
              callers:
                description: 'Limits the policy to calling pods with these labels.
                  Default: every pod with a sidecar.'
                properties:
                  matchExpressions:
                    description: Conditions on labels that a pod must all meet.
                    items:
                      description: LabelRequirement is one condition on a pod's labels.
                      properties:
                        key:
                          description: The label's key.
                          maxLength: 317
                          type: string
                          x-kubernetes-validations:
                          - message: must be a label's key, such as app or app.kubernetes.io/name
                            rule: self.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$')
                              && !self.matches('^[^/]{254}')
                        operator:
                          description: How the label relates to `values`.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values for `In` and `NotIn`.
                          items:
                            description: LabelValue is the value of a label.
                            maxLength: 63
                            type: string
                            x-kubernetes-validations:
                            - message: 'must be a label''s value: letters and digits,
                                with hyphens, dots or underscores between them'
                              rule: self.matches('^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$')
                          maxItems: 64
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .values
                        message: list values for In and NotIn, and none for Exists
                          and DoesNotExist
                        rule: (self.operator in ['In', 'NotIn']) == (has(self.values)
                          && size(self.values) > 0)
                    maxItems: 16
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      description: LabelValue is the value of a label.
                      maxLength: 63
                      type: string
                      x-kubernetes-validations:
                      - message: 'must be a label''s value: letters and digits, with
                          hyphens, dots or underscores between them'
                        rule: self.matches('^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$')
                    description: Labels that a pod must all have.
                    maxProperties: 16
                    type: object
                    x-kubernetes-validations:
                    - message: each key must be a label's key, such as app or app.kubernetes.io/name
                      rule: self.all(key, key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$')
                        && !key.matches('^[^/]{254}'))
                type: object
              ejection:
                description: |-
                  Takes a failing endpoint out of use, so that one bad pod does not open the breaker for the whole Service.
                  It stays out for as long as `backoff` prescribes.
                properties:
                  consecutiveFailures:
                    description: 'The failures in a row that eject an endpoint. Default:
                      `5`.'
                    format: int32
                    maximum: 1000
                    minimum: 1
                    type: integer
                  maxPercent:
                    description: |-
                      The share of endpoints that may be out at once, rounded down. One endpoint always stays.
                      `0` turns ejection off. Default: `50`.
                    format: int32
                    maximum: 100
                    minimum: 0
                    type: integer
                type: object
              failures:
                description: Which answers are failures. A failed connect, a timeout
                  and a broken answer always are.
                properties:
                  abandonedAfter:
                    description: |-
                      A call that has a timeout is a failure if its caller gives up after waiting at least this long.
                      `0s` means never. Default: `250ms`.
                    maxLength: 24
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 0s to 168h in the units ms,
                        s, m and h, such as 250ms, 30s or 1h30m
                      rule: self.matches('^([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h))+$')
                        && duration(self) <= duration('168h')
                  grpcCodes:
                    description: |-
                      The gRPC codes that are failures. Any other is a success.
                      Default: `[UNKNOWN, DEADLINE_EXCEEDED, INTERNAL, UNAVAILABLE, DATA_LOSS]`.
                    items:
                      description: GRPCCode is the name of a gRPC status code.
                      enum:
                      - OK
                      - CANCELLED
                      - UNKNOWN
                      - INVALID_ARGUMENT
                      - DEADLINE_EXCEEDED
                      - NOT_FOUND
                      - ALREADY_EXISTS
                      - PERMISSION_DENIED
                      - RESOURCE_EXHAUSTED
                      - FAILED_PRECONDITION
                      - ABORTED
                      - OUT_OF_RANGE
                      - UNIMPLEMENTED
                      - INTERNAL
                      - UNAVAILABLE
                      - DATA_LOSS
                      - UNAUTHENTICATED
                      type: string
                    maxItems: 17
                    type: array
                    x-kubernetes-list-type: atomic
                  httpStatuses:
                    description: 'The HTTP statuses that are failures, as numbers
                      or ranges. Any other is a success. Default: `["500-599"]`.'
                    items:
                      anyOf:
                      - type: integer
                      - type: string
                      maxLength: 16
                      pattern: ^[1-5][0-9][0-9](-[1-5][0-9][0-9])?$
                      x-kubernetes-int-or-string: true
                      x-kubernetes-validations:
                      - message: must be a status from 100 to 599, such as 429, or
                          a range, such as 500-599
                        rule: 'type(self) in [int] ? self >= 100 && self <= 599 :
                          size(self) in [3, 7] && self >= ''100'' && self < ''6''
                          && !self.endsWith(''x'') && !self.endsWith(''X'')'
                    maxItems: 32
                    type: array
                    x-kubernetes-list-type: atomic
                  ignoredGRPCCodes:
                    description: 'The gRPC codes that are neither failures nor successes.
                      They win over `grpcCodes`. Default: `[]`.'
                    items:
                      description: GRPCCode is the name of a gRPC status code.
                      enum:
                      - OK
                      - CANCELLED
                      - UNKNOWN
                      - INVALID_ARGUMENT
                      - DEADLINE_EXCEEDED
                      - NOT_FOUND
                      - ALREADY_EXISTS
                      - PERMISSION_DENIED
                      - RESOURCE_EXHAUSTED
                      - FAILED_PRECONDITION
                      - ABORTED
                      - OUT_OF_RANGE
                      - UNIMPLEMENTED
                      - INTERNAL
                      - UNAVAILABLE
                      - DATA_LOSS
                      - UNAUTHENTICATED
                      type: string
                    maxItems: 17
                    type: array
                    x-kubernetes-list-type: atomic
                  ignoredHTTPStatuses:
                    description: 'The HTTP statuses that are neither failures nor
                      successes. They win over `httpStatuses`. Default: `[]`.'
                    items:
                      anyOf:
                      - type: integer
                      - type: string
                      maxLength: 16
                      pattern: ^[1-5][0-9][0-9](-[1-5][0-9][0-9])?$
                      x-kubernetes-int-or-string: true
                      x-kubernetes-validations:
                      - message: must be a status from 100 to 599, such as 429, or
                          a range, such as 500-599
                        rule: 'type(self) in [int] ? self >= 100 && self <= 599 :
                          size(self) in [3, 7] && self >= ''100'' && self < ''6''
                          && !self.endsWith(''x'') && !self.endsWith(''X'')'
                    maxItems: 32
                    type: array
                    x-kubernetes-list-type: atomic
                type: object
              fallback:
                description: |-
                  Answers in place of an error: from `cache`, else from `service`, else with `response` or `grpcResponse`.
                  Default: off.
                properties:
                  cache:
                    description: Answers a `GET` with the last good answer to the
                      same request.
                    properties:
                      keyHeaders:
                        description: |-
                          The request headers that tell one user's answer from another's, beside `Authorization`, `Cookie` and those
                          in the answer's `Vary`. Default: all headers but tracing headers and request ids.
                        items:
                          description: HeaderName is the name of an HTTP header, in
                            any letter case.
                          maxLength: 64
                          type: string
                          x-kubernetes-validations:
                          - message: must be a header's name alone, such as Idempotency-Key
                            rule: self.matches('^[-A-Za-z0-9_.]+$')
                        maxItems: 16
                        type: array
                        x-kubernetes-list-type: atomic
                      maxAge:
                        description: 'The oldest answer that may be served. Default:
                          `5m`.'
                        maxLength: 24
                        type: string
                        x-kubernetes-validations:
                        - message: must be longer than 0s
                          rule: self.matches('[1-9]')
                        - message: must be a duration from 0s to 168h in the units
                            ms, s, m and h, such as 250ms, 30s or 1h30m
                          rule: self.matches('^([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h))+$')
                            && duration(self) <= duration('168h')
                    type: object
                  disabled:
                    description: 'Turns the fallback off, as for a route that would
                      inherit it. Default: `false`.'
                    type: boolean
                  grpcResponse:
                    description: A fixed answer for gRPC calls, whatever `methods`
                      says. A route's `grpcResponse` replaces the inherited one whole.
                    properties:
                      code:
                        description: The gRPC code. `OK` answers with one empty message,
                          in which every field has its default.
                        enum:
                        - OK
                        - CANCELLED
                        - UNKNOWN
                        - INVALID_ARGUMENT
                        - DEADLINE_EXCEEDED
                        - NOT_FOUND
                        - ALREADY_EXISTS
                        - PERMISSION_DENIED
                        - RESOURCE_EXHAUSTED
                        - FAILED_PRECONDITION
                        - ABORTED
                        - OUT_OF_RANGE
                        - UNIMPLEMENTED
                        - INTERNAL
                        - UNAVAILABLE
                        - DATA_LOSS
                        - UNAUTHENTICATED
                        type: string
                      message:
                        description: 'The status message. Default: empty.'
                        maxLength: 1024
                        type: string
                    required:
                    - code
                    type: object
                  methods:
                    description: |-
                      Methods that get a fallback, beside `GET` and `HEAD`. Listing one here does not allow sending it twice;
                      `retry.methods` does. Default: `[]`.
                    items:
                      description: Method is an HTTP method.
                      enum:
                      - GET
                      - HEAD
                      - POST
                      - PUT
                      - PATCH
                      - DELETE
                      - OPTIONS
                      - TRACE
                      - QUERY
                      type: string
                    maxItems: 9
                    type: array
                    x-kubernetes-list-type: atomic
                  response:
                    description: A fixed answer for HTTP calls. A route's `response`
                      replaces the inherited one whole.
                    properties:
                      body:
                        description: 'The body, as text. Default: empty.'
                        maxLength: 16384
                        type: string
                      headers:
                        additionalProperties:
                          description: HeaderValue is the value of an HTTP header.
                          maxLength: 1024
                          type: string
                          x-kubernetes-validations:
                          - message: must be one line, with no control character and
                              no space at either end
                            rule: '!self.matches(''[[:cntrl:]]|^ | $'')'
                        description: The headers. The sidecar sets `Content-Length`,
                          the connection headers and `Fusebox-*` itself.
                        maxProperties: 16
                        type: object
                        x-kubernetes-validations:
                        - message: a header's name must be at most 64 letters, digits,
                            hyphens, dots and underscores, such as Content-Type
                          rule: self.all(name, name.matches('^[-A-Za-z0-9_.]{1,64}$'))
                        - message: 'the sidecar owns Content-Length, Transfer-Encoding,
                            Connection, Proxy-Connection, Keep-Alive, Upgrade, TE,
                            Trailer and Fusebox-*: remove that header'
                          rule: self.all(name, !name.matches('^(?i)(content-length|transfer-encoding|connection|proxy-connection|keep-alive|upgrade|te|trailer|fusebox-.*)$'))
                      status:
                        description: The HTTP status.
                        format: int32
                        maximum: 599
                        minimum: 200
                        type: integer
                    required:
                    - status
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .body
                      message: 'an answer with status 204, 205 or 304 has no body:
                        remove body, or use status 200'
                      rule: '!(self.status in [204, 205, 304]) || !has(self.body)
                        || size(self.body) == 0'
                  service:
                    description: Sends the call to another Service. For gRPC, add
                      `POST` to `methods`.
                    properties:
                      name:
                        description: The name of a Service with a cluster IP in the
                          policy's namespace.
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - message: must be the bare lower-case name of a Service in
                            the policy's namespace
                          rule: self.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')
                      port:
                        anyOf:
                        - type: integer
                        - type: string
                        description: One of its ports, by name or number.
                        maxLength: 63
                        pattern: ^[-a-z0-9]*[a-z][-a-z0-9]*$
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be a number from 1 to 65535 without quotes,
                            or a port's name in lower case
                          rule: 'type(self) in [int] ? self >= 1 && self <= 65535
                            : size(self) > 5 || self >= ''a'''
                    required:
                    - name
                    - port
                    type: object
                  when:
                    description: |-
                      `Rejected` covers calls that the breaker or the bulkhead turned away. `RejectedOrFailed` also covers calls
                      that were tried and failed. Default: `Rejected`.
                    enum:
                    - Rejected
                    - RejectedOrFailed
                    type: string
                type: object
              fleet:
                description: |-
                  Pools the evidence of all callers in a namespace, so that they open together, new pods too, and share one
                  budget of `recovery.probes`. Each route has a pool of its own. Every caller keeps its own breaker as well.
                properties:
                  quorumPercent:
                    description: |-
                      The share of the callers in the pooled window that must have seen the trouble themselves. At least two must.
                      Default: `50`.
                    format: int32
                    maximum: 100
                    minimum: 1
                    type: integer
                type: object
              mode:
                description: |-
                  `DryRun` changes no traffic, and reports what `Enforce` would do. Changing the mode resets the breakers.
                  Default: `Enforce`.
                enum:
                - Enforce
                - DryRun
                type: string
              override:
                description: Takes manual control of all the policy's breakers.
                properties:
                  reason:
                    description: A note for whoever looks next.
                    maxLength: 256
                    type: string
                    x-kubernetes-validations:
                    - message: must be one line without control characters
                      rule: '!self.matches(''[[:cntrl:]]'')'
                  state:
                    description: '`Open` rejects every call. `Closed` counts calls
                      but never trips. `Bypass` turns the whole policy off.'
                    enum:
                    - Open
                    - Closed
                    - Bypass
                    type: string
                  until:
                    description: |-
                      When the override ends, by each sidecar's own clock. After `Open` the breakers probe; after the others they
                      start with an empty window. Default: when it is removed.
                    maxLength: 35
                    type: string
                    x-kubernetes-validations:
                    - message: must be a date and time with a zone, such as 2030-01-31T18:00:00Z
                        or 2030-01-31T19:00:00+01:00
                      rule: self.matches('^2[0-9]{3}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]+)?(Z|[-+][01][0-9]:[0-5][0-9])$')
                        && timestamp(self) > timestamp('1999-01-01T00:00:00Z')
                required:
                - state
                type: object
              protocol:
                description: |-
                  What the port speaks. `Auto` goes by the port's `appProtocol`, and failing that by a connection's first bytes.
                  With `TCP`, a call is one connection. Default: `Auto`.
                enum:
                - Auto
                - HTTP
                - GRPC
                - TCP
                type: string
              recovery:
                description: How a breaker finds out that the Service is back.
                properties:
                  probes:
                    description: 'The calls that a HalfOpen breaker lets through.
                      Default: `3`.'
                    format: int32
                    maximum: 1000
                    minimum: 1
                    type: integer
                  ramp:
                    description: 'After closing, the share of calls let through rises
                      to all of them over this time. Default: `0s`.'
                    maxLength: 24
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 0s to 168h in the units ms,
                        s, m and h, such as 250ms, 30s or 1h30m
                      rule: self.matches('^([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h))+$')
                        && duration(self) <= duration('168h')
                  successes:
                    description: |-
                      The probes that must succeed for the breaker to close. It is capped at `probes`.
                      Default: a majority of `probes`.
                    format: int32
                    maximum: 1000
                    minimum: 1
                    type: integer
                type: object
                x-kubernetes-validations:
                - fieldPath: .successes
                  message: 'must not be more than probes: lower successes or raise
                    probes'
                  rule: '!has(self.successes) || !has(self.probes) || self.successes
                    <= self.probes'
              retry:
                description: 'Tries a failed call again, but never against an open
                  breaker. Default: off.'
                properties:
                  backoff:
                    description: 'The pause before the first retry. It doubles for
                      each further one, with jitter. Default: `25ms`.'
                    maxLength: 24
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 0s to 168h in the units ms,
                        s, m and h, such as 250ms, 30s or 1h30m
                      rule: self.matches('^([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h))+$')
                        && duration(self) <= duration('168h')
                  budgetPercent:
                    description: 'Limits retries to this share of the last 10 seconds''
                      calls, plus 10 a second. Default: `20`.'
                    format: int32
                    maximum: 100
                    minimum: 0
                    type: integer
                  count:
                    description: 'What the breaker records: every `Attempt`, or only
                      the last attempt of each `Call`. Default: `Attempt`.'
                    enum:
                    - Attempt
                    - Call
                    type: string
                  deadline:
                    description: 'The time for all the attempts of a call together.
                      Default: `0s`, which is no limit.'
                    maxLength: 24
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 0s to 168h in the units ms,
                        s, m and h, such as 250ms, 30s or 1h30m
                      rule: self.matches('^([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h))+$')
                        && duration(self) <= duration('168h')
                  disabled:
                    description: 'Turns retries off, as for a route that would inherit
                      them. Default: `false`.'
                    type: boolean
                  maxAttempts:
                    description: 'The attempts for one call, the first included. Default:
                      `2`.'
                    format: int32
                    maximum: 10
                    minimum: 1
                    type: integer
                  methods:
                    description: 'Methods that are safe to send twice, beside the
                      idempotent ones. A gRPC call is a `POST`. Default: `[]`.'
                    items:
                      description: Method is an HTTP method.
                      enum:
                      - GET
                      - HEAD
                      - POST
                      - PUT
                      - PATCH
                      - DELETE
                      - OPTIONS
                      - TRACE
                      - QUERY
                      type: string
                    maxItems: 9
                    type: array
                    x-kubernetes-list-type: atomic
                  requireHeader:
                    description: |-
                      Sends a request with one of `methods` twice only if it has this header, such as `Idempotency-Key`.
                      Default: no header is needed.
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - message: must be a header's name alone, such as Idempotency-Key
                      rule: self.matches('^[-A-Za-z0-9_.]+$')
                type: object
              routes:
                description: |-
                  Groups of calls with a breaker of their own. The first match wins, and other calls use the settings in `spec`.
                  A route inherits from `spec` each field that it does not set.
                items:
                  description: Route is a group of calls with its own breaker.
                  properties:
                    backoff:
                      description: How long a breaker stays Open.
                      properties:
                        honorRetryAfter:
                          description: |-
                            Takes the open time from the `Retry-After` header of the answer that trips the breaker, up to `max`.
                            Default: `false`.
                          type: boolean
                        initial:
                          description: 'The open time after the first trip. Default:
                            `30s`.'
                          maxLength: 24
                          type: string
                          x-kubernetes-validations:
                          - message: must be longer than 0s
                            rule: self.matches('[1-9]')
                          - message: must be a duration from 0s to 168h in the units
                              ms, s, m and h, such as 250ms, 30s or 1h30m
                            rule: self.matches('^([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h))+$')
                              && duration(self) <= duration('168h')
                        jitterPercent:
                          description: 'Shortens each open time by a random share
                            up to this, so that callers do not all probe at once.
                            Default: `10`.'
                          format: int32
                          maximum: 100
                          minimum: 0
                          type: integer
                        max:
                          description: 'The longest open time. Default: `5m`, or `initial`
                            if that is longer.'
                          maxLength: 24
                          type: string
                          x-kubernetes-validations:
                          - message: must be longer than 0s
                            rule: self.matches('[1-9]')
                          - message: must be a duration from 0s to 168h in the units
                              ms, s, m and h, such as 250ms, 30s or 1h30m
                            rule: self.matches('^([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h))+$')
                              && duration(self) <= duration('168h')
                        multiplier:
                          description: 'Each further trip multiplies the open time
                            by this. `1` keeps it constant. Default: `2`.'
                          maximum: 100
                          minimum: 1
                          type: number
                        resetAfter:
                          description: 'Once the breaker has been Closed for this
                            long, the next trip starts from `initial` again. Default:
                            `60s`.'
                          maxLength: 24
                          type: string
                          x-kubernetes-validations:
                          - message: must be a duration from 0s to 168h in the units
                              ms, s, m and h, such as 250ms, 30s or 1h30m
                            rule: self.matches('^([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h))+$')
                              && duration(self) <= duration('168h')
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .initial
                        message: 'must not be longer than max: lower initial or raise
                          max'
                        rule: '!has(self.initial) || !has(self.max) || ![self.initial,
                          self.max].all(d, d.matches(''^([0-9.]+(ms|s|m|h))+$''))
                          || duration(self.initial) <= duration(self.max)'
                    bulkhead:
                      description: 'Limits the calls that each calling pod has in
                        flight. Default: off.'
                      properties:
                        disabled:
                          description: 'Turns the bulkhead off, as for a route that
                            would inherit it. Default: `false`.'
                          type: boolean
                        maxConcurrent:
                          description: The calls that may be in flight at once. Required,
                            unless a route inherits it.
                          format: int32
                          maximum: 100000
                          minimum: 1
                          type: integer
                        maxQueued:
                          description: 'The calls that may wait for a place. Any more
                            are rejected. Default: `0`.'
                          format: int32
                          maximum: 100000
                          minimum: 0
                          type: integer
                        maxWait:
                          description: 'How long a queued call waits before it is
                            rejected. With `0s` no call waits. Default: `1s`.'
                          maxLength: 24
                          type: string
                          x-kubernetes-validations:
                          - message: must be a duration from 0s to 168h in the units
                              ms, s, m and h, such as 250ms, 30s or 1h30m
                            rule: self.matches('^([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h))+$')
                              && duration(self) <= duration('168h')
                      type: object
                    failures:
                      description: Which answers are failures. A failed connect, a
                        timeout and a broken answer always are.
                      properties:
                        abandonedAfter:
                          description: |-
                            A call that has a timeout is a failure if its caller gives up after waiting at least this long.
                            `0s` means never. Default: `250ms`.
                          maxLength: 24
                          type: string
                          x-kubernetes-validations:
                          - message: must be a duration from 0s to 168h in the units
                              ms, s, m and h, such as 250ms, 30s or 1h30m
                            rule: self.matches('^([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h))+$')
                              && duration(self) <= duration('168h')
                        grpcCodes:
                          description: |-
                            The gRPC codes that are failures. Any other is a success.
                            Default: `[UNKNOWN, DEADLINE_EXCEEDED, INTERNAL, UNAVAILABLE, DATA_LOSS]`.
                          items:
                            description: GRPCCode is the name of a gRPC status code.
                            enum:
                            - OK
                            - CANCELLED
                            - UNKNOWN
                            - INVALID_ARGUMENT
                            - DEADLINE_EXCEEDED
                            - NOT_FOUND
                            - ALREADY_EXISTS
                            - PERMISSION_DENIED
                            - RESOURCE_EXHAUSTED
                            - FAILED_PRECONDITION
                            - ABORTED
                            - OUT_OF_RANGE
                            - UNIMPLEMENTED
                            - INTERNAL
                            - UNAVAILABLE
                            - DATA_LOSS
                            - UNAUTHENTICATED
                            type: string
                          maxItems: 17
                          type: array
                          x-kubernetes-list-type: atomic
                        httpStatuses:
                          description: 'The HTTP statuses that are failures, as numbers
                            or ranges. Any other is a success. Default: `["500-599"]`.'
                          items:
                            anyOf:
                            - type: integer
                            - type: string
                            maxLength: 16
                            pattern: ^[1-5][0-9][0-9](-[1-5][0-9][0-9])?$
                            x-kubernetes-int-or-string: true
                            x-kubernetes-validations:
                            - message: must be a status from 100 to 599, such as 429,
                                or a range, such as 500-599
                              rule: 'type(self) in [int] ? self >= 100 && self <=
                                599 : size(self) in [3, 7] && self >= ''100'' && self
                                < ''6'' && !self.endsWith(''x'') && !self.endsWith(''X'')'
                          maxItems: 32
                          type: array
                          x-kubernetes-list-type: atomic
                        ignoredGRPCCodes:
                          description: 'The gRPC codes that are neither failures nor
                            successes. They win over `grpcCodes`. Default: `[]`.'
                          items:
                            description: GRPCCode is the name of a gRPC status code.
                            enum:
                            - OK
                            - CANCELLED
                            - UNKNOWN
                            - INVALID_ARGUMENT
                            - DEADLINE_EXCEEDED
                            - NOT_FOUND
                            - ALREADY_EXISTS
                            - PERMISSION_DENIED
                            - RESOURCE_EXHAUSTED
                            - FAILED_PRECONDITION
                            - ABORTED
                            - OUT_OF_RANGE
                            - UNIMPLEMENTED
                            - INTERNAL
                            - UNAVAILABLE
                            - DATA_LOSS
                            - UNAUTHENTICATED
                            type: string
                          maxItems: 17
                          type: array
                          x-kubernetes-list-type: atomic
                        ignoredHTTPStatuses:
                          description: 'The HTTP statuses that are neither failures
                            nor successes. They win over `httpStatuses`. Default:
                            `[]`.'
                          items:
                            anyOf:
                            - type: integer
                            - type: string
                            maxLength: 16
                            pattern: ^[1-5][0-9][0-9](-[1-5][0-9][0-9])?$
                            x-kubernetes-int-or-string: true
                            x-kubernetes-validations:
                            - message: must be a status from 100 to 599, such as 429,
                                or a range, such as 500-599
                              rule: 'type(self) in [int] ? self >= 100 && self <=
                                599 : size(self) in [3, 7] && self >= ''100'' && self
                                < ''6'' && !self.endsWith(''x'') && !self.endsWith(''X'')'
                          maxItems: 32
                          type: array
                          x-kubernetes-list-type: atomic
                      type: object
                    fallback:
                      description: |-
                        Answers in place of an error: from `cache`, else from `service`, else with `response` or `grpcResponse`.
                        Default: off.
                      properties:
                        cache:
                          description: Answers a `GET` with the last good answer to
                            the same request.
                          properties:
                            keyHeaders:
                              description: |-
                                The request headers that tell one user's answer from another's, beside `Authorization`, `Cookie` and those
                                in the answer's `Vary`. Default: all headers but tracing headers and request ids.
                              items:
                                description: HeaderName is the name of an HTTP header,
                                  in any letter case.
                                maxLength: 64
                                type: string
                                x-kubernetes-validations:
                                - message: must be a header's name alone, such as
                                    Idempotency-Key
                                  rule: self.matches('^[-A-Za-z0-9_.]+$')
                              maxItems: 16
                              type: array
                              x-kubernetes-list-type: atomic
                            maxAge:
                              description: 'The oldest answer that may be served.
                                Default: `5m`.'
                              maxLength: 24
                              type: string
                              x-kubernetes-validations:
                              - message: must be longer than 0s
                                rule: self.matches('[1-9]')
                              - message: must be a duration from 0s to 168h in the
                                  units ms, s, m and h, such as 250ms, 30s or 1h30m
                                rule: self.matches('^([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h))+$')
                                  && duration(self) <= duration('168h')
                          type: object
                        disabled:
                          description: 'Turns the fallback off, as for a route that
                            would inherit it. Default: `false`.'
                          type: boolean
                        grpcResponse:
                          description: A fixed answer for gRPC calls, whatever `methods`
                            says. A route's `grpcResponse` replaces the inherited
                            one whole.
                          properties:
                            code:
                              description: The gRPC code. `OK` answers with one empty
                                message, in which every field has its default.
                              enum:
                              - OK
                              - CANCELLED
                              - UNKNOWN
                              - INVALID_ARGUMENT
                              - DEADLINE_EXCEEDED
                              - NOT_FOUND
                              - ALREADY_EXISTS
                              - PERMISSION_DENIED
                              - RESOURCE_EXHAUSTED
                              - FAILED_PRECONDITION
                              - ABORTED
                              - OUT_OF_RANGE
                              - UNIMPLEMENTED
                              - INTERNAL
                              - UNAVAILABLE
                              - DATA_LOSS
                              - UNAUTHENTICATED
                              type: string
                            message:
                              description: 'The status message. Default: empty.'
                              maxLength: 1024
                              type: string
                          required:
                          - code
                          type: object
                        methods:
                          description: |-
                            Methods that get a fallback, beside `GET` and `HEAD`. Listing one here does not allow sending it twice;
                            `retry.methods` does. Default: `[]`.
                          items:
                            description: Method is an HTTP method.
                            enum:
                            - GET
                            - HEAD
                            - POST
                            - PUT
                            - PATCH
                            - DELETE
                            - OPTIONS
                            - TRACE
                            - QUERY
                            type: string
                          maxItems: 9
                          type: array
                          x-kubernetes-list-type: atomic
                        response:
                          description: A fixed answer for HTTP calls. A route's `response`
                            replaces the inherited one whole.
                          properties:
                            body:
                              description: 'The body, as text. Default: empty.'
                              maxLength: 16384
                              type: string
                            headers:
                              additionalProperties:
                                description: HeaderValue is the value of an HTTP header.
                                maxLength: 1024
                                type: string
                                x-kubernetes-validations:
                                - message: must be one line, with no control character
                                    and no space at either end
                                  rule: '!self.matches(''[[:cntrl:]]|^ | $'')'
                              description: The headers. The sidecar sets `Content-Length`,
                                the connection headers and `Fusebox-*` itself.
                              maxProperties: 16
                              type: object
                              x-kubernetes-validations:
                              - message: a header's name must be at most 64 letters,
                                  digits, hyphens, dots and underscores, such as Content-Type
                                rule: self.all(name, name.matches('^[-A-Za-z0-9_.]{1,64}$'))
                              - message: 'the sidecar owns Content-Length, Transfer-Encoding,
                                  Connection, Proxy-Connection, Keep-Alive, Upgrade,
                                  TE, Trailer and Fusebox-*: remove that header'
                                rule: self.all(name, !name.matches('^(?i)(content-length|transfer-encoding|connection|proxy-connection|keep-alive|upgrade|te|trailer|fusebox-.*)$'))
                            status:
                              description: The HTTP status.
                              format: int32
                              maximum: 599
                              minimum: 200
                              type: integer
                          required:
                          - status
                          type: object
                          x-kubernetes-validations:
                          - fieldPath: .body
                            message: 'an answer with status 204, 205 or 304 has no
                              body: remove body, or use status 200'
                            rule: '!(self.status in [204, 205, 304]) || !has(self.body)
                              || size(self.body) == 0'
                        service:
                          description: Sends the call to another Service. For gRPC,
                            add `POST` to `methods`.
                          properties:
                            name:
                              description: The name of a Service with a cluster IP
                                in the policy's namespace.
                              maxLength: 253
                              type: string
                              x-kubernetes-validations:
                              - message: must be the bare lower-case name of a Service
                                  in the policy's namespace
                                rule: self.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')
                            port:
                              anyOf:
                              - type: integer
                              - type: string
                              description: One of its ports, by name or number.
                              maxLength: 63
                              pattern: ^[-a-z0-9]*[a-z][-a-z0-9]*$
                              x-kubernetes-int-or-string: true
                              x-kubernetes-validations:
                              - message: must be a number from 1 to 65535 without
                                  quotes, or a port's name in lower case
                                rule: 'type(self) in [int] ? self >= 1 && self <=
                                  65535 : size(self) > 5 || self >= ''a'''
                          required:
                          - name
                          - port
                          type: object
                        when:
                          description: |-
                            `Rejected` covers calls that the breaker or the bulkhead turned away. `RejectedOrFailed` also covers calls
                            that were tried and failed. Default: `Rejected`.
                          enum:
                          - Rejected
                          - RejectedOrFailed
                          type: string
                      type: object
                    match:
                      description: The calls that belong to the route. All the conditions
                        that are set must hold.
                      properties:
                        methods:
                          description: 'Matches any of these methods. Default: every
                            method.'
                          items:
                            description: Method is an HTTP method.
                            enum:
                            - GET
                            - HEAD
                            - POST
                            - PUT
                            - PATCH
                            - DELETE
                            - OPTIONS
                            - TRACE
                            - QUERY
                            type: string
                          maxItems: 9
                          type: array
                          x-kubernetes-list-type: atomic
                        pathPrefix:
                          description: |-
                            Matches whole path segments: `/a` matches `/a` and `/a/b`, but not `/ab`.
                            A gRPC call's path is `/package.Service/Method`. Default: every path.
                          maxLength: 256
                          type: string
                          x-kubernetes-validations:
                          - message: must start with / and have no query, wildcard
                              or space, such as /reports; percent-encode characters
                              outside ASCII
                            rule: self.matches('^/[!-~]*$') && !self.matches('[?#*]')
                      type: object
                      x-kubernetes-validations:
                      - message: set pathPrefix, methods or both
                        rule: has(self.pathPrefix) || (has(self.methods) && size(self.methods)
                          > 0)
                    name:
                      description: Names the route in status and metrics.
                      maxLength: 63
                      type: string
                      x-kubernetes-validations:
                      - message: must be lower-case letters, digits and inner hyphens,
                          such as monthly-reports
                        rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')
                    recovery:
                      description: How a breaker finds out that the Service is back.
                      properties:
                        probes:
                          description: 'The calls that a HalfOpen breaker lets through.
                            Default: `3`.'
                          format: int32
                          maximum: 1000
                          minimum: 1
                          type: integer
                        ramp:
                          description: 'After closing, the share of calls let through
                            rises to all of them over this time. Default: `0s`.'
                          maxLength: 24
                          type: string
                          x-kubernetes-validations:
                          - message: must be a duration from 0s to 168h in the units
                              ms, s, m and h, such as 250ms, 30s or 1h30m
                            rule: self.matches('^([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h))+$')
                              && duration(self) <= duration('168h')
                        successes:
                          description: |-
                            The probes that must succeed for the breaker to close. It is capped at `probes`.
                            Default: a majority of `probes`.
                          format: int32
                          maximum: 1000
                          minimum: 1
                          type: integer
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .successes
                        message: 'must not be more than probes: lower successes or
                          raise probes'
                        rule: '!has(self.successes) || !has(self.probes) || self.successes
                          <= self.probes'
                    retry:
                      description: 'Tries a failed call again, but never against an
                        open breaker. Default: off.'
                      properties:
                        backoff:
                          description: 'The pause before the first retry. It doubles
                            for each further one, with jitter. Default: `25ms`.'
                          maxLength: 24
                          type: string
                          x-kubernetes-validations:
                          - message: must be a duration from 0s to 168h in the units
                              ms, s, m and h, such as 250ms, 30s or 1h30m
                            rule: self.matches('^([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h))+$')
                              && duration(self) <= duration('168h')
                        budgetPercent:
                          description: 'Limits retries to this share of the last 10
                            seconds'' calls, plus 10 a second. Default: `20`.'
                          format: int32
                          maximum: 100
                          minimum: 0
                          type: integer
                        count:
                          description: 'What the breaker records: every `Attempt`,
                            or only the last attempt of each `Call`. Default: `Attempt`.'
                          enum:
                          - Attempt
                          - Call
                          type: string
                        deadline:
                          description: 'The time for all the attempts of a call together.
                            Default: `0s`, which is no limit.'
                          maxLength: 24
                          type: string
                          x-kubernetes-validations:
                          - message: must be a duration from 0s to 168h in the units
                              ms, s, m and h, such as 250ms, 30s or 1h30m
                            rule: self.matches('^([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h))+$')
                              && duration(self) <= duration('168h')
                        disabled:
                          description: 'Turns retries off, as for a route that would
                            inherit them. Default: `false`.'
                          type: boolean
                        maxAttempts:
                          description: 'The attempts for one call, the first included.
                            Default: `2`.'
                          format: int32
                          maximum: 10
                          minimum: 1
                          type: integer
                        methods:
                          description: 'Methods that are safe to send twice, beside
                            the idempotent ones. A gRPC call is a `POST`. Default:
                            `[]`.'
                          items:
                            description: Method is an HTTP method.
                            enum:
                            - GET
                            - HEAD
                            - POST
                            - PUT
                            - PATCH
                            - DELETE
                            - OPTIONS
                            - TRACE
                            - QUERY
                            type: string
                          maxItems: 9
                          type: array
                          x-kubernetes-list-type: atomic
                        requireHeader:
                          description: |-
                            Sends a request with one of `methods` twice only if it has this header, such as `Idempotency-Key`.
                            Default: no header is needed.
                          maxLength: 64
                          type: string
                          x-kubernetes-validations:
                          - message: must be a header's name alone, such as Idempotency-Key
                            rule: self.matches('^[-A-Za-z0-9_.]+$')
                      type: object
                    thresholds:
                      description: When a breaker opens. Reaching any one threshold
                        is enough.
                      properties:
                        consecutiveFailures:
                          description: 'Opens after this many failures in a row, whatever
                            `minimumCalls` is. Default: `0`, which is off.'
                          format: int32
                          maximum: 1000000
                          minimum: 0
                          type: integer
                        failureRatePercent:
                          description: 'Opens when at least this share of the window''s
                            calls failed. Default: `50`.'
                          format: int32
                          maximum: 100
                          minimum: 1
                          type: integer
                        minimumCalls:
                          description: 'The calls that the window must hold before
                            a rate counts. It is capped at `window.calls`. Default:
                            `20`.'
                          format: int32
                          maximum: 1000000
                          minimum: 1
                          type: integer
                        slowCalls:
                          description: 'Opens when too many calls are slow, even if
                            they succeed. Default: off.'
                          properties:
                            longerThan:
                              description: |-
                                A call is slow once it has gone unanswered for this long. `0s` turns the threshold off.
                                Required, unless a route inherits it.
                              maxLength: 24
                              type: string
                              x-kubernetes-validations:
                              - message: must be a duration from 0s to 168h in the
                                  units ms, s, m and h, such as 250ms, 30s or 1h30m
                                rule: self.matches('^([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h))+$')
                                  && duration(self) <= duration('168h')
                            ratePercent:
                              description: 'Opens when at least this share of the
                                window''s calls were slow. Default: `80`.'
                              format: int32
                              maximum: 100
                              minimum: 1
                              type: integer
                          type: object
                      type: object
                    timeouts:
                      description: How long one attempt may take.
                      properties:
                        connect:
                          description: 'The time to establish a connection. `0s` means
                            no limit. Default: `2s`.'
                          maxLength: 24
                          type: string
                          x-kubernetes-validations:
                          - message: must be a duration from 0s to 168h in the units
                              ms, s, m and h, such as 250ms, 30s or 1h30m
                            rule: self.matches('^([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h))+$')
                              && duration(self) <= duration('168h')
                        response:
                          description: |-
                            The time that the Service may keep a call waiting before its answer starts. A flowing upload and a started
                            answer are never cut. `0s` means no limit. Default: `10s` for HTTP, the caller's deadline for gRPC, and no
                            limit for `Accept: text/event-stream`.
                          maxLength: 24
                          type: string
                          x-kubernetes-validations:
                          - message: must be a duration from 0s to 168h in the units
                              ms, s, m and h, such as 250ms, 30s or 1h30m
                            rule: self.matches('^([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h))+$')
                              && duration(self) <= duration('168h')
                      type: object
                    window:
                      description: The recent calls by which a breaker judges.
                      properties:
                        calls:
                          description: Judge by this many last calls instead, however
                            old they are.
                          format: int32
                          maximum: 10000
                          minimum: 1
                          type: integer
                        duration:
                          description: 'Judge by the calls of this last span of time,
                            from `1s` to `1h`. Default: `60s`.'
                          maxLength: 24
                          type: string
                          x-kubernetes-validations:
                          - message: must be from 1s to 1h
                            rule: '!self.matches(''^([0-9.]+(ms|s|m|h))+$'') || (duration(self)
                              >= duration(''1s'') && duration(self) <= duration(''1h''))'
                          - message: must be a duration from 0s to 168h in the units
                              ms, s, m and h, such as 250ms, 30s or 1h30m
                            rule: self.matches('^([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h))+$')
                              && duration(self) <= duration('168h')
                      type: object
                      x-kubernetes-validations:
                      - message: set duration or calls, not both
                        rule: '!(has(self.duration) && has(self.calls))'
                  required:
                  - match
                  - name
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              targetRef:
                description: |-
                  The Service whose callers are protected. A policy in the Service's namespace applies to callers in every
                  namespace. A policy in another namespace applies only to the pods of its own.
                properties:
                  kind:
                    description: 'The kind of the target. Default: `Service`.'
                    enum:
                    - Service
                    type: string
                  name:
                    description: The Service's name.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: must be a Service's bare name in lower case, such as
                        payments; its namespace and port have fields of their own,
                        and an outside host needs an ExternalName Service
                      rule: self.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')
                  namespace:
                    description: 'The Service''s namespace. Default: the policy''s.'
                    maxLength: 63
                    type: string
                    x-kubernetes-validations:
                    - message: must be a namespace's name in lower case, such as shop
                      rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')
                  port:
                    anyOf:
                    - type: integer
                    - type: string
                    description: 'One of the Service''s ports, by name or number.
                      Default: all its TCP ports.'
                    maxLength: 63
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a number from 1 to 65535 without quotes, or
                        a port's name in lower case
                      rule: 'type(self) in [int] ? self >= 1 && self <= 65535 : self.matches(''^[-a-z0-9]*[a-z][-a-z0-9]*$'')'
                required:
                - name
                type: object
              thresholds:
                description: When a breaker opens. Reaching any one threshold is enough.
                properties:
                  consecutiveFailures:
                    description: 'Opens after this many failures in a row, whatever
                      `minimumCalls` is. Default: `0`, which is off.'
                    format: int32
                    maximum: 1000000
                    minimum: 0
                    type: integer
                  failureRatePercent:
                    description: 'Opens when at least this share of the window''s
                      calls failed. Default: `50`.'
                    format: int32
                    maximum: 100
                    minimum: 1
                    type: integer
                  minimumCalls:
                    description: 'The calls that the window must hold before a rate
                      counts. It is capped at `window.calls`. Default: `20`.'
                    format: int32
                    maximum: 1000000
                    minimum: 1
                    type: integer
                  slowCalls:
                    description: 'Opens when too many calls are slow, even if they
                      succeed. Default: off.'
                    properties:
                      longerThan:
                        description: |-
                          A call is slow once it has gone unanswered for this long. `0s` turns the threshold off.
                          Required, unless a route inherits it.
                        maxLength: 24
                        type: string
                        x-kubernetes-validations:
                        - message: must be a duration from 0s to 168h in the units
                            ms, s, m and h, such as 250ms, 30s or 1h30m
                          rule: self.matches('^([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h))+$')
                            && duration(self) <= duration('168h')
                      ratePercent:
                        description: 'Opens when at least this share of the window''s
                          calls were slow. Default: `80`.'
                        format: int32
                        maximum: 100
                        minimum: 1
                        type: integer
                    type: object
                type: object
              timeouts:
                description: How long one attempt may take.
                properties:
                  connect:
                    description: 'The time to establish a connection. `0s` means no
                      limit. Default: `2s`.'
                    maxLength: 24
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 0s to 168h in the units ms,
                        s, m and h, such as 250ms, 30s or 1h30m
                      rule: self.matches('^([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h))+$')
                        && duration(self) <= duration('168h')
                  response:
                    description: |-
                      The time that the Service may keep a call waiting before its answer starts. A flowing upload and a started
                      answer are never cut. `0s` means no limit. Default: `10s` for HTTP, the caller's deadline for gRPC, and no
                      limit for `Accept: text/event-stream`.
                    maxLength: 24
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 0s to 168h in the units ms,
                        s, m and h, such as 250ms, 30s or 1h30m
                      rule: self.matches('^([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h))+$')
                        && duration(self) <= duration('168h')
                type: object
              tls:
                description: Lets the app speak plain HTTP while the sidecar encrypts,
                  so that the breaker sees an HTTPS API's statuses.
                properties:
                  caConfigMapRef:
                    description: |-
                      The certificate authorities to trust, as PEM in a ConfigMap of the policy's namespace.
                      Default: the public ones.
                    properties:
                      key:
                        description: 'The entry''s key. Default: `ca.crt`.'
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - message: must be a ConfigMap key, such as ca.crt
                          rule: self.matches('^[-._a-zA-Z0-9]+$')
                      name:
                        description: The ConfigMap's name.
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - message: must be a ConfigMap's name in lower case, without
                            a namespace
                          rule: self.matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
                    required:
                    - name
                    type: object
                  originate:
                    description: Whether the sidecar encrypts calls. It always verifies
                      the server's certificate.
                    type: boolean
                  port:
                    description: 'The port on which the server speaks TLS. Default:
                      the port that the call would go to anyway.'
                    format: int32
                    maximum: 65535
                    minimum: 1
                    type: integer
                required:
                - originate
                type: object
              window:
                description: The recent calls by which a breaker judges.
                properties:
                  calls:
                    description: Judge by this many last calls instead, however old
                      they are.
                    format: int32
                    maximum: 10000
                    minimum: 1
                    type: integer
                  duration:
                    description: 'Judge by the calls of this last span of time, from
                      `1s` to `1h`. Default: `60s`.'
                    maxLength: 24
                    type: string
                    x-kubernetes-validations:
                    - message: must be from 1s to 1h
                      rule: '!self.matches(''^([0-9.]+(ms|s|m|h))+$'') || (duration(self)
                        >= duration(''1s'') && duration(self) <= duration(''1h''))'
                    - message: must be a duration from 0s to 168h in the units ms,
                        s, m and h, such as 250ms, 30s or 1h30m
                      rule: self.matches('^([0-9]{1,6}([.][0-9]{1,3})?(ms|s|m|h))+$')
                        && duration(self) <= duration('168h')
                type: object
                x-kubernetes-validations:
                - message: set duration or calls, not both
                  rule: '!(has(self.duration) && has(self.calls))'
            required:
            - targetRef
            type: object
            x-kubernetes-validations:
            - fieldPath: .routes
              message: 'TCP connections have no path or method: remove routes, or
                change protocol'
              rule: '!has(self.protocol) || self.protocol != ''TCP'' || !has(self.routes)'
            - fieldPath: .failures
              message: 'TCP connections have no status or code: remove failures, or
                change protocol'
              rule: '!has(self.protocol) || self.protocol != ''TCP'' || !has(self.failures)'
            - fieldPath: .fallback
              message: 'a fallback needs HTTP or gRPC: remove fallback, or change
                protocol'
              rule: '!has(self.protocol) || self.protocol != ''TCP'' || !has(self.fallback)'
            - fieldPath: .timeouts.response
              message: 'TCP connections have no response to wait for: use timeouts.connect,
                or change protocol'
              rule: '!has(self.protocol) || self.protocol != ''TCP'' || !has(self.timeouts)
                || !has(self.timeouts.response)'
            - fieldPath: .thresholds.slowCalls
              message: 'TCP connections have no response to time: remove slowCalls,
                or change protocol'
              rule: '!has(self.protocol) || self.protocol != ''TCP'' || !has(self.thresholds)
                || !has(self.thresholds.slowCalls)'
            - fieldPath: .backoff.honorRetryAfter
              message: 'TCP connections have no Retry-After header: remove honorRetryAfter,
                or change protocol'
              rule: '!has(self.protocol) || self.protocol != ''TCP'' || !has(self.backoff)
                || !has(self.backoff.honorRetryAfter) || !self.backoff.honorRetryAfter'
            - fieldPath: .retry
              message: 'TCP connections have no method or header: remove retry.methods
                and retry.requireHeader, or change protocol'
              rule: '!has(self.protocol) || self.protocol != ''TCP'' || !has(self.retry)
                || !(has(self.retry.methods) || has(self.retry.requireHeader))'
            - fieldPath: .protocol
              message: 'fallback.response and fallback.cache never answer a gRPC call:
                use fallback.grpcResponse or fallback.service, or change protocol'
              rule: '!has(self.protocol) || self.protocol != ''GRPC'' || !((has(self.fallback)
                && (has(self.fallback.response) || has(self.fallback.cache))) || (has(self.routes)
                && self.routes.exists(r, has(r.fallback) && (has(r.fallback.response)
                || has(r.fallback.cache)))))'
            - fieldPath: .bulkhead.maxConcurrent
              message: set maxConcurrent to the number of calls that may run at once
              rule: '!has(self.bulkhead) || has(self.bulkhead.maxConcurrent) || (has(self.bulkhead.disabled)
                && self.bulkhead.disabled)'
            - fieldPath: .routes
              message: 'a route''s bulkhead has no maxConcurrent to inherit: set bulkhead.maxConcurrent
                in the route or in spec'
              rule: '!has(self.routes) || (has(self.bulkhead) && has(self.bulkhead.maxConcurrent))
                || self.routes.all(r, !has(r.bulkhead) || has(r.bulkhead.maxConcurrent)
                || (has(r.bulkhead.disabled) && r.bulkhead.disabled))'
            - fieldPath: .thresholds.slowCalls.longerThan
              message: set longerThan to the time after which a call is slow, such
                as 2s
              rule: '!has(self.thresholds) || !has(self.thresholds.slowCalls) || has(self.thresholds.slowCalls.longerThan)'
            - fieldPath: .routes
              message: 'a route''s slowCalls has no longerThan to inherit: set thresholds.slowCalls.longerThan
                in the route or in spec'
              rule: '!has(self.routes) || (has(self.thresholds) && has(self.thresholds.slowCalls))
                || self.routes.all(r, !has(r.thresholds) || !has(r.thresholds.slowCalls)
                || has(r.thresholds.slowCalls.longerThan))'
            - fieldPath: .fallback
              message: 'there is nothing to fall back on: set cache, service, response
                or grpcResponse'
              rule: '!has(self.fallback) || has(self.fallback.cache) || has(self.fallback.service)
                || has(self.fallback.response) || has(self.fallback.grpcResponse)
                || (has(self.fallback.disabled) && self.fallback.disabled)'
            - fieldPath: .routes
              message: 'a route''s fallback has nothing to fall back on: set cache,
                service, response or grpcResponse in the route or in spec'
              rule: '!has(self.routes) || (has(self.fallback) && (has(self.fallback.cache)
                || has(self.fallback.service) || has(self.fallback.response) || has(self.fallback.grpcResponse)))
                || self.routes.all(r, !has(r.fallback) || has(r.fallback.cache) ||
                has(r.fallback.service) || has(r.fallback.response) || has(r.fallback.grpcResponse)
                || (has(r.fallback.disabled) && r.fallback.disabled))'
            - fieldPath: .mode
              message: 'a dry run adds no TLS, so calls would leave unencrypted: to
                keep the breaker from opening use override.state Closed, or else remove
                tls'
              rule: '!has(self.tls) || !self.tls.originate || !has(self.mode) || self.mode
                != ''DryRun'''
            - fieldPath: .override.state
              message: 'Bypass would turn off tls.originate, so calls would leave
                unencrypted: use Closed, or remove tls'
              rule: '!has(self.tls) || !self.tls.originate || !has(self.override)
                || self.override.state != ''Bypass'''
          status:
            description: What the callers' breakers are doing.
            properties:
              breakers:
                description: Up to 20 breakers that are not Closed.
                items:
                  description: BreakerStatus is one breaker in one pod.
                  properties:
                    cause:
                      description: Why it opened, such as "12 of 20 calls failed (60%)".
                      type: string
                    disconnected:
                      description: The pod still runs but its sidecar is not connected,
                        so this is the last that was heard of the breaker.
                      type: boolean
                    nextProbe:
                      description: When an Open breaker will let probes through.
                      format: date-time
                      type: string
                    pod:
                      description: The calling pod, as `namespace/name`.
                      type: string
                    route:
                      description: The route. It is absent for calls that match none.
                      type: string
                    since:
                      description: When the breaker entered that state.
                      format: date-time
                      type: string
                    state:
                      description: '`Open` or `HalfOpen`.'
                      type: string
                  required:
                  - pod
                  - since
                  - state
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              callers:
                description: The pods that called the Service, or were rejected, in
                  the last 10 minutes.
                properties:
                  halfOpen:
                    description: Callers with a HalfOpen breaker and no Open one.
                    format: int32
                    type: integer
                  open:
                    description: Callers with an Open breaker.
                    format: int32
                    type: integer
                  total:
                    description: All callers.
                    format: int32
                    type: integer
                required:
                - halfOpen
                - open
                - total
                type: object
              conditions:
                description: '`Accepted` tells whether the policy can take effect,
                  and `Ready` whether the sidecars run it.'
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              connectionLevel:
                description: Calls are TCP or TLS connections, of which only connection
                  failures can be seen.
                type: boolean
              ejected:
                description: Up to 20 endpoints that a caller has ejected.
                items:
                  description: EjectedEndpoint is one endpoint that callers avoid.
                  properties:
                    address:
                      description: The endpoint's address and port.
                      type: string
                    callers:
                      description: The callers that have ejected it.
                      format: int32
                      type: integer
                    name:
                      description: The name of its pod.
                      type: string
                    until:
                      description: When the last of them will try it again.
                      format: date-time
                      type: string
                  required:
                  - address
                  - callers
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              failureRate:
                description: The share of failed calls in all callers' windows, such
                  as `64%`. It is updated when it has moved 5 points.
                type: string
              fleets:
                description: Up to 20 pooled breakers that are not Closed, if the
                  policy has `fleet`.
                items:
                  description: FleetStatus is the pooled breaker of one namespace's
                    callers.
                  properties:
                    cause:
                      description: The evidence, such as "61 of 120 calls failed (50%)
                        in 44 of 70 callers".
                      type: string
                    namespace:
                      description: The callers' namespace.
                      type: string
                    nextProbe:
                      description: When an Open fleet will let probes through.
                      format: date-time
                      type: string
                    openedAt:
                      description: When the fleet opened. Failed probes do not change
                        it.
                      format: date-time
                      type: string
                    route:
                      description: The route. It is absent for calls that match none.
                      type: string
                    state:
                      description: '`Open` or `HalfOpen`.'
                      type: string
                  required:
                  - cause
                  - namespace
                  - openedAt
                  - state
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              lowTraffic:
                description: No caller has enough traffic to reach `minimumCalls`,
                  and no fleet has.
                type: boolean
              mode:
                description: The mode in force.
                enum:
                - Enforce
                - DryRun
                type: string
              open:
                description: The callers with an open breaker out of all callers,
                  such as `2/3`.
                type: string
              override:
                description: The override in force. It is absent once `until` has
                  passed.
                properties:
                  reason:
                    description: A note for whoever looks next.
                    maxLength: 256
                    type: string
                    x-kubernetes-validations:
                    - message: must be one line without control characters
                      rule: '!self.matches(''[[:cntrl:]]'')'
                  state:
                    description: '`Open` rejects every call. `Closed` counts calls
                      but never trips. `Bypass` turns the whole policy off.'
                    enum:
                    - Open
                    - Closed
                    - Bypass
                    type: string
                  until:
                    description: |-
                      When the override ends, by each sidecar's own clock. After `Open` the breakers probe; after the others they
                      start with an empty window. Default: when it is removed.
                    maxLength: 35
                    type: string
                    x-kubernetes-validations:
                    - message: must be a date and time with a zone, such as 2030-01-31T18:00:00Z
                        or 2030-01-31T19:00:00+01:00
                      rule: self.matches('^2[0-9]{3}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]+)?(Z|[-+][01][0-9]:[0-5][0-9])$')
                        && timestamp(self) > timestamp('1999-01-01T00:00:00Z')
                required:
                - state
                type: object
              resetAt:
                description: The last value of the `fusebox.dev/reset-at` annotation
                  that all connected sidecars have acted on.
                type: string
              since:
                description: When `state` last changed.
                format: date-time
                type: string
              state:
                description: |-
                  `Open` if any caller's breaker is, else `HalfOpen` if any is, else `Closed`. `Unknown` if the policy is not
                  accepted, if no sidecar in its scope is connected, or in place of `Closed` while a listed breaker is `disconnected`.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
