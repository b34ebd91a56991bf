package rules

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/errtext"
	"github.com/exeat/exeat/internal/param"
	"github.com/exeat/exeat/internal/strictyaml"
	"github.com/exeat/exeat/rules/credentials"
	"github.com/exeat/exeat/rules/internal/expand"
	"github.com/exeat/exeat/rules/internal/hostmatch"
	"github.com/exeat/exeat/rules/internal/lint"
	"github.com/exeat/exeat/rules/internal/policyfile"
	"github.com/exeat/exeat/rules/internal/rule"
)

// Options are what a task adds to a policy file.
type Options struct {
	// Params has a value for each name under "params", and for task, agent and
	// user where the policy uses them.
	Params map[string]string
	// Allow lists extra rules, each PRESET, HOST, or a rule with a host before its path.
	Allow []string
	// Localhost are ports on the gateway's own loopback, to which the task may make TCP connections. Those
	// under the file's run key are added.
	Localhost []uint16
	// PublicNets are ranges to count as public.
	PublicNets []netip.Prefix
	// FindMirror asks a tool where it fetches from, for a preset that has no hosts
	// of its own. If it is nil, such a preset needs hosts in the policy.
	FindMirror func(preset string) (Mirror, error)
	// FindSettings, if set, returns the user's own settings for the tools of a preset. It is
	// for a sandbox that acts for the user who has those settings.
	FindSettings func(SettingsQuery) (ToolSettings, error)
	// IsSet reports whether the gateway has a variable, for first_of. If it is nil,
	// none is.
	IsSet func(variable string) bool
	// UseLogin reports whether a preset's login is on, where no variable has turned it off. If it is nil, none is.
	UseLogin func(credentials.Login) bool
	// Learn turns on learning mode: a request that would be refused only because no rule allows it passes, to
	// public addresses and with no credential. Such a verdict has WouldRefuse set.
	Learn bool
	// ReadBody, if set, lets [File.Test] find the operations in a test's body or query.
	ReadBody BodyReader
	// CheckSigning, if set, lets [File.Test] refuse what the gateway would not sign.
	CheckSigning SigningCheck
}

// Bind makes the policy for one task. The error is of type [Problems].
func (f *File) Bind(o Options) (*Policy, error) {
	report := &strictyaml.Report{File: cmp.Or(f.path, "policy")}
	f.checkParams(report, o.Params)
	if err := errorOf(report); err != nil {
		return nil, err
	}
	b := binder{Report: report, Options: o}
	p := b.bind(f, f.template(o.PublicNets))
	if err := errorOf(report); err != nil {
		return nil, err
	}
	if o.Learn {
		return p.withLearning(o.PublicNets, f.content.Flows), nil
	}
	return p, nil
}

// secretVariables lists the gateway's variables that the services' credentials are or could be taken from.
func secretVariables(specs []serviceSpec) (variables []string) {
	for _, spec := range specs {
		inputs := slices.Concat(spec.Credential.Inputs(), spec.Withheld.Inputs(), spec.ClientCertificate.Inputs())
		for _, input := range inputs {
			if input.Variable != "" {
				variables = append(variables, input.Variable)
			}
		}
	}
	return variables
}

// A binder fills a task's options into the services of a file. It adds errors to its Report and goes on.
type binder struct {
	*strictyaml.Report
	Options
	// forLinter, if set, collects each service that is bound.
	forLinter *[]*lint.Service
	// savedRules are those under the file's top-level allow key.
	savedRules []strictyaml.Text
}

// A serviceSpec is a service that has yet to be bound.
type serviceSpec struct {
	policyfile.Service
	// book is set in a template, and then holds the rules in place of Allow, Ask and Deny.
	book *partialRulebook
}

