package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/exeat/exeat/internal/mode/run"
	"github.com/exeat/exeat/internal/termkeys"
)

// addTerminal adds the flag --hotkey, and lets the run keep Exeat's own lines off the command's screen.
func addTerminal(flags *pflag.FlagSet, into *run.Terminal) {
	const ctrlRightBracket = 0x1d
	// Some CI services give their jobs a terminal, at which nobody sits.
	isCI := os.Getenv("CI") != "" && os.Getenv("CI") != "false"
	if !isCI {
		into.Hotkey = ctrlRightBracket
	}
	if isStderrTerminal() {
		into.DivertLines = func(to func(line string)) { divertedLines.Store(&to) }
	}
	const usage = "open the waiting refusals and approvals with `KEY`; none makes the run unattended " +
		"(default ctrl-], or none if CI is set)"
	flags.Func("hotkey", usage, func(name string) (err error) {
		if strings.EqualFold(name, "none") {
			into.Hotkey = 0
			return nil
		}
		into.Hotkey, err = termkeys.ParseHotkey(name)
		if err != nil {
			return fmt.Errorf("%w, or none", err)
		}
		return nil
	})
}
