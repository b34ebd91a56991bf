//go:build linux

package e2e

import (
	"slices"
	"testing"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/test/lab"
)

// serveOutside starts servers on the lab machine's loopback.
func serveOutside(t *testing.T, l *lab.Lab) {
	t.Helper()
	p := l.Start("exec probe 'serve 127.0.0.1:5432' 'serve [::1]:5433' 'serve 127.0.0.1:6379'")
	awaitOutput(t, p, "6379: ok")
}

func TestLocalhostLeadsToTheMachinesPorts(t *testing.T) {
	l := site.New(t, lab.Ordinary)
	serveOutside(t, l)
	// Either address inside leads to a server on either address outside.
	out := l.Run("--localhost 5432-5434",
		"probe 'talk [::1]:5432' 'talk localhost:5433' 'talk 127.0.0.1:5434' 'talk 127.0.0.1:6379' "+
			"'serve 127.0.0.1:5432' & wait_for=$!; "+waitUntil("! kill -0 $wait_for 2>/dev/null")+"true")
	has(t, out, "127.0.0.1:5432 heard probe", "[::1]:5433 heard probe", "address already in use")
	lacks(t, out, "6379 heard")
	wantAll(t, "records", slices.Sorted(slices.Values(logged(l, audit.TCP))),
		"tcp attempt localhost allow", "tcp attempt localhost allow", "tcp attempt localhost allow",
		"tcp done localhost allow", "tcp done localhost allow", "tcp done localhost allow upstream_unreachable")

	has(t, l.Run("--allow localhost:6379", "probe 'talk 127.0.0.1:6379'"), "6379 heard probe")
	has(t, l.Sh(125, "exeat run --allow 'GET localhost:6379/x' -- true"), "opened whole, with --localhost 6379")
	l.Write("saved.yaml", "version: 1\nallow: [127.0.0.1:6379]\n")
	has(t, l.Run("--policy saved.yaml", "true"), "write run: {localhost: [PORT]}")
	has(t, l.Sh(125, "exeat run --localhost 3000-3002 --publish 3001 -- true"), "port 3001 is under both")
}

func TestLocalhostCountsAgainstLimits(t *testing.T) {
	l := site.New(t, lab.Ordinary)
	serveOutside(t, l)
	l.Write("policy.yaml", "version: 1\nlimits: {requests: 1}\nrun: {localhost: [5432, 6379]}\n")
	out := l.Run("--policy policy.yaml", "probe 'talk 127.0.0.1:5432' 'talk 127.0.0.1:6379'")
	has(t, out, "5432 heard probe")
	lacks(t, out, "6379 heard")
}

func TestTheRunKeySavesFlags(t *testing.T) {
	l := site.New(t, lab.Ordinary)
	l.Sh(0, "mkdir ~/data ../lib && echo figures >~/data/a && echo private >.env.production")
	const policy = "version: 1\nrun:\n  read: [~/data]\n  write: [../lib]\n  hide: [.env.production, .env.absent]\n" +
		"  keep_home: true\n"
	l.Write("policy.yaml", policy)
	const look = ` -- sh -c 'cat ~/data/a .env.production ~/.note; echo kept >~/.note; echo made >../lib/b; true'`
	has(t, l.Sh(0, "exeat run"+look), "private")

	out := l.Sh(0, "exeat trust --yes >/dev/null && exeat run"+look+" && exeat run"+look+" && cat ../lib/b")
	has(t, out, "figures", "kept", "made")
	lacks(t, out, "private")

	// A policy that has changed shares nothing, but what it hid stays hidden.
	l.Write("policy.yaml", policy+"  publish: [3000]\n")
	lacks(t, l.Sh(0, "exeat run"+look), "figures", "private", "kept")

	has(t, l.Sh(125, "rm -r ~/data; exeat run --policy policy.yaml -- true"), "policy.yaml:3:", "does not exist")
	has(t, l.Sh(1, "exeat serve --mode proxy --policy policy.yaml"),
		"policy.yaml:3:", "only exeat run can follow the run key")
}

func TestWhatAProjectHidesIsHiddenFromEveryRunInIt(t *testing.T) {
	l := site.New(t, lab.Ordinary)
	lab.Need(t, "git")
	l.Write("policy.yaml", "version: 1\nrun: {hide: [conf/live]}\n")
	l.Write("web/other.yaml", "version: 1\n")
	l.Write("conf/live", "private\n")
	l.Write("conf/test", "public\n")
	l.Sh(0, "git init -q && exeat trust --yes")
	const look = " -- cat ../conf/live ../conf/test"
	out := l.Sh(0, "cd web && exeat run"+look+" && exeat run --policy other.yaml"+look)
	has(t, out, "public", "hiding what "+l.Dir+"/policy.yaml has under hide")
	lacks(t, out, "private")
	has(t, l.Sh(0, "cd web && exeat run --read ../conf/live"+look), "private")
}

func TestAnotherSandboxCannotRedirectASavedShare(t *testing.T) {
	l := site.New(t, lab.Ordinary)
	l.Write(l.Home+"/diary/today", "private\n")
	l.Write("../other/first/today", "public\n")
	l.Write("policy.yaml", "version: 1\nrun: {read: [../data]}\n")
	l.Sh(0, "ln -s other/first ../data && exeat trust --yes")
	has(t, l.Run("", "cat ../data/today"), "public")

	l.Sh(0, "cd ../other && exeat run -- sh -c 'mv first second && ln -s ~/diary first'")
	out := l.Sh(125, "exeat run -- cat ../data/today")
	has(t, out, "a sandbox could have made the symbolic link "+l.Base+"/other/first")
	lacks(t, out, "private")
}
