package learn

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/exeat/exeat/rules"
)

// A placement says where the rules for a host go, so that they do not bypass the services that have it.
type placement struct {
	// joins, if set, is the service that takes them. Else they get a new one.
	joins *rules.Service
	// joinsExtraRules says that they go under the top-level allow key instead.
	joinsExtraRules bool
	// owners are the names of the services that have the host.
	owners []string
	// replaces says that the new service decides without them, and newPort that none has its port.
	replaces, newPort bool
	// dropsGuards says that the new service would lack some of their guards, and so must not be written.
	dropsGuards bool
}

// placementOf finds where the rules for a shape's host go.
func (d *document) placementOf(s *shape, base *rules.Policy) (p placement) {
	if s.example.Protocol != "" {
		return d.connectionPlacementOf(s, base)
	}
	deciding, isExact := base.Owners(s.example.Destination)
	if isExact && d.isJoinable(deciding[0]) {
		return placement{joins: deciding[0]}
	}
	// An extra rule builds on the service that has its host. A new service would take it from that one's guards.
	if isExact && d.hasExtraRuleFor(s.example.Host) {
		return placement{joinsExtraRules: true}
	}
	for _, destination := range s.destinations() {
		owners, exact := base.Owners(destination)
		p.replaces = p.replaces || (len(owners) > 0 && !exact)
		for _, owner := range owners {
			if name, _ := owner.Budget(); !slices.Contains(p.owners, name) {
				p.owners = append(p.owners, name)
			}
		}
	}
	p.newPort = s.refusal == rules.HostNotAllowed
	p.dropsGuards = p.replaces && (len(p.owners) > 1 || !d.isCopyable(p.owners[0]))
	return p
}

// hasExtraRuleFor reports whether a rule under the top-level allow key names a host.
func (d *document) hasExtraRuleFor(host rules.Host) bool {
	namesHost := func(word string) bool {
		if _, rest, hasScheme := strings.Cut(word, "://"); hasScheme {
			word = rest
		}
		authority, _, _ := strings.Cut(word, "/")
		named, err := rules.ParseDestination(authority, true)
		return err == nil && named.Host == host
	}
	return slices.ContainsFunc(items(find(d.root.Content[0], "allow")), func(rule *yaml.Node) bool {
		return slices.ContainsFunc(strings.Fields(clone(rule).Value), namesHost)
	})
}

// isCopyable reports whether all of a service's rules are written under its own keys.
func (d *document) isCopyable(name string) bool {
	service := find(d.services, name)
	if service == nil {
		return false
	}
	has := func(key string) bool { return find(service, key) != nil }
	return !slices.ContainsFunc([]string{"preset", "repos", "server_tools", "<<"}, has)
}

// isJoinable reports whether a rule in a service would open nothing but its one host.
func (d *document) isJoinable(s *rules.Service) bool {
	service := find(d.services, s.Name())
	if service == nil || service.Kind != yaml.MappingNode || service.Anchor != "" || find(service, "<<") != nil {
		return false
	}
	for _, key := range []string{"hosts", "allow", "ask"} {
		if n := find(service, key); n != nil && (n.Anchor != "" || n.Kind == yaml.AliasNode) {
			return false
		}
	}
	hosts := find(service, "hosts")
	if hosts != nil && len(hosts.Content) == 1 {
		hosts = hosts.Content[0]
	}
	return hosts == nil || (hosts.Kind == yaml.ScalarNode && !strings.ContainsAny(hosts.Value, "/*$"))
}

// inheritedKeys are copied to a new service from the one that it replaces.
var inheritedKeys = []string{
	"allow", "ask", "deny", "limits", "meter", "redirects", "redirect_hosts", "refuse_keys", "uploads",
}

// inherit adds a new service to the flows of the host's owners. If it replaces one, it also copies
// that one's rules and limits.
func (d *document) inherit(service *yaml.Node, name string, p placement) {
	for _, key := range inheritedKeys {
		if !p.replaces || (key == "allow" && p.newPort) {
			continue
		}
		if n := find(find(d.services, p.owners[0]), key); n != nil {
			put(service, key, clone(n))
		}
	}
	isOwner := func(n *yaml.Node) bool { return slices.Contains(p.owners, clone(n).Value) }
	for _, flow := range items(find(d.root.Content[0], "flows")) {
		for _, key := range []string{"after", "to"} {
			names := find(flow, key)
			if slices.ContainsFunc(items(names), isOwner) {
				addName(names, name)
			}
		}
	}
}

// addName replaces a name or a list of names with a list that has one more.
func addName(names *yaml.Node, name string) {
	wider := list()
	for _, n := range items(names) {
		wider.Content = append(wider.Content, clone(n))
	}
	wider.Content = append(wider.Content, scalar(name))
	wider.Anchor = names.Anchor
	*names = *wider
}

// caution returns the comment above a new service whose host has an owner.
func (p placement) caution() string {
	owner := p.owners[0]
	switch {
	case p.replaces && p.newPort:
		return "# review: service " + owner + " has this host on another port; " +
			"its deny, ask and limits are copied and counted apart, and a credential is not copied"
	case p.replaces:
		return "# review: takes the host from service " + owner +
			"; limits are counted apart, and a credential is not copied"
	}
	return "# review: service " + owner + " has this host too; its credential and limits do not cover these rules"
}
