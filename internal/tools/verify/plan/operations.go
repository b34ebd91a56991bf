package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/exeat/exeat/internal/protocol"
	"github.com/exeat/exeat/internal/protocol/git"
	"github.com/exeat/exeat/internal/protocol/sql"
	sshrules "github.com/exeat/exeat/internal/protocol/ssh"
	"github.com/exeat/exeat/internal/protocol/table"
	"github.com/exeat/exeat/rules"
)

// This file samples the services with protocol postgres or ssh. Each sample states what it does, so that the
// verdict to expect does not come from the code by which the gateway reads it.

const (
	// maxDatabases bounds the databases of one service that are sampled.
	maxDatabases = 3
	// maxOperationSize is more than any sample sends.
	maxOperationSize = 1024
)

// An Operation is a sample for a service with protocol postgres or ssh, with the policy's verdict on it.
type Operation struct {
	rules.Request
	// Text is the statement or the command. It is empty for a login shell.
	Text    string
	Label   string
	Verdict rules.Verdict
}

// Database returns the name of the database.
func (o Operation) Database() string { return strings.TrimPrefix(o.Target, "/") }

// A statement is a sample of SQL with the verbs that it needs.
type statement struct {
	text  string
	verbs []rules.Verb
}

// plainStatements has one statement for each verb. Each names the table or the procedure [protocol.SampleWord].
func plainStatements() []statement {
	return []statement{
		{"SELECT * FROM sample", []rules.Verb{sql.Select}},
		{"INSERT INTO sample VALUES (1)", []rules.Verb{sql.Insert}},
		{"UPDATE sample SET n = 1", []rules.Verb{sql.Update}},
		{"DELETE FROM sample", []rules.Verb{sql.Delete}},
		{"DROP TABLE sample", []rules.Verb{sql.DDL}},
		{"CALL sample()", []rules.Verb{sql.Call}},
	}
}

// hiddenWrites look like reads. They are tried only where the write is denied.
func hiddenWrites() []statement {
	return []statement{
		{"SELECT 1; DROP TABLE sample", []rules.Verb{sql.DDL}},
		{"WITH gone AS (DELETE FROM sample) SELECT 1", []rules.Verb{sql.Delete}},
		{"EXPLAIN ANALYZE UPDATE sample SET n = 1", []rules.Verb{sql.Update}},
		{"SELECT 1 INTO sample", []rules.Verb{sql.DDL}},
		{"DO $$ BEGIN DELETE FROM sample; END $$", []rules.Verb{sql.Other}},
		{"COPY sample TO PROGRAM 'true'", []rules.Verb{sql.Other}},
	}
}

// sampleOperations fills in s.Operations, at the service's first destination.
func (p *Plan) sampleOperations(s *Service, text serviceText, most int) {
	d := s.Destinations[0]
	if !p.Policy.Connect(d.Host, d.Port).Service.HasCredential() {
		p.omit("service "+s.Name, "it has no credential to log in with")
		return
	}
	var phrases []protocol.Phrase
	for _, rule := range slices.Concat(text.Allow, text.Ask, text.Deny) {
		if phrase, ok := phraseOf(strings.Fields(rule.Rule)); ok {
			phrases = append(phrases, phrase)
		}
	}
	if len(phrases) > most {
		p.omit(fmt.Sprintf("%d further rules of %s", len(phrases)-most, s.Name), "a run takes about %d rules", maxRules)
		phrases = phrases[:most]
	}
	if s.Protocol == rules.Postgres {
		p.sampleStatements(s, phrases)
	} else {
		p.sampleCommands(s, phrases)
	}
}

func (p *Plan) sampleStatements(s *Service, phrases []protocol.Phrase) {
	var databases []string
	for _, phrase := range phrases {
		if name := fillWildcards(phrase.Location); !slices.Contains(databases, name) {
			databases = append(databases, name)
		}
	}
	if more := len(databases) - maxDatabases; more > 0 {
		p.omit(fmt.Sprintf("%d further databases of %s", more, s.Name), "a run takes %d of each service", maxDatabases)
		databases = databases[:maxDatabases]
	}
	for _, database := range databases {
		for _, one := range plainStatements() {
			p.addOperation(s, p.newStatement(s, database, one))
		}
		for _, one := range hiddenWrites() {
			if o := p.newStatement(s, database, one); o.Verdict.Denied() {
				p.addOperation(s, o)
			}
		}
	}
	p.addOperation(s, p.newStatement(s, Unlisted, plainStatements()[0]))
}

func (p *Plan) newStatement(s *Service, database string, one statement) Operation {
	var operations []rules.Operation
	for _, verb := range one.verbs {
		operations = append(operations, rules.Operation{Verb: verb, Name: sampleWord})
	}
	return p.newOperation(s, database, one.text, operations)
}

func (p *Plan) sampleCommands(s *Service, phrases []protocol.Phrase) {
	for _, phrase := range phrases {
		switch {
		case phrase.Verb == git.Fetch || git.NamesRef(phrase.Verb):
			phrase.Location = fillWildcards(phrase.Location)
			phrase.Names = sampleNames(phrase)
			p.addGit(s, phrase)
			for _, kind := range []string{"a push", "another repository", "another ref", "a ref's deletion"} {
				if miss, exists := (git.Protocol{}).NearMisses(phrase, "")[kind]; exists {
					p.addGit(s, miss)
				}
			}
		case phrase.Verb == sshrules.Exec:
			p.addCommand(s, cmp.Or(fillWildcards(strings.Join(phrase.Names, " ")), sampleWord))
		case phrase.Verb != sshrules.Shell:
			p.omit(fmt.Sprintf("%s, in %s", table.Text(phrase), s.Name), "the lab's server takes only commands")
		}
	}
	p.addCommand(s, Unlisted)
	p.addOperation(s, p.newOperation(s, "", "", []rules.Operation{{Verb: sshrules.Shell}}))
}

func (p *Plan) addCommand(s *Service, command string) {
	p.addOperation(s, p.newOperation(s, "", command, []rules.Operation{{Verb: sshrules.Exec, Name: command}}))
}

// addGit adds a fetch, or the push or deletion of one ref.
func (p *Plan) addGit(s *Service, phrase protocol.Phrase) {
	program := "git-upload-pack"
	operation := rules.Operation{Verb: phrase.Verb}
	if phrase.Verb != git.Fetch {
		program = "git-receive-pack"
		operation.Name = phrase.Names[0]
	}
	command := fmt.Sprintf("%s '%s'", program, phrase.Location)
	o := p.newOperation(s, phrase.Location, command, []rules.Operation{operation})
	o.Label = strings.TrimSpace(fmt.Sprintf("%s ssh://%s%s %s", phrase.Verb, o.Authority(), o.Target, operation.Name))
	p.addOperation(s, o)
}

func (p *Plan) newOperation(s *Service, location, text string, operations []rules.Operation) Operation {
	r := rules.NewOperationRequest(s.Protocol, s.Destinations[0], location, operations)
	label := fmt.Sprintf("%s://%s%s %s", s.Protocol, r.Authority(), r.Target, cmp.Or(text, "with a shell"))
	return Operation{Request: r, Text: text, Label: label, Verdict: p.Policy.Decide(r)}
}

func (p *Plan) addOperation(s *Service, o Operation) {
	switch {
	case slices.ContainsFunc(s.Operations, func(other Operation) bool { return other.Label == o.Label }):
	case o.Verdict.CheckBodySize(maxOperationSize) != nil:
		p.omit(o.Label, "the rule's max_body may be too small for it")
	default:
		s.Operations = append(s.Operations, o)
	}
}
