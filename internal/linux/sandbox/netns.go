//go:build linux

package sandbox

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/exeat/exeat/internal/linux/firewall"
)

// This file sets up the network of exeat run in a namespace that a container runtime has made, for exeat task
// start --netns.

// watchInterval is how late the gateway notices that a joined namespace has changed.
const watchInterval = 250 * time.Millisecond

// A Namespace is a network namespace that a runtime has made for a sandbox.
type Namespace struct {
	// ID distinguishes the namespace from any later one at its path, even after a reboot.
	ID string
	// Cookie is the kernel's number for the namespace. It is zero before Linux 5.14.
	Cookie uint64
	// inode does the same, but only while the namespace is open.
	inode  string
	path   string
	handle netns.NsHandle
	links  *netlink.Handle
}

// fileID returns the device and the inode of a file, as text.
func fileID(path string) (string, error) {
	var status unix.Stat_t
	err := unix.Stat(path, &status)
	return fmt.Sprint(status.Dev, ":", status.Ino), err
}

// OpenNamespace opens the network namespace at path without changing it. It refuses one that has an interface
// by which traffic could bypass the gateway.
func OpenNamespace(path string) (*Namespace, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("--netns %s: %w; give a path such as /proc/PID/ns/net, which the gateway can read; "+
			"it also needs the capabilities SYS_ADMIN and NET_ADMIN", path, err)
	}
	n := &Namespace{path: path, handle: netns.NsHandle(fd)}
	if err := n.inspect(); err != nil {
		n.Close()
		return nil, fmt.Errorf("--netns %s: %w", path, err)
	}
	return n, nil
}

// inspect identifies the open namespace, and checks that a sandbox may use it.
func (n *Namespace) inspect() error {
	fd := int(n.handle)
	// Without /proc both results are equal, and the namespace is refused.
	n.inode, _ = fileID(fmt.Sprint("/proc/self/fd/", fd))
	gatewayInode, _ := fileID("/proc/self/ns/net")
	kind, err := unix.IoctlRetInt(fd, unix.NS_GET_NSTYPE)
	if err != nil || kind != unix.CLONE_NEWNET {
		return errors.New("it is no network namespace; give a path such as /proc/PID/ns/net or /run/netns/NAME")
	}
	if n.inode == gatewayInode {
		return errors.New("it is the gateway's own; give the sandbox one of its own, or use --mode sidecar")
	}
	if err := n.runInside(n.connect); err != nil {
		return err
	}
	return n.checkLinks()
}

// connect runs inside the namespace. It sets the ID and opens a netlink handle. The ID includes the
// namespace's cookie, since inodes are reused at once and cookies only after a reboot.
func (n *Namespace) connect() (err error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	n.Cookie, _ = unix.GetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE) // It is zero before Linux 5.14.
	n.ID = fmt.Sprint(BootID(), " ", n.inode, " ", n.Cookie)
	n.links, err = netlink.NewHandle(unix.NETLINK_ROUTE)
	return err
}

// BootID returns a text that differs after each start of the host, or "" if the kernel does not give one.
func BootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
}

// Close releases the namespace. The routes and rules of [Namespace.Join] stay, and let nothing out.
func (n *Namespace) Close() {
	_ = n.handle.Close()
	if n.links != nil {
		n.links.Close()
	}
}

// runInside calls do on a thread that has entered the namespace, and that ends afterwards.
func (n *Namespace) runInside(do func() error) error {
	result := make(chan error)
	go func() {
		// The thread stays locked, so that it ends with this goroutine.
		runtime.LockOSThread()
		// The main thread cannot end, and stands for the process in /proc. Holding it makes the next goroutine
		// get another.
		if unix.Gettid() == os.Getpid() {
			defer runtime.UnlockOSThread()
			result <- n.runInside(do)
			return
		}
		if err := netns.Set(n.handle); err != nil {
			result <- fmt.Errorf("cannot enter it: %w; the gateway needs the capabilities SYS_ADMIN and NET_ADMIN", err)
			return
		}
		result <- do()
	}()
	return <-result
}

// checkLinks returns an error if the namespace has an interface that could carry traffic out.
func (n *Namespace) checkLinks() error {
	links, err := n.links.LinkList()
	if errors.Is(err, netlink.ErrDumpInterrupted) {
		return n.checkLinks()
	}
	for _, link := range links {
		a := link.Attrs()
		if a.Flags&net.FlagLoopback == 0 && !isFallbackTunnel(link) {
			return fmt.Errorf("it has the interface %s, which is a way round the gateway; "+
				"give the sandbox no network, as with docker run --network none", a.Name)
		}
	}
	return err
}

// isFallbackTunnel reports whether a link is one of the tunnels that their kernel modules put into every
// namespace. Those are down, and have no interface to run over.
func isFallbackTunnel(link netlink.Link) bool {
	kinds := []string{"ipip", "sit", "gre", "gretap", "erspan", "vti", "vti6", "ip6tnl", "ip6gre"}
	a := link.Attrs()
	return slices.Contains(kinds, link.Type()) && a.Flags&net.FlagUp == 0 && a.NetNsID < 0
}

// Join gives the namespace the network of exeat run, and returns the gateway's sockets in it.
func (n *Namespace) Join(ipv6 []netip.Prefix) (network Network, err error) {
	slog.Debug("installing the network and the firewall's table in a namespace", "path", n.path)
	var files []*os.File
	err = n.runInside(func() (err error) {
		files, err = buildNetwork(firewall.DNSPort, firewall.ProxyPort, ipv6)
		return err
	})
	if err == nil {
		network, err = networkOf(files)
		network.IsJoined = true
	}
	if errors.Is(err, unix.EADDRINUSE) || errors.Is(err, unix.EPERM) {
		err = fmt.Errorf("%w; end the task that has it, or whatever listens there", err)
	}
	if err != nil {
		err = fmt.Errorf("--netns %s: %w", n.path, err)
	}
	return network, err
}

// Watch waits until the namespace is gone or has gained an interface, and returns an error that says which.
// It returns nil when ctx ends.
func (n *Namespace) Watch(ctx context.Context) error {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
		if id, err := fileID(n.path); err != nil || id != n.inode {
			return errors.New("its network namespace is gone")
		}
		if err := n.checkLinks(); err != nil {
			return fmt.Errorf("its network namespace has changed: %w", err)
		}
	}
}
