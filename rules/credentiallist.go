package rules

import (
	"cmp"
	"fmt"
	"slices"

	"go.yaml.in/yaml/v4"

	"github.com/exeat/exeat/internal/yamlnode"
	"github.com/exeat/exeat/rules/credentials"
	"github.com/exeat/exeat/rules/internal/hostmatch"
	"github.com/exeat/exeat/rules/internal/policyfile"
)

// This file binds, lists and writes out all the credentials of a service.

// Credentials returns copies of the service's credentials, in the policy's order. Only a service for HTTP can
// have more than one.
func (s *Service) Credentials() []credentials.Credential {
	all := slices.Clone(s.credentials)
	for i := range all {
		all[i].Slots = slices.Clone(all[i].Slots)
	}
	return all
}

// CredentialNames returns the name that each of [Service.Credentials] has in records. That is its placeholder's
// variable or its login, or else the service's name. In a list, its number follows that, as in "api#2".
func (s *Service) CredentialNames() []string {
	var names []string
	for i, c := range s.credentials {
		unnamed := s.name
		if len(s.credentials) > 1 {
			unnamed = fmt.Sprintf("%s#%d", s.name, i+1)
		}
		names = append(names, cmp.Or(c.Placeholder.Env, c.Login, unnamed))
	}
	return names
}

// Signs reports whether the service has a credential that signs with SigV4.
func (s *Service) Signs() bool { return s.usesSlot(credentials.AsSigV4) }

func (r route) usesSlot(kind credentials.SlotKind) bool {
	return slices.ContainsFunc(r.credentials, func(c credentials.Credential) bool { return c.Uses(kind) })
}

func (r route) usesLogin(name string) bool {
	return slices.ContainsFunc(r.credentials, func(c credentials.Credential) bool { return c.Login == name })
}

// bindCredentials gives s, which has its rules, the credentials that are written.
func (b binder) bindCredentials(s *Service, written *policyfile.Credential) {
	s.guards.PathStyle = false
	for _, member := range written.Members() {
		c := b.bindCredential(member)
		c.Slots = b.bindPathSlots(s, member)
		for _, earlier := range s.credentials {
			if problem := conflictOf(earlier, c); problem != "" {
				b.Failf(member.At, "two credentials of service %s %s", s.name, problem)
			}
		}
		s.credentials = append(s.credentials, c)
		s.guards.PathStyle = s.guards.PathStyle || member.PathStyle
	}
}

// conflictOf says why one service cannot have both credentials, or returns "". Two may share a slot, since the
// placeholder in it says which is meant.
func conflictOf(a, b credentials.Credential) string {
	for _, variable := range a.Variables() {
		if slices.Contains(b.Variables(), variable) {
			return fmt.Sprintf("have the variable %s; give each a placeholder of its own", variable)
		}
	}
	for _, pair := range [][2]credentials.Credential{{a, b}, {b, a}} {
		one := pair[0]
		other := pair[1]
		if one.Always && len(one.Slots) > 0 && slices.ContainsFunc(other.Slots, one.Slots[0].Overlaps) {
			return "go in the same part of a request, and one fills it always; remove always, or give one another slot"
		}
		if one.Uses(credentials.AsSigV4) && other.Uses(credentials.AsPath) {
			return "sign the path and put a secret into it; give each a service of its own"
		}
	}
	return ""
}

// putCredentials adds the service's credentials to its mapping.
func (s *Service) putCredentials(n *yaml.Node) {
	onWildcard := slices.ContainsFunc(s.hosts, func(p hostmatch.Pattern) bool { return !p.IsExact() })
	list := &yaml.Node{Kind: yaml.SequenceNode}
	for _, c := range s.credentials {
		one := policyfile.CredentialNode(c, onWildcard)
		yamlnode.Put(one, "path_style", yamlnode.Flag(s.guards.PathStyle && c.Uses(credentials.AsSigV4)))
		list.Content = append(list.Content, one)
	}
	if len(list.Content) == 1 {
		yamlnode.Put(n, "credential", list.Content[0])
	} else {
		yamlnode.Put(n, "credentials", list)
	}
}
