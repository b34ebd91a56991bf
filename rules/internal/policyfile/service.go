package policyfile

import (
	"net/netip"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/exeat/exeat/internal/errtext"
	"github.com/exeat/exeat/internal/strictyaml"
	"github.com/exeat/exeat/rules/credentials"
	"github.com/exeat/exeat/rules/internal/hostmatch"
	"github.com/exeat/exeat/rules/internal/ipaddr"
	"github.com/exeat/exeat/rules/internal/preset"
	"github.com/exeat/exeat/rules/internal/rule"
)

// The values of a service's protocol and redirects that other keys depend on.
const (
	protocolHTTP = "http"
	// FollowRedirects is the value of redirects with which the gateway follows them itself.
	FollowRedirects = "follow"
)

// A Service is a service as it is written, or one of those that its preset stands for.
type Service struct {
	Name             strictyaml.Text
	Preset           preset.Preset // zero if there is none
	Hosts            []strictyaml.Text
	Allow, Ask, Deny []Rule
	Options          Options

	// Entry names the entry of services, or the preset of an extra rule, from which a preset's service comes.
	Entry string
	// BudgetName is the name under which its use is counted. The services of one preset share it and Limits.
	BudgetName string
	Limits     Limits
	Meter      string

	Protocol   string // empty for HTTP
	Networks   []netip.Prefix
	Dial       Address
	Credential *Credential
	Login      *credentials.Login
	Redirects  string
	DNSTypes   []string
	HostKeys   []string
	Settings   []Setting
	Guards     Guards

	ClientCertificate *ClientCertificate

	// The fields below are set by package expand.

	FromPreset bool
	// Mirrors are the base URLs that replace its preset's hosts.
	Mirrors []string
	// Withheld is the preset's credential, if the service goes to another host and so does not get it.
	Withheld *Credential
}

// An Address is the value of dial. It is zero for a service without that key.
type Address struct {
	Host hostmatch.Host
	Port uint16
}

// RuleCount returns the number of rules under "allow", ask and deny.
func (s *Service) RuleCount() int { return len(s.Allow) + len(s.Ask) + len(s.Deny) }

var serviceKeys = []string{
	"hosts", "allow", "ask", "deny", "limits", "credential", "networks", "dial", "protocol", "preset",
	"redirects", "dns_types", "env", "files", "git", "foreign_credentials", "refuse_keys", "token_paths",
	"meter", "repos", "push", "server_tools", "secret_fields", "reveal_fields", "redirect_hosts",
	"uploads", "upload_urls", "login", "host_keys", "credentials", "client_certificate",
}

// service reads one entry under services.
func (d *decoder) service(entry strictyaml.Entry) Service {
	name := entry.Key
	what := "service " + errtext.Clip(name.Value)
	isForbidden := func(c rune) bool { return c != '.' && !hostmatch.IsLabelCharacter(c) }
	if strings.ContainsFunc(strings.ToLower(name.Value), isForbidden) {
		d.Failf(name.At, "service name %q may hold only letters, digits, dots, - and _", errtext.Clip(name.Value))
	}
	o := d.Object(entry.Value, what, serviceKeys...)
	o.At = name.At
	if !o.Has("preset") {
		d.Require(o, "hosts", what, `"hosts: [api.example.com]"`)
	}
	if o.Has("hosts") && len(strictyaml.Items(o.Fields["hosts"])) == 0 {
		d.Fail(o.PositionOf("hosts"), what+" has an empty list of hosts; name one, or remove the service")
	}
	protocol := d.protocol(o)
	s := Service{
		Name:       name,
		Preset:     d.preset(o),
		Hosts:      d.Texts(o.Fields["hosts"], "a host of "+what),
		Allow:      d.rules(o, rule.Allow, what),
		Ask:        d.rules(o, rule.Ask, what),
		Deny:       d.rules(o, rule.Deny, what),
		BudgetName: name.Value,
		Limits:     d.limits(o.Fields["limits"], what),
		Networks:   d.networks(o.Fields["networks"]),
		Dial:       d.dial(o.Fields["dial"]),
		Credential: d.serviceCredential(o, protocol, what),
		Redirects:  d.Choice(o.Fields["redirects"], "redirects", "check", "pass", FollowRedirects),
		Settings:   d.settings(o),
		Guards:     d.guards(o),
		Options:    d.options(o),
		Meter:      d.Choice(o.Fields["meter"], "meter", "anthropic", "openai", "gemini"),
		DNSTypes:   d.dnsTypes(o.Fields["dns_types"]),
		Protocol:   protocol,
	}
	s.HostKeys = d.hostKeys(o, protocol)
	d.addLogin(&s, o)
	d.addClientCertificate(&s, o)
	d.checkCarriedRules(&s)
	if s.Protocol == "" && !o.Has("preset") && s.RuleCount()+len(s.DNSTypes) == 0 {
		d.Warn(name.At, what+` has no rules, so it allows nothing; add, say, "allow: [GET /**]"`)
	}
	if len(s.Networks) > 0 && o.Has("dial") {
		d.Fail(o.PositionOf("networks"), "networks has no effect beside dial, which may name any address; remove it")
	}
	return s
}

