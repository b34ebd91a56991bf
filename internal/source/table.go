package source

import (
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/exeat/exeat/internal/yamlnode"
	"github.com/exeat/exeat/rules/credentials"
)

// A Table lists kinds of source, in the order in which messages name them. Its methods pass each
// source to its kind, so that no other code has to tell the kinds apart.
type Table []Kind

// kindOf returns the kind of s. It is zero for the zero Source, which stands for one that could not be read.
func (t Table) kindOf(s credentials.Source) Kind {
	for i := range t {
		if t[i].Name == s.Kind {
			return t[i]
		}
	}
	return Kind{}
}

// split returns the kinds that read a stored secret, and all others.
func (t Table) split() (stored, minting Table) {
	for _, kind := range t {
		if kind.Mints || kind.Yields != Text {
			minting = append(minting, kind)
		} else {
			stored = append(stored, kind)
		}
	}
	return stored, minting
}

func (t Table) names() (names []string) {
	for _, kind := range t {
		names = append(names, string(kind.Name))
	}
	return names
}

func (t Table) options() (options []Option) {
	for _, kind := range t {
		options = append(options, kind.Options...)
	}
	return options
}

// enumerate joins at least two words as in "a, b or c".
func enumerate(words []string, conjunction string) string {
	last := len(words) - 1
	return strings.Join(words[:last], ", ") + " " + conjunction + " " + words[last]
}

// Bind returns s with a task's parameters filled in, and all errors that it finds.
func (t Table) Bind(s credentials.Source, params map[string]string) (credentials.Source, []error) {
	var errs []error
	kind := t.kindOf(s)
	if kind.MapKeys != nil {
		s = kind.MapKeys(s, func(key credentials.Source) credentials.Source {
			bound, keyErrs := t.Bind(key, params)
			errs = append(errs, keyErrs...)
			return bound
		})
	}
	if kind.Bind == nil {
		return s, errs
	}
	s, ownErrs := kind.Bind(s, params)
	return s, append(errs, ownErrs...)
}

// Inputs lists the local variables and files that hold a secret of s or of its keys.
func (t Table) Inputs(s credentials.Source) (inputs []credentials.Input) {
	kind := t.kindOf(s)
	if kind.MapKeys != nil {
		kind.MapKeys(s, func(key credentials.Source) credentials.Source {
			inputs = append(inputs, t.Inputs(key)...)
			return key
		})
	}
	if kind.Inputs != nil {
		inputs = append(inputs, kind.Inputs(s)...)
	}
	return inputs
}

// Encode returns s as a policy file writes it. The mapping is empty for the zero Source.
// A policy's digest is taken of it, so its keys and their order must not change.
func (t Table) Encode(s credentials.Source) *yaml.Node {
	var n *yaml.Node
	if encode := t.kindOf(s).Encode; encode != nil {
		n = encode(t, s)
	} else {
		n = EncodeStored(s)
	}
	putAWSNames(n, s.AWS)
	return n
}

// EncodeStored returns the mapping {KIND: LOCATION, field: FIELD}.
func EncodeStored(s credentials.Source) *yaml.Node {
	n := yamlnode.FlowMap()
	yamlnode.Put(n, string(s.Kind), yamlnode.Optional(s.Location))
	yamlnode.Put(n, "field", yamlnode.Optional(s.Field))
	return n
}

// EncodeMinting returns the mapping {KIND: SETTINGS}.
func EncodeMinting(s credentials.Source, settings *yaml.Node) *yaml.Node {
	n := yamlnode.BlockMap()
	yamlnode.Put(n, string(s.Kind), settings)
	return n
}
