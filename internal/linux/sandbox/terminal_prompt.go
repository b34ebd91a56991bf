//go:build linux

package sandbox

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/exeat/exeat/internal/prompt"
	"github.com/exeat/exeat/internal/termfilter"
	"github.com/exeat/exeat/internal/termkeys"
)

// This file shows the prompt, which is the gateway's own screen, when the user presses the hotkey. Meanwhile the
// command's output waits in its pty, and the command gets no keys.

const (
	// A command that must redraw has a narrower pty until it has written something and minRedrawTime has passed,
	// or until maxRedrawTime has.
	minRedrawTime = 200 * time.Millisecond
	maxRedrawTime = 2 * time.Second
	// maxKeptReplies bounds the terminal's replies that are kept for the command while the prompt opens.
	maxKeptReplies = 64 << 10
)

// EnablePrompt has a key open a screen with the entries that list returns. It must be called before
// [Sandbox.Start]. It does nothing unless the terminal gets all of the command's output through the filter.
func (s *Sandbox) EnablePrompt(hotkey termkeys.Key, list func() []prompt.Entry) {
	if t := s.terminal; t != nil && t.filtersAllOutput() {
		t.screen.Lock()
		defer t.screen.Unlock()
		t.hotkey = hotkey
		t.listEntries = list
	}
}

// filtersAllOutput reports false if the command writes to a pipe. A program at its other end, such as tee, would
// let the command draw over the prompt.
func (t *terminal) filtersAllOutput() bool {
	info, err := os.Stderr.Stat()
	isPiped := err != nil || info.Mode()&(os.ModeNamedPipe|os.ModeSocket) != 0
	return t.streams[1] && !isPiped && t.isOneTerminal()
}

// HasPrompt reports whether the sandbox has a terminal and a hotkey.
func (s *Sandbox) HasPrompt() bool { return s.terminal != nil && s.terminal.hotkey != 0 }

// Attended reports whether the hotkey would open the prompt. It does not block.
func (s *Sandbox) Attended() bool { return s.terminal != nil && s.terminal.isAttended() }

func (t *terminal) isAttended() bool { return t.hotkey != 0 && t.hasKeyboard.Load() }

// closePrompt has the prompt close soon, if it is open.
func (t *terminal) closePrompt() {
	if t != nil {
		t.mustClosePrompt.Store(true)
	}
}

// forward passes input on to the command, and shows the prompt at each hotkey.
func (t *terminal) forward(ctx context.Context, events []termkeys.Event) {
	var input []byte
	for len(events) > 0 {
		e := events[0]
		events = events[1:]
		if e.Kind != termkeys.Press || e.Key != t.hotkey {
			input = append(input, e.Bytes...)
			continue
		}
		t.send(input)
		input, events = t.showPrompt(ctx, events)
	}
	t.send(input)
}

// send writes to the command's pty.
func (t *terminal) send(input []byte) {
	if len(input) > 0 {
		_, _ = t.master.Write(input) // This fails only when the sandbox is gone.
	}
}

// A promptSession is one opening of the prompt.
type promptSession struct {
	*terminal
	view *prompt.Screen
	// frame is what was drawn last.
	frame string
	// barrier is the count of status replies at which the terminal has shown the first frame, and has sent all
	// replies to the command. It is zero after that.
	barrier int
	// kept has the input that the command is still to get.
	kept []byte
}

// showPrompt returns when the prompt has closed. Events are those that came with the hotkey. It returns the
// input that is due to the command, and the events that came after the last of the prompt's.
func (t *terminal) showPrompt(ctx context.Context, events []termkeys.Event) (input []byte, rest []termkeys.Event) {
	t.promptMu.Lock()
	defer t.promptMu.Unlock()
	t.mustClosePrompt.Store(false)
	if !t.attach() {
		return nil, nil
	}
	overlay := t.cover()
	defer t.uncover(overlay)
	p := &promptSession{terminal: t, view: prompt.Open(t.entriesAndMessages, t.hotkey, time.Now())}
	p.draw()
	p.askStatus()
	for ctx.Err() == nil && !t.mustClosePrompt.Load() && t.attach() {
		rest, isDone := p.handle(events)
		if isDone {
			return p.kept, rest
		}
		p.checkBarrier()
		p.draw()
		var err error
		events, err = t.readEvents(ctx)
		if err != nil {
			break
		}
	}
	return p.kept, nil
}

