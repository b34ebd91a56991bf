//go:build linux

package sandbox

import (
	"encoding/gob"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/exeat/exeat/internal/safetext"
	"github.com/exeat/exeat/internal/workspace"
)

// This file is the gateway's side of starting a sandbox: it launches PID 1, sends it the setup, and takes
// over the sockets that it has opened.

// selfPath leads to this program, even if its file has been replaced.
const selfPath = "/proc/self/exe"

// maxLoggedError bounds a logged error, which may hold a file name that the sandbox chose.
const maxLoggedError = 512

// setupSize is the capacity of the control pipe. It holds a usual setup with its bundles of certificates, so
// that the gateway and PID 1 need not take turns.
const setupSize = 1 << 20

// Contents are what the gateway puts into a sandbox.
type Contents struct {
	Env map[string]string
	// Files are read-only, and go by their path in the sandbox.
	Files map[string][]byte
	Home  []HomeFile
	Furnishing
	// Replaced has files of the shares that the sandbox sees read-only, with another content.
	Replaced map[string][]byte
	// Redact puts placeholders in the place of the secrets in a text. It may be nil.
	Redact func(text string) string
	// IPv6 lists the addresses of that family for which TCP reaches the proxy.
	IPv6 []netip.Prefix
	// Localhost lists the ports on the sandbox's loopback at which the gateway listens.
	Localhost []uint16
	// SigningSocket, if set, is the path in the sandbox at which the gateway signs commits.
	SigningSocket string
	// KnowsUnsigned says that the user has just been told that commits are not signed.
	KnowsUnsigned bool
}

// A HomeFile is put into the sandbox's home, where the command may change it.
type HomeFile struct {
	Path    string
	Content []byte
	// Replace says not to keep one that is there from an earlier run.
	Replace bool
	// IsProgram makes it executable.
	IsProgram bool
}

// A Sandbox is a command that runs, or is about to.
type Sandbox struct {
	Network
	// Localhost has the listeners for [Contents.Localhost]. The caller must serve and close them.
	Localhost []net.Listener
	// Signing is the listener for [Contents.SigningSocket], or nil. The caller must serve and close it.
	Signing net.Listener

	layout *Layout
	init   *exec.Cmd
	// controlPipe is the write end of PID 1's controlFD, and control encodes onto it.
	controlPipe *os.File
	control     *gob.Encoder
	reports     *net.UnixConn
	dials       *net.UnixConn
	// dialMu is held from a request on dials to its answer.
	dialMu sync.Mutex

	home     []HomeFile
	extras   Furnishing
	terminal *terminal // nil if no standard stream is a terminal
	streams  streams
	stopped  bool
	// saved has the file systems of savedPaths.
	saved map[string]*os.File
	// mayHaveRun says that the command may have started, so that the guard must make its last check.
	mayHaveRun bool

	// controlMu is held to write to the control pipe, and guards stubs. No other lock is taken under it but
	// the terminal's.
	controlMu sync.Mutex
	stubs     []string

	// The remaining fields are set by the goroutines of Begin, and may be read once preparing is done.
	preparing  sync.WaitGroup
	childFiles []*os.File // PID 1's ends of the pipe and the sockets
	openErr    error
	launchErr  error
	idMappings idMappings
	tools      toolchains
	guard      *workspace.Guard
	guardErr   error
}

// Begin starts in the background the work that does not depend on the [Contents], while the caller makes
// those. PID 1 is launched, and waits without having changed anything. The caller must close the sandbox.
func (l *Layout) Begin() *Sandbox {
	s := &Sandbox{layout: l, terminal: findTerminal(), idMappings: idMappings{}}
	if s.terminal != nil {
		s.terminal.allowsClipboard = l.spec.Clipboard
	}
	s.preparing.Go(func() {
		channelsErr := s.openChannels()
		s.openErr = errors.Join(channelsErr, s.streams.open(s.terminal))
		if s.openErr != nil {
			return
		}
		byRoot := os.Geteuid() == 0
		s.launchErr = s.launch(byRoot)
		if byRoot {
			// This only saves time. After a failure, openTrees tries again and handles the error.
			_, _ = s.idMappings.forOwnerOf(l.dir)
		}
	})
	s.preparing.Go(func() { s.guard, s.guardErr = l.beginGuard() })
	s.preparing.Go(func() { s.tools = l.findTools() })
	return s
}

// Start runs the command. After an error no process of it is left.
func (s *Sandbox) Start(contents Contents) error {
	err := s.start(contents)
	if err != nil {
		s.Close()
	}
	return err
}

