//go:build linux

package sandbox

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// This file is the gateway's side of a running sandbox: it passes signals on, waits for the command, and
// cleans up.

// terminationGrace is how long a command has to act on SIGTERM when its task has ended.
const terminationGrace = 5 * time.Second

// An Outcome is how a command ended.
type Outcome struct {
	// Status is as a shell would give it.
	Status int
	// Notices are for the user. They can hold text of the sandbox's choosing.
	Notices []string
	// Interrupt is set if Ctrl-C ended the command. It ends this process in the
	// same way, by which a shell knows to stop its loop or script.
	Interrupt func()
}

// Wait passes signals on until the command ends, and returns when every process
// of the sandbox is gone. If ctx ends first, it ends the command. When the command
// is suspended, so is this process, inside a call of pause.
func (s *Sandbox) Wait(ctx context.Context, signals <-chan os.Signal, pause func(during func())) (Outcome, error) {
	reports := make(chan report)
	finished := make(chan struct{})
	defer close(finished)
	go s.readReports(reports, finished)
	var deadline <-chan time.Time
	ended := ctx.Done()
	for {
		select {
		case sig := <-signals:
			if sig == unix.SIGINT && s.terminal != nil {
				s.terminal.gotSIGINT = true
			}
			s.terminal.closePrompt()
			s.signal(sig.(syscall.Signal))
		case <-ended:
			s.terminal.closePrompt()
			s.signal(unix.SIGTERM)
			ended = nil
			deadline = time.After(terminationGrace)
		case <-deadline:
			slog.Debug("the command has not acted on SIGTERM, and is killed")
			return s.finish(report{Exited: true, Status: statusSignalled + int(unix.SIGKILL)})
		case r, open := <-reports:
			if !open {
				r = report{Error: "the sandbox's first process was killed"}
			}
			if !r.Stopped {
				return s.finish(r)
			}
			if s.terminal.suspend(pause) {
				s.signal(unix.SIGCONT)
			}
		}
	}
}

// readReports passes on PID 1's reports until its socket closes, and then closes the channel. Once finished
// is closed, it discards them.
func (s *Sandbox) readReports(reports chan<- report, finished <-chan struct{}) {
	defer close(reports)
	for {
		r, _, err := receiveReport(s.reports)
		if err != nil {
			return
		}
		select {
		case reports <- r:
		case <-finished:
		}
	}
}

// signal has PID 1 pass a signal on to the command.
func (s *Sandbox) signal(sig syscall.Signal) {
	s.controlMu.Lock()
	defer s.controlMu.Unlock()
	_ = s.control.Encode(controlMessage{Signal: sig}) // If PID 1 is gone, its reports end too.
}

// finish ends the sandbox after PID 1's last report, has the shares checked, and returns the outcome.
func (s *Sandbox) finish(last report) (Outcome, error) {
	err := s.stop()
	o := Outcome{Status: last.Status, Notices: s.finishGuard()}
	if last.Status != 0 && last.Signal == 0 {
		o.Notices = append(o.Notices, s.layout.hints...)
	}
	if last.Signal == unix.SIGINT && s.terminal != nil {
		o.Interrupt = s.terminal.interrupt()
	}
	if !last.Exited {
		return o, errors.New(last.Error)
	}
	if last.Error != "" {
		o.Notices = append(o.Notices, last.Error)
	}
	return o, err
}

// killInit kills PID 1, if it is there. When it returns, every process of the sandbox is gone.
func (s *Sandbox) killInit() {
	if s.init != nil {
		killAndWait(s.init)
		s.init = nil
	}
}

// killAndWait ends a child. The errors can only say that it had ended already, or that it was killed.
func killAndWait(cmd *exec.Cmd) {
	_ = cmd.Process.Kill()
	_ = cmd.Wait()
}

// stop kills the sandbox, closes the channels to it, and waits for the relays of its streams.
func (s *Sandbox) stop() error {
	s.stopped = true
	s.killInit()
	_ = s.controlPipe.Close()
	for _, channel := range []*net.UnixConn{s.reports, s.dials} {
		if channel != nil {
			_ = channel.Close()
		}
	}
	s.terminal.stop()
	return s.streams.finish()
}
