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
	"sync"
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
	relays   sync.WaitGroup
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
	order := setup{Command: l.spec.Command, Dir: l.dir, GID: whoInside().gid, Terminal: s.terminal.setup()}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		order.Env = append(order.Env, name+"="+env[name])
	}
	err := s.launch(&order, files)
	if err == nil {
		err = s.connect(order)
	}
	if err != nil {
		s.stop()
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
	streams := [3]*os.File{os.Stdin, os.Stdout, os.Stderr}
	for i, stream := range streams {
		if leadsOut(i) {
			return fmt.Errorf("%s is a directory or a socket through which the command could leave the sandbox; put a pipe in between", stream.Name())
		}
		if s.terminal != nil && s.terminal.streams[i] {
			if streams[i], err = os.Open(os.DevNull); err != nil {
				return err
			}
			defer streams[i].Close()
		}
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
		pipes, err := s.strangerStreams(&streams)
		defer closeAll(pipes)
		if err != nil {
			return err
		}
	}
	init := &exec.Cmd{
		Path: path, Args: []string{initName}, Env: []string{}, Dir: "/",
		Stdin: streams[0], Stdout: streams[1], Stderr: streams[2], ExtraFiles: theirs,
		SysProcAttr: namespaces(host, asStranger),
	}
	if err := init.Start(); err != nil {
		return Forbidden{errors.Unwrap(err)}
	}
	s.init = init
	return nil
}

// leadsOut reports whether a descriptor could be turned to another use: a network
// socket can be connected anew, and would still be outside.
func leadsOut(fd int) bool {
	var info unix.Stat_t
	if unix.Fstat(fd, &info) != nil || info.Mode&unix.S_IFMT != unix.S_IFSOCK {
		return info.Mode&unix.S_IFMT == unix.S_IFDIR
	}
	family, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN)
	kind, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE)
	_, err := unix.Getpeername(fd)
	return family != unix.AF_UNIX || kind != unix.SOCK_STREAM || err != nil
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
