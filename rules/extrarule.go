package rules

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unique"

	"github.com/exeat/exeat/internal/errtext"
	"github.com/exeat/exeat/internal/protocol/table"
	"github.com/exeat/exeat/internal/strictyaml"
	"github.com/exeat/exeat/rules/internal/collections"
	"github.com/exeat/exeat/rules/internal/hostmatch"
	"github.com/exeat/exeat/rules/internal/policyfile"
	"github.com/exeat/exeat/rules/internal/preset"
	"github.com/exeat/exeat/rules/internal/rule"
)

// An extraRule is one line of [Options.Allow] that names a host.
type extraRule struct {
	written string
	host    hostmatch.Pattern
	allowed *rule.Rule
}

// parseExtraRule reads a rule that has a host before its path, or a host alone.
func parseExtraRule(written string) (extraRule, error) {
	words := strings.Fields(written)
	if len(words) == 0 {
		return extraRule{}, errors.New(`write HOST or "METHODS HOST/PATH"`)
	}
	at := len(words) - 1 // the word with the host
	namesOperation := len(words) > 1 && table.StartsPhrase(words)
	if carrier := table.CarrierOf(words[0]); carrier != "" {
		return extraRule{}, errOnlyInPolicy(Protocol(carrier))
	}
	if namesOperation {
		phrase, err := table.Parse(words)
		if err != nil {
			return extraRule{}, err
		}
		at = 1 + slices.Index(words[1:], phrase.Location)
	}
	host, path, err := parseHostAndPath(words[at])
	if err != nil {
		return extraRule{}, err
	}
	e := extraRule{written: written, host: host}
	if !namesOperation {
		methods := cmp.Or(strings.Join(words[:at], ","), "GET")
		e.allowed, err = rule.New(methods, path)
		return e, err
	}
	words[at] = path
	e.allowed, err = rule.ParseOperation(words, nil)
	if err != nil {
		return extraRule{}, err
	}
	return e, e.allowed.CheckEndpoint()
}

// parseHostAndPath reads a word such as api.example.com/v1/**, with or without a scheme.
func parseHostAndPath(word string) (hostmatch.Pattern, string, error) {
	if p, isConnection := protocolOfURL(word); isConnection {
		return hostmatch.Pattern{}, "", errOnlyInPolicy(p)
	}
	word, err := hostmatch.TrimScheme(word)
	if err != nil {
		return hostmatch.Pattern{}, "", err
	}
	name, path := splitExtra(word)
	if name == "" {
		return hostmatch.Pattern{}, "", errors.New(
			`the host goes right before the path, as in "POST api.example.com/v1/**"`)
	}
	if !strings.ContainsAny(name, ".:*") {
		err := fmt.Errorf("a word with no dot or port names a preset, which stands alone; "+
			"for a host called %s, write %s:443", name, name)
		return hostmatch.Pattern{}, "", err
	}
	host, err := hostmatch.ParsePattern(name)
	return host, path, err
}

// splitExtra splits a host from its path, which is /** if there is none. The slash of a CIDR belongs to the host.
func splitExtra(where string) (host, path string) {
	host, rest, hasPath := strings.Cut(where, "/")
	length, after, more := strings.Cut(rest, "/")
	if _, err := ParseNetwork(host + "/" + length); err == nil {
		host = host + "/" + length
		rest = after
		hasPath = more
	}
	if !hasPath {
		rest = "**"
	}
	return host, "/" + rest
}

// failExtra reports an error in an extra rule. If the rule is not the file's, it takes the place of the file's name.
func (b binder) failExtra(line string, err error) {
	if at, isSaved := b.positionOfSaved(line); isSaved {
		b.Failf(at, "rule %q: %v", errtext.Clip(errtext.HideUserinfo(line)), err)
		return
	}
	b.Errors = append(b.Errors, strictyaml.Problem{
		File:    fmt.Sprintf("--allow %q", errtext.Clip(errtext.HideUserinfo(line))),
		Message: errtext.Escape(err.Error()),
	})
}

// positionOfSaved returns where the file has an extra rule, if it does.
func (b binder) positionOfSaved(line string) (strictyaml.Position, bool) {
	for _, saved := range b.savedRules {
		if saved.Value == line {
			return saved.At, true
		}
	}
	return strictyaml.Position{}, false
}

// addPresets returns a service for each line that names a preset which the file lacks, and the other lines.
func (b binder) addPresets(written []policyfile.Service, lines []string) (added []serviceSpec, rest []string) {
	if len(lines) == 0 {
		return nil, nil
	}
	inUse := map[string]bool{}
	for i := range written {
		inUse[written[i].Preset.Name] = true
	}
	for _, line := range lines {
		word := strings.TrimSpace(line)
		if word == "" || strings.ContainsAny(word, ".:*/ ") {
			rest = append(rest, line)
			continue
		}
		p, err := preset.Find(word)
		if err != nil {
			b.failExtra(line, fmt.Errorf("%w. For a host of that name, write %s:443", err, errtext.Clip(word)))
			continue
		}
		if !inUse[p.Name] {
			inUse[p.Name] = true
			s := policyfile.Service{Name: strictyaml.Text{Value: p.Name}, Preset: p}
			added = append(added, serviceSpec{Service: s})
		}
	}
	return added, rest
}

