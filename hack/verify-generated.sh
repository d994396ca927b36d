#!/usr/bin/env bash
# Runs the given command and fails if that changed, added or removed a file. Uncommitted work is fine.
set -euo pipefail

checksums() { git ls-files -z --cached --others --exclude-standard | { xargs -0 cksum 2>/dev/null || true; } | sort -k3; }

before=$(checksums)
"$@"
if ! diff <(echo "$before") <(checksums) >&2; then
  echo "The files above were out of date and have been regenerated. Commit them." >&2
  exit 1
fi
