#!/bin/sh
# Sets up what the tests need, runs them, and lists what was skipped. Under
# CI=true nothing may be. With the argument "race", it runs only the packages
# that start goroutines, under the race detector.
set -eu
cd "$(dirname "$0")/.."
mode=${1:-all}
set --
LAB_SKIPS=$(mktemp)
export LAB_SKIPS
trap 'rm -f "$LAB_SKIPS"' EXIT

do_without() {
	if [ "${CI:-}" = true ]; then
		echo "CI=true does not allow a run without $1" >&2
		exit 1
	fi
	echo "Going on without $1."
}

sh scripts/packages.sh || do_without "those packages"
sh scripts/tool.sh vault || do_without Vault
sh scripts/tool.sh postgres || do_without PostgreSQL
[ "$(uname)" = Linux ] || echo "the lab and the sandbox: they need Linux" >>"$LAB_SKIPS"

# Some tests are of a sandbox that root starts.
if [ "${CI:-}" = true ] && [ "$(id -u)" != 0 ] && sudo -n true 2>/dev/null; then
	set -- -exec "sudo -E env 'PATH=$PATH'"
fi

# Compiling is a large part of a first run, and is faster with fewer garbage collections.
export GOGC="${GOGC:-300}"
# The lab builds the program itself, which the test cache would not notice. Vet is part of make lint.
# Tests often wait, so one more package runs than there are cores.
set -- "$@" -count=1 -timeout=20m -vet=off -p "$(($(getconf _NPROCESSORS_ONLN) + 1))"
# These take the longest, and so go first.
long="./test/gateway ./proxy ./broker"
status=0

# shellcheck disable=SC2046,SC2086
if [ "$mode" = race ]; then
	# SQLite is C translated to Go, so it is full of unsafe pointers. The race detector need not check those.
	fast_sqlite='-gcflags=modernc.org/...=-dwarf=false -d=checkptr=0'
	# The race detector would only slow these down: they start no goroutine, or test a program that they build.
	sequential='/(cmd/exeat|rules|casefold|jsondoc|pathtrie|schema|scrub|protocol/.*|learn|tools/verify(/.*)?|clients'
	sequential=$sequential'|e2e|audit/(read|show)|dotenv|formscan|gitconfig|safetext|strictyaml|termfilter|wsframe'
	sequential=$sequential'|steering|style|policyedit|survey|toolconfig|inifile|cmdline|termkeys)$'
	go test -race "$fast_sqlite" "$@" $long $(go list ./... | grep -Ev "$sequential") || status=$?
else
	# Two go commands follow, which would each compile the same packages if the cache had none yet.
	go build -o /dev/null ./cmd/exeat
	go test -vet=off -c -o /dev/null ./test/e2e
	# The tests of one lab take turns, so the longest of them gets a lab of its own.
	longest='^TestGitIsTheSameInsideAndOutside$'
	go test "$@" -run "$longest" ./test/e2e &
	apart=$!
	go test "$@" -skip "$longest" ./test/e2e $long ./internal/tools/verify ./... || status=$?
	wait "$apart" || status=$?
fi
if [ -s "$LAB_SKIPS" ]; then
	echo "Skipped:"
	sort -u "$LAB_SKIPS" | sed 's/^/  /'
fi
exit $status
