package signing

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// namespaceCookie identifies the network namespace of a socket. It returns zero after any failure.
func namespaceCookie(socket syscall.Conn) (cookie uint64) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return 0
	}
	_ = raw.Control(func(fd uintptr) {
		cookie, _ = unix.GetsockoptUint64(int(fd), unix.SOL_SOCKET, unix.SO_NETNS_COOKIE)
	})
	return cookie
}
