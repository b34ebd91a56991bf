package rules

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/exeat/exeat/rules/internal/hostmatch"
	"github.com/exeat/exeat/rules/internal/ipaddr"
)

// EnclosedNetwork holds the addresses to which allowed names resolve in a network namespace that no packet
// can leave. Clients that guard against SSRF refuse every range in the IANA registries, so it is none of
// those. It is the block that amateur radio's network 44 keeps for tests, where no origin is. The gateway
// takes it for private, so that a connection to a stale address is not sent on.
func EnclosedNetwork() netip.Prefix { return ipaddr.Sandbox() }

// ParseNetwork reads a CIDR, or one address as a network of its own, as a policy's networks key does.
func ParseNetwork(s string) (netip.Prefix, error) { return ipaddr.ParseNetwork(s) }

// EnclosedGateway is the address in [EnclosedNetwork] for all names that need none of their own.
func EnclosedGateway() netip.Addr { return EnclosedNetwork().Addr().Next() }

// CheckAddress returns nil if a request of the service to host may be sent to addr, and else a
// *[Refusal]. Unlike [Service.Reaches] it also asks the service's bounds, and takes an address of the
// gateway's own machine for private. isLocal reports whether an address is one of those.
func (s *Service) CheckAddress(host Host, addr netip.Addr, isLocal func(netip.Addr) bool) error {
	if refusal := s.refuseAddress(host, addr, isLocal); refusal != nil {
		return refusal
	}
	for _, bound := range s.narrowing.bounds {
		if refusal := bound.service.refuseAddress(host, addr, isLocal); refusal != nil {
			return new(attribute(bound.owner, *refusal))
		}
	}
	return nil
}

// refuseAddress is CheckAddress for s alone, without its bounds.
func (s *Service) refuseAddress(host Host, addr netip.Addr, isLocal func(netip.Addr) bool) *Refusal {
	if !s.Reaches(host, addr) {
		return &Refusal{
			Reason:  PrivateAddress,
			Message: fmt.Sprintf("%s has no public address", host),
			Hint:    "if that is meant, the gateway's operator can list its range under the service's networks",
		}
	}
	for _, target := range ipaddr.Targets(addr) {
		if !s.namesAddress(host, target) && isLocal(target) {
			return &Refusal{
				Reason:  PrivateAddress,
				Message: fmt.Sprintf("%s leads to the gateway's own machine", host),
				Hint: "if that is meant, the gateway's operator can list the address " +
					"under the service's networks, or in --public-net",
			}
		}
	}
	return nil
}

// namesAddress reports whether the operator has opened addr to the service on purpose: by "dial", by "networks", by
// the ranges that count as public, or under "hosts" as one address or a private range.
func (s *Service) namesAddress(host Host, addr netip.Addr) bool {
	if s.HasDial() || ipaddr.InNetworks(addr, s.reach) {
		return true
	}
	return s.grant == nil && host == HostOf(addr) && slices.ContainsFunc(s.hosts, func(p hostmatch.Pattern) bool {
		return p.Prefix.Contains(addr) && (p.Prefix.IsSingleIP() || ipaddr.IsWhollyPrivate(p.Prefix))
	})
}
