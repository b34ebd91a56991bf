package rules

import (
	"net/netip"
	"slices"

	"github.com/exeat/exeat/rules/internal/ipaddr"
	"github.com/exeat/exeat/rules/internal/pathtrie"
	"github.com/exeat/exeat/rules/internal/rule"
)

// This file has what is special about the service for one of the user's own registries. The policy's author has
// not seen such a service, so it may overlap with others, and a fixed order of precedence settles which has a request.

func (s *Service) isRegistry() bool { return s.registry != "" }

// reachesAsRegistry reports whether the service is for one of the user's registries, and that may be at addr.
func (s *Service) reachesAsRegistry(addr netip.Addr) bool {
	return s.isRegistry() && ipaddr.IsReachableOnSite(addr)
}

// preferRegistry returns the service that takes precedence among those that allow a reading, with its rule.
// s is one of them, and matched is its rule.
func preferRegistry(
	services []*Service, s *Service, matched *rule.Rule, path string, q pathtrie.Query,
) (*Service, *rule.Rule) {
	for _, other := range services {
		if !other.precedes(s) {
			continue
		}
		if theirs := q.Search(other.allowed, path); theirs != nil {
			s = other
			matched = theirs
		}
	}
	return s, matched
}

// precedes reports whether s gets a request that other allows too. Of two nested registries the inner one does.
func (s *Service) precedes(other *Service) bool {
	if !s.isRegistry() && !other.isRegistry() {
		return false
	}
	if s.precedence() != other.precedence() {
		return s.precedence() > other.precedence()
	}
	return len(s.registry) > len(other.registry)
}

// precedence ranks a service by how much it knows of the way to its host.
func (s *Service) precedence() int {
	const plain, registry, routed, registryWithCredential = 0, 1, 2, 3
	switch {
	case s.isRegistry() && s.HasCredential():
		return registryWithCredential
	case s.isRegistry():
		return registry
	case s.Authenticates() || s.HasDial() || len(s.networks) > 0:
		return routed
	}
	return plain
}

// withoutRegistries returns the entries among which no overlap is allowed.
func withoutRegistries(entries []hostEntry) []hostEntry {
	return slices.DeleteFunc(slices.Clone(entries), func(e hostEntry) bool { return e.Service.isRegistry() })
}