// extraServices returns a service for each line, which builds on those that the policy has.
func (b binder) extraServices(
	existing collections.SharedList[*Service], lines []string, flows []policyfile.Flow,
) []*Service {
	if len(lines) == 0 {
		return nil
	}
	services := existing.Slice()
	var extras []extraRule
	for _, line := range lines {
		e, err := parseExtraRule(line)
		if err != nil {
			b.failExtra(line, err)
			continue
		}
		if at, isSaved := b.positionOfSaved(line); isSaved && e.host.IsWildcard() {
			b.warnOfWildcard(at, e.host)
		}
		extras = append(extras, e)
	}
	// Wide hosts first, so that narrow ones inherit from them in any order.
	slices.SortFunc(extras, func(a, b extraRule) int {
		bySpecificity := cmp.Compare(a.host.Specificity(), b.host.Specificity())
		byPort := cmp.Compare(a.host.Port, b.host.Port)
		return cmp.Or(bySpecificity, byPort, cmp.Compare(a.written, b.written))
	})
	for _, e := range extras {
		s, err := e.service(services, flows)
		if err != nil {
			b.failExtra(e.written, err)
			continue
		}
		services = append(services, s)
	}
	return services[existing.Len():]
}

// service makes the service that carries e. Where the policy already has the host, that is a copy
// of its service, with the same name and route but for this host alone. An extra rule only ever
// adds, so a copy that takes a host from a wildcard takes the wildcard's rules along.
func (e extraRule) service(services []*Service, flows []policyfile.Flow) (*Service, error) {
	// Some services are not compiled yet, and so do not know their handling.
	handlingOf := func(s *Service) handling {
		return handling{
			route:     unique.Make(s.route.canonicalForm()),
			meter:     s.meter,
			flowRoles: policyfile.FlowRoles(flows, s.budgetName()),
		}
	}
	if err := e.checkCrossing(services); err != nil {
		return nil, err
	}
	allow := []*rule.Rule{e.allowed}
	var ask []*rule.Rule
	owners, specificity := e.decidingServices(services)
	if e.host.IsExact() && e.host.Name == localhostName && len(owners) == 0 {
		return nil, errLocalhostRule
	}
	for _, owner := range owners {
		if owner.protocol.HasOperations() {
			return nil, fmt.Errorf("service %s has this host: %w", owner.name, errOnlyInPolicy(owner.protocol))
		}
		if owner.Protocol() != HTTP {
			return nil, fmt.Errorf("service %s has this host with protocol %s, in which there are no requests to allow",
				owner.name, owner.protocol)
		}
		if handlingOf(owner) != handlingOf(owners[0]) {
			return nil, fmt.Errorf("services %s and %s both have this host and differ in credential, networks, "+
				"dial, meter or flows; add the rule to one of them in the policy", owners[0].name, owner.name)
		}
		takesHost := specificity < e.host.Specificity()
		// The copy has one budget, and would get requests that belong to the other.
		if !owner.sameBudget(owners[0]) && (takesHost || owner.ask.Len() > 0) {
			return nil, fmt.Errorf("services %s and %s both have this host, and count its requests against "+
				"different limits; add the rule to one of them in the policy", owners[0].name, owner.name)
		}
		if takesHost {
			allow = append(allow, owner.allow.Slice()...)
			ask = append(ask, owner.ask.Slice()...)
		}
	}
	s := &Service{name: e.host.String(), hosts: []hostmatch.Pattern{e.host}, rulebook: newRulebook(allow, ask, nil)}
	s.isExtra = true
	if len(owners) > 0 {
		owner := owners[0]
		s.name = owner.name
		s.at = owner.at
		s.route = owner.route
		s.meter = owner.meter
		s.redirects = owner.redirects
		s.guards = owner.guards
		s.budget = owner.budget
	}
	for _, owner := range owners {
		s.inheritGuards(owner)
	}
	return s, nil
}

// inheritGuards makes s guard secrets at least as well as another service of its host does. Any path of that
// host may give out the other's keys, or the tokens of its login.
func (s *Service) inheritGuards(owner *Service) {
	s.login = cmp.Or(s.login, owner.login)
	ours := &s.guards
	theirs := owner.guards
	ours.AllowsForeign = ours.AllowsForeign && theirs.AllowsForeign
	ours.RefusesKeys = ours.RefusesKeys || theirs.RefusesKeys
	ours.SecretFields = policyfile.JoinNames(ours.SecretFields, theirs.SecretFields)
	isHidden := func(name string) bool { return !slices.Contains(theirs.RevealedFields, name) }
	ours.RevealedFields = slices.DeleteFunc(slices.Clone(ours.RevealedFields), isHidden)
	for _, path := range theirs.TokenPaths {
		if !slices.Contains(ours.TokenPaths, path) {
			ours.TokenPaths = append(slices.Clip(ours.TokenPaths), path)
		}
	}
}

// checkCrossing refuses a wildcard that would take only some of its hosts from a service. The service's
// rules could neither be left behind nor taken along.
func (e extraRule) checkCrossing(services []*Service) error {
	for _, s := range services {
		for _, p := range s.hosts {
			if p.Crosses(e.host.Set) && p.SharesPort(e.host) && p.Specificity() < e.host.Specificity() {
				return fmt.Errorf("some of these hosts are also under %q of service %s; name exact hosts", p, s.name)
			}
		}
	}
	return nil
}

// decidingServices lists the services that decide for e's host so far, with the specificity of
// the pattern by which they do.
func (e extraRule) decidingServices(services []*Service) (deciding []*Service, specificity int) {
	for _, s := range services {
		for _, p := range s.hosts {
			if s.isRegistry() || !p.Covers(e.host.Set) || !p.SharesPort(e.host) || p.Specificity() < specificity {
				continue
			}
			if p.Specificity() > specificity {
				deciding = nil
				specificity = p.Specificity()
			}
			deciding = append(deciding, s)
		}
	}
	return deciding, specificity
}
