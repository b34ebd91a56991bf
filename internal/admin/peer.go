package admin

import (
	"context"
	"os"
	"os/user"
	"strconv"
	"syscall"
)

// Account names this process's user, as a gateway would over its socket.
func Account() string { return accountName(os.Getuid()) }

// accountName has a prefix that no name in an access file can have.
func accountName(uid int) string {
	if u, err := user.LookupId(strconv.Itoa(uid)); err == nil {
		return "unix:" + u.Username
	}
	return "unix:" + strconv.Itoa(uid)
}

// peerName asks the kernel who is at the other end of the socket.
func peerName(ctx context.Context) string {
	name := "unix"
	if conn, ok := ctx.Value(peerKey{}).(syscall.Conn); ok {
		if raw, err := conn.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) {
				if uid, err := peerUID(int(fd)); err == nil {
					name = accountName(int(uid))
				}
			})
		}
	}
	return name
}
