//go:build linux

package sandbox

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/exeat/exeat/internal/prompt"
	"github.com/exeat/exeat/internal/termfilter"
	"github.com/exeat/exeat/internal/termkeys"
)

// This file relays keys from the user's terminal to the sandbox's pty, and switches that terminal between raw
// mode and its own modes as the job moves between foreground and background.

// pollInterval is how often the relay checks whether it is in the foreground, and whether the command wants keys.
const pollInterval = 50 * time.Millisecond

// escapeTimeout is how long the start of a sequence is held for its end. The Escape key is that much slower.
const escapeTimeout = 10 * time.Millisecond

// A terminal connects the user's terminal to the sandbox's pty. The methods setup, suspend, closePrompt and stop
// may be called on nil.
//
// Its locks nest in this order: promptMu, screen, mu.
type terminal struct {
	// streams says which of the three standard streams are a terminal.
	streams [3]bool
	in      int      // the user's terminal, to read and to set up
	out     *os.File // the same, to write
	// initial has the terminal's modes at the start. It is nil if they were another program's.
	initial *unix.Termios
	master  *os.File
	cancel  context.CancelFunc
	output  sync.WaitGroup
	input   sync.WaitGroup

	// allowsClipboard lets the command write the clipboard. It must be set before start.
	allowsClipboard bool
	// hotkey opens the prompt, with the entries of listEntries. It is zero if no key does.
	hotkey      termkeys.Key
	listEntries func() []prompt.Entry

	// These two belong to the goroutine of relayKeys. redrawBegan is set while the pty is too narrow.
	decoder     termkeys.Decoder
	redrawBegan time.Time

	// hasKeyboard says that the user's keys come to this process, or will once the command starts.
	hasKeyboard atomic.Bool
	// hasWritten says that the command has written since redrawBegan.
	hasWritten atomic.Bool
	// promptMu is held while the prompt is open, and to keep it from opening.
	promptMu        sync.Mutex
	mustClosePrompt atomic.Bool

	// typedInterrupt says that Ctrl-C came as a key, and gotSIGINT that it came as a signal.
	typedInterrupt, gotSIGINT bool

	// screen is held to write to out, and guards the next group of fields.
	screen sync.Mutex
	filter termfilter.Filter
	// isCovered says that the prompt shows. The command's output then waits for uncovered.
	isCovered bool
	uncovered sync.Cond
	// heldLines are the gateway's lines that would have disturbed the screen, and droppedLines counts the rest.
	heldLines    []string
	droppedLines int
	lastBell     time.Time
	// hasBeenRaw says that the command has written in raw mode.
	hasBeenRaw bool

	// mu guards the fields below, and is held to read from in.
	mu      sync.Mutex
	replies termfilter.ReplyCounter
	// ownReplies counts the status replies to come that the prompt has asked for.
	ownReplies int
	// wantsKeys says that keys go to the sandbox. In a pipeline, where a pager may want them, it is
	// false until seemsToWantKeys says otherwise.
	wantsKeys bool
	// hadInput says that input was waiting at the last poll.
	hadInput bool
	// saved has the modes to restore. It is set while the user's terminal is raw.
	saved *unix.Termios
}

// findTerminal returns the user's terminal, or nil if no standard stream is one.
func findTerminal() *terminal {
	t := &terminal{in: -1}
	for i, stream := range []*os.File{os.Stdin, os.Stdout, os.Stderr} {
		t.streams[i] = term.IsTerminal(i)
		if !t.streams[i] {
			continue
		}
		if t.in < 0 {
			t.in = i
		}
		if t.out == nil || t.out == os.Stdin {
			t.out = stream
		}
	}
	if t.in < 0 {
		return nil
	}
	// Otherwise the modes are those of the shell's line editor, or of another Exeat.
	if !t.inBackground() && t.lock(unix.F_WRLCK) {
		defer t.lock(unix.F_UNLCK)
		t.initial, _ = unix.IoctlGetTermios(t.in, unix.TCGETS) // Without them, the pty gets the defaults.
	}
	t.wantsKeys = t.streams[0] && t.streams[1]
	t.hasKeyboard.Store(t.wantsKeys && t.initial != nil)
	t.uncovered.L = &t.screen
	return t
}

