//go:build !linux

package proxy

import (
	"net"
	"net/netip"
)

func originalDestination(conn net.Conn) netip.AddrPort { return addrPortOf(conn.LocalAddr()) }