// handle takes the input that arrived together. If that closes the prompt, it returns the events that are left.
func (p *promptSession) handle(events []termkeys.Event) (rest []termkeys.Event, isDone bool) {
	for i, e := range events {
		if e.Kind == termkeys.Reply && len(p.kept) < maxKeptReplies {
			p.kept = append(p.kept, e.Bytes...)
		}
		if e.Key == p.hotkey || e.Key == termkeys.CtrlC || e.Key == termkeys.CtrlZ {
			p.kept = append(p.kept, e.Bytes...)
			return events[i+1:], true
		}
	}
	return nil, p.view.Handle(events, time.Now())
}

// askStatus sends the query whose reply is the barrier.
func (p *promptSession) askStatus() {
	p.screen.Lock()
	defer p.screen.Unlock()
	p.mu.Lock()
	p.ownReplies++
	p.mu.Unlock()
	query, count := p.filter.AskStatus()
	p.barrier = count
	p.write(query)
}

// checkBarrier lets the prompt accept answers once the terminal has replied. The command then gets the replies to
// its own queries, for which it may not wait long.
func (p *promptSession) checkBarrier() {
	p.mu.Lock()
	hasReplied := p.replies.Count() >= p.barrier
	p.mu.Unlock()
	if p.barrier == 0 || !hasReplied {
		return
	}
	p.barrier = 0
	p.view.Confirm(time.Now())
	replies := p.kept
	p.kept = nil
	p.input.Go(func() { p.send(replies) }) // A command that reads nothing must not block the prompt.
}

// draw shows the prompt at the terminal's present size, unless it shows already.
func (p *promptSession) draw() {
	size, err := unix.IoctlGetWinsize(p.in, unix.TIOCGWINSZ)
	if err != nil || size.Col == 0 || size.Row == 0 {
		size = &unix.Winsize{Col: 80, Row: 24}
	}
	rows := p.view.Render(int(size.Col), int(size.Row), time.Now())
	var frame strings.Builder
	fmt.Fprintf(&frame, "%s\x1b[7m%-*s\x1b[0m", termfilter.ClearScreen, size.Col, rows[0])
	for i, row := range rows[1:] {
		fmt.Fprintf(&frame, "\x1b[%dH%s", i+2, row)
	}
	if frame.String() != p.frame {
		p.frame = frame.String()
		p.screen.Lock()
		defer p.screen.Unlock()
		p.write(p.frame)
	}
}

// cover stops the command's output, and puts an empty screen over the command's.
func (t *terminal) cover() termfilter.Overlay {
	t.screen.Lock()
	defer t.screen.Unlock()
	t.isCovered = true
	overlay := t.filter.Overlay()
	t.write(t.filter.ReturnTitle() + overlay.Enter)
	return overlay
}

// uncover brings back the command's screen, and lets its output go on.
func (t *terminal) uncover(overlay termfilter.Overlay) {
	t.screen.Lock()
	defer t.screen.Unlock()
	t.write(overlay.Leave)
	t.isCovered = false
	t.uncovered.Broadcast()
	if overlay.NeedsRedraw {
		t.beginRedraw()
	}
}

// beginRedraw has the command draw its whole screen, by making its pty narrower for a moment. Many programs ignore
// a SIGWINCH that brings no new size.
func (t *terminal) beginRedraw() {
	size, err := unix.IoctlGetWinsize(t.in, unix.TIOCGWINSZ)
	if err != nil || size.Col < 2 {
		return
	}
	size.Col--
	t.hasWritten.Store(false)
	t.redrawBegan = time.Now()
	t.onMaster(func(fd int) { _ = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, size) })
}

// finishRedraw gives the pty its size back, once the command has had time to notice the other.
func (t *terminal) finishRedraw() {
	if t.redrawBegan.IsZero() {
		return
	}
	elapsed := time.Since(t.redrawBegan)
	if elapsed >= maxRedrawTime || (elapsed >= minRedrawTime && t.hasWritten.Load()) {
		t.redrawBegan = time.Time{}
		t.resize()
	}
}
