#!/bin/sh
# Installs the system packages that the tests need. With CI=true it does not ask first.
# Otherwise it installs them only if a person at a terminal agrees.
set -eu
[ "$(uname)" = Linux ] || exit 0
PATH=$PATH:/usr/sbin:/sbin

if command -v apt-get >/dev/null; then
	install="apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends"
	dig=bind9-dnsutils
	ssh=openssh-client
	compiler="gcc libc6-dev"
elif command -v dnf >/dev/null; then
	install="dnf install -qy"
	dig=bind-utils
	ssh=openssh-clients
	compiler=gcc
elif command -v apk >/dev/null; then
	install="apk add -q"
	dig=bind-tools
	ssh=openssh-client
	compiler="gcc musl-dev"
elif command -v pacman >/dev/null; then
	install="pacman -S --needed --noconfirm"
	dig=bind
	ssh=openssh
	compiler=gcc
else
	install=''
	dig=dig
	ssh=openssh
	compiler=gcc
fi

# Ubuntu has Chromium only as a snap, which is not made to start in the lab's namespaces.
# Chrome works too, and the tests look in .tools/bin first.
browser=chromium:chromium
if grep -Eqs '^ID(_LIKE)?=.*ubuntu' /etc/os-release; then
	browser=
	bin=$(dirname "$0")/../.tools/bin
	if chrome=$(command -v google-chrome || command -v google-chrome-stable); then
		mkdir -p "$bin" && ln -sf "$chrome" "$bin/chromium"
	elif ! command -v chromium >/dev/null && [ ! -x "$bin/chromium" ]; then
		echo "The dashboard's tests need a browser, for which Ubuntu has no package." \
			"Install Google Chrome, or link a Chromium to .tools/bin/chromium."
	fi
fi

missing=
# Each pair is COMMAND:PACKAGE.
for pair in bash:bash $browser curl:curl git:git git-lfs:git-lfs make:make nft:nftables openssl:openssl \
	unshare:util-linux "dig:$dig" "ssh-agent:$ssh" "cc:$compiler"; do
	command -v "${pair%%:*}" >/dev/null || missing="$missing ${pair#*:}"
done
[ -n "$missing" ] || exit 0

echo "The tests want these system packages:$missing"
if [ -z "$install" ]; then
	echo "Install them with your package manager."
	exit 1
fi
if [ "${CI:-}" != true ]; then
	answer=n
	if [ -t 0 ]; then
		printf 'Run "%s%s" as root? [y/N] ' "$install" "$missing"
		read -r answer || true
	fi
	case $answer in
	[yY]*) ;;
	*) echo "They were not installed."; exit 1 ;;
	esac
fi
if [ "$(id -u)" = 0 ]; then
	sh -c "$install$missing"
else
	sudo sh -c "$install$missing"
fi