func (d *decoder) dnsTypes(n *yaml.Node) []string {
	var types []string
	for _, item := range strictyaml.Items(n) {
		types = append(types, d.Choice(item, "an entry of dns_types", "SRV", "TXT", "MX"))
	}
	return types
}

// httpOnlyKeys are the keys that have no effect on connections that the gateway does not look into.
var httpOnlyKeys = []string{
	"allow", "ask", "deny", "credential", "redirects", "foreign_credentials", "refuse_keys", "token_paths", "meter",
	"secret_fields", "reveal_fields", "redirect_hosts", "uploads", "upload_urls", "login", "credentials",
}

// protocol returns the value of the key, or "" for HTTP.
func (d *decoder) protocol(o strictyaml.Object) string {
	protocol := d.Choice(o.Fields["protocol"], "protocol", protocolHTTP, "tls", "tcp", "postgres", "ssh")
	if protocol == "" || protocol == protocolHTTP {
		return ""
	}
	if hasOperations(protocol) {
		d.checkInterceptedKeys(o, protocol)
		return protocol
	}
	for _, key := range httpOnlyKeys {
		if o.Has(key) {
			d.Failf(o.PositionOf(key),
				"the gateway does not look into protocol %s, so %s would have no effect; remove one of the two",
				protocol, key)
		}
	}
	return protocol
}

// preset reads a service's preset. A bare name means version 1, so that an upgrade never widens a file.
func (d *decoder) preset(o strictyaml.Object) preset.Preset {
	t, ok := d.Text(o.Fields["preset"], "preset")
	if !ok {
		return preset.Preset{}
	}
	for _, key := range []string{"protocol", "dns_types"} {
		if n := o.Fields[key]; n != nil {
			d.Fail(strictyaml.PositionOf(n), key+" does not go with a preset; give it a service of its own")
		}
	}
	p, err := preset.Find(t.Value)
	if err == nil && !strings.Contains(t.Value, "@") {
		p, err = preset.Find(p.Name + "@1")
	}
	if err != nil {
		d.Fail(t.At, err.Error())
	}
	return p
}

func (d *decoder) networks(n *yaml.Node) []netip.Prefix {
	var networks []netip.Prefix
	for _, t := range d.Texts(n, "a network") {
		prefix, err := ipaddr.ParseNetwork(t.Value)
		if err != nil {
			d.Failf(t.At, "network %q: %v", errtext.Clip(t.Value), err)
		}
		networks = append(networks, prefix)
	}
	return networks
}

func (d *decoder) dial(n *yaml.Node) Address {
	t, ok := d.Text(n, "dial")
	if !ok {
		return Address{}
	}
	name, port, portErr := hostmatch.SplitPort(t.Value)
	host, hostErr := hostmatch.Parse(name)
	if portErr != nil || hostErr != nil || port == 0 {
		d.Failf(t.At, "dial %q must be HOST:PORT, such as 127.0.0.1:8080", errtext.Clip(t.Value))
	}
	return Address{Host: host, Port: port}
}