// bind makes a policy. It binds the services that depend on the task, and shares the others with t.
func (b binder) bind(f *File, t *template) *Policy {
	flows := f.content.Flows
	b.savedRules = f.content.Allow
	presets, extraRules := b.addPresets(f.content.Services, slices.Concat(f.Allow(), b.Allow))
	specs := b.chooseLogins(b.expand(slices.Concat(t.open, presets, f.localhostServices(b.Localhost))))
	p := &Policy{
		flows:     flowsOf(flows),
		prices:    f.content.Prices,
		limits:    limitsOf(f.content.Limits),
		variables: secretVariables(specs),
	}
	var own []*Service
	own, p.settings = b.bindServices(specs)
	p.logins = loginsOf(own)
	slices.SortStableFunc(own, compareNames)
	own = append(own, b.extraServices(t.with(own), extraRules, flows)...)
	own = append(own, b.applyToolSettings(p, f.content.Services, presets, t.with(own))...)
	slices.SortStableFunc(own, compareNames)

	shared := cmp.Or(f.caches, new(caches))
	for i, s := range own {
		b.checkQuerySlot(s)
		s.flowRoles = policyfile.FlowRoles(flows, s.budgetName())
		own[i] = s.compiled(b.PublicNets, shared)
	}
	p.services = t.with(own)
	p.index = t.index.extend(own)
	b.bindSigning(f.content.Signing, p)
	b.addCanaries(f.content.Canaries, p)
	p.digest = p.computeDigest(t.checksums, checksumsOf(own, (*Service).canonicalForm))
	b.checkConflicts(&p.index)
	b.checkMeters(&f.content, p.services)
	return p
}

// expand returns the services that the written ones stand for, by their presets and options.
func (b binder) expand(written []serviceSpec) []serviceSpec {
	expander := expand.Expander{Report: b.Report, Params: b.Params}
	if b.FindMirror != nil {
		expander.FindMirror = func(preset string) (expand.Mirror, error) {
			mirror, err := b.FindMirror(preset)
			return expand.Mirror(mirror), err
		}
	}
	var specs []serviceSpec
	for _, spec := range written {
		if spec.book != nil {
			// A template has expanded it.
			specs = append(specs, spec)
			continue
		}
		for _, s := range expander.Service(spec.Service) {
			specs = append(specs, serviceSpec{Service: s})
		}
	}
	return specs
}

// bindServices binds each service, and merges their settings. It replaces each first_of in specs
// by the credential that is chosen.
func (b binder) bindServices(specs []serviceSpec) (services []*Service, settings []policyfile.Setting) {
	for i := range specs {
		spec := &specs[i]
		written := spec.Credential
		spec.Credential = written.Choose(b.IsSet)
		s := b.bindService(*spec)
		if written != nil && !s.HasCredential() {
			s.missingCredential = written.MissingCredential
			s.unsetSlots = written.AllSlots()
		}
		if spec.Withheld != nil {
			s.missingCredential = b.withheldHint(spec.Withheld)
			s.unsetSlots = spec.Withheld.AllSlots()
			s.isKeyWithheld = true
		}
		s.settings = b.bindSettings(*spec)
		services = append(services, s)
		settings = append(settings, s.settings...)
	}
	b.checkPlaceholders(specs)
	return services, b.mergeSettings(settings)
}

// bindService binds a service's hosts, rules and credential. The result has yet to be compiled.
func (b binder) bindService(spec serviceSpec) *Service {
	s := &Service{
		name:      spec.Name.Value,
		at:        spec.Name.At,
		rulebook:  b.bindRulebook(spec),
		budget:    budget{name: spec.BudgetName, limits: limitsOf(spec.Limits)},
		meter:     Meter(spec.Meter),
		redirects: Redirects(spec.Redirects),
		guards:    spec.Guards,
		dnsTypes:  spec.DNSTypes,
		login:     spec.Login,
		route: route{
			protocol: Protocol(spec.Protocol),
			networks: spec.Networks,
			dial:     Destination{Host: Host{spec.Dial.Host}, Port: spec.Dial.Port},
		},
	}
	b.bindCredentials(s, spec.Credential)
	s.hostKeys = spec.HostKeys
	for _, t := range spec.Hosts {
		pattern, err := b.bindHost(t)
		if err != nil {
			b.Failf(t.At, "host %q: %v", errtext.Clip(errtext.HideUserinfo(t.Value)), err)
			continue
		}
		pattern.Port = cmp.Or(pattern.Port, s.protocol.DefaultPort())
		b.checkHost(spec, pattern, t.At)
		s.hosts = append(s.hosts, pattern)
	}
	b.bindClientCertificate(s, spec.ClientCertificate)
	if b.forLinter != nil {
		*b.forLinter = append(*b.forLinter, &lint.Service{
			Written: spec.Service,
			Hosts:   s.hosts,
			Allow:   s.allow.Slice(),
			Ask:     s.ask.Slice(),
			Deny:    s.deny.Slice(),
		})
	}
	return s
}

