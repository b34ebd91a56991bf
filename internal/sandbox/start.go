//go:build linux

package sandbox

import (
	"encoding/gob"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

const self = "/proc/self/exe"

// Contents are what the gateway puts into a sandbox.
type Contents struct {
	Env map[string]string
	// Files go by their path in the sandbox: below [FilesDir], or in the place
	// of one of the system's.
	Files map[string][]byte
}

// A Sandbox is a running command. Its sockets are the caller's to serve and close.
type Sandbox struct {
	DNSPackets *net.UDPConn
	DNSStreams *net.TCPListener
	Proxy      *net.TCPListener
	Rejections *os.File

	layout   *Layout
	init     *exec.Cmd
	lifeline *os.File
	orders   *gob.Encoder
	reports  *net.UnixConn
	terminal *terminal // nil if no stream is one
	streams  streams
}

// Start runs the command. After an error no process of it is left.
func (l *Layout) Start(contents Contents) (*Sandbox, error) {
	s := &Sandbox{layout: l, terminal: findTerminal()}
	files, env := l.etcFiles(), maps.Clone(contents.Env)
	for path, data := range contents.Files {
		if t, err := follow(path); err == nil && (t.info != nil || within(path, FilesDir)) {
			files[t.end] = data
		}
	}
	if config := l.gitConfig(); config != nil && env["GIT_CONFIG_SYSTEM"] == "" {
		files[FilesDir+"/gitconfig"], env["GIT_CONFIG_SYSTEM"] = config, FilesDir+"/gitconfig"
	}
	order := setup{Command: l.spec.Command, Dir: l.dir, GID: whoInside().gid, ByRoot: os.Geteuid() == 0, Terminal: s.terminal.setup()}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		order.Env = append(order.Env, name+"="+env[name])
	}
	err := s.launch(&order, files)
	if err == nil {
		err = s.connect(order)
	}
	if err != nil {
		_ = s.stop()
		return nil, err
	}
	return s, nil
}

// launch starts PID 1, and fills in the steps that suit the user it runs as.
func (s *Sandbox) launch(order *setup, files map[string][]byte) error {
	theirs, err := s.openChannels()
	defer func() { closeAll(theirs) }()
	if err != nil {
		return err
	}
	defer func() { closeAll(s.streams.theirs) }()
	if err := s.streams.open(s.terminal); err != nil {
		return err
	}

	path, host, asStranger := self, owner{os.Geteuid(), os.Getegid()}, false
	order.Steps = s.layout.build(files, false)
	if host.uid == 0 {
		trees, err := openTrees(order.Steps, firstSpareFD)
		if asStranger = err == nil; asStranger {
			host, theirs = owner{strangerID(), strangerID()}, append(theirs, trees...)
		} else {
			order.Steps = s.layout.build(files, true)
		}
	}
	if asStranger {
		program, err := publicCopy()
		if err != nil {
			return err
		}
		if program != nil {
			path, theirs = fmt.Sprintf("/proc/self/fd/%d", ordersFD+len(theirs)), append(theirs, program)
		}
		s.streams.openToStranger()
	}
	init := &exec.Cmd{
		Path: path, Args: []string{initName}, Env: []string{}, Dir: "/",
		Stdin: s.streams.files[0], Stdout: s.streams.files[1], Stderr: s.streams.files[2], ExtraFiles: theirs,
		SysProcAttr: namespaces(host, asStranger),
	}
	if err := init.Start(); err != nil {
		return Forbidden{errors.Unwrap(err)}
	}
	s.init = init
	return nil
}

func namespaces(host owner, asStranger bool) *syscall.SysProcAttr {
	id := whoInside()
	attributes := &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWUSER | unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID |
			unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: id.uid, HostID: host.uid, Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: id.gid, HostID: host.gid, Size: 1}},
		AmbientCaps: []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_NET_BIND_SERVICE, unix.CAP_SYS_RESOURCE, unix.CAP_SETPCAP},
		Setsid:      true,
	}
	if asStranger {
		attributes.GidMappingsEnableSetgroups = true
		attributes.Credential = &syscall.Credential{Uid: uint32(id.uid), Gid: uint32(id.gid)}
	}
	return attributes
}

// openChannels returns the ends for PID 1.
func (s *Sandbox) openChannels() (theirs []*os.File, err error) {
	orders, lifeline, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	s.lifeline, s.orders, theirs = lifeline, gob.NewEncoder(lifeline), []*os.File{orders}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return theirs, err
	}
	ours := os.NewFile(uintptr(pair[0]), "reports")
	defer ours.Close()
	conn, err := net.FileConn(ours)
	s.reports, _ = conn.(*net.UnixConn)
	return append(theirs, os.NewFile(uintptr(pair[1]), "reports")), err
}

// connect has PID 1 build the sandbox, and takes over the sockets.
func (s *Sandbox) connect(order setup) error {
	_ = s.orders.Encode(order)
	r, files, err := receiveReport(s.reports)
	switch {
	case err != nil:
		return fmt.Errorf("the sandbox ended while it was being set up: %w", err)
	case r.Forbidden:
		return Forbidden{errors.New(r.Error)}
	case r.Error != "":
		return errors.New(r.Error)
	case len(files) < 4 || s.terminal != nil && len(files) < 5:
		return errors.New("cannot take over the sandbox's sockets; raise the limit on open files")
	}
	defer closeAll(files[:3])
	packets, packetsErr := net.FilePacketConn(files[0])
	streams, streamsErr := net.FileListener(files[1])
	proxy, proxyErr := net.FileListener(files[2])
	s.DNSPackets, _ = packets.(*net.UDPConn)
	s.DNSStreams, _ = streams.(*net.TCPListener)
	s.Proxy, _ = proxy.(*net.TCPListener)
	if s.Rejections = files[3]; s.terminal != nil {
		s.terminal.start(files[4])
	}
	return errors.Join(packetsErr, streamsErr, proxyErr)
}
