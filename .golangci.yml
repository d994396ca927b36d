version: "2"

run:
  build-tags: [peers, e2e]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/fusebox-dev/fusebox]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

linters:
  default: standard
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - dupl
    - durationcheck
    - errorlint
    - exhaustive
    - gocognit
    - gocritic
    - gosec
    - intrange
    - makezero
    - misspell
    - modernize
    - nilerr
    - nolintlint
    - predeclared
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  exclusions:
    presets: [std-error-handling]
    rules:
      # Tests and development tools run programs and read files of their own choosing, on loopback.
      - path: (_test\.go$|^test/|^hack/)
        linters: [gosec]
  settings:
    exhaustive:
      default-signifies-exhaustive: true
    gocognit:
      min-complexity: 30
    gosec:
      excludes:
        - G104 # errcheck's job
        - G115 # flags every integer conversion
        - G304 # with G703, flags every file that a flag or a variable names
        - G404 # jitter and load spreading need no secrecy
        - G703
    nolintlint:
      require-explanation: true
      require-specific: true
    depguard:
      rules:
        api:
          files: ["**/api/v1alpha1/**", "!$test"]
          deny:
            - {pkg: github.com/fusebox-dev/fusebox/internal, desc: other projects import the API types}
        wire:
          files: ["**/internal/wire/*.go", "!$test"]
          deny:
            - {pkg: github.com/fusebox-dev/fusebox/internal, desc: both ends of the stream import wire}
        breaker:
          files: ["**/internal/breaker/**"]
          deny:
            - {pkg: net, desc: the state machine does no I/O}
        guard:
          files: ["**/internal/guard/**", "!$test"]
          deny:
            - {pkg: github.com/fusebox-dev/fusebox/internal/proxy, desc: guard is the same for every protocol}
        data-plane:
          files:
            - "**/cmd/sidecar/**"
            - "**/internal/agent/**"
            - "**/internal/breaker/**"
            - "**/internal/capture/**"
            - "**/internal/guard/**"
            - "**/internal/loop/**"
            - "**/internal/metrics/**"
            - "**/internal/proxy/**"
            - "**/internal/sidecar/**"
            - "**/internal/wire/**"
            - "!$test"
          deny:
            - {pkg: k8s.io, desc: &small "the sidecar runs in every pod and must stay small"}
            - {pkg: sigs.k8s.io, desc: *small}
            - {pkg: github.com/fusebox-dev/fusebox/api, desc: *small}
            - {pkg: github.com/fusebox-dev/fusebox/internal/controller, desc: *small}
            - {pkg: github.com/fusebox-dev/fusebox/internal/hub, desc: *small}
            - {pkg: github.com/fusebox-dev/fusebox/internal/inject, desc: *small}
        control-plane:
          files: ["**/internal/controller/**", "**/internal/hub/**", "**/internal/inject/**", "!$test"]
          deny:
            - {pkg: github.com/fusebox-dev/fusebox/internal/guard, desc: &off-path "the manager is never in a request's path"}
            - {pkg: github.com/fusebox-dev/fusebox/internal/proxy, desc: *off-path}
