//go:build linux

package sandbox

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// This file has the messages between the gateway and PID 1, and the code that passes descriptors with them.

// The descriptors with which PID 1 starts.
const (
	// controlFD is a pipe from which PID 1 reads a setup, its texts, and then control messages. Its end
	// means that the gateway is gone.
	controlFD = 3 + iota
	// reportsFD is the socket on which PID 1 sends reports.
	reportsFD
	// dialsFD is the socket on which PID 1 receives trees, and then the requests of [Sandbox.Dial].
	dialsFD
	// programFD, if it is open, is the copy of the program from executableCopy.
	programFD
)

// A setup is all that PID 1 needs to know.
type setup struct {
	Steps   []step
	Command []string
	Env     []string
	Dir     string
	IPv6    []netip.Prefix
	// Localhost is as in [Contents].
	Localhost []uint16
	// Signing is as SigningSocket in [Contents].
	Signing string
	GID     int
	// ByRoot says that root has started the sandbox, so that the command's files in a share may belong to
	// root.
	ByRoot   bool
	Terminal *terminalSetup
	// Texts has the size of each text that follows the setup on the pipe. A text is the content of a file.
	Texts []int64
	// Stubs are the worktrees for [privateMounts.addStub].
	Stubs []string

	privateMounts privateMounts
}

// A controlMessage is a signal to pass on to the command, or one more of the setup's Stubs.
type controlMessage struct {
	Signal syscall.Signal
	Stub   string
}

// extractTexts moves the content of read-only files out of the steps. They are large, and
// several files have the same. The first text is the empty one.
func (s *setup) extractTexts() [][]byte {
	texts := [][]byte{nil}
	for i := range s.Steps {
		step := &s.Steps[i]
		if step.Kind != stepFile {
			continue
		}
		step.Text = slices.IndexFunc(texts, func(text []byte) bool { return bytes.Equal(text, step.Content) })
		if step.Text < 0 {
			step.Text = len(texts)
			texts = append(texts, step.Content)
		}
		step.Content = nil
	}
	for _, text := range texts {
		s.Texts = append(s.Texts, int64(len(text)))
	}
	return texts
}

// maxRights is below the kernel's bound on descriptors in one message.
const maxRights = 250

// sendTrees passes descriptors to PID 1, in as many messages as they need.
func sendTrees(conn *net.UnixConn, trees []int) error {
	for some := range slices.Chunk(trees, maxRights) {
		if _, _, err := conn.WriteMsgUnix([]byte{0}, unix.UnixRights(some...), nil); err != nil {
			return err
		}
	}
	return nil
}

// receiveTrees returns the descriptors of the next message from sendTrees, of which there is at least one.
func receiveTrees(fd int) ([]int, error) {
	control := make([]byte, unix.CmsgSpace(4*maxRights))
	for {
		_, size, flags, _, err := unix.Recvmsg(fd, make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		trees := rightsIn(control[:max(size, 0)])
		if err != nil {
			return trees, err
		}
		// The kernel drops the descriptors for which this process has no room.
		if len(trees) == 0 || flags&unix.MSG_CTRUNC != 0 {
			return nil, unix.EMFILE
		}
		return trees, nil
	}
}

// rightsIn returns the descriptors in a socket's control data. Malformed data yields fewer, and the callers
// check the number.
func rightsIn(control []byte) (fds []int) {
	messages, _ := syscall.ParseSocketControlMessage(control)
	for _, message := range messages {
		some, _ := syscall.ParseUnixRights(&message)
		fds = append(fds, some...)
	}
	return fds
}

// A terminalSetup describes the pty that PID 1 makes for the command.
type terminalSetup struct {
	// Streams says which of the three standard ones are to be the terminal.
	Streams [3]bool
	Modes   *unix.Termios // nil for those of a new terminal
	Size    unix.Winsize
}

// A report is a message from PID 1. The first comes with the listeners.
type report struct {
	Error string
	// Forbidden says that Error is the cause of a [NamespaceError].
	Forbidden bool
	// Sockets is how many of the files are the network's. Those of savedPaths follow, and then the terminal.
	Sockets int
	// Stopped says that the command was suspended. More reports follow.
	Stopped bool
	// Exited says that Status is the command's, as a shell would give it.
	Exited bool
	Status int
	// Signal is the one that ended the command, if any.
	Signal syscall.Signal
}

const maxReport = 16 << 10

// sendReport runs in PID 1. It shortens the error so that the report fits into maxReport even when escaped.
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
	data, _ := json.Marshal(r) // A report has only strings, numbers and booleans.
	// If this fails the gateway is gone, or sees the socket close.
	_ = unix.Sendmsg(fd, data, rights, nil, unix.MSG_NOSIGNAL)
}

// receiveReport returns the next report from PID 1, with the files that came with it.
func receiveReport(conn *net.UnixConn) (r report, files []*os.File, err error) {
	data := make([]byte, maxReport)
	control := make([]byte, unix.CmsgSpace(64))
	n, controlSize, _, _, err := conn.ReadMsgUnix(data, control)
	if err != nil {
		return r, nil, err
	}
	if n == 0 {
		return r, nil, io.EOF
	}
	for _, fd := range rightsIn(control[:controlSize]) {
		_ = unix.SetNonblock(fd, true) // This fails for a mount's descriptor, which is never read.
		files = append(files, os.NewFile(uintptr(fd), "sandbox"))
	}
	err = json.Unmarshal(data[:n], &r)
	return r, files, err
}

func closeAll(files []*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}

func closeDescriptors(fds []int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}
