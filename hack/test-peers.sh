#!/usr/bin/env bash
# Runs the tests in files with the build tag "peers", and not the rest of their packages again.
set -euo pipefail

files=$(grep -rlE --include='*_test.go' '^//go:build .*peers' api cmd internal test config 2>/dev/null || true)
packages=$(for file in $files; do echo "./${file%/*}"; done | sort -u)
tests=$(for file in $files; do sed -nE 's/^func (Test[A-Za-z0-9_]*)\(.*/\1/p' "$file"; done | paste -sd '|' -)
# shellcheck disable=SC2086 # one argument for each package
exec go test -tags peers -count=1 -run "^($tests)\$" "$@" $packages
