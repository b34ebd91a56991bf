package run

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/exeat/exeat/internal/login"
	"github.com/exeat/exeat/internal/login/callback"
	"github.com/exeat/exeat/rules/credentials"
)

// callbackPoll is how often a run that may log in looks for a client that waits for the browser.
const callbackPoll = 400 * time.Millisecond

// newLogins returns the run's logins, or nil for a child task: a login is one person's, and no parent could bound it.
func (r *runner) newLogins() *login.Logins {
	if r.Identity.Parent != "" {
		return nil
	}
	isAtTerminal := r.box.HasPrompt() && term.IsTerminal(unix.Stdin) && term.IsTerminal(unix.Stdout)
	return &login.Logins{
		StateDir:       r.State,
		Attended:       isAtTerminal,
		Program:        filepath.Base(r.Command[0]),
		HasJustStarted: r.hasJustStarted,
	}
}

// hasJustStarted implements [login.Logins.HasJustStarted].
func (r *runner) hasJustStarted(agent credentials.Agent) bool {
	if filepath.Base(r.Command[0]) != agent.Command || r.KeepHome || r.session.MayRunKeptCode() {
		return false
	}
	program, err := exec.LookPath(r.Command[0])
	if err != nil {
		return false
	}
	// The agent finds its interpreter and its tools on PATH.
	programs := append(filepath.SplitList(os.Getenv("PATH")), program)
	return !slices.ContainsFunc(programs, r.isWritable) && !projectHasAny(agent.UnlessFiles)
}

// isWritable reports whether a path, or the place to which it leads, is one that the sandbox can write.
func (r *runner) isWritable(path string) bool {
	path, err := filepath.Abs(path)
	if err != nil {
		return true
	}
	target, err := filepath.EvalSymlinks(path)
	return isWithinAny(r.layout.Writable(), path) || (err == nil && isWithinAny(r.layout.Writable(), target))
}

// projectHasAny reports whether one of the files is in the working directory, or in one above it and below the home.
func projectHasAny(files []string) bool {
	dir, err := unix.Getwd()
	if err != nil {
		return true
	}
	home, _ := filepath.EvalSymlinks(os.Getenv("HOME")) // Without one, the search goes on to the root.
	for {
		for _, file := range files {
			if _, err := os.Lstat(filepath.Join(dir, file)); err == nil {
				return true
			}
		}
		parent := filepath.Dir(dir)
		if parent == dir || parent == home {
			return false
		}
		dir = parent
	}
}

// relayCallbacks lets the user's browser reach a client that waits for it, until ctx or the task ends.
func (r *runner) relayCallbacks(ctx context.Context) {
	if _, hasAny := r.logins.Callbacks(); !hasAny {
		return
	}
	relay := &callback.Relay{
		Dial:     func(port uint16) (net.Conn, error) { return r.box.Dial(port) },
		Begin:    r.task.BeginPublished,
		HideCode: r.logins.HideCode,
	}
	defer relay.Close()
	ticker := time.NewTicker(callbackPoll)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.task.Context().Done():
			return
		case <-ticker.C:
		}
		var listening []uint16
		wanted, _ := r.logins.Callbacks()
		if len(wanted) > 0 {
			listening = r.box.ListeningPorts()
		}
		relay.Update(wanted, listening)
	}
}