func (s *Sandbox) start(contents Contents) error {
	l := s.layout
	files := l.etcFiles()
	s.preparing.Wait()
	if s.guardErr != nil {
		return s.guardErr
	}
	slog.Debug("recorded the shares and found the toolchains", "toolchains", len(s.tools.roots))
	contents = contents.clone()
	s.guard.IgnoresUnsigned = contents.SigningSocket != "" || contents.KnowsUnsigned
	covers, err := l.planCovers(s.guard, &contents)
	if err != nil {
		return err
	}
	if err := l.separateHardLinks(s.guard, covers); err != nil {
		return err
	}
	for path, data := range contents.Files {
		if t, err := resolvePath(path); err == nil {
			files[t.real] = data
		}
	}
	s.home = contents.Home
	s.extras = contents.Furnishing
	s.stubs = l.absentWorktrees()
	request := setup{
		IPv6:      contents.IPv6,
		Localhost: contents.Localhost,
		Signing:   contents.SigningSocket,
		Command:   l.spec.Command,
		Dir:       l.dir,
		GID:       sandboxIdentity().gid,
		ByRoot:    os.Geteuid() == 0,
		Terminal:  s.terminal.setup(),
		Stubs:     s.stubs,
	}
	for _, name := range slices.Sorted(maps.Keys(contents.Env)) {
		request.Env = append(request.Env, name+"="+contents.Env[name])
	}
	trees, err := s.chooseSteps(&request, files, covers)
	defer closeDescriptors(trees)
	s.closeLaunchFiles()
	if err != nil {
		return err
	}
	slog.Debug("building the sandbox", "steps", len(request.Steps), "covers", len(covers.steps), "trees", len(trees))
	// No control message may come between the parts of the setup.
	s.controlMu.Lock()
	defer s.controlMu.Unlock()
	if err := s.guard.Watch(s.init.Process.Pid, s.addStub); err != nil {
		return err
	}
	s.mayHaveRun = true
	return s.sendSetup(request, trees)
}

// clone returns contents that can be added to.
func (c Contents) clone() Contents {
	env := map[string]string{}
	files := map[string][]byte{}
	maps.Copy(env, c.Env)
	maps.Copy(files, c.Files)
	c.Env = env
	c.Files = files
	c.Home = slices.Clone(c.Home)
	if c.Redact == nil {
		c.Redact = func(text string) string { return text }
	}
	return c
}

// Close ends a sandbox that was not waited for.
func (s *Sandbox) Close() {
	s.preparing.Wait()
	if !s.stopped {
		s.closeLaunchFiles()
		_ = s.stop() // The caller has given up on the command, and so on its streams.
	}
	s.finishGuard()
	if s.guard != nil {
		if err := s.guard.Close(); err != nil {
			// The next exeat command removes what is left.
			slog.Debug("cannot remove the record of the shares", "error", safetext.Text(err.Error(), maxLoggedError))
		}
		s.guard = nil
	}
}

// finishGuard has the guard make its last check, once the sandbox is gone. It returns the notices for the
// user.
func (s *Sandbox) finishGuard() []string {
	if !s.mayHaveRun {
		return nil
	}
	s.mayHaveRun = false
	defer closeAll(slices.Collect(maps.Values(s.saved)))
	// The check comes first, since AtExit may wait for another run.
	notices := s.guard.Finish(s.privateFileSystems())
	if home := s.saved[s.layout.home.real]; home != nil && s.extras.AtExit != nil {
		s.extras.AtExit(home)
	}
	return notices
}

// closeLaunchFiles closes the descriptors that only another launch of PID 1 would need.
func (s *Sandbox) closeLaunchFiles() {
	closeAll(s.childFiles)
	closeAll(s.streams.childFiles)
	s.idMappings.close()
}

// chooseSteps fills in the steps that suit the user as whom PID 1 runs, and returns the trees to send with
// them. If root has started the sandbox and ID-mapped mounts do not work, the ephemeral user cannot be used,
// and PID 1 is launched again as root.
func (s *Sandbox) chooseSteps(request *setup, files map[string][]byte, c covers) (trees []int, err error) {
	if s.openErr != nil {
		return nil, s.openErr
	}
	request.Steps = s.buildSteps(files, c, false)
	if !request.ByRoot {
		return nil, s.launchErr
	}
	trees, err = s.idMappings.openTrees(request.Steps)
	if err == nil {
		s.streams.allowReopeningPipes()
		return trees, s.launchErr
	}
	slog.Debug("ID-mapped mounts are not available, so the sandbox runs as root without capabilities", "error", err)
	s.killInit()
	err = s.launch(false)
	request.Steps = s.buildSteps(files, c, true)
	return nil, err
}

