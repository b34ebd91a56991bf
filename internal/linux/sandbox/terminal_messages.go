//go:build linux

package sandbox

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/exeat/exeat/internal/prompt"
)

// This file shows the gateway's own lines at the user's terminal, and keeps them off a full-screen program.

const (
	// maxHeldLines bounds the lines that wait for the command's end. Later ones are only counted.
	maxHeldLines = 500
	// bellInterval is the least time between two of the gateway's bells.
	bellInterval = 5 * time.Second
)

// Print writes a line to standard error, which must be a terminal. If that would disturb a full-screen program
// or the prompt, the line is shown in the prompt, and written when the command has ended.
func (s *Sandbox) Print(line string) {
	t := s.terminal
	t.screen.Lock()
	defer t.screen.Unlock()
	switch {
	case !t.isScreenTaken():
		t.printLine(os.Stderr, line)
	case len(t.heldLines) < maxHeldLines:
		t.heldLines = append(t.heldLines, line)
	default:
		t.droppedLines++
	}
}

// Announce tells the user that something waits in the prompt. It rings the bell, and prints the line, which must
// be printable. Under a full-screen program it names the hotkey in the title instead.
func (s *Sandbox) Announce(line string) {
	t := s.terminal
	t.screen.Lock()
	defer t.screen.Unlock()
	if !t.isAttended() {
		return
	}
	if t.isScreenTaken() {
		t.write(t.filter.BorrowTitle("exeat: press " + t.hotkey.ControlName() + " to answer"))
	} else {
		t.printLine(t.out, line)
	}
	if time.Since(t.lastBell) >= bellInterval {
		t.lastBell = time.Now()
		t.write("\a")
	}
}

// EndAnnouncement restores the title, for when nothing waits.
func (s *Sandbox) EndAnnouncement() {
	t := s.terminal
	t.screen.Lock()
	defer t.screen.Unlock()
	t.write(t.filter.ReturnTitle())
}

// isScreenTaken reports whether a line would disturb what the user sees. The caller holds t.screen.
func (t *terminal) isScreenTaken() bool {
	return t.isCovered || (t.isAttended() && (t.filter.IsOnAlternateScreen() || t.isCommandRaw()))
}

// isCommandRaw reports whether the command reads single keys. Agents that do so draw their whole interface on the
// main screen. The caller holds t.screen.
func (t *terminal) isCommandRaw() (isRaw bool) {
	if t.master == nil {
		return false
	}
	t.onMaster(func(fd int) {
		modes, err := unix.IoctlGetTermios(fd, unix.TCGETS)
		isRaw = err == nil && modes.Lflag&unix.ICANON == 0
	})
	return isRaw
}

// printLine writes a line of its own, which shows plainly whatever attributes, colours or character set the command
// has chosen. The caller holds t.screen.
func (t *terminal) printLine(to *os.File, line string) {
	start := "\r"
	if t.filter.IsMidLine() {
		start = "\r\n"
	}
	undo, redo := t.filter.ResetText()
	t.write(undo)
	_, _ = to.WriteString(start + line + "\r\n") // There is nowhere to report that the terminal is gone.
	t.write(redo)
}

// introduceHotkey names the hotkey before the command's first output in raw mode. Any later, the line would land in
// what the command has drawn. The caller holds t.screen.
func (t *terminal) introduceHotkey() {
	if t.hotkey == 0 || t.hasBeenRaw || !t.isCommandRaw() {
		return
	}
	t.hasBeenRaw = true
	if t.isAttended() && !t.filter.IsMidLine() && !t.filter.IsOnAlternateScreen() {
		t.printLine(t.out, "exeat: press "+t.hotkey.ControlName()+" to answer refusals and approvals")
	}
}

// messages returns the lines that are held. The caller holds t.screen.
func (t *terminal) messages() []string {
	lines := slices.Clone(t.heldLines)
	if t.droppedLines > 0 {
		const format = "exeat: %d more lines were dropped; redirect standard error to keep them all"
		lines = append(lines, fmt.Sprintf(format, t.droppedLines))
	}
	return lines
}

// entriesAndMessages returns the prompt's entries, with a last one for the lines that are held.
func (t *terminal) entriesAndMessages() []prompt.Entry {
	entries := t.listEntries()
	t.screen.Lock()
	defer t.screen.Unlock()
	if len(t.heldLines) == 0 {
		return entries
	}
	lines := strings.Split(strings.Join(t.messages(), "\n"), "\n")
	return append(entries, prompt.Entry{
		ID:      fmt.Sprint("messages ", len(lines)), // With more lines it is a new entry, which the user has to see.
		Kind:    "messages",
		Details: func() []string { return lines },
	})
}
