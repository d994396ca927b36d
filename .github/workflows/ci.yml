name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  make:
    strategy:
      fail-fast: false
      matrix:
        include:
        - {os: ubuntu-24.04, targets: lint vet verify-generated}
        - {os: ubuntu-24.04, targets: test demo}
        - {os: macos-15, targets: test demo}
        - {os: ubuntu-24.04, targets: image-archive ARCH=arm64}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
    - uses: actions/checkout@v5
    - uses: actions/setup-go@v6
      with: {go-version: "1.26", cache-dependency-path: "**/go.sum"}
    - run: make ${{ matrix.targets }}

  peers:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
    - uses: actions/checkout@v5
    - uses: actions/setup-go@v6
      with: {go-version: "1.26", cache-dependency-path: "**/go.sum"}
    - run: sudo hack/install-peers.sh
    # The capture tests make network namespaces.
    - run: sudo env "PATH=$PATH" make test-peers

  e2e:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
    - uses: actions/checkout@v5
    - uses: actions/setup-go@v6
      with: {go-version: "1.26", cache-dependency-path: "**/go.sum"}
    - run: make test-e2e-kind
