// Package sql has the rules of the form "sql DATABASE VERB,...".
package sql

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/errtext"
	"github.com/exeat/exeat/internal/protocol"
)

// The verbs of statements. An operation's name lists its tables or functions, with spaces between them.
const (
	Select protocol.Verb = "sql select"
	Insert protocol.Verb = "sql insert"
	Update protocol.Verb = "sql update"
	Delete protocol.Verb = "sql delete"
	DDL    protocol.Verb = "sql ddl"
	// Call runs a function or a procedure of the database, whose effects are unknown.
	Call protocol.Verb = "sql call"
	// Other is whatever has none of those verbs. Only "any" allows it.
	Other protocol.Verb = "sql other"
)

// The verbs of the steps on the way to statements.
const (
	// Connect opens a session.
	Connect protocol.Verb = "sql connect"
	// Session changes nothing outside the session, as BEGIN and SHOW do.
	Session protocol.Verb = "sql session"
	// Writable ends read-only mode. Only a rule that writes allows it.
	Writable protocol.Verb = "sql writable"
)

// Statement is the verb of every rule. The rule's names are the verbs that it lists.
const Statement protocol.Verb = "sql statement"

// anyWord stands for every verb in a rule.
const anyWord = "any"

// WriteVerbs are the verbs that may change a database.
var WriteVerbs = []protocol.Verb{Insert, Update, Delete, DDL, Call, Other}

// ruleWords are the verbs that a rule may list, in the order of its normal form.
var ruleWords = []string{"select", "insert", "update", "delete", "ddl", "call", anyWord}

var verbs = map[protocol.Verb]protocol.Traits{
	Select:   {HasExactLocation: true, OnlyReads: true},
	Insert:   {HasExactLocation: true},
	Update:   {HasExactLocation: true},
	Delete:   {HasExactLocation: true},
	DDL:      {HasExactLocation: true},
	Call:     {HasExactLocation: true, IsOpaque: true},
	Other:    {HasExactLocation: true, IsOpaque: true},
	Connect:  {HasExactLocation: true, IsHousekeeping: true},
	Session:  {HasExactLocation: true, IsHousekeeping: true},
	Writable: {HasExactLocation: true, IsHousekeeping: true},
}

// Protocol is SQL's entry in package table.
type Protocol struct{}

// Name implements [protocol.Protocol].
func (Protocol) Name() string { return "sql" }

// Carrier implements [protocol.Connection].
func (Protocol) Carrier() string { return protocol.CarrierPostgres }

// Verbs implements [protocol.Protocol].
func (Protocol) Verbs() map[protocol.Verb]protocol.Traits { return verbs }

// Parse implements [protocol.Protocol].
func (Protocol) Parse(words []string) (protocol.Phrase, error) {
	if len(words) < 3 {
		return protocol.Phrase{}, errors.New(`write it as "sql DATABASE VERBS", as in "sql app select" or ` +
			`"sql * insert,update", and inside [ ] put quotes around a rule that has a comma`)
	}
	database := words[1]
	if strings.ContainsAny(database, "/,%") || strings.Contains(database, "**") {
		return protocol.Phrase{}, errors.New(`name one database, with no "/", "," or "%"; * stands for any text`)
	}
	listed := protocol.SplitNames([]string{strings.ToLower(strings.Join(words[2:], ","))})
	if len(listed) == 0 {
		return protocol.Phrase{}, errors.New("it has no verb")
	}
	for _, word := range listed {
		if err := checkVerb(word); err != nil {
			return protocol.Phrase{}, err
		}
	}
	isUnlisted := func(word string) bool { return !slices.Contains(listed, word) }
	names := slices.DeleteFunc(slices.Clone(ruleWords), isUnlisted)
	if slices.Contains(names, anyWord) {
		names = []string{anyWord}
	}
	return protocol.Phrase{Verb: Statement, Location: database, Names: names}, nil
}

func checkVerb(word string) error {
	switch word {
	case "*", "all", "other":
		return errors.New("for every statement, write any")
	case "create", "alter", "drop", "truncate":
		return fmt.Errorf("the verb of %s is ddl", strings.ToUpper(word))
	}
	if slices.Contains(ruleWords, word) {
		return nil
	}
	return fmt.Errorf("sql has no verb %q%s; a rule lists only verbs, which are %s",
		errtext.Clip(word), errtext.DidYouMean(word, ruleWords), strings.Join(ruleWords, ", "))
}

// Words implements [protocol.Protocol].
func (Protocol) Words(p protocol.Phrase) []string {
	return protocol.AppendNames([]string{"sql", p.Location}, p.Names)
}

// CheckName implements [protocol.Protocol].
func (Protocol) CheckName(_ protocol.Verb, name string) error { return checkVerb(name) }

// Covers implements [protocol.Protocol]. The engine calls Matches in its place.
func (Protocol) Covers(protocol.Rule, protocol.Verb) protocol.Match { return protocol.Never }

// Matches implements [protocol.Connection].
func (p Protocol) Matches(r protocol.Rule, names []string, v protocol.Verb, _ string) bool {
	traits, isKnown := verbs[v]
	switch {
	case !isKnown:
		return false
	case traits.IsHousekeeping && r.Restricting:
		// To deny everything on a database is also to deny a session there.
		return r.Denies && slices.Contains(names, anyWord)
	case traits.IsHousekeeping:
		return v != Writable || p.Writes(r.Verb, names)
	case traits.IsOpaque && r.Restricting:
		// A function or a DO block may do what the rule denies, counts or asks about.
		return true
	}
	return slices.Contains(names, anyWord) || slices.Contains(names, v.Kind())
}

// Writes implements [protocol.Connection].
func (Protocol) Writes(_ protocol.Verb, names []string) bool {
	return slices.ContainsFunc(names, func(word string) bool { return word != Select.Kind() })
}

// Describe implements [protocol.Protocol].
func (Protocol) Describe(v protocol.Verb, name, database string) string {
	place := "database " + database
	if name != "" {
		place = strings.Join(strings.Fields(name), ", ") + " in " + place
	}
	switch v {
	case Connect:
		return "connect to " + place
	case Session:
		return "use a session in " + place
	case Writable:
		return "leave read-only mode in " + place
	case Select, Delete:
		return v.Kind() + " from " + place
	case Insert:
		return "insert into " + place
	case Update:
		return "update " + place
	case DDL:
		return "run DDL on " + place
	case Call:
		if name == "" {
			return "call a function in " + place
		}
		return "call " + place
	}
	if name == "" {
		return "run an unrestricted statement in " + place
	}
	return fmt.Sprintf("run an unrestricted statement (%s) in database %s", name, database)
}

// SampleName implements [protocol.Protocol].
func (Protocol) SampleName(protocol.Verb) string { return "" }

// NearMisses implements [protocol.Protocol].
func (Protocol) NearMisses(protocol.Phrase, string) map[string]protocol.Phrase { return nil }

// Learn implements [protocol.Protocol]. No rule names a table, so the operation's name is ignored.
func (Protocol) Learn(v protocol.Verb, _, location string) (protocol.Grant, bool) {
	traits, isKnown := verbs[v]
	if !isKnown || traits.IsHousekeeping {
		return protocol.Grant{}, isKnown
	}
	database := strings.TrimPrefix(location, "/")
	g := protocol.Grant{Rule: "sql " + database, Name: v.Kind(), Separator: ",", Writes: !traits.OnlyReads}
	if v == Other {
		g.Name = anyWord
	}
	return g, protocol.IsPlainName(database) && !strings.Contains(database, "/")
}
