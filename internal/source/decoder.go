package source

import (
	"slices"

	"go.yaml.in/yaml/v4"

	"github.com/exeat/exeat/internal/strictyaml"
	"github.com/exeat/exeat/rules/credentials"
)

// A Decoder reads the sources of one policy file.
type Decoder struct {
	*strictyaml.Reader
	Kinds Table
	// Dir is where relative paths start.
	Dir string
}

// Source reads the value of "from". After an error the source may have no kind.
func (d *Decoder) Source(n *yaml.Node) credentials.Source {
	from, kind := d.chooseKind(n, "from", d.Kinds.yielding(Text), "access_key_id", "session_token")
	if kind.Name == "" {
		return credentials.Source{}
	}
	if !kind.Mints {
		s := d.decodeStored(from, kind)
		s.AWS = d.awsNames(from, s)
		return s
	}
	return d.decodeAlone(from, kind)
}

// decodeAlone reads a source of a kind that takes no key beside its name.
func (d *Decoder) decodeAlone(from strictyaml.Object, kind Kind) credentials.Source {
	for key, value := range from.Fields {
		if key != string(kind.Name) {
			d.Failf(strictyaml.PositionOf(value), "%s does not go with %s; remove it", key, kind.Name)
		}
	}
	return d.decode(from, kind)
}

// Key reads a stored secret that a source mints with. One that is absent is the zero Source.
func (d *Decoder) Key(o strictyaml.Object, name string) credentials.Source {
	if !o.Has(name) {
		return credentials.Source{}
	}
	stored, _ := d.Kinds.split()
	from, kind := d.chooseKind(o.Fields[name], name, stored)
	if kind.Name == "" {
		return credentials.Source{}
	}
	return d.decodeStored(from, kind)
}

// chooseKind reads a mapping that names exactly one of the kinds. After an error the kind is zero.
func (d *Decoder) chooseKind(n *yaml.Node, what string, kinds Table, moreKeys ...string) (strictyaml.Object, Kind) {
	stored, minting := kinds.split()
	if n.Kind != yaml.MappingNode {
		var usages []string
		for _, kind := range stored {
			usages = append(usages, kind.Usage)
		}
		d.Failf(strictyaml.PositionOf(n), "%s must be %s; a secret itself never goes in a policy",
			what, enumerate(usages, "or"))
		return strictyaml.Object{}, Kind{}
	}
	if !d.checkYield(n, kinds) {
		return strictyaml.Object{}, Kind{}
	}
	storedKeys := append(stored.names(), "field")
	for _, option := range stored.options() {
		storedKeys = append(storedKeys, option.Name)
	}
	o := d.Object(n, what, slices.Concat(storedKeys, minting.names(), moreKeys)...)
	given := slices.DeleteFunc(slices.Clone(kinds), func(kind Kind) bool { return !o.Has(string(kind.Name)) })
	if len(given) == 1 {
		return o, given[0]
	}
	if !o.Faulty {
		names := slices.Concat(stored.names(), minting.names())
		d.Failf(o.At, "%s needs exactly one of %s", what, enumerate(names, "and"))
	}
	return strictyaml.Object{}, Kind{}
}

// decodeStored reads a source of a kind that does not mint, and refuses the options of the other kinds.
func (d *Decoder) decodeStored(from strictyaml.Object, kind Kind) credentials.Source {
	s := d.decode(from, kind)
	for _, option := range d.Kinds.options() {
		value := from.Fields[option.Name]
		if value != nil && !slices.Contains(kind.Options, option) {
			d.Fail(strictyaml.PositionOf(value), option.Misplaced)
		}
	}
	return s
}

func (d *Decoder) decode(from strictyaml.Object, kind Kind) credentials.Source {
	s := kind.Decode(d, from)
	s.Kind = kind.Name
	return s
}
