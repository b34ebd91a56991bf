//go:build linux

package firewall

import (
	"encoding/binary"
	"net"
	"net/netip"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// A match is a rule, or a piece of one.
type match []expr.Any

func equals(data ...byte) expr.Any { return &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: data} }

func family(f byte) match { return match{&expr.Meta{Key: expr.MetaKeyNFPROTO, Register: 1}, equals(f)} }

func protocol(p byte) match {
	return match{&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, equals(p)}
}

func port(p uint16) match {
	return match{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2},
		equals(binary.BigEndian.AppendUint16(nil, p)...),
	}
}

func to(prefix netip.Prefix) match {
	f, offset := family(unix.NFPROTO_IPV4), uint32(16)
	if prefix.Addr().Is6() {
		f, offset = family(unix.NFPROTO_IPV6), 24
	}
	start := prefix.Addr().AsSlice()
	size := uint32(len(start))
	f = append(f, &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: size})
	if !prefix.IsSingleIP() {
		f = append(f, &expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: size, Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen()), Xor: make([]byte, size)})
	}
	return append(f, equals(start...))
}

func state(bits uint32) match {
	zero := make([]byte, 4)
	return match{
		&expr.Ct{Key: expr.CtKeySTATE, Register: 1},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: binary.NativeEndian.AppendUint32(nil, bits), Xor: zero},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: zero},
	}
}

func turnTo(addr netip.Addr, port uint16) match {
	natFamily := uint32(unix.NFPROTO_IPV4)
	if addr.Is6() {
		natFamily = unix.NFPROTO_IPV6
	}
	return match{
		&expr.Immediate{Register: 1, Data: addr.AsSlice()},
		&expr.Immediate{Register: 2, Data: binary.BigEndian.AppendUint16(nil, port)},
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: natFamily, RegAddrMin: 1, RegProtoMin: 2},
	}
}

func verdict(kind expr.VerdictKind, chain string) match {
	return match{&expr.Verdict{Kind: kind, Chain: chain}}
}
