#!/bin/sh
# Runs the tests of single packages. It leaves out the packages that start
# Vault, PostgreSQL, a network lab or a whole gateway. Go reuses the results of unchanged packages.
set -eu
cd "$(dirname "$0")/.."
slow='/(test/.*|broker|internal/fleet|internal/state/postgres|internal/tools/verify)$'
# Vet is part of make lint. Many tests wait, so twice as many packages run as there are cores.
# shellcheck disable=SC2046
exec go test -vet=off -p "$((2 * $(getconf _NPROCESSORS_ONLN)))" "$@" \
	$(go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' ./... | grep -Ev "$slow")
