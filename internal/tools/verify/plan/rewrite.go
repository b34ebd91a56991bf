package plan

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"iter"
	"net/netip"
	"slices"

	"go.yaml.in/yaml/v4"

	"github.com/exeat/exeat/internal/yamlnode"
)

// The policy is changed as a tree, so that whatever is not named here stays as it is.

// member returns the value of a key in a mapping, or an empty node, whose Kind is zero.
func member(mapping *yaml.Node, key string) *yaml.Node {
	for name, value := range members(mapping) {
		if name == key {
			return value
		}
	}
	return new(yaml.Node)
}

func members(mapping *yaml.Node) iter.Seq2[string, *yaml.Node] {
	return func(yield func(string, *yaml.Node) bool) {
		for i := 0; mapping.Kind == yaml.MappingNode && i < len(mapping.Content); i += 2 {
			if !yield(mapping.Content[i].Value, mapping.Content[i+1]) {
				return
			}
		}
	}
}

// remove deletes a key from a mapping, and reports whether it was there.
func remove(mapping *yaml.Node, key string) (found bool) {
	for i := 0; mapping.Kind == yaml.MappingNode && i < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			mapping.Content = slices.Delete(mapping.Content, i, i+2)
			return true
		}
	}
	return false
}

// The suffixes of the two variables of a SigV4 key, by which the gateway finds one from the other.
const (
	secretKey = "_SECRET_ACCESS_KEY"
	keyID     = "_ACCESS_KEY_ID"
)

// replaceLogins takes the logins out of the policy, since nobody can log in in the lab. A credential that is
// a login's token becomes one from a variable. It returns the logins' names.
func replaceLogins(root *yaml.Node) (names []string) {
	for _, service := range members(member(root, "services")) {
		if name := member(member(service, "login"), "name").Value; name != "" {
			names = append(names, name)
			remove(service, "login")
		}
		for _, credential := range credentialsOf(service) {
			replaceLogin(credential)
		}
	}
	return names
}

func replaceLogin(credential *yaml.Node) {
	name := member(credential, "login").Value
	if name == "" {
		return
	}
	remove(credential, "login")
	variable := yamlnode.Text(fmt.Sprintf("LOGIN_%X", name))
	from := yamlnode.FlowMap()
	yamlnode.Put(from, "env", variable)
	yamlnode.Put(credential, "placeholder", variable)
	yamlnode.Put(credential, "from", from)
}

// credentialsOf returns the credentials of a service. One that has none gives an empty node.
func credentialsOf(service *yaml.Node) []*yaml.Node {
	if list := member(service, "credentials").Content; len(list) > 0 {
		return list
	}
	return []*yaml.Node{member(service, "credential")}
}

// replacePathSlots turns each slot in a path into one in a header, since the samples of a rule have a word of their
// own where a client has its placeholder. It returns the names of those services.
func replacePathSlots(root *yaml.Node) (names []string) {
	for name, service := range members(member(root, "services")) {
		for i, credential := range credentialsOf(service) {
			as := member(credential, "as")
			for _, slot := range append([]*yaml.Node{as}, as.Content...) {
				if remove(slot, "path") {
					yamlnode.Put(slot, "header", yamlnode.Text(fmt.Sprint("X-Path-Key-", i+1)))
					names = append(names, name)
				}
			}
		}
	}
	return slices.Compact(names)
}

// fakeSecrets has each credential read a variable, and returns those with their values.
// Services that shared a source still do. The sources of services that are not sampled all become one.
func fakeSecrets(root *yaml.Node, sampled []string) (map[string]string, error) {
	secrets := map[string]string{}
	variables := map[string]string{}
	var services []*yaml.Node
	for _, name := range sampled {
		services = append(services, member(member(root, "services"), name))
	}
	for name, service := range members(member(root, "services")) {
		if !slices.Contains(sampled, name) {
			services = append(services, service)
		}
	}
	var credentials []*yaml.Node
	sampledCount := 0
	for i, service := range services {
		credentials = append(credentials, credentialsOf(service)...)
		if i < len(sampled) {
			sampledCount = len(credentials)
		}
	}
	for i, credential := range credentials {
		from := member(credential, "from")
		if from.Kind == 0 {
			continue
		}
		source, err := yaml.Marshal(from)
		if err != nil {
			return nil, err
		}
		variable := cmp.Or(variables[string(source)], fmt.Sprint("FAKE_", min(i, sampledCount)))
		variables[string(source)] = variable
		if member(credential, "as").Value == "sigv4" {
			secrets[variable+keyID] = "FAKE" + rand.Text()[:16]
			variable += secretKey
		}
		secrets[variable] = newFakeSecret()
		*from = yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{
			{Kind: yaml.ScalarNode, Value: "env"},
			{Kind: yaml.ScalarNode, Value: variable},
		}}
	}
	return secrets, nil
}

// newFakeSecret returns a random secret with punctuation, so that each encoding of it is a different text.
func newFakeSecret() string { return "fake/" + rand.Text() + "+&>?" }

// mockDials moves each fixed address at which the lab must not stand in, such as a cloud's
// metadata service, so that no request of any kind can lead the gateway there.
func mockDials(root *yaml.Node) {
	for _, service := range members(member(root, "services")) {
		dial := member(service, "dial")
		if to, err := netip.ParseAddrPort(dial.Value); err == nil && !CanMock(to.Addr().Unmap()) {
			dial.Value = fmt.Sprint("fixed.lab.test:", to.Port())
		}
	}
}

// removeLimits removes everything by which one request affects the next. That only widens a policy, so whatever
// the result still refuses, the full policy refuses too.
func removeLimits(root *yaml.Node) (changed bool) {
	lift := func(mapping *yaml.Node, key string) {
		found := remove(mapping, key)
		changed = changed || found
	}
	lift(root, "limits")
	lift(root, "flows")
	for _, service := range members(member(root, "services")) {
		lift(service, "limits")
		for _, rule := range slices.Concat(member(service, "allow").Content, member(service, "ask").Content) {
			lift(rule, "max_calls")
		}
	}
	return changed
}
