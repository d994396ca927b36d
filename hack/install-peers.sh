#!/usr/bin/env bash
# Installs the programs that `make test-peers` needs, on Debian or Ubuntu. Needs root.
# The tests start their own servers, so it does not matter whether the packages' services run.
set -euo pipefail

packages=(curl iproute2 nftables nghttp2-client nodejs postgresql prometheus redis-server tmux)

if [[ $(dpkg-query -W -f='${db:Status-Status}\n' "${packages[@]}" 2>&1 | sort -u) != installed ]]; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${packages[@]}"
fi
