package policyfile

import (
	"slices"

	"go.yaml.in/yaml/v4"

	"github.com/exeat/exeat/internal/errtext"
	"github.com/exeat/exeat/internal/source/kinds"
	"github.com/exeat/exeat/internal/strictyaml"
	"github.com/exeat/exeat/rules/credentials"
)

// firstOf reads a credential that is the first of several whose variable is set.
func (d *decoder) firstOf(n *yaml.Node, what string) *Credential {
	o := d.Object(n, what, "first_of", "hint", "needed")
	hint, _ := d.Text(o.Fields["hint"], "hint")
	c := &Credential{At: o.At}
	c.Hint = errtext.Escape(hint.Value)
	c.Needed = d.Flag(o, "needed")
	for _, item := range strictyaml.Items(o.Fields["first_of"]) {
		one := d.credential(item, what, false)
		if !one.Source.IsVariable && (one.Source.Kind != "" || one.alternatives != nil) {
			d.Fail(one.At,
				"each credential under first_of must be from {env: NAME}, since only a variable can be unset")
		}
		if last := len(c.alternatives) - 1; last >= 0 && c.alternatives[last].Login != "" {
			d.Fail(one.At, "a login must be the last credential under first_of; move it")
		}
		c.alternatives = append(c.alternatives, one)
	}
	if len(c.alternatives) == 0 {
		d.Fail(o.At, "first_of is empty; list credentials under it, or remove it")
	}
	if c.Needed && c.Hint == "" {
		d.Fail(o.At, "needed says when to show the hint; add one, or remove it")
	}
	return c
}

// MissingCredential is what to tell the user when no variable of a first_of is set.
type MissingCredential struct {
	Hint string
	// Needed says that the service is of no use without the credential.
	Needed bool
}

// Choices lists the credentials that c has, or may turn out to be.
func (c *Credential) Choices() []*Credential {
	switch {
	case c == nil || c.none:
		return nil
	case c.alternatives != nil:
		return c.alternatives
	}
	return c.Members()
}

// AllSlots lists the slots of all the choices, each once.
func (c *Credential) AllSlots() []credentials.Slot {
	var slots []credentials.Slot
	for _, one := range c.Choices() {
		for _, slot := range one.Slots {
			if !slices.Contains(slots, slot) {
				slots = append(slots, slot)
			}
		}
	}
	return slots
}

// Inputs lists the local variables and files that hold the secrets of all the choices.
func (c *Credential) Inputs() (inputs []credentials.Input) {
	for _, one := range c.Choices() {
		inputs = append(inputs, kinds.All.Inputs(one.Source)...)
	}
	return inputs
}

// Choose returns the first alternative of a first_of whose variable is set or that is a login, or nil if
// there is none. It returns any other credential as it is.
func (c *Credential) Choose(isSet func(variable string) bool) *Credential {
	if c == nil || c.alternatives == nil {
		return c
	}
	for _, one := range c.alternatives {
		if one.Login != "" || (isSet != nil && isSet(one.Source.Location)) {
			return one
		}
	}
	return nil
}

// Override returns the credential that one of a preset's services gets, if c is that of the policy.
// The preset knows how its clients send a secret, so what the policy leaves out stays. Services
// other than the preset's main one take only the source.
func (c *Credential) Override(preset *Credential, isMain bool) *Credential {
	if c == nil {
		return preset
	}
	if c.none {
		return nil
	}
	if c.members != nil {
		return c.overrideList(preset, isMain)
	}
	merged := *c
	if c.alternatives != nil {
		merged.alternatives = nil
		for _, one := range c.alternatives {
			merged.alternatives = append(merged.alternatives, one.Override(preset, isMain))
		}
		return &merged
	}
	if preset == nil {
		return &merged
	}
	usual := preset.Choices()[0]
	if merged.Placeholder.Env == "" || (!isMain && usual.Placeholder.Env == "") {
		merged.Placeholder = usual.Placeholder
	}
	if !isMain || !c.hasSlots {
		merged.Slots = usual.Slots
		merged.Always = usual.Always || (isMain && c.Always)
	}
	return &merged
}
