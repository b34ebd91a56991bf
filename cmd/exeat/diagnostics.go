package main

import (
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"

	"github.com/spf13/pflag"
	"golang.org/x/term"
)

// diagnostics holds the flags of the diagnostic log, which is separate from the audit log.
type diagnostics struct {
	level  string
	format string
}

func (d *diagnostics) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&d.level, "log-level", "warn",
		"write diagnostics of `LEVEL` and above to standard error: debug, info, warn or error")
	flags.StringVar(&d.format, "log-format", "text", "write diagnostics in `FORMAT`: text or json")
	bindVariables(flags)
}

// install makes the default logger of log/slog write to out.
func (d *diagnostics) install(out io.Writer) error {
	levels := map[string]slog.Level{
		"debug": slog.LevelDebug,
		"info":  slog.LevelInfo,
		"warn":  slog.LevelWarn,
		"error": slog.LevelError,
	}
	level, ok := levels[strings.ToLower(d.level)]
	if !ok {
		return fmt.Errorf("--log-level cannot be %q; write debug, info, warn or error", d.level)
	}
	options := &slog.HandlerOptions{Level: level}
	switch strings.ToLower(d.format) {
	case "text":
		slog.SetDefault(slog.New(slog.NewTextHandler(out, options)))
	case "json":
		slog.SetDefault(slog.New(slog.NewJSONHandler(out, options)))
	default:
		return fmt.Errorf("--log-format cannot be %q; write text or json", d.format)
	}
	// SetDefault has just sent the output of package log to the new handler as well.
	discardLibraryLogs()
	return nil
}

// discardLibraryLogs silences package log. Libraries such as net/http use it to print what
// origins and sandboxes send them, neither escaped nor scrubbed of secrets.
func discardLibraryLogs() { log.SetOutput(io.Discard) }

// diagnosticOutput returns standard error, adapted for a terminal if it is one.
func diagnosticOutput() io.Writer {
	if isStderrTerminal() {
		return rawTerminal{os.Stderr}
	}
	return os.Stderr
}

func isStderrTerminal() bool { return term.IsTerminal(int(os.Stderr.Fd())) }

// divertedLines, once exeat run has set it, takes the lines of every rawTerminal. Like the default logger, it
// belongs to the whole process.
var divertedLines atomic.Pointer[func(line string)]

// A rawTerminal writes each line from the left margin. While exeat run's command has the
// terminal in raw mode, a line feed alone does not return the cursor.
type rawTerminal struct{ out io.Writer }

func (t rawTerminal) Write(line []byte) (int, error) {
	text := strings.TrimSuffix(string(line), "\n")
	if divert := divertedLines.Load(); divert != nil {
		(*divert)(text)
		return len(line), nil
	}
	_, err := fmt.Fprintf(t.out, "\r%s\r\n", text)
	if err != nil {
		return 0, err
	}
	return len(line), nil
}
