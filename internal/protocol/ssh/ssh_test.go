package ssh

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/exeat/exeat/internal/protocol"
)

var commands = map[string][]string{
	"uptime":                      {"uptime"},
	" ls \t-l  /tmp ":             {"ls", "-l", "/tmp"},
	`echo 'a  b;$c' "it's" '' \*`: {"echo", "a  b;$c", "it's", "", "*"},
	`echo a'b'"c"\ d \\ \é`:       {"echo", "abc d", `\`, "é"},
	`git show HEAD~1 a#b =c !d ^`: {"git", "show", "HEAD~1", "a#b", "=c", "!d", "^"},
}

var notSimple = []string{
	"", "''", "a;b", "a&b", "a|b", "a>b", "a<b", "a $b", "a `b`", `a "$b"`, `a "\\"`, "a\nb", "a 'b\nc'", "a *", "a ?",
	"a [b]", "a {b,c}", "(a)", "a ~", "a #b", "A=b c", "a 'b", `a "b`, `a \`, "a \x00", "a \xff", "a \u202e",
}

func TestSplit(t *testing.T) {
	for command, want := range commands {
		if got, err := Split(command); err != nil || !slices.Equal(got, want) {
			t.Errorf("Split(%q) = %q, %v", command, got, err)
		}
	}
	for _, command := range notSimple {
		if got, err := Split(command); err == nil {
			t.Errorf("Split(%q) = %q", command, got)
		}
	}
}

func TestAShellReadsTheWordsThatWereJudged(t *testing.T) {
	for _, words := range commands {
		out, err := exec.CommandContext(t.Context(), "sh", "-c", `printf '%s\n' `+Join(words)).Output()
		if err != nil || string(out) != strings.Join(words, "\n")+"\n" {
			t.Errorf("sh reads %q as %q, %v", Join(words), out, err)
		}
	}
}

func FuzzSplit(f *testing.F) {
	for command := range commands {
		f.Add(command)
	}
	for _, command := range notSimple {
		f.Add(command)
	}
	f.Fuzz(func(t *testing.T, command string) {
		words, err := Split(command)
		if err != nil {
			return
		}
		if again, err := Split(Join(words)); err != nil || !slices.Equal(again, words) {
			t.Errorf("%q is sent as %q, which is read as %q, %v", words, Join(words), again, err)
		}
	})
}

func TestMatches(t *testing.T) {
	for _, c := range []struct {
		rule, name     string
		allows, denies bool
	}{
		{"exec uptime", "uptime", true, true},
		{"exec uptime", "uptime -p", false, true},
		{"exec uptime", "/bin/Uptime", false, true},
		{"exec uptime -p", "uptime", false, false},
		{"exec cat /var/log/*.log", "cat /var/log/a/b.log", true, true},
		{"exec cat /var/log/*", "cat /var/log/../../etc/shadow", false, true},
		{"exec cat /var/log/*", "cat /etc/shadow", false, false},
		{"exec cat *", "cat 'a b'", true, true},
		{"exec cat *", "cat --help", false, true},
		{"exec cat *", "cat a b", false, true},
		{"exec ls **", "ls", true, true},
		{"exec ls **", "ls -l ..", true, true},
		{"exec **", "uptime", true, true},
		{"exec **", "/bin/sh -c x", false, true},
		{"exec * status", "git status", false, true},
		{"exec git status", "git status", true, true},
		{"env LANG,APP_*", "APP_MODE", true, true},
		{"env LANG", "LD_PRELOAD", false, false},
		{"forward db:*", "db:5432", true, true},
		{"forward db:5432", "db:22", false, false},
		{"forward 10.0.0.*:22", "10.0.0.7:22", true, true},
		{"forward 10.0.0.*:22", "10.0.0.evil.example:22", false, true},
		{"forward 10.0.0.*:22", "10.0.0.example:22", false, true},
		{"forward db-*:22", "db-1:22", true, true},
		{"forward db-*:22", "db-1.evil.example:22", false, true},
		{"forward *.corp.example:22", "a.b.corp.example:22", true, true},
		{"forward [::1]:22", "[::1]:22", true, true},
		{"forward *:*", "a.example:22", true, true},
		{"forward *:*", "/run/a:b", false, true},
		{"forward /run/app/*", "/run/app/socket", true, true},
		{"listen 127.*:80", "127.evil.example:80", false, true},
		{"shell", "", true, true},
	} {
		p, err := Protocol{}.Parse(strings.Fields("ssh " + c.rule))
		if err != nil {
			t.Fatal(err)
		}
		allows := Protocol{}.Matches(protocol.Rule{Verb: p.Verb, Allows: true}, p.Names, p.Verb, c.name)
		denial := protocol.Rule{Verb: p.Verb, Denies: true, Restricting: true}
		denies := Protocol{}.Matches(denial, p.Names, p.Verb, c.name)
		if allows != c.allows || denies != c.denies {
			t.Errorf("%q on %q: allows is %v, and denies %v", c.rule, c.name, allows, denies)
		}
	}
}

func TestReachesFiles(t *testing.T) {
	for words, want := range map[string]bool{
		"**": true, "sh": true, "/bin/bash -c *": true, "git **": true, "python3.12": true,
		"git status": false, "sh deploy.sh": false, "tail /var/log/*": false,
	} {
		if got := ReachesFiles(strings.Fields(words)); got != want {
			t.Errorf("ReachesFiles(%q) = %v", words, got)
		}
	}
}

func TestRulesThatCouldMatchNothingAreErrors(t *testing.T) {
	for _, rule := range []string{
		"", "agent", "exec", "exec ** a", "exec a**", "exec git-receive-pack *", "exec A=b c", "exec echo 'a",
		"exec a | b", "shell bash", "env", "env A=b", "forward db", "forward db:http", "listen 8080", "listen DB:1",
	} {
		p, err := Protocol{}.Parse(strings.Fields("ssh " + rule))
		isBad := func(name string) bool { return Protocol{}.CheckName(p.Verb, name) != nil }
		if err == nil && !slices.ContainsFunc(p.Names, isBad) {
			t.Errorf("%q is accepted", rule)
		}
	}
}

func TestOnlyPlainCommandsAreLearned(t *testing.T) {
	if g, ok := (Protocol{}).Learn(Exec, "ls -l /tmp", "/"); !ok || g.Rule != "ssh exec ls -l /tmp" {
		t.Errorf("learned %+v, %v", g, ok)
	}
	for _, name := range []string{"", "ls *", "ls 'a b'", "ls ${task}", "ls a...", "ls\nb", "git-upload-pack a"} {
		if g, ok := (Protocol{}).Learn(Exec, name, "/"); ok {
			t.Errorf("%q is learned as %+v", name, g)
		}
	}
}
