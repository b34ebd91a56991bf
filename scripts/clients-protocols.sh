#!/bin/sh
# Puts the clients and servers for the tests of protocols, trust, names and agents
# into .tools/clients. It needs micromamba, a C compiler, and Debian's apt-get.
set -eu
cd "$(dirname "$0")/.."
tools=$PWD/.tools/clients
mkdir -p "$tools"

# once DIR COMMAND... runs the command to fill .tools/clients/DIR, unless the same command
# has already filled it. The command finds the directory in $dir.
once() {
	dir=$tools/$1
	shift
	[ "$(cat "$dir/.installed" 2>/dev/null)" != "$*" ] || return 0
	echo "Installing $* into .tools"
	rm -rf "$dir"
	"$@"
	echo "$*" >"$dir/.installed"
}

from_conda_forge() {
	micromamba create --yes --quiet --prefix "$dir" --override-channels --channel conda-forge "$@"
}

from_npm() {
	PATH=$tools/node-runtime/bin:$PATH \
		npm install --prefix "$dir" --no-package-lock --no-audit --no-fund --save-exact "$@"
}

# from_debian PACKAGE... unpacks Debian's packages. They have no pinned version, since
# a Debian release keeps only the newest.
from_debian() {
	mkdir -p "$dir/debs" "$dir/bin"
	(cd "$dir/debs" && apt-get download -qq "$@")
	for deb in "$dir"/debs/*.deb; do
		dpkg -x "$deb" "$dir"
	done
	rm -r "$dir/debs"
}

# musl builds musl-lookup, a static program that resolves a name with musl's resolver.
musl() {
	from_debian musl musl-dev
	set -- "$dir"/usr/include/*-musl "$dir"/usr/lib/*-musl
	cc -static -nostdinc -nostdlib -isystem "$1" -o "$dir/bin/musl-lookup" \
		-x c - -x none "$2/crt1.o" "$2/libc.a" -lgcc <<-EOF
		#include <netdb.h>
		#include <stdio.h>
		extern const char __libc_version[];
		int main(int argc, char **argv) {
			if (argc < 2) return puts(__libc_version) < 0;
			struct addrinfo *found;
			char address[64];
			int err = getaddrinfo(argv[1], 0, 0, &found);
			if (!err)
				err = getnameinfo(found->ai_addr, found->ai_addrlen, address, sizeof address, 0, 0, NI_NUMERICHOST);
			puts(err ? gai_strerror(err) : address);
			return err != 0;
		}
	EOF
}

# chromium_and_libraries unpacks Chromium with the libraries that the machine lacks, and
# writes a wrapper that finds them.
chromium_and_libraries() {
	# shellcheck disable=SC2046 # One word for each package that the machine lacks.
	from_debian $(apt-get install --simulate --no-install-recommends chromium | awk '$1 == "Inst" { print $2 }')
	# All that it needs goes under lib, which a sandbox sees beside bin.
	mkdir -p "$dir/lib"
	cp -a "$dir"/usr/lib/. "$dir/lib"
	rm -r "${dir:?}/usr"
	cat >"$dir/bin/chromium" <<-'EOF'
		#!/bin/sh
		lib=$(dirname "$0")/../lib
		arch=$lib/$(uname -m)-linux-gnu
		LD_LIBRARY_PATH=$arch:$arch/pulseaudio exec "$lib/chromium/chromium" "$@"
	EOF
	chmod +x "$dir/bin/chromium"
}

# debian_sshd unpacks Debian's sshd, and writes a wrapper that finds its library and, from
# OpenSSH 9.8, its helpers.
debian_sshd() {
	from_debian openssh-server libwrap0
	cat >"$dir/bin/sshd" <<-'EOF'
		#!/bin/sh
		usr=$(dirname "$0")/../usr
		[ ! -e "$usr/lib/openssh/sshd-session" ] || set -- -o "SshdSessionPath $usr/lib/openssh/sshd-session" "$@"
		[ ! -e "$usr/lib/openssh/sshd-auth" ] || set -- -o "SshdAuthPath $usr/lib/openssh/sshd-auth" "$@"
		LD_LIBRARY_PATH=$usr/lib/$(uname -m)-linux-gnu exec "$usr/sbin/sshd" "$@"
	EOF
	chmod +x "$dir/bin/sshd"
}

once node-runtime from_conda_forge nodejs=26.10.0
once openssh from_conda_forge openssh=10.5p1
once sshd debian_sshd
once postgresql from_conda_forge postgresql=18.6
once pg from_npm --ignore-scripts pg@8.23.1
once awscli from_conda_forge awscli=2.36.47 requests=2.34.2
once openjdk from_conda_forge openjdk=25.0.2
once agents from_npm @anthropic-ai/sdk@1.25.0 openai@7.79.0 @anthropic-ai/claude-code@2.1.358
once codex from_npm @openai/codex@0.177.3
once gemini from_npm --ignore-scripts @google/gemini-cli@0.72.0
once tmux from_conda_forge tmux=3.6a
# Claude Code needs these for a sandbox of its own.
once bubblewrap from_conda_forge bubblewrap=0.11.1 socat=1.8.1.3
once mcp from_npm @modelcontextprotocol/sdk@1.32.3
once musl musl
if command -v chromium >/dev/null; then
	mkdir -p "$tools/chromium/bin"
	ln -sf "$(command -v chromium)" "$tools/chromium/bin/chromium"
else
	once chromium chromium_and_libraries
fi
