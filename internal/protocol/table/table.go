// Package table lists the protocols whose rules name operations. The policy engine, exeat verify and
// exeat learn find them here.
package table

import (
	"strings"

	"github.com/exeat/exeat/internal/protocol"
	"github.com/exeat/exeat/internal/protocol/git"
	"github.com/exeat/exeat/internal/protocol/graphql"
	"github.com/exeat/exeat/internal/protocol/mcp"
	"github.com/exeat/exeat/internal/protocol/sql"
	"github.com/exeat/exeat/internal/protocol/ssh"
)

// All has each protocol. If several recognize a request in learning mode, the first is taken.
var All = []protocol.Protocol{
	git.Protocol{},
	graphql.Protocol{},
	mcp.Protocol{},
	sql.Protocol{},
	ssh.Protocol{},
}

// named returns the protocol that has the name, or nil.
func named(name string) protocol.Protocol {
	for _, p := range All {
		if p.Name() == name {
			return p
		}
	}
	return nil
}

// Of returns the protocol of a verb. It is nil for the empty verb, which a plain rule has.
func Of(v protocol.Verb) protocol.Protocol { return named(v.Protocol()) }

// Traits returns the traits of a verb. They are zero if no protocol has it.
func Traits(v protocol.Verb) protocol.Traits {
	if p := Of(v); p != nil {
		return p.Verbs()[v]
	}
	return protocol.Traits{}
}

// Has reports whether some protocol has the verb.
func Has(v protocol.Verb) bool {
	p := Of(v)
	if p == nil {
		return false
	}
	_, has := p.Verbs()[v]
	return has
}

// StartsPhrase reports whether the first word is the name of a protocol.
func StartsPhrase(words []string) bool {
	return len(words) > 0 && named(strings.ToLower(words[0])) != nil
}

// Parse reads words for which [StartsPhrase] is true.
func Parse(words []string) (protocol.Phrase, error) {
	return named(strings.ToLower(words[0])).Parse(words)
}

// Words returns the words of a phrase in its normal form. There are none if its verb is of no protocol.
func Words(phrase protocol.Phrase) []string {
	if p := Of(phrase.Verb); p != nil {
		return p.Words(phrase)
	}
	return nil
}

// Text returns a phrase in its normal form, as one line.
func Text(phrase protocol.Phrase) string { return strings.Join(Words(phrase), " ") }
