//go:build linux && clients

package clients

import (
	"strings"
	"testing"

	"github.com/exeat/exeat/test/lab"
)

// askInBackground is the start of a script that has a request wait for approval.
const askInBackground = "#!/bin/sh\ncurl -so reply -d 7 https://api.test/refunds &\n"

// startAsking runs a script in a terminal, under a policy that asks about each POST.
func startAsking(t *testing.T, flags, script string) (*lab.Lab, *terminal) {
	t.Helper()
	l := newLab(t)
	l.Write("policy.yaml", "version: 1\nservices: {api: {hosts: [api.test], ask: [POST /**]}}\n")
	l.Write("agent", script)
	term := openTerminal(t, l)
	term.start("exeat run --policy policy.yaml " + flags + " -- ./agent")
	return l, term
}

func TestThePromptLeavesTheScreenAsItWas(t *testing.T) {
	lab.Need(t, "vim")
	lab.Need(t, "less")
	const state = "#{alternate_on} #{cursor_flag} #{cursor_x},#{cursor_y} #{mouse_any_flag} #{wrap_flag} " +
		"#{scroll_region_upper}-#{scroll_region_lower} #{keypad_cursor_flag} #{pane_key_mode}"
	for name, command := range map[string]string{
		"vim":    `vim -u NONE --cmd 'set mouse=a shortmess+=F' + notes`,
		"less":   "less -Psnotes +G notes",
		"inline": `stty raw; printf '\033[?1000h\033[>4;2m\033[3;9r\033[5;5Hlast line\033[8m\033(0'; sleep 1000`,
	} {
		t.Run(name, func(t *testing.T) {
			_, term := startAsking(t, "", askInBackground+"(seq 200; echo last line) >notes\n"+command)
			term.await("last line")
			lab.Await(t, "the bell", term.rang)
			lab.Has(t, term.tmux("display", "-p", "#{pane_title}"), "press Ctrl-]")
			look := func() string { return term.tmux("display", "-p", state, ";", "capture-pane", "-p") }
			before := look()

			term.press("C-]")
			term.await("y approve", "| POST https://api.test/refunds")
			term.press("q")
			lab.Await(t, "the screen and the modes from before", func() bool { return look() == before })
			lab.Lacks(t, term.tmux("display", "-p", "#{pane_title}"), "press Ctrl-]")
		})
	}
}

func TestTheCommandAndTheTerminalWorkWhileThePromptIsOpen(t *testing.T) {
	const script = askInBackground + "echo started; until test -e go; do sleep 0.05; done; seq 500"
	open := func(t *testing.T) (*lab.Lab, *terminal) {
		l, term := startAsking(t, "", script)
		term.await("started", "waits for approval; press Ctrl-]")
		term.press("C-]")
		term.await("y approve")
		return l, term
	}
	t.Run("resize", func(t *testing.T) {
		_, term := open(t)
		term.tmux("resize-window", "-x", "30", "-y", "9")
		term.await("| POST https://api.test/refu\n  : nds", "y approve")
	})
	t.Run("Ctrl-C", func(t *testing.T) {
		_, term := open(t)
		term.press("C-c")
		if status := term.awaitExit(); status != 130 {
			t.Errorf("the status is %d", status)
		}
	})
	t.Run("Ctrl-Z", func(t *testing.T) {
		_, term := open(t)
		term.press("C-z")
		term.awaitExit()
		term.start("fg")
		lab.Await(t, "raw mode", func() bool {
			return strings.Contains(term.lab.Sh(0, "stty -a -F $1", term.tmux("display", "-p", "#{pane_tty}")), "-isig")
		})
		term.press("C-]")
		term.await("y approve")
	})
	t.Run("exit", func(t *testing.T) {
		l, term := open(t)
		l.Write("go", "")
		term.awaitExit()
		lab.Has(t, term.scrollback(), "\n1\n2\n", "\n499\n500\n")
	})
	t.Run("the kill switch", func(t *testing.T) {
		l, term := open(t)
		l.Sh(0, "exeat kill")
		term.awaitExit()
		term.await("the task ended before the command did")
	})
}

func TestLogLinesWaitUnderAFullScreenProgram(t *testing.T) {
	const script = "#!/bin/sh\nstty raw; curl -s --tls-max 1.1 https://api.test; echo started; head -c 1"
	const line = "TLS handshake failed"
	_, term := startAsking(t, "--log-level debug --hotkey ctrl-q", script)
	lab.Lacks(t, term.await("press Ctrl-Q", "started"), line)
	term.press("C-q")
	term.await("Exeat: messages", "level=DEBUG")
	term.press("q")
	term.await("started")
	term.press("x")
	term.awaitExit()
	term.await(line)
}

func TestThePromptSavesARule(t *testing.T) {
	const fetch = "curl -so /dev/null -w 'status %{http_code}\\n' https://docs.test/"
	l, term := startAsking(t, "", "#!/bin/sh\n"+fetch+"a; "+fetch+"b; read line; "+fetch+"c")
	term.await("exeat: refused GET https://docs.test/")
	term.awaitScreen("both refusals", func(screen string) bool { return strings.Count(screen, "status 403") == 2 })
	term.press("C-]")
	term.await("y allow", "(1 of 2)", "| GET docs.test/b")
	term.press("n")
	term.await("Press Enter")
	term.press("Enter")
	term.await("y allow", "Declined:", "| GET docs.test/a")
	term.press("w")
	term.await("y allow", "Allow every read of the host?")
	term.press("s")
	term.await("Press Enter to save")
	term.press("Enter")
	term.await("status 403")
	term.press("Enter")
	term.await("status 200")
	lab.Has(t, l.Read("policy.yaml"), "docs.test")
}
