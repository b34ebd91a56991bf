package rules

import (
	"slices"

	"github.com/exeat/exeat/rules/credentials"
	"github.com/exeat/exeat/rules/internal/hostmatch"
	"github.com/exeat/exeat/rules/internal/pathtrie"
	"github.com/exeat/exeat/rules/internal/policyfile"
)

// AllowsForeign reports whether a sandbox may send credentials of its own to the
// service's brokered hosts.
func (s *Service) AllowsForeign() bool { return s.guards.AllowsForeign }

// RefusesKeys reports whether a request may not hold anything that has the shape
// of a well-known key. A nil Service does not ask for that.
func (s *Service) RefusesKeys() bool { return s != nil && s.guards.RefusesKeys }

// PathStyle reports whether the policy says that the service is an object store which has
// its buckets in its paths. A nil Service is not.
func (s *Service) PathStyle() bool { return s != nil && s.guards.PathStyle }

// IsTokenPath reports whether the service lists some reading of path as one at
// which its origin gives out tokens.
func (s *Service) IsTokenPath(path string) bool {
	return s.tokenPaths != nil && slices.ContainsFunc(Readings(path), func(reading string) bool {
		return s.tokenPaths.Find(reading, pathtrie.Query{Method: "GET", Denying: true}) != nil
	})
}

// Brokers reports whether some service has a credential for d, whichever requests it allows.
func (p *Policy) Brokers(d Destination) bool {
	for entry := range p.index.matching(d.Host) {
		if p.hasCredentialFor(entry, d) {
			return true
		}
	}
	return false
}

// hasCredentialFor reports whether the entry's service has a credential for d. A policy that learns
// has opened the host's other ports, and so counts the credentials of every port.
func (p *Policy) hasCredentialFor(entry *hostEntry, d Destination) bool {
	return entry.Service.HasCredential() && (entry.ServesPort(d.Port, d.TLS) || p.learner != nil)
}

// Slots lists the slots of every credential that a service has for d's host, on any port:
// another port of the same server must be no way to use a foreign key there.
func (p *Policy) Slots(d Destination) (slots []credentials.Slot) {
	for entry := range p.index.matching(d.Host) {
		for _, c := range entry.Service.credentials {
			slots = append(slots, c.Slots...)
		}
	}
	return slots
}

// UnsetSlots lists the slots of the credentials that services declare for d under "first_of", but
// lack because none of the variables is set. The hint says how to supply one.
func (p *Policy) UnsetSlots(d Destination) (slots []credentials.Slot, hint string) {
	for entry := range p.index.matching(d.Host) {
		s := entry.Service
		if len(s.unsetSlots) == 0 || (!entry.ServesPort(d.Port, d.TLS) && p.learner == nil) {
			continue
		}
		slots = append(slots, s.unsetSlots...)
		if hint == "" {
			hint = s.missingCredential.Hint
		}
	}
	return slots, hint
}

// SecretFields lists, in order, the fields of a response in which the service returns keys,
// by its own policy or by a bound. The caller must not change the list. A nil Service has none.
func (s *Service) SecretFields() []string {
	if s == nil {
		return nil
	}
	fields := s.guards.SecretFields
	for _, bound := range s.narrowing.bounds {
		fields = policyfile.JoinNames(fields, bound.service.guards.SecretFields)
	}
	return fields
}

// RevealedFields lists, in order, the fields that the sandbox may see although they hold keys,
// by its own policy and by every bound. The caller must not change the list. A nil Service has none.
func (s *Service) RevealedFields() []string {
	if s == nil {
		return nil
	}
	fields := s.guards.RevealedFields
	for _, bound := range s.narrowing.bounds {
		hidden := func(name string) bool { return !slices.Contains(bound.service.guards.RevealedFields, name) }
		fields = slices.DeleteFunc(slices.Clone(fields), hidden)
	}
	return fields
}

// RedirectHost reports whether the service's redirect_hosts let the gateway follow a redirect
// to host. A service without the key lets it follow to any. open is the part of the name
// that the policy leaves to a wildcard, and is empty if the policy names the very host.
func (s *Service) RedirectHost(host Host) (open string, listed bool) {
	name := host.String()
	if len(s.guards.RedirectHosts) == 0 {
		return name, true
	}
	matching := slices.DeleteFunc(slices.Clone(s.guards.RedirectHosts), func(set hostmatch.Set) bool {
		return !set.Covers(host.normal.Set())
	})
	if len(matching) == 0 {
		return "", false
	}
	closest := slices.MaxFunc(matching, func(a, b hostmatch.Set) int { return a.Specificity() - b.Specificity() })
	if !closest.IsWildcard() {
		return "", true
	}
	return closest.WildcardPart(name), true
}
