// Package lint finds what is valid in a policy but probably not what its author meant: rules that
// have no effect, and grants that are wider than usual. It only warns, and no verdict depends on it.
package lint

import (
	"cmp"
	"slices"

	"github.com/exeat/exeat/internal/strictyaml"
	"github.com/exeat/exeat/rules/internal/hostmatch"
	"github.com/exeat/exeat/rules/internal/policyfile"
	"github.com/exeat/exeat/rules/internal/rule"
)

// A Service is a service whose hosts and rules are bound, with sample values for its parameters.
// Each list has the same order as in Written, which has the positions.
type Service struct {
	Written          policyfile.Service
	Hosts            []hostmatch.Pattern
	Allow, Ask, Deny []*rule.Rule
}

func (s *Service) name() string { return s.Written.Name.Value }

// allowsAnything reports whether the service lets a request, a connection or a DNS record through.
func (s *Service) allowsAnything() bool {
	return len(s.Allow)+len(s.Ask)+len(s.Written.DNSTypes) > 0 || s.Written.IsRelayed()
}

// Review adds warnings about a file that has no errors. The services are those that the file's stand for.
func Review(report *strictyaml.Report, file *policyfile.File, services []*Service) {
	l := linter{report}
	l.checkInputs(file.Signing.At, file.Signing.Inputs())
	for _, s := range services {
		l.checkNetworks(s)
		for _, c := range s.Written.Credential.Members() {
			l.checkCredential(s, c)
			l.checkInputs(c.SourceAt, c.Inputs())
		}
		l.checkClientCertificate(s)
		l.checkCredentialScope(s)
		l.checkSSHAccess(s)
		if !s.Written.FromPreset {
			l.checkWideHosts(s)
			l.checkIdleRules(s)
		}
	}
	byName := slices.SortedStableFunc(slices.Values(services), compareNames)
	l.checkHiddenAsks(byName)
	l.checkFlows(file, byName)
}

type linter struct{ *strictyaml.Report }

func compareNames(a, b *Service) int { return cmp.Compare(a.name(), b.name()) }
