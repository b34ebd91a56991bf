//go:build linux

package sandbox

import (
	"encoding/json"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// The descriptors that PID 1 starts with. On the first it reads a setup and then
// signals to pass on, and at its end the gateway is gone. On the second it reports,
// and on the third it connects to ports.
const (
	ordersFD = 3 + iota
	reportsFD
	dialsFD
	firstSpareFD
)

// A setup is all that PID 1 needs to know.
type setup struct {
	Steps   []step
	Command []string
	Env     []string
	Dir     string
	IPv6    []netip.Prefix
	GID     int
	// ByRoot says that what the command makes in a share may belong to root.
	ByRoot   bool
	Terminal *terminalSetup
}

type terminalSetup struct {
	// Streams says which of the three standard ones are to be the terminal.
	Streams [3]bool
	Modes   *unix.Termios // nil for those of a new terminal
	Size    unix.Winsize
}

// A report is a message from PID 1. The first comes with the listeners.
type report struct {
	Error string
	// Forbidden says that the error is a lack of permission in the namespaces.
	Forbidden bool
	// Sockets is how many of the files are not the terminal.
	Sockets int
	Stopped bool
	Exited  bool
	Status  int
	Signal  syscall.Signal // that ended the command
}

const maxReport = 16 << 10

func sendReport(fd int, r report, files ...*os.File) {
	var rights []byte
	if len(files) > 0 {
		fds := make([]int, len(files))
		for i, file := range files {
			fds[i] = int(file.Fd())
		}
		rights = unix.UnixRights(fds...)
	}
	r.Error = r.Error[:min(len(r.Error), maxReport/8)]
	data, _ := json.Marshal(r)
	_ = unix.Sendmsg(fd, data, rights, nil, unix.MSG_NOSIGNAL)
}

func receiveReport(conn *net.UnixConn) (r report, files []*os.File, err error) {
	data, control := make([]byte, maxReport), make([]byte, unix.CmsgSpace(64))
	n, controlSize, _, _, err := conn.ReadMsgUnix(data, control)
	if err != nil {
		return r, nil, err
	}
	if n == 0 {
		return r, nil, io.EOF
	}
	messages, _ := syscall.ParseSocketControlMessage(control[:controlSize])
	for _, message := range messages {
		fds, _ := syscall.ParseUnixRights(&message)
		for _, fd := range fds {
			_ = unix.SetNonblock(fd, true)
			files = append(files, os.NewFile(uintptr(fd), "sandbox"))
		}
	}
	return r, files, json.Unmarshal(data[:n], &r)
}

func closeAll(files []*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
