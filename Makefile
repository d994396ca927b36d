# IMG names the one image that holds the manager and the sidecar. ARCH is amd64 or arm64.
IMG ?= localhost/fusebox:dev
ARCH ?= $(shell go env GOARCH)
KUBECTL ?= kubectl
KUBERNETES_VERSION := 1.34

BIN := $(CURDIR)/bin
CHART := charts/fusebox
TAGS := peers,e2e

# The image needs static programs. Building all else the same way lets it share their build cache.
export CGO_ENABLED := 0
HAVE_CC = $(shell command -v $(firstword $(shell go env CC)))

.DELETE_ON_ERROR:

.PHONY: help
help:
	@awk -F ':.*## ' '/^##@/ {print "\n" substr($$0, 5)} /^[a-z0-9-]+:.*## / {printf "  %-17s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

##@ Install

.PHONY: installer
installer: bin/kustomize ## Write dist/install.yaml for the image IMG.
	@mkdir -p dist/overlay
	echo 'resources: [../../config/default]' >dist/overlay/kustomization.yaml
	cd dist/overlay && "$(BIN)/kustomize" edit set image localhost/fusebox=$(IMG)
	bin/kustomize build dist/overlay -o dist/install.yaml

.PHONY: image-archive
image-archive: ## Write the image IMG for ARCH to dist/image.tar. Needs no Docker.
	GOOS=linux GOARCH=$(ARCH) go build -ldflags='-s -w' -o dist/$(ARCH)/ ./cmd/manager ./cmd/sidecar
	go run ./hack/image -name $(IMG) -arch $(ARCH) -o dist/image.tar dist/$(ARCH)/manager dist/$(ARCH)/sidecar

.PHONY: install
install: ## Install the CRD alone in kubectl's current cluster.
	$(KUBECTL) apply --server-side --force-conflicts -k config/crd

.PHONY: deploy
deploy: installer ## Install or upgrade Fusebox in kubectl's current cluster.
	$(KUBECTL) apply --server-side --force-conflicts -f dist/install.yaml
	$(KUBECTL) -n fusebox-system rollout status deployment/fusebox-manager --timeout=5m

# The policies go first, while the manager can still tell the sidecars.
.PHONY: undeploy
undeploy: ## Remove Fusebox and every policy from kubectl's current cluster.
	$(KUBECTL) delete --ignore-not-found -k config/crd
	$(KUBECTL) delete --ignore-not-found -k config/default

##@ Check

.PHONY: test
test: envtest ## Run the unit, property and API server tests.
	$(if $(HAVE_CC),CGO_ENABLED=1 go test -race,go test) ./...

.PHONY: test-peers
test-peers: envtest bin/h2spec bin/helm bin/kustomize ## Run the tests that need other programs, such as PostgreSQL and Prometheus.
	hack/test-peers.sh

.PHONY: lint
lint: bin/golangci-lint bin/actionlint bin/helm ## Lint the Go code, the workflows and the chart.
	bin/golangci-lint run --build-tags $(TAGS)
	cd hack/tools && "$(BIN)/golangci-lint" run ./protogen
	cd test/bench/breaker && "$(BIN)/golangci-lint" run
	bin/actionlint
	bin/helm lint --quiet --strict $(CHART)

.PHONY: vet
vet: ## Run go vet for Linux and macOS.
	GOOS=linux go vet -tags $(TAGS) ./...
	GOOS=darwin go vet -tags $(TAGS) ./...

.PHONY: verify-generated
verify-generated: ## Fail if `make generate manifests` changes any file.
	hack/verify-generated.sh $(MAKE) generate manifests

##@ Generate

.PHONY: generate
generate: bin/controller-gen bin/protogen bin/protoc-gen-go bin/protoc-gen-go-grpc ## Generate the deep-copy and protobuf code.
	bin/controller-gen object paths=./api/...
	bin/protogen internal/wire bin/protoc-gen-go bin/protoc-gen-go-grpc

.PHONY: manifests
manifests: bin/controller-gen bin/helm ## Generate the CRD and RBAC from the Go code, and config/ from the chart.
	bin/controller-gen crd:allowDangerousTypes=true paths=./api/... output:crd:dir=config/crd/bases
	bin/controller-gen rbac:roleName=fusebox-manager paths=./internal/... paths=./cmd/manager output:rbac:dir=config/rbac
	go run ./hack/reference <config/crd/bases/fusebox.dev_circuitbreakerpolicies.yaml >docs/reference.md
	hack/sync-chart.sh

##@ Tools

.PHONY: envtest
envtest: $(if $(KUBEBUILDER_ASSETS),,bin/envtest) ## Fetch kube-apiserver, etcd and kubectl, unless KUBEBUILDER_ASSETS names their folder.

ifneq ($(shell command -v micromamba),)
bin/envtest:
	micromamba create -y -q -p "$(BIN)/conda" --override-channels -c conda-forge kubernetes-server=$(KUBERNETES_VERSION) kubernetes-client=$(KUBERNETES_VERSION) etcd
	ln -sfn conda/bin $@
