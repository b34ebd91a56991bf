//go:build linux

package sandbox

import (
	"bufio"
	"cmp"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/exeat/exeat/internal/workspace"
)

// This file is the main program of the sandbox's PID 1. It sets the sandbox up, starts the command, passes
// signals on, and reaps processes.

// The names under which this program is run again: as PID 1, and as the idle process of newIDMapping.
const (
	initName = "exeat-init"
	idleName = "exeat-idle"
)

// Exit statuses, as shells have them.
const (
	statusCannotRun = 126
	statusNotFound  = 127
	statusSignalled = 128
)

// endingSignals are the signals that end or stop a Go program, which the command could send to PID 1. PID 1
// catches them instead of ignoring them, since the command would inherit that. Catching every signal would
// take 2 ms.
var endingSignals = []os.Signal{
	unix.SIGHUP, unix.SIGINT, unix.SIGTERM, unix.SIGPIPE,
	unix.SIGQUIT, unix.SIGILL, unix.SIGTRAP, unix.SIGABRT, unix.SIGSTKFLT, unix.SIGSYS,
	unix.SIGBUS, unix.SIGFPE, unix.SIGSEGV,
	unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU, unix.SIGCONT,
}

// RunIfHelper runs this process as one of the helpers that [Layout.Begin] and [Sandbox.Start] start, and then
// exits. In any other process it returns at once. A program that starts sandboxes calls it first, as package
// early does.
func RunIfHelper() {
	switch {
	case os.Args[0] == idleName:
		_, _ = io.Copy(io.Discard, os.Stdin) // The process only has to exist until its input ends.
	case os.Args[0] == workspace.WatchdogName && len(os.Args) == 2:
		workspace.RunWatchdog(os.Args[1])
	case os.Args[0] == initName && os.Getpid() == 1:
		sendReport(reportsFD, runInit())
	default:
		return
	}
	os.Exit(0)
}

// runInit is the main function of PID 1, and returns its last report. When PID 1 exits, the kernel kills every process
// in the sandbox.
func runInit() report {
	// The command runs as the same user, and must not get at our descriptors.
	dumpableErr := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
	cloexecErr := unix.CloseRange(controlFD, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC)
	signal.Notify(make(chan os.Signal, 1), endingSignals...)
	pipe := bufio.NewReader(os.NewFile(controlFD, "control"))
	control := gob.NewDecoder(pipe)
	var s setup
	decodeErr := control.Decode(&s)
	if err := errors.Join(dumpableErr, cloexecErr, decodeErr); err != nil {
		return report{Error: fmt.Sprintf("cannot set up the sandbox, which needs Linux 5.12 or later: %v", err)}
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return report{Error: err.Error(), Forbidden: true}
	}
	streams, err := s.prepare(pipe)
	if forbidden, ok := errors.AsType[NamespaceError](err); ok {
		return report{Error: forbidden.cause.Error(), Forbidden: true}
	}
	if err != nil {
		return report{Error: err.Error()}
	}
	started := make(chan report)
	var pid int
	go func() {
		// The thread is left locked, so that it ends with its restrictions.
		runtime.LockOSThread()
		var failure report
		pid, failure = s.start(streams)
		started <- failure
	}()
	if failure := <-started; failure.Error != "" {
		return failure
	}
	go serveDials()
	go s.serveControl(control, pid)
	go renewCovers(s.Steps)
	return reap(pid)
}

// prepare builds the network, the root and the terminal, and sends their descriptors to the gateway. It
// returns the command's three standard streams.
func (s *setup) prepare(control io.Reader) (streams []uintptr, err error) {
	relaxNetworkSysctls(s.GID)
	// The network needs no file, so it is built while the root is.
	var files []*os.File
	var networkErr error
	var building sync.WaitGroup
	building.Go(func() { files, networkErr = buildNetwork(runDNSPort, runProxyPort, s.IPv6) })
	err = s.buildRoot(control)
	building.Wait()
	err = cmp.Or(networkErr, err)
	if err != nil {
		return nil, err
	}
	defer func() { closeAll(files) }()
	sockets := len(files)
	loopbackListeners, err := listenOnLoopback(s.Localhost)
	if err != nil {
		return nil, err
	}
	signingListener, err := listenForSigning(s.Signing)
	if err != nil {
		return nil, err
	}
	hostnameErr := unix.Sethostname([]byte(hostname))
	if err := errors.Join(hostnameErr, os.Chdir(s.Dir)); err != nil {
		return nil, err
	}
	var saved []*os.File
	for _, path := range savedPaths(s.Steps) {
		saved = append(saved, s.privateMounts[path])
	}
	streams = []uintptr{0, 1, 2}
	if s.Terminal != nil {
		master, slave, err := openTerminal(s.Terminal)
		if err != nil {
			return nil, fmt.Errorf("cannot make the sandbox's terminal: %w", err)
		}
		files = append(files, master)
		for i, isTerminal := range s.Terminal.Streams {
			if isTerminal {
				streams[i] = uintptr(slave)
			}
		}
	}
	sendReport(reportsFD, report{Sockets: sockets}, slices.Concat(files[:sockets], saved, files[sockets:])...)
	sendListeners(slices.Concat(loopbackListeners, signingListener))
	return streams, nil
}

