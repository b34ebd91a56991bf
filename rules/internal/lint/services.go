package lint

import (
	"slices"
	"sync"

	"github.com/exeat/exeat/rules/internal/hostmatch"
	"github.com/exeat/exeat/rules/internal/pathtrie"
	"github.com/exeat/exeat/rules/internal/policyfile"
	"github.com/exeat/exeat/rules/internal/rule"
	"github.com/exeat/exeat/rules/internal/urlpath"
)

// This file has the checks that compare services. They take the services in the order of their names.

// checkHiddenAsks warns of ask rules under a wildcard that a service with a more specific host hides.
func (l linter) checkHiddenAsks(services []*Service) {
	var entries []hostmatch.Entry[*Service]
	asked := map[*Service]*pathtrie.Trie{}
	for _, s := range services {
		if len(s.Ask) == 0 {
			continue
		}
		asked[s] = pathtrie.New(s.Ask, urlpath.Loosen)
		for _, host := range s.Hosts {
			entries = append(entries, hostmatch.Entry[*Service]{Pattern: host, Service: s})
		}
	}
	asking := new(hostmatch.Index[*Service]).Extend(entries, compareNames)
	for _, s := range services {
		allowed := sync.OnceValue(func() *pathtrie.Trie { return pathtrie.New(s.Allow, urlpath.AsWritten) })
		for _, host := range s.Hosts {
			if host.Name == "" || len(s.Ask) > 0 {
				continue
			}
			for wider := range asking.Wildcards(host.Name) {
				if wider.SharesPort(host) && asked[wider.Service].Overlaps(allowed()) {
					l.Warnf(s.Written.Name.At, "service %s alone decides for %s, so the ask rules of service %s do "+
						"not hold there; repeat them here if they should", s.name(), host, wider.Service.name())
				}
			}
		}
	}
}

// checkFlows warns of a private service whose answers could be written to a public one.
func (l linter) checkFlows(file *policyfile.File, services []*Service) {
	// A preset's own writes are left out, unless the policy adds pushes.
	isChecked := map[string]bool{}
	for _, written := range file.Services {
		isChecked[written.Name.Value] = written.Preset.Name == "" || written.Options.Push != nil
	}
	services = slices.DeleteFunc(slices.Clone(services), func(s *Service) bool {
		return !isChecked[s.Written.BudgetName]
	})
	writable := publicWriters(file.Flows, services)
	for _, s := range services {
		if len(s.Written.Networks) == 0 || !s.allowsAnything() {
			continue
		}
		from := s.Written.BudgetName
		for _, to := range writable {
			guards := func(f policyfile.Flow) bool { return f.Follows(from) && f.Guards(to) }
			if !slices.ContainsFunc(file.Flows, guards) {
				l.Warnf(s.Written.Name.At, `what the private service %s answers can be written to the public `+
					`service %s; add "{after: [%[1]s], to: [%[2]s], then: ask}" under flows`, from, to)
				break
			}
		}
	}
}

// publicWriters names the public services to which a sandbox can send data. One stands for all
// that the flows treat alike.
func publicWriters(flows []policyfile.Flow, services []*Service) []string {
	var names []string
	seenRoles := map[string]bool{}
	for _, s := range services {
		roles := policyfile.FlowRoles(flows, s.Written.BudgetName)
		isPublic := len(s.Written.Networks) == 0 && s.Written.Dial.Host.IsZero()
		writes := s.Written.IsRelayed() || slices.ContainsFunc(s.Allow, (*rule.Rule).Writes)
		if isPublic && writes && !seenRoles[roles] {
			names = append(names, s.Written.BudgetName)
			seenRoles[roles] = true
		}
	}
	return names
}