// lock takes or releases a lock on the terminal, and reports false if another process has it. It lets only
// one Exeat at a time make the terminal raw, as under make -j: a second would save the first one's raw modes
// and restore those for good. The lock is on an inherited descriptor, whose path this user may not be able to
// open, so a library's file lock does not do.
func (t *terminal) lock(kind int16) bool {
	err := unix.FcntlFlock(t.out.Fd(), unix.F_SETLK, &unix.Flock_t{Type: kind})
	return !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EACCES)
}

func (t *terminal) inBackground() bool {
	group, err := unix.IoctlGetUint32(t.in, unix.TIOCGPGRP)
	return err == nil && int(group) != unix.Getpgrp()
}

// setup describes the pty that PID 1 is to make.
func (t *terminal) setup() *terminalSetup {
	if t == nil {
		return nil
	}
	s := &terminalSetup{Streams: t.streams, Modes: t.initial}
	if size, err := unix.IoctlGetWinsize(t.in, unix.TIOCGWINSZ); err == nil {
		s.Size = *size
	}
	return s
}

// start begins to relay output, keys and changes of size.
func (t *terminal) start(master *os.File) {
	ctx, cancel := context.WithCancel(context.Background())
	t.screen.Lock()
	t.master = master
	t.screen.Unlock()
	t.cancel = cancel
	t.attach()
	t.output.Go(t.relayOutput)
	t.input.Go(func() { t.relayKeys(ctx) })
	t.input.Go(func() {
		resized := make(chan os.Signal, 1)
		signal.Notify(resized, unix.SIGWINCH)
		defer signal.Stop(resized)
		for ctx.Err() == nil {
			t.resize()
			select {
			case <-resized:
			case <-ctx.Done():
			}
		}
	})
}

// onMaster calls do with the pty's descriptor, unless that has been closed.
func (t *terminal) onMaster(do func(fd int)) {
	if raw, err := t.master.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { do(int(fd)) })
	}
}

// resize gives the pty the size of the user's terminal. After a failure the pty keeps its size.
func (t *terminal) resize() {
	if size, err := unix.IoctlGetWinsize(t.in, unix.TIOCGWINSZ); err == nil {
		t.onMaster(func(fd int) { _ = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, size) })
	}
}

// relayKeys copies the user's input to the pty, whenever the sandbox may have it, until ctx ends.
func (t *terminal) relayKeys(ctx context.Context) {
	for ctx.Err() == nil {
		t.finishRedraw()
		if !t.attach() {
			time.Sleep(pollInterval)
			continue
		}
		events, err := t.readEvents(ctx)
		if err != nil {
			return
		}
		t.forward(ctx, events)
	}
}

// readEvents waits a moment for input, and returns what has come. It fails if the terminal is gone.
func (t *terminal) readEvents(ctx context.Context) ([]termkeys.Event, error) {
	wait := pollInterval
	if t.decoder.IsHolding() {
		wait = escapeTimeout
	}
	if !t.hasInput(wait) {
		return t.decoder.Flush(), nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if ctx.Err() != nil || t.saved == nil || !t.hasInput(0) {
		return nil, nil
	}
	input := make([]byte, 4096)
	n, err := unix.Read(t.in, input)
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) {
		return nil, nil
	}
	if n <= 0 {
		return nil, cmp.Or(err, io.EOF)
	}
	input = input[:n]
	t.replies.Scan(input)
	if bytes.IndexByte(input, t.saved.Cc[unix.VINTR]) >= 0 {
		t.typedInterrupt = true
	}
	return t.withoutOwnReplies(t.decoder.Decode(input, time.Now())), nil
}

// withoutOwnReplies removes the replies to the gateway's own queries. The caller holds t.mu.
func (t *terminal) withoutOwnReplies(events []termkeys.Event) (rest []termkeys.Event) {
	for _, e := range events {
		if t.ownReplies > 0 && termfilter.IsStatusReply(e.Bytes) {
			t.ownReplies--
		} else {
			rest = append(rest, e)
		}
	}
	return rest
}

// hasInput reports whether input arrives within wait. An interrupted poll counts as none.
func (t *terminal) hasInput(wait time.Duration) bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(t.in), Events: unix.POLLIN}}, int(wait.Milliseconds()))
	return n > 0
}

