package hostcommand

import (
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// killWithParent has the program killed if the gateway dies first. The kernel ties that to the thread which starts
// the program, so the caller keeps its thread until it calls release.
func killWithParent(cmd *exec.Cmd) (release func()) {
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	runtime.LockOSThread()
	return runtime.UnlockOSThread
}

// A terminal is this process's controlling terminal, with the modes that it had before a program got it.
type terminal struct {
	file  *os.File
	modes *unix.Termios
}

// openTerminal returns nil unless this process is in the foreground of a terminal.
func openTerminal() *terminal {
	file, err := os.OpenFile("/dev/tty", os.O_RDWR, 0)
	if err != nil {
		return nil
	}
	foreground, groupErr := unix.IoctlGetUint32(int(file.Fd()), unix.TIOCGPGRP)
	modes, modesErr := unix.IoctlGetTermios(int(file.Fd()), unix.TCGETS)
	if groupErr != nil || modesErr != nil || int(foreground) != unix.Getpgrp() {
		_ = file.Close()
		return nil
	}
	return &terminal{file: file, modes: modes}
}

// lendTo has cmd start as the terminal's foreground process group.
func (t *terminal) lendTo(cmd *exec.Cmd) {
	cmd.Stdin = t.file
	cmd.Stderr = t.file
	cmd.SysProcAttr = &syscall.SysProcAttr{Foreground: true, Ctty: int(t.file.Fd())}
}

// takeBack puts this process into the foreground again, and restores the modes, since a program that was killed at
// a password prompt leaves the echo off. It discards unread input, which may be a password, and would reach the
// sandbox.
func (t *terminal) takeBack() {
	defer t.file.Close()
	// SIGTTOU would stop a process that does this from the background.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var blocked, before unix.Sigset_t
	blocked.Val[0] = 1 << (unix.SIGTTOU - 1)
	// These calls fail only if the terminal has hung up.
	_ = unix.PthreadSigmask(unix.SIG_BLOCK, &blocked, &before)
	_ = unix.IoctlSetPointerInt(int(t.file.Fd()), unix.TIOCSPGRP, unix.Getpgrp())
	_ = unix.IoctlSetTermios(int(t.file.Fd()), unix.TCSETSF, t.modes)
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil)
}
