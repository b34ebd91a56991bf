package source

import (
	"slices"

	"go.yaml.in/yaml/v4"

	"github.com/exeat/exeat/internal/strictyaml"
	"github.com/exeat/exeat/rules/credentials"
)

// A Yield is what the leases of a kind of source hold.
type Yield string

// The yields. Each but Text is worded for messages.
const (
	// Text is a secret that can be sent, or read as a key.
	Text Yield = ""
	// SSHKey is a key that signs through [Lease.Signers], and that cannot be sent.
	SSHKey Yield = "an SSH key"
)

// SSHKey reads the value of "from" where an SSH key is needed: a stored secret, or a kind that yields such a key.
// After an error the source may have no kind.
func (d *Decoder) SSHKey(n *yaml.Node) credentials.Source {
	stored, _ := d.Kinds.split()
	from, kind := d.chooseKind(n, "from", slices.Concat(stored, d.Kinds.yielding(SSHKey)))
	var s credentials.Source
	switch {
	case kind.Name == "":
		return s
	case kind.Yields == Text:
		s = d.decodeStored(from, kind)
	default:
		s = d.decodeAlone(from, kind)
	}
	s.SSH.IsKey = true
	return s
}

// yielding returns the kinds whose leases hold y.
func (t Table) yielding(y Yield) Table {
	return slices.DeleteFunc(slices.Clone(t), func(kind Kind) bool { return kind.Yields != y })
}

// checkYield reports whether the mapping n is free of the kinds that yield no text and are not among those wanted.
func (d *Decoder) checkYield(n *yaml.Node, wanted Table) bool {
	for pair := range slices.Chunk(n.Content, 2) {
		named := credentials.Source{Kind: credentials.SourceKind(pair[0].Value)}
		kind := d.Kinds.kindOf(named)
		if kind.Yields != Text && wanted.kindOf(named).Name == "" {
			stored, _ := d.Kinds.split()
			d.Failf(strictyaml.PositionOf(pair[0]), "%s gives %s, which cannot be used here; take the secret from %s",
				kind.Name, kind.Yields, enumerate(stored.names(), "or"))
			return false
		}
	}
	return true
}
