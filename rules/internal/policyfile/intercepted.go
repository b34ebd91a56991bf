package policyfile

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/exeat/exeat/internal/errtext"
	"github.com/exeat/exeat/internal/protocol"
	"github.com/exeat/exeat/internal/protocol/table"
	"github.com/exeat/exeat/internal/strictyaml"
)

// This file reads the services whose connections the gateway ends and judges by operation: those with protocol
// postgres or ssh.

// interceptedKeys are those of httpOnlyKeys that such a service takes too.
var interceptedKeys = []string{"allow", "ask", "deny", "credential"}

// exampleRules has a rule for each of these protocols.
var exampleRules = map[string]string{
	protocol.CarrierPostgres: "sql app select",
	protocol.CarrierSSH:      "git fetch /acme/app",
}

func hasOperations(name string) bool { return exampleRules[name] != "" }

// IsRelayed reports whether the gateway passes the service's connections on without reading them.
func (s *Service) IsRelayed() bool { return s.Protocol != "" && !hasOperations(s.Protocol) }

// checkInterceptedKeys refuses the keys that only HTTP has a use for.
func (d *decoder) checkInterceptedKeys(o strictyaml.Object, name string) {
	for _, key := range httpOnlyKeys {
		if o.Has(key) && !slices.Contains(interceptedKeys, key) {
			d.Failf(o.PositionOf(key), "%s is only for HTTP, and has no effect with protocol %s; remove it", key, name)
		}
	}
}

// checkCarriedRules refuses the rules that no request of the service's protocol could match.
func (d *decoder) checkCarriedRules(s *Service) {
	if s.IsRelayed() {
		return
	}
	if s.Protocol != "" && s.RuleCount() == 0 {
		d.Warnf(s.Name.At, `service %s has no rules, so it allows nothing; add, say, "allow: [%s]"`,
			errtext.Clip(s.Name.Value), exampleRules[s.Protocol])
	}
	for _, list := range [][]Rule{s.Allow, s.Ask, s.Deny} {
		for i := range list {
			d.checkCarriedRule(s.Protocol, &list[i])
		}
	}
}

func (d *decoder) checkCarriedRule(carrier string, r *Rule) {
	word, _, _ := strings.Cut(strings.TrimSpace(r.Value), " ")
	switch {
	case table.Carries(carrier, word):
		if carrier != "" && (len(r.Conditions.Parts) > 0 || r.Terms.MaxURL > 0) {
			d.Failf(r.At, "conditions and max_url are only for HTTP, and not for protocol %s; remove them", carrier)
		}
	case carrier == "":
		d.Failf(r.At, `rule %q needs a service with "protocol: %s"`, errtext.Clip(r.Value), table.CarrierOf(word))
	default:
		d.Failf(r.At, `rule %q is not one of protocol %s; write, say, %q, and inside [ ] put quotes around a rule `+
			`that has a comma`, errtext.Clip(r.Value), carrier, exampleRules[carrier])
	}
}

// serviceCredential reads the credential of a service, in the form that its protocol takes.
func (d *decoder) serviceCredential(service strictyaml.Object, name, what string) *Credential {
	if service.Has("credentials") && name == "" {
		return d.credentialList(service, what)
	}
	n := service.Fields["credential"]
	what = "the credential of " + what
	if n != nil && hasOperations(name) {
		return d.accountCredential(n, name, what)
	}
	return d.credential(n, what, service.Has("preset"))
}

// accountCredential reads a credential with which the gateway logs in as a user. It has no slots.
func (d *decoder) accountCredential(n *yaml.Node, name, what string) *Credential {
	keys := []string{"user", "from", "allow_wildcard"}
	if name == protocol.CarrierPostgres {
		keys = append(keys, "placeholder", "always", "allow_plaintext")
	}
	o := d.Object(n, what, keys...)
	c := &Credential{At: o.At}
	c.AllowWildcard = d.Flag(o, "allow_wildcard")
	c.Always = d.Flag(o, "always")
	c.AllowPlaintext = d.Flag(o, "allow_plaintext")
	if name == protocol.CarrierPostgres && !c.Always {
		d.Require(o, "placeholder", what, `"placeholder: PGPASSWORD", or "always: true" if the client sends none`)
	}
	c.Placeholder = d.placeholder(o.Fields["placeholder"])
	if from := d.Require(o, "from", what, `"from: {file: PATH}"`); from != nil {
		if name == protocol.CarrierSSH {
			c.Source = d.SSHKey(from)
		} else {
			c.Source = d.Source(from)
		}
		c.SourceAt = strictyaml.PositionOf(from)
	}
	if c.Source.AWS.AccessKeyID != "" || c.Source.AWS.SessionToken != "" {
		d.Fail(c.SourceAt, "access_key_id and session_token are only for HTTP; remove them")
	}
	// A password that is one field among several may have its user beside it.
	if name == protocol.CarrierSSH || (c.Source.Kind != "" && c.Source.Field == "") {
		d.Require(o, "user", what, `"user: NAME", the account as which the gateway logs in`)
	}
	user, ok := d.Text(o.Fields["user"], "user")
	if ok && (user.Value == "" || strings.ContainsFunc(user.Value, errtext.IsInvisible)) {
		d.Fail(user.At, "user must be a name, with no control or invisible character")
	}
	c.User = user.Value
	return c
}
