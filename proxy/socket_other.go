//go:build !linux

package proxy

import (
	"net"
	"net/netip"
)

func originalDestination(conn net.Conn) netip.AddrPort { return addrPortOf(conn.LocalAddr()) }

func boundUnsent(net.Conn) {}

// arrived says none where there is no splice(2).
func arrived(*net.TCPConn) int64 { return 0 }

func hasHungUp(net.Conn) bool { return false }