// openTerminal makes a new pty the session's controlling terminal. The user's terminal stays outside, where
// the command cannot type into it.
func openTerminal(t *terminalSetup) (master *os.File, slave int, err error) {
	master, err = os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, 0, err
	}
	if err := unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0); err != nil {
		return nil, 0, err
	}
	// The first pty of a new devpts has the number 0.
	slave, err = unix.Open("/dev/pts/0", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, 0, err
	}
	if t.Modes != nil {
		err = unix.IoctlSetTermios(slave, unix.TCSETS, t.Modes)
	}
	controllingErr := unix.IoctlSetInt(slave, unix.TIOCSCTTY, 0)
	sizeErr := unix.IoctlSetWinsize(slave, unix.TIOCSWINSZ, &t.Size)
	return master, slave, errors.Join(err, controllingErr, sizeErr)
}

// start confines the calling thread, and forks the command from it. It returns the command's PID, or a report
// with an error.
func (s *setup) start(streams []uintptr) (int, report) {
	if err := confineThread(s.ByRoot); err != nil {
		return 0, report{Error: "cannot confine the command: " + err.Error()}
	}
	for _, variable := range s.Env {
		if path, ok := strings.CutPrefix(variable, "PATH="); ok {
			// LookPath reads this. The call fails only for a zero byte, which exec would refuse too.
			_ = os.Setenv("PATH", path)
		}
	}
	attributes := &syscall.SysProcAttr{Setpgid: true}
	for i, fd := range streams {
		if s.Terminal != nil && s.Terminal.Streams[i] {
			attributes.Foreground = true
			attributes.Ctty = int(fd)
		}
	}
	var pid int
	path, err := exec.LookPath(s.Command[0])
	if err == nil || errors.Is(err, exec.ErrDot) {
		process := &syscall.ProcAttr{Env: s.Env, Files: streams, Sys: attributes}
		pid, err = syscall.ForkExec(path, s.Command, process)
		if errors.Is(err, unix.ENOEXEC) {
			// As execvp does for a script with no #! line.
			pid, err = syscall.ForkExec("/bin/sh", append([]string{"sh", path}, s.Command[1:]...), process)
		}
	}
	target, _ := os.Readlink(s.Command[0]) // It is empty unless the command is a symbolic link.
	if err != nil {
		return 0, explainExecError(err, s.Command[0], path, target)
	}
	return pid, report{}
}

// explainExecError returns the report for a command that could not be started. The path is where the command
// was found, and target is where it leads if it is a symbolic link. Either may be empty.
func explainExecError(err error, name, path, target string) report {
	failure := report{Exited: true, Status: statusNotFound}
	isMissing := errors.Is(err, os.ErrNotExist)
	switch {
	case isMissing && path != "":
		failure.Error = name + ": its interpreter is not in the sandbox; share it with --read"
	case isMissing && target != "":
		failure.Error = name + " is a link to " + target +
			", which leads out of the sandbox; share where it leads with --read"
	case isMissing || errors.Is(err, exec.ErrNotFound):
		failure.Error = name + ": command not found"
	default:
		errno, _ := errors.AsType[syscall.Errno](err)
		failure.Status = statusCannotRun
		failure.Error = fmt.Sprintf("%s: cannot run it: %v", name, errno)
	}
	return failure
}

// serveControl carries out the gateway's control messages. It ends the sandbox when the pipe closes, which
// means that the gateway is gone.
func (s *setup) serveControl(control *gob.Decoder, pid int) {
	for {
		var message controlMessage
		if err := control.Decode(&message); err != nil {
			os.Exit(0)
		}
		if message.Stub != "" {
			// This fails only if the command itself has put something at that path.
			_ = s.privateMounts.addStub(message.Stub)
		} else {
			forwardSignal(pid, message.Signal)
		}
	}
}

// forwardSignal sends a signal to the command, or to its process group where a terminal would.
func forwardSignal(pid int, sig syscall.Signal) {
	switch sig {
	case unix.SIGINT, unix.SIGQUIT, unix.SIGHUP, unix.SIGCONT:
		if err := unix.Kill(-pid, sig); err == nil {
			return
		}
	}
	_ = unix.Kill(pid, sig) // This fails only if the command has ended, which reap reports.
}

// reap waits for every process in the sandbox until the command ends, and returns the report of that. It also
// tells the gateway each time that the command is stopped.
func reap(command int) report {
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WUNTRACED, nil)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return report{Error: "lost track of the command: " + err.Error()}
		}
		if pid != command {
			continue
		}
		switch {
		case status.Stopped():
			sendReport(reportsFD, report{Stopped: true})
		case status.Signaled():
			return report{Exited: true, Status: statusSignalled + int(status.Signal()), Signal: status.Signal()}
		default:
			return report{Exited: true, Status: status.ExitStatus()}
		}
	}
}
