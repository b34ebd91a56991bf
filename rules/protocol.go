package rules

import (
	"net/netip"
	"slices"

	"github.com/exeat/exeat/internal/protocol"
	"github.com/exeat/exeat/rules/internal/hostmatch"
)

// A Protocol is what a service's connections carry.
type Protocol string

// These are the protocols. Their values are those of a service's "protocol" key.
const (
	// HTTP is intercepted, with or without TLS, and judged request by request.
	HTTP Protocol = "http"
	// TLS is judged by the server name in its handshake, and relayed without being decrypted.
	TLS Protocol = "tls"
	// TCP is judged by the host and port that were connected to.
	TCP Protocol = "tcp"
	// Postgres is ended by the gateway, and judged statement by statement.
	Postgres Protocol = protocol.CarrierPostgres
	// SSH is ended by the gateway, and judged command by command.
	SSH Protocol = protocol.CarrierSSH
)

// HasOperations reports whether the gateway ends the protocol's connections, and judges the operations on them
// without HTTP.
func (p Protocol) HasOperations() bool { return p == Postgres || p == SSH }

// IsRelayed reports whether the gateway passes the protocol's connections on without reading them.
func (p Protocol) IsRelayed() bool { return p == TLS || p == TCP }

// NeedsAddress reports whether only the address that a client connects to identifies the host.
func (p Protocol) NeedsAddress() bool { return p == TCP || p.HasOperations() }

// DefaultPort returns the port of a host that is written without one. It is zero for HTTP, which has two, and for TCP.
func (p Protocol) DefaultPort() uint16 {
	switch p {
	case TLS:
		return hostmatch.DefaultPort(true)
	case Postgres:
		return 5432
	case SSH:
		return 22
	default:
		return 0
	}
}

// Redirects says how the gateway handles a redirect that the policy would deny.
type Redirects string

// These are the choices. Their values are those of a service's "redirects" key.
const (
	CheckRedirects  Redirects = "check"  // it is refused
	PassRedirects   Redirects = "pass"   // it is passed on to the client
	FollowRedirects Redirects = "follow" // the gateway follows it, for a GET
)

// HasTCP reports whether a "tcp", "postgres" or "ssh" service has host, on any port. Such a name needs an IP address
// of its own, since nothing else in a connection identifies its host.
func (p *Policy) HasTCP(host Host) bool {
	for entry := range p.index.matching(host) {
		if entry.Service.protocol.NeedsAddress() {
			return true
		}
	}
	return false
}

// ListsType reports whether a service lets the resolver return host's real DNS records of a type, such as "SRV".
func (p *Policy) ListsType(host Host, recordType string) bool {
	for entry := range p.index.matching(host) {
		if slices.Contains(entry.Service.dnsTypes, recordType) {
			return p.boundsListType(host, recordType)
		}
	}
	return false
}

// IPv6Hosts lists the IPv6 addresses and ranges among the services' hosts.
func (p *Policy) IPv6Hosts() []netip.Prefix {
	var prefixes []netip.Prefix
	for set := range p.index.All() {
		if set.Prefix.Addr().Is6() {
			prefixes = append(prefixes, set.Prefix)
		}
	}
	slices.SortFunc(prefixes, netip.Prefix.Compare)
	return prefixes
}

// TCPHostOn returns a host name for which [Policy.HasTCP] is true, if that is the policy's only host on port. The
// port alone then identifies the host of a connection.
func (p *Policy) TCPHostOn(port uint16) (host Host, ok bool) {
	if port == hostmatch.DefaultPort(true) || port == hostmatch.DefaultPort(false) {
		return Host{}, false
	}
	for set, entries := range p.index.All() {
		for _, entry := range entries {
			if entry.Port != port {
				continue
			}
			named, err := ParseHost(set.Name)
			if !entry.Service.protocol.NeedsAddress() || err != nil || !entry.IsExact() || (ok && named != host) {
				return Host{}, false
			}
			host = named
			ok = true
		}
	}
	return host, ok
}

// IsIdentifiedByPort reports whether [Policy.TCPHostOn] returns host for each port on which it needs an address.
func (p *Policy) IsIdentifiedByPort(host Host) bool {
	for entry := range p.index.matching(host) {
		if entry.Service.protocol.NeedsAddress() {
			if found, _ := p.TCPHostOn(entry.Port); found != host {
				return false
			}
		}
	}
	return true
}
