//go:build !linux

package signing

import "syscall"

// namespaceCookie returns zero, since only Linux has network namespaces.
func namespaceCookie(syscall.Conn) uint64 { return 0 }
