package ipaddr

import "net/netip"

// siteNetworks are the private ranges in which organisations put their own servers.
var siteNetworks = []netip.Prefix{
	netip.MustParsePrefix("10.0.0.0/8"),
	netip.MustParsePrefix("100.64.0.0/10"), // mesh VPNs
	netip.MustParsePrefix("172.16.0.0/12"),
	netip.MustParsePrefix("192.168.0.0/16"),
	netip.MustParsePrefix("fc00::/7"),
}

// hostNetworks are the link-local ranges, and the other addresses at which clouds serve a machine's metadata
// and credentials.
var hostNetworks = []netip.Prefix{
	netip.MustParsePrefix("169.254.0.0/16"),
	netip.MustParsePrefix("fe80::/10"),
	netip.MustParsePrefix("100.100.100.200/32"),     // Alibaba
	netip.MustParsePrefix("100.96.0.96/32"),         // Volcengine
	netip.MustParsePrefix("168.63.129.16/32"),       // Azure
	netip.MustParsePrefix("192.0.0.192/32"),         // Oracle
	netip.MustParsePrefix("fd00:c1::a9fe:a9fe/128"), // Oracle
	netip.MustParsePrefix("fd00:42::42/128"),        // Scaleway
	netip.MustParsePrefix("fd00:a9fe:a9fe::1/128"),  // Akamai
	netip.MustParsePrefix("fd00:ec2::/32"),          // AWS
	netip.MustParsePrefix("fd20:ce::254/128"),       // Google
}

// IsLinkLocalOrMetadata reports whether addr is, or leads to, a link-local address or a cloud's metadata service.
func IsLinkLocalOrMetadata(addr netip.Addr) bool {
	for _, target := range Targets(addr.WithZone("")) {
		if InNetworks(target, hostNetworks) {
			return true
		}
	}
	return false
}

// IsReachableOnSite reports whether addr is public, or a private address that an organisation's server may have.
func IsReachableOnSite(addr netip.Addr) bool {
	return IsReachable(addr, siteNetworks) && !IsLinkLocalOrMetadata(addr)
}
