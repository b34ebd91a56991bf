//go:build linux && clients

package clients

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/exeat/exeat/test/lab"
)

const (
	// screenTimeout only keeps a broken test from hanging.
	screenTimeout = time.Minute
	// screenInterval is the time between two looks at the screen. Each look starts a process.
	screenInterval = 100 * time.Millisecond
	// repeatInterval is the time after which a key that has had no effect is pressed again.
	repeatInterval = time.Second
)

// tmuxConfig gives the whole window to a shell whose prompt shows the status of the last command.
const tmuxConfig = `
set -g status off
set -g history-limit 10000
set -g default-terminal xterm-256color
set -g default-size 120x50
new-session -d env -u TMUX -u TMUX_PANE LANG=C.UTF-8 'PS1=[status $?] ' sh
`

// shellPrompt matches a screen whose last line is an empty prompt of that shell.
var shellPrompt = regexp.MustCompile(`\[status (\d+)\]\s*$`)

// A terminal is a real terminal in the lab, with a shell in it. It is a tmux server with a socket of its own.
type terminal struct {
	t      *testing.T
	lab    *lab.Lab
	client []string // the command that talks to the server
	last   string   // the screen at the last look
}

// openTerminal starts a shell in l.Dir, with l.Env as it is now. If the test fails, it logs the last screen.
func openTerminal(t *testing.T, l *lab.Lab) *terminal {
	t.Helper()
	program := filepath.Join(toolsDir, "tmux", "bin", "tmux")
	if _, err := os.Stat(program); err != nil {
		lab.Skip(t, "tmux is not installed; run make test-clients")
	}
	dir, err := os.MkdirTemp(l.Base, "tmux-") //nolint:usetesting // Other users cannot enter t.TempDir.
	if err != nil {
		t.Fatal(err)
	}
	l.Write(dir+"/config", tmuxConfig)
	term := &terminal{t: t, lab: l, client: []string{program, "-u", "-N", "-S", dir + "/socket"}}
	l.Start(`exec "$1" -u -D -S "$2/socket" -f "$2/config"`, program, dir)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the last screen:\n%s", term.last)
		}
	})
	lab.Await(t, "tmux to start", func() bool {
		return l.Command(`exec "$@" has-session`, term.client...).Run() == nil
	})
	term.awaitExit()
	return term
}

// tmux runs a tmux command, and returns what it prints.
func (term *terminal) tmux(args ...string) string {
	term.t.Helper()
	return term.lab.Sh(0, `exec "$@"`, slices.Concat(term.client, args)...)
}

// screen returns the text that is visible. Lines that the terminal wrapped are joined.
func (term *terminal) screen() string {
	term.t.Helper()
	term.last = strings.TrimRight(term.tmux("capture-pane", "-p", "-J"), " \n")
	return term.last
}

// scrollback returns the lines that have scrolled off the screen, and then the screen.
func (term *terminal) scrollback() string {
	term.t.Helper()
	return term.tmux("capture-pane", "-p", "-J", "-S", "-")
}

// rang reports whether the bell has rung since the terminal was opened.
func (term *terminal) rang() bool {
	term.t.Helper()
	return term.tmux("display-message", "-p", "#{window_bell_flag}") == "1\n"
}

// press sends keys by their names in tmux, such as Enter, Escape, Down, C-c and y.
func (term *terminal) press(keys ...string) {
	term.t.Helper()
	term.tmux(append([]string{"send-keys"}, keys...)...)
}

// pressUntil presses keys, whose names are separated by spaces, until done accepts the screen. Programs ignore keys
// that come just after a question or a paste. It must do no harm to press them once too often.
func (term *terminal) pressUntil(keys, what string, done func(screen string) bool) {
	term.t.Helper()
	var pressed time.Time
	term.awaitScreen(what, func(screen string) bool {
		if done(screen) {
			return true
		}
		if time.Since(pressed) > repeatInterval {
			term.press(strings.Fields(keys)...)
			pressed = time.Now()
		}
		return false
	})
}

// shows returns a condition that holds while the screen shows one of the texts.
func shows(texts ...string) func(screen string) bool {
	return func(screen string) bool {
		return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(screen, text) })
	}
}

// lacks returns a condition that holds while the screen does not show text.
func lacks(text string) func(screen string) bool {
	return func(screen string) bool { return !strings.Contains(screen, text) }
}

// paste pastes text, in brackets if the program has asked for them.
func (term *terminal) paste(text string) {
	term.t.Helper()
	term.tmux("set-buffer", "--", text)
	term.tmux("paste-buffer", "-p", "-d")
}

// start clears the screen and starts a command line. The shell must be at its prompt.
func (term *terminal) start(command string) {
	term.t.Helper()
	const clearScreen = `printf '\033[H\033[2J\033[3J'`
	term.paste(clearScreen + "; " + command)
	term.awaitScreen("the command's echo", shows(clearScreen))
	term.press("Enter")
	term.awaitGone(clearScreen)
}

// awaitScreen waits until done accepts the screen, and returns that screen.
func (term *terminal) awaitScreen(what string, done func(screen string) bool) string {
	term.t.Helper()
	deadline := time.Now().Add(screenTimeout)
	for !done(term.screen()) {
		if time.Now().After(deadline) {
			term.t.Fatal("gave up waiting for " + what)
		}
		time.Sleep(screenInterval)
	}
	return term.last
}

// await waits until the screen shows all the texts at once, and returns it. It fails early if the command has
// ended without showing them.
func (term *terminal) await(texts ...string) string {
	term.t.Helper()
	return term.awaitScreen(fmt.Sprintf("%q", texts), func(screen string) bool {
		missing := slices.IndexFunc(texts, func(text string) bool { return !strings.Contains(screen, text) })
		if missing >= 0 && shellPrompt.MatchString(screen) {
			term.t.Fatalf("the command ended without showing %q", texts[missing])
		}
		return missing < 0
	})
}

// awaitGone waits until the screen does not show text.
func (term *terminal) awaitGone(text string) {
	term.t.Helper()
	term.awaitScreen(fmt.Sprintf("%q to go", text), lacks(text))
}

// awaitExit waits for the shell's prompt, and returns the exit status of the command before it.
func (term *terminal) awaitExit() int {
	term.t.Helper()
	screen := term.awaitScreen("the shell's prompt", shellPrompt.MatchString)
	status, _ := strconv.Atoi(shellPrompt.FindStringSubmatch(screen)[1]) // The pattern matched digits.
	return status
}
