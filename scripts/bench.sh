#!/bin/sh
# Usage: bench.sh [FLAG...]
# Fetches the programs that Exeat is compared with, and runs test/bench with the flags.
# Without flags it also runs the benchmarks of large policies. Debian's packages are only
# unpacked, since installing them would start servers. "make bench" runs this script.
set -eu
cd "$(dirname "$0")/.."
prefix=$PWD/.tools/bench

# unpack PROGRAM PACKAGE... unpacks Debian's packages, and the libraries that the machine
# lacks for them, unless the program is there already.
unpack() {
	[ ! -x "$prefix/debian/usr/sbin/$1" ] || return 0
	shift
	echo "Unpacking $* from Debian into .tools/bench" >&2
	apt-cache show "$1" >/dev/null 2>&1 || apt-get update -qq
	missing=$(apt-get install --simulate --no-install-recommends "$@" |
		awk '$1 == "Inst" && $2 ~ /^lib/ { print $2 }')
	mkdir -p "$prefix/unpacking" "$prefix/debian"
	(
		cd "$prefix/unpacking"
		# shellcheck disable=SC2086
		apt-get download -qq "$@" $missing
		for package in *.deb; do dpkg-deb --extract "$package" . && rm "$package"; done
	)
	cp -a "$prefix/unpacking/." "$prefix/debian"
	rm -r "$prefix/unpacking"
}

unpack nginx nginx squid-openssl squid-common squid-langpack dnsmasq-base
unpack pgbouncer pgbouncer
if [ ! -x "$prefix/postgresql/bin/pgbench" ]; then
	echo "Installing PostgreSQL from conda-forge into .tools/bench" >&2
	micromamba create --yes --quiet --prefix "$prefix/postgresql" --override-channels --channel conda-forge \
		postgresql=18.6 >&2
fi
if [ ! -x "$prefix/mitmproxy/bin/mitmdump" ]; then
	echo "Installing mitmproxy from conda-forge into .tools/bench" >&2
	micromamba create --yes --quiet --prefix "$prefix/mitmproxy" --override-channels --channel conda-forge \
		mitmproxy=12.2.1 >&2
fi
if [ ! -x "$prefix/node/bin/npm" ]; then
	echo "Installing Node.js from conda-forge into .tools/bench" >&2
	micromamba create --yes --quiet --prefix "$prefix/node" --override-channels --channel conda-forge nodejs=26.10.0 >&2
fi

CGO_ENABLED=0 go build -o "$prefix/bench" ./test/bench
"$prefix/bench" -exeat bin/exeat -tools "$prefix" "$@"
if [ $# = 0 ]; then
	echo
	go test ./rules -run '^$' -bench 'Decide|Refuse' -benchtime 300ms
	go test ./rules -run '^$' -bench 'Load/^(one-service|many-services)$' -benchtime 1x
fi
