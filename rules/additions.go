package rules

import (
	"fmt"
	"slices"

	"github.com/exeat/exeat/internal/strictyaml"
	"github.com/exeat/exeat/rules/internal/hostmatch"
	"github.com/exeat/exeat/rules/internal/policyfile"
)

// This file adds services to a policy that its author did not write, such as those for a user's MCP servers.

// With returns a file that also has the services of another policy's text. If the file has a service of the
// same name, that keeps its own rules and gets only the other's credential. It must then have the same single
// host, and no credential yet.
func (f *File) With(text []byte) (*File, error) {
	added, report := policyfile.Decode("the added service", text)
	if err := errorOf(report); err != nil {
		return nil, err
	}
	extended := *f
	extended.caches = new(caches)
	extended.additions = append(slices.Clip(f.additions), text)
	extended.content.Services = slices.Clone(f.content.Services)
	services := &extended.content.Services
	for _, s := range added.Services {
		i := slices.IndexFunc(*services, func(own policyfile.Service) bool { return own.Name.Value == s.Name.Value })
		if i < 0 {
			*services = append(*services, s)
			continue
		}
		own := &(*services)[i]
		if own.Credential != nil || own.Preset.Name != "" || !haveOneHost(own.Hosts, s.Hosts) {
			return nil, fmt.Errorf("service %s has a credential or other hosts", s.Name.Value)
		}
		own.Credential = s.Credential
	}
	return &extended, nil
}

// haveOneHost reports whether both lists have just the same host.
func haveOneHost(a, b []strictyaml.Text) bool {
	if len(a) != 1 || len(b) != 1 {
		return false
	}
	first, firstErr := hostmatch.ParsePattern(a[0].Value)
	second, secondErr := hostmatch.ParsePattern(b[0].Value)
	return firstErr == nil && secondErr == nil && first.Set == second.Set && first.SharesPort(second)
}

// A HostUse says what a policy allows on a host, and so whether a service may be added for it.
type HostUse int

// The uses of a host, each stricter than the one before.
const (
	// HostUnused means that no rule allows anything there, or only a wildcard with no restrictions of its own.
	HostUnused HostUse = iota
	// HostInExtraRules means that extra rules name the host. They would join an added service, and get its credential.
	HostInExtraRules
	// HostInServices means that an added service would get round the rules, limits or flows of another.
	HostInServices
)

// UseOf returns the strictest use that the policy's services make of d.
func (p *Policy) UseOf(d Destination) HostUse {
	services, deciding, isWildcard := p.servicesFor(d, nil)
	use := HostUnused
	for _, s := range services[:deciding] {
		isPlain := s.ask.Len() == 0 && s.budget.limits == Limits{} && s.flowRoles == "" && s.meter == "" &&
			s.protocol == "" && !s.Authenticates() && !s.HasDial()
		// The service of an extra rule is named after its host.
		isExtra := len(s.hosts) == 1 && s.name == s.hosts[0].String() && s.at == strictyaml.Position{}
		switch {
		case isPlain && (isWildcard || !s.allowsAnything()):
		case isPlain && isExtra:
			use = HostInExtraRules
		default:
			return HostInServices
		}
	}
	return use
}
