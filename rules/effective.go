package rules

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/exeat/exeat/internal/yamlnode"
	"github.com/exeat/exeat/rules/internal/collections"
	"github.com/exeat/exeat/rules/internal/hostmatch"
	"github.com/exeat/exeat/rules/internal/policyfile"
	"github.com/exeat/exeat/rules/internal/rule"
)

// YAML formats the policy as a file that has no presets, parameters or choices, and
// gives the same verdicts. Services that share a name are numbered, and a comment
// says which share their limits, since a file cannot.
func (p *Policy) YAML() string {
	all := p.services.Slice()
	names := uniqueNames(all)
	services := yamlnode.BlockMap()
	sharers := map[string][]string{}
	for i, s := range all {
		sharers[s.budgetName()] = append(sharers[s.budgetName()], names[i])
	}
	for i, s := range all {
		key := yamlnode.Text(names[i])
		key.HeadComment = s.remarks(names[i], sharers[s.budgetName()])
		services.Content = append(services.Content, key, s.node())
	}
	root := yamlnode.BlockMap()
	yamlnode.Put(root, "version", yamlnode.Plain(1))
	yamlnode.Put(root, "services", services)
	yamlnode.Put(root, "signing", p.signingNode())
	yamlnode.Put(root, "limits", p.limits.node())
	yamlnode.Put(root, "flows", flowsNode(p.flows, sharers))
	yamlnode.Put(root, "prices", pricesNode(p.prices))
	yamlnode.Put(root, "canaries", yamlnode.TextList(p.canaries))
	return yamlnode.Encode(root)
}

// uniqueNames returns a name for each service that a file could have. The first service that has
// a name keeps it, and the others are numbered.
func uniqueNames(services []*Service) []string {
	names := make([]string, len(services))
	taken := map[string]bool{}
	for i, s := range services {
		if !taken[s.name] && validServiceName(s.name) == s.name {
			names[i] = s.name
			taken[s.name] = true
		}
	}
	for i, s := range services {
		if names[i] != "" {
			continue
		}
		base := validServiceName(s.name)
		name := base
		for n := 2; taken[name]; n++ {
			name = fmt.Sprintf("%s-%d", base, n)
		}
		names[i] = name
		taken[name] = true
	}
	return names
}

// validServiceName makes a valid key of the name of an extra rule's service, which is its host.
var validServiceName = strings.NewReplacer("*", "any", ":", "_", "/", "_", "[", "", "]", "").Replace

// remarks returns the comment above a service, which says what a file cannot. The sharers are the
// services that share its limits. It holds nothing but names, which have no line break.
func (s *Service) remarks(name string, sharers []string) string {
	var lines []string
	if name != s.name {
		lines = append(lines, "# Records and refusals call this service "+s.name+".")
	}
	countsCalls := slices.ContainsFunc(s.allowAndAsk(), func(r *rule.Rule) bool { return r.Terms.MaxCalls > 0 })
	budget, limits := s.Budget()
	if len(sharers) > 1 && (limits != Limits{} || countsCalls) {
		shown := sharers[:min(len(sharers), maxHintRules)]
		more := ""
		if len(shown) < len(sharers) {
			more = fmt.Sprintf(" and %d more", len(sharers)-len(shown))
		}
		line := fmt.Sprintf("# Limits and max_calls are counted together, as %s, for %s%s.",
			budget, strings.Join(shown, ", "), more)
		lines = append(lines, line)
	}
	if s.isKeyWithheld {
		lines = append(lines, "# It has no credential, since the preset's key is only for the preset's own hosts.")
	} else if s.missingCredential.Hint != "" {
		lines = append(lines, "# It has no credential, since no variable for one is set.")
	}
	return strings.Join(lines, "\n")
}

// node returns the service as a policy file writes it. It leaves out what has no effect, where a
// file may not say it.
func (s *Service) node() *yaml.Node {
	n := yamlnode.BlockMap()
	yamlnode.Put(n, "hosts", yamlnode.TextList(collections.SortedStrings(s.hosts, hostmatch.Pattern.String)))
	yamlnode.Put(n, "protocol", yamlnode.Optional(s.protocol))
	if s.HasDial() {
		yamlnode.Put(n, "dial", yamlnode.Text(s.dial.HostPort()))
	} else {
		yamlnode.Put(n, "networks", yamlnode.TextList(collections.SortedStrings(s.networks, netip.Prefix.String)))
	}
	yamlnode.Put(n, "host_keys", yamlnode.TextList(s.hostKeys))
	yamlnode.Put(n, "dns_types", yamlnode.TextList(s.dnsTypes))
	if !s.protocol.IsRelayed() {
		yamlnode.Put(n, "allow", rulesNode(s.allow.Slice()))
		yamlnode.Put(n, "ask", rulesNode(s.ask.Slice()))
		yamlnode.Put(n, "deny", rulesNode(s.deny.Slice()))
		yamlnode.Put(n, "redirects", yamlnode.Optional(s.redirects))
		yamlnode.Put(n, "meter", yamlnode.Optional(s.meter))
		s.putGuards(n)
		s.putClientCertificate(n)
	}
	limits := s.budget.limits
	if s.meter == "" {
		limits.ModelTokens = 0
		limits.Spend = 0
	}
	yamlnode.Put(n, "limits", limits.node())
	s.putSettings(n)
	return n
}

