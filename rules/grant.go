package rules

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"slices"
	"unique"

	"github.com/exeat/exeat/internal/strictyaml"
	"github.com/exeat/exeat/rules/internal/collections"
	"github.com/exeat/exeat/rules/internal/policyfile"
	"github.com/exeat/exeat/rules/internal/rule"
)

// This file adds grants to a policy that is in use.

// ErrAllowedAlready marks a grant that adds nothing to what the policy allows.
var ErrAllowedAlready = errors.New("the task is allowed that already")

// A grantOrigin says which grant made a service.
type grantOrigin struct {
	line string
	// rules are those that the grant added, without any that the service took over from another.
	rules []*rule.Rule
	// hasNewHost says that the policy would not have the service's hosts without grants.
	hasNewHost bool
	// lacksCredential and lacksSettings say what a preset has had to do without.
	lacksCredential, lacksSettings bool
}

// HasOnlyGrants reports whether the service's hosts are in its policy only through grants. It takes a nil Service.
func (s *Service) HasOnlyGrants() bool { return s != nil && s.grant != nil && s.grant.hasNewHost }

// WithGrants returns p with more rules, each written as for [Options.Allow]. It leaves out each grant that
// would open a private address or get round one of p's restrictions, and returns why, by the grant's text.
// A grant adds no credential, variable or file. Of the options, only PublicNets and FindMirror are used.
func (p *Policy) WithGrants(grants []string, o Options) (_ *Policy, refused map[string]error) {
	enforced := p.Own().Enforced()
	g := &granter{options: Options{PublicNets: o.PublicNets, FindMirror: o.FindMirror}, services: enforced.Services()}
	for _, f := range p.flows {
		g.flows = append(g.flows, policyfile.Flow(f))
	}
	refused = map[string]error{}
	// Presets and wide hosts come first, so that narrow ones build on them in any order.
	ordered := slices.Clone(grants)
	slices.SortStableFunc(ordered, func(a, b string) int { return cmp.Compare(grantRank(a), grantRank(b)) })
	for _, line := range ordered {
		if err := g.add(line); err != nil {
			refused[line] = err
		}
	}
	added := g.services[enforced.services.Len():]
	if len(added) == 0 {
		return p, refused
	}

	next := *enforced
	digested := append([]byte(enforced.digest), checksumsOf(added, (*Service).canonicalForm)...)
	next.digest = fmt.Sprintf("sha256:%x", sha256.Sum256(digested))
	next.index = new(hostIndex).extend(g.services)
	slices.SortStableFunc(g.services, compareNames)
	next.services = collections.SharedListOf(g.services...)
	granted := &next
	if p.Own().learner != nil {
		granted = granted.withLearning(o.PublicNets, g.flows)
	}
	return granted.Within(p.Bounds()...), refused
}

// grantRank is the specificity of a grant's host. It is lower for a preset, and for a line with an error.
func grantRank(line string) int {
	e, err := parseExtraRule(line)
	if err != nil {
		return math.MinInt
	}
	return e.host.Specificity()
}

// A granter appends the services of grants to those of a policy.
type granter struct {
	options  Options
	flows    []policyfile.Flow
	services []*Service
}

// add appends the services of one grant, or else returns why it must not.
func (g *granter) add(line string) error {
	b := binder{Report: new(strictyaml.Report), Options: g.options}
	presets, _ := b.addPresets(nil, []string{line})
	var services []*Service
	var err error
	switch {
	case len(b.Errors) > 0:
		err = errors.New(b.Errors[0].Message)
	case len(presets) > 0:
		services, err = g.presetServices(b, presets[0], line)
	default:
		services, err = g.ruleServices(line)
	}
	if err != nil {
		return err
	}
	for _, s := range services {
		s.flowRoles = policyfile.FlowRoles(g.flows, s.budgetName())
		s.routeKey = unique.Make(s.route.canonicalForm())
		if !s.isIndexed() {
			s.index()
		}
		s.compile(g.options.PublicNets)
	}
	g.services = append(g.services, services...)
	return nil
}

// ruleServices returns the service for a grant that names a host.
func (g *granter) ruleServices(line string) ([]*Service, error) {
	e, err := parseExtraRule(line)
	if err != nil {
		return nil, err
	}
	if err := g.checkRule(e); err != nil {
		return nil, err
	}
	s, err := e.service(g.services, g.flows)
	if err != nil {
		return nil, err
	}
	s.grant = &grantOrigin{line: line, rules: []*rule.Rule{e.allowed}, hasNewHost: true}
	owners, _ := e.decidingServices(g.services)
	for _, owner := range owners {
		s.grant.hasNewHost = s.grant.hasNewHost && owner.HasOnlyGrants()
	}
	return []*Service{s}, nil
}

// presetServices returns the services of a preset, with no credential, setting or private range. A sandbox
// gets its placeholders and settings only as it starts, and its files are searched only for the secrets
// that are known then.
func (g *granter) presetServices(b binder, preset serviceSpec, line string) ([]*Service, error) {
	name := preset.Name.Value
	if slices.ContainsFunc(g.services, func(s *Service) bool { return s.budgetName() == name }) {
		return nil, fmt.Errorf("%w: it has the service %s", ErrAllowedAlready, name)
	}
	services, _ := b.bindServices(b.chooseLogins(b.expand([]serviceSpec{preset})))
	if len(b.Errors) > 0 {
		return nil, errors.New(b.Errors[0].Message)
	}
	for _, s := range services {
		if s.missingCredential.Needed {
			return nil, fmt.Errorf("the preset %s needs its credential, which a sandbox gets only as it starts; "+
				"add the preset to the policy or to --allow, and start again", name)
		}
		if err := g.checkPresetHosts(s); err != nil {
			return nil, err
		}
		s.grant = &grantOrigin{
			line:            line,
			rules:           s.allow.Slice(),
			hasNewHost:      true,
			lacksCredential: s.HasCredential() || len(s.unsetSlots) > 0,
			lacksSettings:   len(s.settings) > 0,
		}
		s.isExtra = true
		s.route = route{protocol: s.protocol}
		s.settings = nil
		s.missingCredential.Hint = "a grant brings no credential, so the task must start with the preset " + name
	}
	return services, nil
}
