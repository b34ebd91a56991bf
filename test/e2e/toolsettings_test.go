//go:build linux

package e2e

import (
	"testing"

	"github.com/exeat/exeat/test/lab"
)

func TestAUsersPrivateRegistryIsReadWithTheirToken(t *testing.T) {
	l := site.New(t, lab.Ordinary)
	l.Zone("corp.test. A "+lab.Private, "project.test. A "+lab.Private)
	l.Write("../tools/npm", "#!/bin/sh\necho https://npm.test/\n")
	l.Write(l.Home+"/.npmrc", "@team:registry=https://corp.test/npm/\n//corp.test/:_authToken="+secret+"\n")
	l.Write(".npmrc", "@other:registry=https://project.test/\n")
	l.Write(l.Home+"/dotfiles/yarnrc", "")
	l.Sh(0, "ln -s dotfiles/yarnrc ~/.yarnrc")
	const run = "PATH=$PWD/../tools:$PATH exeat run --allow npm --allow project.test "
	out := l.Sh(0, run+`-- sh -c 'cat ~/.npmrc; env
		curl -sS https://corp.test/npm/a https://corp.test/admin https://project.test/a
		curl -sS -X PUT https://corp.test/npm/a'`)
	has(t, out, "@team:registry=https://corp.test/npm/", "~/.npmrc: the command can read corp.test/npm with your login",
		"project.test has no public address")
	lacks(t, out, secret)
	seen := l.Seen().Requests
	wantAll(t, "requests", seen, "GET corp.test/npm/a")
	wantAll(t, "the token", seen[0].Header["Authorization"], "Bearer "+secret)

	lacks(t, l.Sh(0, run+`--write ~/dotfiles -- sh -c 'echo registry https://project.test >~/dotfiles/yarnrc'`),
		"with your login")
	has(t, l.Sh(125, run+"-- true"), "a sandbox could have changed", "exeat trust")
	l.Sh(0, "exeat trust --yes ~/.yarnrc; "+run+"-- true")
}

func TestAToolchainCanBeInstalledBesideTheUsersOwn(t *testing.T) {
	l := site.New(t, lab.Ordinary)
	l.Write(l.Home+"/.cargo/bin/rustup", "#!/bin/sh\n")
	l.Write(l.Home+"/.rustup/settings.toml", "the user's settings\n")
	l.Write(l.Home+"/.rustup/toolchains/stable/version", "the user's toolchain\n")
	l.Write(l.Home+"/.rustup/tmp/old", "")
	l.Write(l.Home+"/pnpm/pnpm", "#!/bin/sh\necho the user pnpm\n")
	l.Write(l.Home+"/pnpm/store/private", "")
	out := l.Sh(0, `PNPM_HOME=~/pnpm PATH=~/.cargo/bin:~/pnpm:$PATH exeat run --allow cargo -- sh -ec '
		cd ~/.rustup; mkdir -p tmp/new
		curl -fsS -o tmp/new/version https://static.rust-lang.org/dist/channel-rust-1.85.0.toml
		mv tmp/new toolchains/1.85.0; cat settings.toml toolchains/*/version
		pnpm; mkdir ~/pnpm/store
		touch toolchains/stable/version || echo protected'
		test ! -e ~/.rustup/toolchains/1.85.0`)
	has(t, out, "the user's settings", "the user's toolchain", "hello from static.rust-lang.org", "the user pnpm",
		"protected")
}
