package hostcommand

import (
	"context"
	"errors"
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
		m.check(os.Mkdir(m.dir+"/"+name, 0o700))
		m.write(name+"/tool", "#!/bin/sh\necho "+name)
	}
	store := trust.NewStore(m.dir + "/state/trust")
	run, err := store.Begin([]string{m.dir + "/earlier"})
	m.check(err)
	_, err = run.End()
	m.check(err)
	m.Runner = New(Config{Trust: store, Writable: []string{m.dir + "/project"}, Dir: m.dir + "/state/commands"})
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

// fill puts the machine's directory in the place of @.
func (m machine) fill(text string) string { return strings.ReplaceAll(text, "@", m.dir) }

func (m machine) write(path, text string) {
	m.t.Helper()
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
	} {
		if got := m.output(command); !strings.Contains(got, "a sandbox can or could write") {
			t.Errorf("%s: got %s", command, got)
		}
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
