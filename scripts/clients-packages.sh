#!/bin/sh
# Puts pinned package managers, git-lfs, gh and hf into .tools/clients, from conda-forge
# and npm. The tests take go, git and apt from the machine.
set -eu
cd "$(dirname "$0")/.."

# install DIRECTORY PACKAGE... installs the packages there, unless it has exactly those already.
install() {
	prefix=$PWD/.tools/clients/$1
	shift
	[ "$(cat "$prefix/pinned" 2>/dev/null)" != "$*" ] || return 0
	if ! command -v micromamba >/dev/null; then
		echo "micromamba is needed to install $*" >&2
		exit 1
	fi
	echo "Installing $* from conda-forge into .tools/clients"
	rm -rf "$prefix"
	micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@"
	echo "$*" >"$prefix/pinned"
}

install npm nodejs=26.10.0
install python python=3.13.16 pip=26.2.1 uv=0.12.21
install github gh=2.102.0 git-lfs=3.7.1
install micromamba micromamba=2.9.0
install maven maven=3.9.16 openjdk=25.0.2
install cargo rust=1.96.0
install hf python=3.13.16 huggingface_hub=1.32.0

# from_npm DIRECTORY PACKAGE NAME PROGRAM installs the package there without running its scripts, and links
# bin/NAME to the program in it.
from_npm() {
	prefix=$PWD/.tools/clients/$1
	[ "$(cat "$prefix/pinned" 2>/dev/null)" != "$2" ] || return 0
	echo "Installing $2 from npm into .tools/clients"
	rm -rf "$prefix"
	mkdir -p "$prefix/bin" "$prefix/lib"
	PATH=$PWD/.tools/clients/npm/bin:$PATH npm install --prefix "$prefix/lib" --ignore-scripts \
		--no-package-lock --no-audit --no-fund --save-exact "$2"
	ln -s "../lib/node_modules/${2%@*}/$4" "$prefix/bin/$3"
	echo "$2" >"$prefix/pinned"
}

# The packages pnpm and bun only run a script that picks one of these.
case $(uname -m) in
aarch64) pnpm=linux-arm64 bun=linux-aarch64 ;;
*) pnpm=linux-x64 bun=linux-x64 ;;
esac
from_npm pnpm "@pnpm/exe.$pnpm@12.31.0" pnpm pnpm
from_npm bun "@oven/bun-$bun@1.5.0" bun bin/bun
from_npm yarn1 yarn@1.22.22 yarn bin/yarn.js
from_npm yarn4 @yarnpkg/cli-dist@4.19.0 yarn bin/yarn.js