else
bin/envtest: | bin/setup-envtest
	programs=$$(bin/setup-envtest use $(KUBERNETES_VERSION).x -p path) && ln -sfn "$$programs" $@
endif

bin/controller-gen: PACKAGE = sigs.k8s.io/controller-tools/cmd/controller-gen
bin/setup-envtest: PACKAGE = sigs.k8s.io/controller-runtime/tools/setup-envtest
bin/protoc-gen-go: PACKAGE = google.golang.org/protobuf/cmd/protoc-gen-go
bin/protoc-gen-go-grpc: PACKAGE = google.golang.org/grpc/cmd/protoc-gen-go-grpc
bin/protogen: PACKAGE = ./protogen
bin/protogen: hack/tools/protogen/main.go
bin/controller-gen bin/setup-envtest bin/protoc-gen-go bin/protoc-gen-go-grpc bin/protogen: hack/tools/go.mod
	go -C hack/tools build -o "$(CURDIR)/$@" $(PACKAGE) && touch $@

# These have a module each, because their dependencies would move one another's.
bin/actionlint bin/golangci-lint bin/h2spec bin/helm bin/kustomize: bin/%: hack/tools/%/go.mod
	go -C $(<D) build -o "$(CURDIR)/$@" tool && touch $@

##@ Run

.PHONY: bench
bench: bin/peers/bin/traefik ## Measure the sidecar beside HAProxy, nginx and Traefik, on Linux. ARGS=-help lists the options.
	@for program in haproxy wrk h2load ip; do PATH="$$PATH:/usr/sbin" command -v $$program >/dev/null || \
	  { echo "$$program is missing. On Debian: apt-get install haproxy wrk nghttp2-client iproute2" >&2; exit 1; }; done
	@set -f; PATH="$$PATH:/usr/sbin" go run ./test/bench $(ARGS)

bin/peers/bin/traefik:
	micromamba create -y -q -p "$(BIN)/peers" --override-channels -c conda-forge nginx=1.31 traefik=3.7

.PHONY: programs
programs: ## Build the manager, the sidecar and the kubectl plugin into bin/.
	go build -o bin/ ./cmd/...

.PHONY: demo
demo: envtest programs ## Watch a breaker open and recover, with no cluster. KEEP=1 keeps it up to play with.
	go build -o bin/demo ./hack/demo
	@bin/demo $(if $(KEEP),-keep)

.PHONY: e2e-images
e2e-images: installer image-archive ## Write dist/image.tar and dist/e2e-image.tar, which the cluster of test-e2e must have.
	GOOS=linux GOARCH=$(ARCH) go build -ldflags='-s -w' -o dist/$(ARCH)/ ./test/e2e/app
	go run ./hack/image -name localhost/fusebox-e2e:dev -arch $(ARCH) -o dist/e2e-image.tar dist/$(ARCH)/app

.PHONY: test-e2e
test-e2e: installer programs bin/helm ## Test with real pods in the throwaway cluster that E2E_KUBECONFIG names. ARGS go to go test.
	E2E_KUBECONFIG="$(abspath $(E2E_KUBECONFIG))" go test -tags e2e -count=1 -parallel=8 -timeout=25m -v ./test/e2e $(ARGS)

KIND_CLUSTER := --name fusebox-e2e
KIND_KUBECONFIG := dist/e2e.kubeconfig

.PHONY: test-e2e-kind
test-e2e-kind: e2e-images ## Run test-e2e in a new kind cluster, which is deleted if the tests pass.
	kind delete cluster $(KIND_CLUSTER) --kubeconfig $(KIND_KUBECONFIG)
	kind create cluster $(KIND_CLUSTER) --kubeconfig $(KIND_KUBECONFIG) --config test/e2e/kind.yaml --wait 5m
	kind load image-archive $(KIND_CLUSTER) dist/image.tar
	kind load image-archive $(KIND_CLUSTER) dist/e2e-image.tar
	$(MAKE) test-e2e E2E_KUBECONFIG=$(KIND_KUBECONFIG)
	kind delete cluster $(KIND_CLUSTER) --kubeconfig $(KIND_KUBECONFIG)

.PHONY: soak
soak: envtest programs ## Fail unless the sidecar's memory stays flat through 10 minutes of faults. ARGS=-help lists the options.
	go build -o bin/soak ./test/soak
	@bin/soak $(ARGS)

.PHONY: bench-control
bench-control: envtest ## Measure the control plane with up to 5,000 sidecars. ARGS=-help lists the options.
	go build -o bin/ ./cmd/manager ./test/benchcontrol
	bin/benchcontrol $(ARGS)

.PHONY: bench-plugin
bench-plugin: envtest ## Time the kubectl plugin beside kubectl get, at 10 and 1,000 policies.
	go test ./internal/plugin -run '^$$' -bench . -benchtime 15x -timeout 20m
