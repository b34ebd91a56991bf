//go:build linux

package sandbox

import (
	"fmt"
	"net"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/exeat/exeat/internal/firewall"
)

// proxyPort and port 53 lie below firstOpenPort, so the command cannot bind them.
const (
	proxyPort     = 1
	firstOpenPort = 80
)

// Gateway is the gateway's address, as a sandbox sees it. It is from the range
// for benchmarks (RFC 2544), which no real origin has.
func Gateway() netip.Addr { return netip.AddrFrom4([4]byte{198, 18, 0, 1}) }

// buildNetwork returns the firewall's log, the resolver's two sockets and the
// proxy's. Every route leads to loopback, so there is no way out even without the
// firewall.
func buildNetwork(gid int, ipv6 []netip.Prefix) ([]*os.File, error) {
	if err := routeToLoopback(); err != nil {
		return nil, fmt.Errorf("cannot set up the sandbox's network: %w", err)
	}
	// With these, a ping is recorded and a test server can have port 80.
	_ = os.WriteFile("/proc/sys/net/ipv4/ping_group_range", fmt.Appendf(nil, "%d %d", gid, gid), 0)
	_ = os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", fmt.Append(nil, firstOpenPort), 0)
	log, err := firewall.OpenLog()
	if err != nil {
		return nil, err
	}
	files := []*os.File{log}
	for _, l := range []struct{ kind, port int }{{unix.SOCK_DGRAM, 53}, {unix.SOCK_STREAM, 53}, {unix.SOCK_STREAM, proxyPort}} {
		file, err := listen(unix.AF_INET, l.kind, &unix.SockaddrInet4{Addr: Gateway().As4(), Port: l.port})
		if err != nil {
			return nil, fmt.Errorf("cannot listen on port %d in the sandbox: %w", l.port, err)
		}
		files = append(files, file)
	}
	if len(ipv6) > 0 {
		if file, err := listen(unix.AF_INET6, unix.SOCK_STREAM, &unix.SockaddrInet6{Addr: netip.IPv6Loopback().As16(), Port: proxyPort}); err == nil {
			files = append(files, file)
		} else {
			ipv6 = nil // the kernel has none
		}
	}
	return files, firewall.Install(firewall.Listeners{Address: Gateway(), ProxyPort: proxyPort, IPv6: ipv6})
}

func routeToLoopback() error {
	lo, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	if err := netlink.LinkSetUp(lo); err != nil {
		return err
	}
	gateway := net.IP(Gateway().AsSlice())
	if err := netlink.AddrAdd(lo, &netlink.Addr{IPNet: netlink.NewIPNet(gateway)}); err != nil {
		return err
	}
	// Without IPv6 there is nothing to route, and an attempt fails by itself.
	everywhere := &net.IPNet{IP: net.IPv6zero, Mask: net.CIDRMask(0, 128)}
	_ = netlink.RouteAdd(&netlink.Route{LinkIndex: lo.Attrs().Index, Dst: everywhere, Type: unix.RTN_LOCAL})
	return netlink.RouteAdd(&netlink.Route{LinkIndex: lo.Attrs().Index, Src: gateway, Scope: netlink.SCOPE_LINK, Dst: &net.IPNet{IP: net.IPv4zero, Mask: net.CIDRMask(0, 32)}})
}

func listen(family, kind int, address unix.Sockaddr) (*os.File, error) {
	fd, err := unix.Socket(family, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	if err = unix.Bind(fd, address); err == nil && kind == unix.SOCK_STREAM {
		err = unix.Listen(fd, unix.SOMAXCONN)
	}
	return os.NewFile(uintptr(fd), "listener"), err
}
