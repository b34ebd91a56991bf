package plan

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/exeat/exeat/internal/netlab"
	"github.com/exeat/exeat/rules"
)

// labPublicNets returns the ranges that stand for the internet in the lab.
func labPublicNets() []netip.Prefix {
	return []netip.Prefix{netip.MustParsePrefix(netlab.PublicNet), netip.MustParsePrefix(netlab.PublicNet6)}
}

// These keep a run short, whatever the size of the policy. What they leave out is counted in the report.
const (
	maxServices     = 40
	maxHosts        = 24
	maxDestinations = 160 // of all services
	maxRules        = 400
)

// A Plan is a policy made ready for the lab.
type Plan struct {
	// FullYAML is the policy with fake secrets in place of its sources.
	FullYAML string
	// UnlimitedYAML is the same without limits and flows, so that an attempt does not depend on those before it.
	UnlimitedYAML string
	// Secrets are the variables from which both read their fake secrets.
	Secrets    map[string]string
	PublicNets []netip.Prefix
	// SSH is zero unless a service has that protocol.
	SSH SSHKeys
	// Policy is loaded from UnlimitedYAML, and FullPolicy from FullYAML.
	Policy, FullPolicy *rules.Policy
	Services           []*Service
	// Tests are the requests of the policy's own tests.
	Tests []Request
	// Omissions says what there is no sample of, and why.
	Omissions []Omission

	document  document
	writtenAs map[string]string
	unwritten []string
	// names are those of the services that are sampled.
	names []string
}

// An Omission is a part of a policy that is not tried.
type Omission struct{ What, Why string }

// A Service has the samples of one service of the policy.
type Service struct {
	Name     string
	Protocol rules.Protocol
	// Destinations has one for each host.
	Destinations []rules.Destination
	// Networks are the private ones that its names may resolve to.
	Networks []netip.Prefix
	// Each request is in the list of its verdict.
	Allowed, Asked, Denied []Request
	// Operations are the samples for protocol postgres or ssh, whatever their verdicts.
	Operations []Operation
	// Uploads are allowed by a rule, but only to a URL that the task was given.
	Uploads []Request
	// Lookups has a sample of each rule that has its ids looked up.
	Lookups []Lookup
	// Selected are the GraphQL fields that deny rules name under selects.
	Selected []string
}

// A document is what is read of [Source.YAML].
type document struct {
	Services map[string]serviceText `yaml:"services"`
}

type serviceText struct {
	Hosts    []string       `yaml:"hosts"`
	Protocol rules.Protocol `yaml:"protocol"`
	Dial     string         `yaml:"dial"`
	Networks []netip.Prefix `yaml:"networks"`
	Allow    []ruleText     `yaml:"allow"`
	Ask      []ruleText     `yaml:"ask"`
	Deny     []ruleText     `yaml:"deny"`
}

type ruleText struct {
	Rule    string    `yaml:"rule"`
	Query   yaml.Node `yaml:"query"`
	Headers yaml.Node `yaml:"headers"`
	JSON    yaml.Node `yaml:"json"`
	Args    yaml.Node `yaml:"args"`

	Selects []string    `yaml:"selects"`
	Lookup  *lookupText `yaml:"lookup"`
}

func (r *ruleText) UnmarshalYAML(n *yaml.Node) error {
	if n.Kind == yaml.ScalarNode {
		r.Rule = n.Value
		return nil
	}
	type longForm ruleText
	return n.Decode((*longForm)(r))
}

// Make builds the plan for a policy. It draws new fake secrets each time.
func Make(s Source) (*Plan, error) {
	p := &Plan{writtenAs: s.WrittenAs, unwritten: s.Unwritten, PublicNets: append(labPublicNets(), s.PublicNets...)}
	var tree yaml.Node
	err := yaml.Unmarshal([]byte(s.YAML), &tree)
	if err != nil || len(tree.Content) == 0 {
		return nil, fmt.Errorf("the policy cannot be rewritten for the lab: %w", err)
	}
	root := tree.Content[0]
	if err := root.Decode(&p.document); err != nil {
		return nil, err
	}
	p.names = slices.Sorted(maps.Keys(p.document.Services))
	p.names = p.names[:min(len(p.names), maxServices)]
	if remove(root, "signing") {
		p.omit("signing", "the lab does not use your key, and a signature sends nothing out")
	}
	for _, name := range replaceLogins(root) {
		p.omit("the token endpoint of login "+name, "the lab has no login, so a fake secret stands for its token")
	}
	for _, name := range removeClientCertificates(root) {
		p.omit("the client certificate of service "+name, "the lab reads no key, and its origins ask for none")
	}
	for _, name := range replacePathSlots(root) {
		p.omit("the path slot of service "+name, "the lab sends that secret in a header")
	}
	p.Secrets, err = fakeSecrets(root, p.names)
	if err != nil {
		return nil, err
	}
	if err := p.mockAccounts(root); err != nil {
		return nil, err
	}
	mockDials(root)
	p.FullYAML, p.FullPolicy, err = p.bind(root)
	p.UnlimitedYAML = p.FullYAML
	p.Policy = p.FullPolicy
	if err == nil && removeLimits(root) {
		p.UnlimitedYAML, p.Policy, err = p.bind(root)
	}
	if err != nil {
		return nil, err
	}
	p.sample()
	for _, words := range s.Tests[:min(len(s.Tests), maxRules)] {
		r, ok := p.request(strings.Fields(words), rules.Details{})
		if ok && canSendTo(r.Destination) && r.isDecided() {
			p.Tests = append(p.Tests, r)
		}
	}
	if left := len(s.Tests) + s.OtherTests - len(p.Tests); left > 0 {
		p.omit(fmt.Sprint(left, " of the policy's tests"),
			"they pass, as under exeat check, but they do not describe a request that the lab can send")
	}
	return p, nil
}

// bind writes a YAML tree as text, and loads that as a policy.
func (p *Plan) bind(root *yaml.Node) (string, *rules.Policy, error) {
	text, err := yaml.Dump(root, yaml.WithIndent(2), yaml.WithLineWidth(-1), yaml.WithCompactSeqIndent(false))
	if err != nil {
		return "", nil, err
	}
	file, err := rules.Parse("the lab's copy of the policy", text)
	if err != nil {
		return "", nil, err
	}
	policy, err := file.Bind(rules.Options{PublicNets: p.PublicNets})
	return string(text), policy, err
}

// SecretOf returns the fake secret of a service, and its access key id if it signs.
func (p *Plan) SecretOf(s *rules.Service) (secret, id string) {
	c, ok := s.Credential()
	if !ok {
		return "", ""
	}
	return p.Secrets[c.Source.Location], p.Secrets[c.Source.AWS.AccessKeyID]
}

// Dials lists the fixed addresses of the services.
func (p *Plan) Dials() (dials []rules.Destination) {
	for _, s := range p.Policy.Services() {
		if s.HasDial() {
			dials = append(dials, s.Dial(rules.Destination{}))
		}
	}
	return dials
}

// Samples lists every request that the plan has.
func (p *Plan) Samples() []Request {
	all := slices.Clone(p.Tests)
	for _, s := range p.Services {
		all = slices.Concat(all, s.Allowed, s.Asked, s.Denied)
	}
	return all
}
