package rules

import (
	"fmt"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/protocol/git"
	"github.com/exeat/exeat/rules/internal/glob"
	"github.com/exeat/exeat/rules/internal/hostmatch"
	"github.com/exeat/exeat/rules/internal/ipaddr"
	"github.com/exeat/exeat/rules/internal/pathtrie"
	"github.com/exeat/exeat/rules/internal/rule"
	"github.com/exeat/exeat/rules/internal/urlpath"
)

// This file refuses the grants that would get round something in the policy. On its own host and port, a
// grant needs no check against deny, ask, a rule's limits or a flow, since those apply whichever rule lets
// a request pass.

// checkRule returns why a grant that names a host must not be added, or nil.
func (g *granter) checkRule(e extraRule) error {
	if err := g.checkPublic(e.host); err != nil {
		return err
	}
	if err := g.checkPort(e.host); err != nil {
		return err
	}
	owners, _ := e.decidingServices(g.services)
	for _, owner := range owners {
		if !owner.isOnlyPublic() {
			return fmt.Errorf("service %s may reach this host at a private address, and a grant never opens a "+
				"private address; add the rule to the policy", owner.name)
		}
		if !owner.sameGuards(owners[0]) {
			return fmt.Errorf("services %s and %s both have this host, and treat its requests differently; "+
				"add the rule to one of them in the policy", owners[0].name, owner.name)
		}
		for _, finer := range owner.allowAndAsk() {
			if sidesteps(e.allowed, finer) {
				return fmt.Errorf("it would get round %q of service %s; "+
					"name an operation or a path that this rule does not judge", finer.Text, owner.name)
			}
		}
	}
	return nil
}

// isOnlyPublic reports whether the route has nothing, such as networks or dial, that changes where it may lead.
func (r route) isOnlyPublic() bool {
	public := route{protocol: r.protocol, credentials: r.credentials, certificate: r.certificate}
	return r.canonicalForm() == public.canonicalForm()
}

// checkPublic refuses a host that is plainly private. For any other name, the dialer checks each address.
func (g *granter) checkPublic(host hostmatch.Pattern) error {
	isLocalhost := strings.HasSuffix("."+host.Name+host.Suffix, ".localhost")
	isPrivate := host.Prefix.IsValid() && !ipaddr.IsReachable(host.Prefix.Addr(), g.options.PublicNets)
	if isLocalhost || isPrivate {
		return fmt.Errorf("%s is not public, and a grant never opens a private address; "+
			"only the policy and the flags that start a task can", host)
	}
	return nil
}

// checkPort refuses a grant for a port on which the restrictions of its host would not apply. The same
// server may well answer there.
func (g *granter) checkPort(granted hostmatch.Pattern) error {
	for _, s := range g.services {
		if !s.restricts() {
			continue
		}
		for _, p := range s.hosts {
			if p.Port != granted.Port && sharesHosts(p.Set, granted.Set) && !g.hasOnPort(p, granted) {
				return fmt.Errorf("service %s restricts %s, and would not do so on another port; "+
					"write the port as it is there, or add the rule to the policy", s.name, p)
			}
		}
	}
	return nil
}

// hasOnPort reports whether the policy names the hosts that p and granted share on granted's port too, at
// least as specifically as p does. Its author has then decided what applies there.
func (g *granter) hasOnPort(p, granted hostmatch.Pattern) bool {
	shared := p.Set
	if p.Covers(granted.Set) {
		shared = granted.Set
	}
	return slices.ContainsFunc(g.services, func(s *Service) bool {
		return slices.ContainsFunc(s.hosts, func(q hostmatch.Pattern) bool {
			return q.Port == granted.Port && q.Covers(shared) && q.Specificity() >= p.Specificity()
		})
	})
}

func sharesHosts(a, b hostmatch.Set) bool { return a.Covers(b) || b.Covers(a) || a.Crosses(b) }

// restricts reports whether the service does more than allow plain requests.
func (s *Service) restricts() bool {
	hasRestrictingRules := s.deny.Len()+s.ask.Len() > 0 || s.withTerms != nil || s.inspected != nil || s.hasGit
	hasGuards := s.guards.RefusesKeys || len(s.guards.SecretFields) > 0 || s.login != nil
	return hasRestrictingRules || hasGuards || s.isAccounted() || s.Authenticates()
}

// checkPresetHosts refuses a preset's service that has a private host, or one of the policy's. There it would
// replace a wildcard's rules, or let pass what another service limits.
func (g *granter) checkPresetHosts(preset *Service) error {
	for _, host := range preset.hosts {
		if err := g.checkPublic(host); err != nil {
			return err
		}
		for _, s := range g.services {
			isShared := slices.ContainsFunc(s.hosts, func(p hostmatch.Pattern) bool {
				return sharesHosts(p.Set, host.Set)
			})
			if isShared && s.grant == nil {
				return fmt.Errorf("the preset's host %s belongs to service %s; grant a rule for that host, "+
					"or add the preset to the policy", host, s.name)
			}
		}
	}
	return nil
}

// sidesteps reports whether a granted rule would let pass what a rule of the policy judges by operations or
// by conditions. A grant of another operation does not.
func sidesteps(granted, finer *rule.Rule) bool {
	verb := finer.Operation.Verb
	switch {
	case finer.IsPlain():
		return false
	case granted.IsPlain() && git.HasVerb(verb):
		return mayMatchGit(granted)
	case granted.IsPlain():
		return mayOverlap(granted, finer)
	case len(finer.Conditions.Parts) == 0:
		return false
	}
	return mayOverlap(granted, finer) && (verb == "" || mayShareOperation(granted, finer))
}

// mayMatchGit reports whether a plain rule names an endpoint of git's, or could let a fetch or a push pass.
func mayMatchGit(r *rule.Rule) bool {
	return slices.ContainsFunc(r.Paths, func(path string) bool {
		endpoint, _ := git.FindEndpoint(urlpath.Loosen(path))
		hasWildcard := r.Subtree || strings.Contains(path, glob.Star)
		return endpoint != nil || (hasWildcard && r.Writes())
	})
}

// mayOverlap reports whether a server could take one request for what both rules name. It may accept
// operations by any method, and a WebSocket's handshake is a GET.
func mayOverlap(granted, finer *rule.Rule) bool {
	wide := *finer
	if wide.Operation.Verb != "" {
		wide.Methods = []string{rule.AnyMethod}
	} else if wide.CoversMethod("GET") {
		wide.Methods = append(slices.Clip(wide.Methods), rule.WebSocket)
	}
	trieOf := func(r *rule.Rule) *pathtrie.Trie { return pathtrie.New([]*rule.Rule{r}, urlpath.Loosen) }
	return trieOf(granted).Overlaps(trieOf(&wide))
}

// mayShareOperation reports whether two rules on operations could name the same one.
func mayShareOperation(granted, finer *rule.Rule) bool {
	verb := granted.Operation.Verb
	if verb != finer.Operation.Verb {
		return false
	}
	return granted.Operation.Names == nil || slices.ContainsFunc(granted.Operation.Names, func(n glob.Pattern) bool {
		return n.HasWildcard() || finer.CoversOperation(verb, n.Text, true)
	})
}
