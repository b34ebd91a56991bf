package policyfile

import (
	"go.yaml.in/yaml/v4"

	"github.com/exeat/exeat/internal/source/kinds"
	"github.com/exeat/exeat/internal/yamlnode"
	"github.com/exeat/exeat/rules/credentials"
)

// CredentialNode returns the YAML of a credential whose parameters are filled in. onWildcard says that the
// service has a host that needs allow_wildcard.
func CredentialNode(c credentials.Credential, onWildcard bool) *yaml.Node {
	n := yamlnode.BlockMap()
	slots := yamlnode.FlowList()
	for _, slot := range c.Slots {
		slots.Content = append(slots.Content, SlotNode(slot))
	}
	if len(c.Slots) == 1 {
		slots = slots.Content[0]
	}
	yamlnode.Put(n, "placeholder", placeholderNode(c.Placeholder))
	yamlnode.Put(n, "user", yamlnode.Optional(c.User))
	yamlnode.Put(n, "from", kinds.All.Encode(c.Source))
	yamlnode.Put(n, "login", yamlnode.Optional(c.Login))
	yamlnode.Put(n, "as", slots)
	yamlnode.Put(n, "always", yamlnode.Flag(c.Always))
	yamlnode.Put(n, "allow_wildcard", yamlnode.Flag(onWildcard))
	yamlnode.Put(n, "allow_plaintext", yamlnode.Flag(c.AllowPlaintext))
	return n
}

func placeholderNode(p credentials.Placeholder) *yaml.Node {
	n := yamlnode.FlowMap()
	yamlnode.Put(n, "env", yamlnode.Optional(p.Env))
	yamlnode.Put(n, "prefix", yamlnode.Optional(p.Prefix))
	yamlnode.Put(n, "suffix", yamlnode.Optional(p.Suffix))
	if p.JWT {
		yamlnode.Put(n, "format", yamlnode.Text("jwt"))
	}
	return yamlnode.ShortForm(n)
}

// SlotNode returns the YAML of a slot: the part of a request that carries the secret.
func SlotNode(s credentials.Slot) *yaml.Node {
	if s.Name == "" {
		return yamlnode.Text(string(s.Kind))
	}
	n := yamlnode.FlowMap()
	yamlnode.Put(n, string(s.Kind), yamlnode.Text(s.Name))
	return n
}
