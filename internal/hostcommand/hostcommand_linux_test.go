package hostcommand

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/exeat/exeat/internal/trust"
)

// A machine has a project that a sandbox is about to get, one that an earlier sandbox had, and a safe directory.
type machine struct {
	*Runner
	t   *testing.T
	dir string
}

func newMachine(t *testing.T) machine {
	t.Helper()
	m := machine{t: t}
	m.dir, _ = filepath.EvalSymlinks(t.TempDir())
	for _, name := range []string{"project", "earlier", "safe"} {
		m.write(name+"/tool", "#!/bin/sh\necho "+name)
	}
	store := trust.NewStore(m.dir + "/state/trust")
	m.Runner = New(Config{Trust: store, Writable: []string{m.dir + "/project"}, Dir: m.dir + "/state/commands"})
	m.share(m.dir + "/earlier")
	t.Setenv("PATH", m.fill(".:@/project:@/earlier:@/safe:/usr/bin:/bin"))
	t.Chdir(m.dir + "/project")
	return m
}

func (m machine) check(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

// share records a run that could write the paths.
func (m machine) share(paths ...string) {
	m.t.Helper()
	run, err := m.config.Trust.Begin(paths)
	m.check(err)
	_, err = run.End()
	m.check(err)
}

// want checks that a command's output or error has a text in it.
func (m machine) want(command, text string) {
	m.t.Helper()
	if got := m.output(command); !strings.Contains(got, text) {
		m.t.Errorf("%s: got %s, want %s", command, got, text)
	}
}

// fill puts the machine's directory in the place of @.
func (m machine) fill(text string) string { return strings.ReplaceAll(text, "@", m.dir) }

func (m machine) write(path, text string) {
	m.t.Helper()
	m.check(os.MkdirAll(filepath.Dir(filepath.Join(m.dir, path)), 0o700))
	m.check(os.WriteFile(filepath.Join(m.dir, path), []byte(m.fill(text)), 0o700))
}

// output runs a command with commas between its words, and returns its output or its error.
func (m machine) output(command string) string {
	output, err := m.Run(m.t.Context(), strings.Split(m.fill(command), ","))
	if err != nil {
		return err.Error()
	}
	return strings.TrimSpace(strings.ReplaceAll(string(output), m.dir, "@"))
}

func TestNothingRunsFromWhereASandboxCouldWrite(t *testing.T) {
	m := newMachine(t)
	m.write("project/only", "#!/bin/sh\necho only")
	m.write("safe/interpreted", "#!@/project/tool\n")
	m.write("safe/byenv", "#!/usr/bin/env linked\n")
	m.check(os.Symlink("../project/tool", m.dir+"/safe/linked"))
	m.check(os.Symlink("../project/tool", m.dir+"/safe/$dollar"))
	m.check(os.Symlink("../safe", m.dir+"/project/detour"))
	for _, command := range []string{"tool", "@/safe/tool", "sh,@/safe/tool", "sh,-c,tool", "tool,op:/@/project"} {
		if got := m.output(command); got != "safe" {
			t.Errorf("%s: got %s", command, got)
		}
	}
	for _, command := range []string{
		"only", "@/project/tool", "@/earlier/tool", "linked", "@/project/detour/tool", "interpreted", "byenv",
		"sh,@/project/tool", "sh,../../project/tool", "sh,@/project/later", "env,linked", "sh,-c,true; @/earlier/tool",
		"tool,--config=@/project/config", "tool,-I@/project", "tool,file://@/project/config", "sh,@/safe/interpreted",
		"sh,-c,true op://dev/key;@/project/tool", "sh,@/safe/$dollar",
	} {
		if got := m.output(command); !strings.Contains(got, "a sandbox can or could write") {
			t.Errorf("%s: got %s", command, got)
		}
	}
}

// A run in a linked worktree can write the repository, but not its main working tree.
func TestNothingRunsFromWhereASandboxsCommitsAreCheckedOut(t *testing.T) {
	m := newMachine(t)
	m.write("main/scripts/tool", "#!/bin/sh\necho committed")
	m.write("main/.git/HEAD", "ref: refs/heads/main\n")
	m.want("@/main/scripts/tool", "committed")
	m.share(m.dir + "/main/.git")
	m.want("@/main/scripts/tool", "a sandbox can or could write")
}

func TestAShareIsRememberedAfterItIsMergedWithOthers(t *testing.T) {
	m := newMachine(t)
	// These have less of their paths in common than the two real ones, which are merged into the machine's directory.
	paths := []string{m.dir + "/second"}
	for i := range 128 {
		paths = append(paths, fmt.Sprint("/gone", i))
	}
	m.write("second/file", "")
	m.share(paths...)
	if got := m.output("printenv,PATH"); got != "@/safe:/usr/bin:/bin" {
		t.Errorf("got %s", got)
	}
}

func TestAProgramIsRefusedIfASandboxCouldWriteItsSettings(t *testing.T) {
	for _, shared := range []string{".tool", ".tool/config", ".config"} {
		t.Run(shared, func(t *testing.T) {
			m := newMachine(t)
			t.Setenv("HOME", m.dir+"/home")
			t.Setenv("XDG_CONFIG_HOME", "")
			m.write("home/.tool/config", "")
			m.write("home/.config/tool/settings.yml", "")
			m.want("tool", "safe")
			m.share(m.dir + "/home/" + shared)
			m.want("tool", "could write its settings")
		})
	}
}

func TestTheProjectIsNotInTheEnvironment(t *testing.T) {
	m := newMachine(t)
	t.Setenv("PYTHONPATH", m.fill("/usr/lib:@/project/src"))
	t.Setenv("NODE_OPTIONS", m.fill("--require @/earlier/hook.js"))
	t.Setenv("EXEAT_TOKEN", "own")
	t.Setenv("AWS_PROFILE", "dev")
	m.write("safe/show", "#!/bin/sh\necho $(pwd -P) $PATH $PYTHONPATH $NODE_OPTIONS $EXEAT_TOKEN $AWS_PROFILE")
	if got := m.output("show"); got != "@/state/commands @/safe:/usr/bin:/bin dev" {
		t.Errorf("got %s", got)
	}
	t.Setenv("AWS_CONFIG_FILE", m.fill("@/project/aws"))
	if got := m.output("show"); !strings.Contains(got, "AWS_CONFIG_FILE names a place") {
		t.Errorf("got %s", got)
	}
}

func TestOutputIsBounded(t *testing.T) {
	if got := newMachine(t).output("yes"); got != errTooLarge.Error() {
		t.Errorf("got %.100s", got)
	}
}

func TestTheProcessGroupIsKilled(t *testing.T) {
	for name, isCancelled := range map[string]bool{"after an exit": false, "after a timeout": true} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t)
			pipe := m.dir + "/pipe"
			m.check(syscall.Mkfifo(pipe, 0o600))
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			script := "exec 3>" + pipe + "; sleep 3600 & echo done"
			if isCancelled {
				script += "; wait"
			}
			result := make(chan error)
			go func() {
				_, err := m.Run(ctx, []string{"sh", "-c", script})
				result <- err
			}()
			held, err := os.Open(pipe)
			m.check(err)
			defer held.Close()
			if isCancelled {
				cancel()
			}
			if err := <-result; (err != nil) != isCancelled || (isCancelled && !errors.Is(err, errTimeout)) {
				t.Errorf("got %v", err)
			}
			// The pipe ends when the last process that holds it has gone.
			_, err = io.ReadAll(held)
			m.check(err)
		})
	}
}

func FuzzWordsIn(f *testing.F) {
	f.Add(`--config="/a b/c" -I/usr/lib ~/x op://a/b $HOME`)
	f.Fuzz(func(t *testing.T, text string) {
		if words := wordsIn(text); slices.Contains(words, "") {
			t.Errorf("got %q", words)
		}
	})
}
