package policyfile

import (
	"slices"

	"github.com/exeat/exeat/internal/strictyaml"
	"github.com/exeat/exeat/rules/credentials"
)

// maxCredentials bounds the credentials of one service.
const maxCredentials = 8

// credentialList reads the key "credentials" of a service. A list of one is that credential.
func (d *decoder) credentialList(service strictyaml.Object, what string) *Credential {
	at := service.PositionOf("credentials")
	if service.Has("credential") {
		d.Fail(at, "a service has credential or credentials, not both; move the one into the list")
	}
	items := strictyaml.Items(service.Fields["credentials"])
	if len(items) == 0 || len(items) > maxCredentials {
		d.Failf(at, "credentials must list from 1 to %d credentials", maxCredentials)
		return nil
	}
	list := &Credential{At: at}
	for i, item := range items {
		// Only the first takes the place of a preset's key, and so can leave its placeholder and slots to that.
		one := d.credential(item, "a credential of "+what, i == 0 && service.Has("preset"))
		hasLogin := slices.ContainsFunc(list.members, func(c *Credential) bool { return c.Login != "" })
		switch {
		case len(items) == 1:
			return one
		case one.none || one.alternatives != nil:
			d.Fail(strictyaml.PositionOf(item), "first_of and none do not go in a list of credentials; "+
				"give this one with from, or give it a service of its own")
		case one.Login != "" && (hasLogin || service.Has("preset")):
			d.Fail(one.At, "a list of credentials may have one login, and none beside a preset; "+
				"give this one a service of its own")
		default:
			list.members = append(list.members, one)
		}
	}
	if list.members == nil {
		return nil
	}
	return list
}

// Members lists the credentials of a list, or else c itself. It is empty for nil.
func (c *Credential) Members() []*Credential {
	switch {
	case c == nil:
		return nil
	case c.members != nil:
		return c.members
	}
	return []*Credential{c}
}

// overrideList is [Credential.Override] for a list. Its first member takes the place of the preset's key,
// and the others go only to the preset's main service.
func (c *Credential) overrideList(preset *Credential, isMain bool) *Credential {
	first := c.members[0].Override(preset, isMain)
	if !isMain {
		return first
	}
	return &Credential{At: c.At, members: append([]*Credential{first}, c.members[1:]...)}
}

// checkPathSlots refuses what cannot work with a secret in the path.
func (d *decoder) checkPathSlots(c *Credential) {
	switch {
	case !c.Uses(credentials.AsPath):
	case c.Login != "":
		d.Fail(c.At, "a login's token cannot go in the path; choose another slot")
	case c.Always && c.Slots[0].Kind == credentials.AsPath:
		d.Fail(c.At, "always does not go with a path, where only the placeholder marks the secret's place; remove it")
	case c.Placeholder.Env == "" && c.Always:
		d.Fail(c.At, `a secret in the path needs a placeholder; add, say, "placeholder: API_TOKEN"`)
	}
}