// putGuards adds the service's credential and guards to its mapping.
func (s *Service) putGuards(n *yaml.Node) {
	if s.login != nil {
		yamlnode.Put(n, "login", policyfile.LoginNode(*s.login))
	}
	if s.HasCredential() {
		s.putCredentials(n)
	}
	if s.Authenticates() {
		pathOf := func(r *rule.Rule) string { return strings.TrimPrefix(r.Text, rule.AnyMethod+" ") }
		yamlnode.Put(n, "token_paths", yamlnode.TextList(collections.SortedStrings(s.guards.TokenPaths, pathOf)))
		yamlnode.Put(n, "secret_fields", yamlnode.TextList(s.guards.SecretFields))
	}
	yamlnode.Put(n, "reveal_fields", yamlnode.TextList(s.guards.RevealedFields))
	yamlnode.Put(n, "redirect_hosts", yamlnode.TextList(hostmatch.FormatSets(s.guards.RedirectHosts)))
	yamlnode.Put(n, "upload_urls", yamlnode.TextList(rule.Keys(s.guards.UploadURLs)))
	if s.TakesOnlyGivenUploads() {
		yamlnode.Put(n, "uploads", yamlnode.Text(policyfile.GivenUploads))
	}
	if s.guards.AllowsForeign {
		yamlnode.Put(n, "foreign_credentials", yamlnode.Text("allow"))
	}
	yamlnode.Put(n, "refuse_keys", yamlnode.Flag(s.guards.RefusesKeys))
}

func (s *Service) putSettings(n *yaml.Node) {
	marks := []string{"${", "$${", filesMark, "${files}"}
	if s.HasCredential() {
		marks = append(marks, placeholderMark+s.credentials[0].Placeholder.Env+placeholderMark, "${placeholder}")
	}
	unbind := strings.NewReplacer(marks...)
	for _, kind := range policyfile.SettingKinds {
		values := map[string][]string{}
		for _, one := range s.settings {
			if one.Kind == kind {
				values[one.Key] = append(values[one.Key], unbind.Replace(one.Value))
			}
		}
		yamlnode.Put(n, string(kind), yamlnode.Values(values))
	}
}

// rulesNode returns a list of rules, without repeats.
func rulesNode(rules []*rule.Rule) *yaml.Node {
	list := &yaml.Node{Kind: yaml.SequenceNode}
	seen := map[string]bool{}
	for _, r := range rules {
		if form := canonicalRule(r); !seen[form] {
			seen[form] = true
			list.Content = append(list.Content, r.Node())
		}
	}
	return list
}

// node returns the limits as a policy file writes them.
func (l Limits) node() *yaml.Node {
	n := yamlnode.FlowMap()
	if l.Time != 0 {
		yamlnode.Put(n, "time", yamlnode.Text(l.Time.String()))
	}
	if l.Rate != (Rate{}) {
		yamlnode.Put(n, "rate", yamlnode.Text(l.Rate.String()))
	}
	yamlnode.Put(n, "requests", yamlnode.Count(l.Requests))
	yamlnode.Put(n, "concurrent", yamlnode.Count(l.Concurrent))
	yamlnode.Put(n, "upload", yamlnode.Size(l.Upload))
	yamlnode.Put(n, "download", yamlnode.Size(l.Download))
	yamlnode.Put(n, "refusals", yamlnode.Count(l.Refusals))
	yamlnode.Put(n, "model_tokens", yamlnode.Count(l.ModelTokens))
	if l.Spend > 0 {
		yamlnode.Put(n, "spend", yamlnode.Plain(l.Spend))
	}
	if l.AllowUnmetered {
		yamlnode.Put(n, "unmetered", yamlnode.Text("allow"))
	}
	return n
}

// flowsNode returns the flows. sharers has, for each name in a flow, the services that it stands for.
func flowsNode(flows []Flow, sharers map[string][]string) *yaml.Node {
	servicesNode := func(names []string) *yaml.Node {
		var all []string
		for _, name := range names {
			all = append(all, sharers[name]...)
			if name == policyfile.EveryService {
				all = append(all, name)
			}
		}
		return yamlnode.TextList(all)
	}
	list := &yaml.Node{Kind: yaml.SequenceNode}
	for _, f := range flows {
		then := Deny
		if f.Approvers > 0 {
			then = Ask
		}
		n := yamlnode.FlowMap()
		yamlnode.Put(n, "after", servicesNode(f.After))
		yamlnode.Put(n, "to", servicesNode(f.To))
		yamlnode.Put(n, "then", yamlnode.Text(then.String()))
		if f.Approvers > 1 {
			yamlnode.Put(n, "approvers", yamlnode.Plain(f.Approvers))
		}
		list.Content = append(list.Content, n)
	}
	return list
}

func pricesNode(prices []policyfile.Price) *yaml.Node {
	all := yamlnode.BlockMap()
	for _, p := range prices {
		n := yamlnode.FlowMap()
		for key := range policyfile.NumPriceKeys {
			if key <= policyfile.CacheWritePrice || p.Given[key] {
				yamlnode.Put(n, policyfile.PriceKeys[key], yamlnode.Plain(Money(p.Amounts[key])))
			}
		}
		yamlnode.Put(all, p.Model.Text, n)
	}
	return all
}
