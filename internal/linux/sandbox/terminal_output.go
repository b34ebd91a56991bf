//go:build linux

package sandbox

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/exeat/exeat/internal/termfilter"
)

// This file relays the command's output to the user's terminal through a [termfilter.Filter], and resets what
// the command has changed there.

// The wait for the terminal's last replies ends after replyTimeout without input, and after
// drainTimeout in any case. Only a terminal that does not answer takes that long.
const (
	replyTimeout = time.Second
	drainTimeout = 5 * time.Second
)

// relayOutput shows what the command writes, as far as the filter lets it, until the sandbox is gone.
func (t *terminal) relayOutput() {
	t.screen.Lock()
	t.filter.AllowClipboard = t.allowsClipboard
	isOneTerminal := t.isOneTerminal()
	t.filter.CanReply = func() bool { return isOneTerminal && t.attach() }
	t.screen.Unlock()

	data := make([]byte, 32<<10)
	var shown []byte
	for {
		n, err := t.master.Read(data)
		t.hasWritten.Store(true)
		t.screen.Lock()
		for t.isCovered {
			t.uncovered.Wait()
		}
		if n > 0 {
			t.introduceHotkey()
		}
		shown = t.filter.Append(shown[:0], data[:n])
		if err != nil {
			shown = t.filter.Flush(shown)
		}
		if len(shown) > 0 {
			// With the user's terminal gone, the command must still be able to write.
			_, _ = t.out.Write(shown)
		}
		t.screen.Unlock()
		if err != nil {
			return
		}
	}
}

// isOneTerminal reports whether the keys come from the terminal that gets the output, so that its replies can
// be read. A device that cannot be identified counts as number zero.
func (t *terminal) isOneTerminal() bool {
	in, _ := unix.IoctlGetUint32(t.in, unix.TIOCGDEV)
	out, _ := unix.IoctlGetUint32(int(t.out.Fd()), unix.TIOCGDEV)
	return in == out
}

// write sends the gateway's own control sequences. The caller holds t.screen.
func (t *terminal) write(sequences string) {
	if sequences != "" {
		_, _ = t.out.WriteString(sequences) // A terminal that is gone needs no reset.
	}
}

// resetUserTerminal returns the user's terminal to the state in which the command found it. It returns the sequences
// that bring the command's modes back. The caller holds t.screen and t.mu.
func (t *terminal) resetUserTerminal() (redo string) {
	undo, redo := t.filter.Reset()
	t.write(undo + t.filter.ReturnTitle())
	if t.saved != nil && !t.inBackground() && t.isOneTerminal() {
		t.discardReplies()
	}
	t.restore()
	return redo
}

// discardReplies reads what the terminal has yet to send on the command's behalf, which would otherwise be
// typed into the user's shell. It reads single bytes, so that the keys which follow are left for the shell.
func (t *terminal) discardReplies() {
	barrier, count := t.filter.Barrier()
	if barrier == "" {
		return
	}
	t.write(barrier)
	deadline := time.Now().Add(drainTimeout)
	lastInput := time.Now()
	var input [1]byte
	for t.replies.Count() < count && time.Since(lastInput) < replyTimeout && time.Now().Before(deadline) {
		if !t.hasInput(pollInterval) {
			continue
		}
		n, err := unix.Read(t.in, input[:])
		if errors.Is(err, unix.EINTR) || errors.Is(err, unix.EAGAIN) {
			continue
		}
		if n <= 0 {
			break
		}
		t.replies.Scan(input[:])
		lastInput = time.Now()
	}
	t.replies = termfilter.ReplyCounter{}
	t.ownReplies = 0
}