// attach makes the user's terminal raw if the sandbox may have its keys, and reports whether it may.
func (t *terminal) attach() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	defer func() { t.hasKeyboard.Store(t.saved != nil) }()
	if t.inBackground() {
		t.saved = nil // The shell has taken the terminal back, with its own modes.
		return false
	}
	if !t.wantsKeys {
		t.wantsKeys = t.seemsToWantKeys()
	}
	if !t.wantsKeys || t.saved != nil {
		return t.wantsKeys
	}
	if !t.lock(unix.F_WRLCK) {
		return false
	}
	saved, err := unix.IoctlGetTermios(t.in, unix.TCGETS)
	if err != nil {
		return false
	}
	raw := *saved
	raw.Iflag &^= unix.BRKINT | unix.ISTRIP | unix.INLCR | unix.IGNCR | unix.ICRNL | unix.IXON
	raw.Lflag &^= unix.ECHO | unix.ECHONL | unix.ICANON | unix.ISIG | unix.IEXTEN
	raw.Cc[unix.VMIN] = 1
	raw.Cc[unix.VTIME] = 0
	// In a pipeline, the other programs still need their line feeds translated.
	if t.streams[1] {
		raw.Oflag &^= unix.OPOST
	}
	t.saved = saved
	t.resize()
	return unix.IoctlSetTermios(t.in, unix.TCSETS, &raw) == nil
}

// seemsToWantKeys reports whether the command has changed the modes of its pty, or a line was typed that no
// other program has read since the last poll. The caller holds t.mu.
func (t *terminal) seemsToWantKeys() (interested bool) {
	t.onMaster(func(fd int) {
		const cooked = unix.ECHO | unix.ICANON
		modes, err := unix.IoctlGetTermios(fd, unix.TCGETS)
		if err != nil {
			return
		}
		isChanged := t.initial == nil || modes.Lflag != t.initial.Lflag
		interested = modes.Lflag&cooked != cooked && isChanged
	})
	waited := t.hadInput
	t.hadInput = t.hasInput(0)
	return interested || (waited && t.hadInput)
}

// restore puts the saved modes back, and releases the terminal's lock. The caller holds t.mu.
func (t *terminal) restore() {
	if t.saved != nil {
		_ = unix.IoctlSetTermios(t.in, unix.TCSETS, t.saved) // This fails only if the terminal is gone.
		t.saved = nil
	}
	t.hasKeyboard.Store(false)
	t.lock(unix.F_UNLCK)
}

// interrupt returns a function that ends this process as the user's last Ctrl-C
// would have, or nil if there was none. It is for when the relay has stopped.
func (t *terminal) interrupt() func() {
	if !t.typedInterrupt && !t.gotSIGINT {
		return nil
	}
	return func() {
		target := os.Getpid()
		if t.typedInterrupt {
			target = 0 // The terminal was raw, so the rest of the process group has had no signal.
		}
		_ = unix.Kill(target, unix.SIGINT) // A process may always signal itself.
		time.Sleep(time.Second)            // The signal may land on another thread.
	}
}

// suspend stops the gateway's own job, as the command's has been stopped, and returns true when it is
// continued. It does nothing and returns false unless the sandbox has the keys.
func (t *terminal) suspend(pause func(during func())) bool {
	if t == nil {
		return false
	}
	t.mu.Lock()
	hasKeys := t.saved != nil
	t.mu.Unlock()
	if !hasKeys {
		return false
	}
	// An answer needs the audit log, which pause locks.
	for !t.promptMu.TryLock() {
		t.closePrompt()
		time.Sleep(escapeTimeout)
	}
	defer t.promptMu.Unlock()
	// The command's last output, which restores the screen, must come before the shell's prompt.
	time.Sleep(pollInterval)
	pause(func() {
		t.screen.Lock()
		defer t.screen.Unlock()
		t.mu.Lock()
		redo := t.resetUserTerminal()
		_ = unix.Kill(0, unix.SIGTSTP) // A process may always signal itself.
		time.Sleep(pollInterval)       // The signal may land on another thread.
		t.mu.Unlock()
		// After bg the terminal is still the shell's, and must keep its modes.
		if t.attach() {
			t.write(redo)
		}
	})
	return true
}

// stop ends the relays, once the sandbox is gone, and resets the user's terminal.
func (t *terminal) stop() {
	if t == nil || t.master == nil {
		return
	}
	t.cancel()
	t.output.Wait()
	_ = t.master.Close()
	t.input.Wait()

	t.screen.Lock()
	defer t.screen.Unlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.resetUserTerminal()
	if t.filter.IsMidLine() && len(t.heldLines) > 0 {
		t.write("\r\n")
	}
	t.filter = termfilter.Filter{} // Later notices have nothing to undo.
	for _, line := range t.messages() {
		t.printLine(os.Stderr, line)
	}
}