// bindHost fills parameters into an entry under "hosts", and parses it.
func (b binder) bindHost(t strictyaml.Text) (hostmatch.Pattern, error) {
	written, err := param.Substitute(t.Value, b.Params, param.CheckHostPart)
	if err != nil {
		return hostmatch.Pattern{}, err
	}
	if strings.ContainsAny(written, ", \n") {
		return hostmatch.Pattern{}, errors.New("for several hosts write a list, as in [a.example, b.example]")
	}
	bare, err := hostmatch.TrimScheme(written)
	if err != nil {
		return hostmatch.Pattern{}, err
	}
	pattern, err := hostmatch.ParsePattern(strings.TrimSuffix(bare, "/"))
	if err == nil && bare != written {
		b.Warnf(t.At, "a host has no scheme, so %q is read as %q", written, pattern)
	}
	return pattern, err
}

const dnsPort = 53

// checkHost checks one of a service's hosts against the service's other keys.
func (b binder) checkHost(spec serviceSpec, p hostmatch.Pattern, at strictyaml.Position) {
	if Protocol(spec.Protocol) == TCP && p.Port == 0 {
		example := hostmatch.Pattern{Set: p.Set, Port: 5432}
		b.Failf(at, "a host of protocol tcp needs its port, as in %s", example)
	}
	if p.Port == dnsPort {
		b.Warnf(at, "%q can be reached only in proxy mode, since in every other the gateway's resolver takes all "+
			"connections to port 53; give the host another port, and the real address under dial", p)
	}
	if len(spec.DNSTypes) > 0 && p.Name == "" {
		b.Fail(at, "dns_types needs exact names, or the sandbox could put data into a look-up; list them")
	}
	letsOut := len(spec.Allow)+len(spec.Ask) > 0 || spec.IsRelayed()
	if p.IsWildcard() && letsOut && !spec.FromPreset {
		b.warnOfWildcard(at, p)
	}
	for _, c := range spec.Credential.Members() {
		b.checkCredentialHost(spec, c, p, at)
	}
}

// checkCredentialHost checks that one of a service's credentials may go to one of its hosts.
func (b binder) checkCredentialHost(
	spec serviceSpec, c *policyfile.Credential, p hostmatch.Pattern, at strictyaml.Position,
) {
	if !p.IsExact() && !c.AllowWildcard {
		b.Failf(at, `the secret of service %s would go to every host under %q; `+
			`list exact hosts, or add "allow_wildcard: true" to the credential`, spec.Name.Value, p)
	}
	if p.Port == hostmatch.DefaultPort(false) && !c.AllowPlaintext {
		b.Failf(at, `the secret of service %s would go to %q without TLS; `+
			`use HTTPS, or add "allow_plaintext: true" to the credential`, spec.Name.Value, p)
	}
}

func (b binder) warnOfWildcard(at strictyaml.Position, p hostmatch.Pattern) {
	b.Warnf(at,
		"the sandbox chooses the names under %q, and a name can carry data out; list exact hosts where you can", p)
}

// bindRulebook binds a service's rules. The result has yet to be indexed, unless it is a template's.
func (b binder) bindRulebook(spec serviceSpec) *rulebook {
	if spec.book != nil {
		return b.completeRulebook(spec.book, spec.Guards.RevealedFields)
	}
	allow := b.bindRules(spec.Allow, rule.Allow)
	ask := b.bindRules(spec.Ask, rule.Ask)
	deny := b.bindRules(spec.Deny, rule.Deny)
	rule.Reveal(deny, spec.Guards.RevealedFields)
	return newRulebook(allow, ask, deny)
}

func (b binder) bindRules(lines []policyfile.Rule, under rule.List) []*rule.Rule {
	var rules []*rule.Rule
	for _, t := range lines {
		r, err := t.Bind(under, b.Params)
		if err != nil {
			b.Failf(t.At, "rule %q: %v", errtext.Clip(t.Value), err)
			continue
		}
		rules = append(rules, r)
	}
	return rules
}
