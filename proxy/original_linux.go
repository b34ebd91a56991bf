package proxy

import (
	"encoding/binary"
	"net"
	"net/netip"

	"golang.org/x/sys/unix"
)

// originalDestination is where the client aimed before the firewall turned it.
func originalDestination(conn net.Conn) netip.AddrPort {
	original := addrPortOf(conn.LocalAddr())
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return original
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return original
	}
	_ = raw.Control(func(fd uintptr) {
		// The option yields a sockaddr_in. This getter merely has the right size.
		if reply, err := unix.GetsockoptIPv6Mreq(int(fd), unix.IPPROTO_IP, unix.SO_ORIGINAL_DST); err == nil {
			sockaddr := reply.Multiaddr
			original = netip.AddrPortFrom(netip.AddrFrom4([4]byte(sockaddr[4:8])), binary.BigEndian.Uint16(sockaddr[2:4]))
		}
	})
	return original
}