// launch starts PID 1 in new namespaces.
func (s *Sandbox) launch(asEphemeralUser bool) error {
	path := selfPath
	host := owner{os.Geteuid(), os.Getegid()}
	childFiles := s.childFiles
	if asEphemeralUser {
		host = owner{ephemeralUserID(), ephemeralUserID()}
		program, err := executableCopy()
		if err != nil {
			return err
		}
		if program != nil {
			defer program.Close()
			path = fmt.Sprint("/proc/self/fd/", programFD)
			childFiles = append(slices.Clone(childFiles), program)
		}
	}
	init := &exec.Cmd{
		Path:        path,
		Args:        []string{initName},
		Env:         []string{},
		Dir:         "/",
		Stdin:       s.streams.files[0],
		Stdout:      s.streams.files[1],
		Stderr:      s.streams.files[2],
		ExtraFiles:  childFiles,
		SysProcAttr: namespaces(host, asEphemeralUser),
	}
	if err := init.Start(); err != nil {
		return NamespaceError{errors.Unwrap(err)}
	}
	s.init = init
	slog.Debug("launched the sandbox's first process", "pid", init.Process.Pid, "host_uid", host.uid)
	return nil
}

// namespaces returns the attributes of PID 1: its namespaces, the one host user that they map, and the
// capabilities that it needs to build the sandbox.
func namespaces(host owner, asEphemeralUser bool) *syscall.SysProcAttr {
	id := sandboxIdentity()
	attributes := &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWUSER | unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID |
			unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: id.uid, HostID: host.uid, Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: id.gid, HostID: host.gid, Size: 1}},
		AmbientCaps: []uintptr{
			unix.CAP_SYS_ADMIN,
			unix.CAP_NET_ADMIN,
			unix.CAP_NET_BIND_SERVICE,
			unix.CAP_SYS_RESOURCE,
			unix.CAP_SETPCAP,
		},
		Setsid: true,
	}
	if asEphemeralUser {
		attributes.GidMappingsEnableSetgroups = true
		attributes.Credential = &syscall.Credential{Uid: uint32(id.uid), Gid: uint32(id.gid)}
	}
	return attributes
}

// openChannels makes the pipe and the two sockets to PID 1, in the order of controlFD, reportsFD and dialsFD.
func (s *Sandbox) openChannels() error {
	reader, writer, err := os.Pipe()
	if err != nil {
		return err
	}
	// The kernel may refuse, which only makes the start slower.
	_, _ = unix.FcntlInt(reader.Fd(), unix.F_SETPIPE_SZ, setupSize)
	s.controlPipe = writer
	s.control = gob.NewEncoder(writer)
	s.childFiles = []*os.File{reader}
	s.reports, err = s.openSocketPair()
	if err != nil {
		return err
	}
	s.dials, err = s.openSocketPair()
	return err
}

// openSocketPair returns the gateway's end of a new socket, and adds the other to PID 1's descriptors.
func (s *Sandbox) openSocketPair() (*net.UnixConn, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	ours := os.NewFile(uintptr(pair[0]), "channel")
	defer ours.Close()
	s.childFiles = append(s.childFiles, os.NewFile(uintptr(pair[1]), "channel"))
	conn, err := net.FileConn(ours)
	socket, _ := conn.(*net.UnixConn)
	return socket, err
}

// sendSetup sends PID 1 the setup, waits until it has built the sandbox, and takes over the descriptors that it
// sends back.
func (s *Sandbox) sendSetup(request setup, trees []int) error {
	texts := request.extractTexts()
	// Errors of writing are ignored: if PID 1 has stopped reading, its report says why.
	_ = s.control.Encode(request)
	err := sendTrees(s.dials, trees)
	if err != nil && !errors.Is(err, unix.EPIPE) && !errors.Is(err, unix.ECONNRESET) {
		return fmt.Errorf("cannot hand the sandbox its shares: %w", err)
	}
	for _, text := range texts {
		_, _ = s.controlPipe.Write(text) // If PID 1 is gone, reading its report fails next.
	}
	r, files, err := receiveReport(s.reports)
	saved := savedPaths(request.Steps)
	terminal := r.Sockets + len(saved)
	switch {
	case err != nil:
		return fmt.Errorf("the sandbox ended while it was being set up: %w", err)
	case r.Forbidden:
		return NamespaceError{errors.New(r.Error)}
	case r.Error != "":
		return errors.New(r.Error)
	case len(files) < terminal || (s.terminal != nil && len(files) == terminal):
		return errors.New("cannot take over the sandbox's sockets; raise the limit on open files")
	}
	slog.Debug("the sandbox's network, firewall and root are ready", "sockets", r.Sockets)
	s.saved = map[string]*os.File{}
	for i, path := range saved {
		s.saved[path] = files[r.Sockets+i]
	}
	s.Network, err = networkOf(files[:r.Sockets])
	err = errors.Join(err, s.receiveLoopbackListeners(len(request.Localhost)))
	err = errors.Join(err, s.receiveSigningListener(request.Signing))
	if s.terminal != nil {
		s.terminal.start(files[terminal])
	}
	return err
}
