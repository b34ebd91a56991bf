package postgres

import (
	"slices"

	"github.com/exeat/exeat/internal/protocol/sql"
	"github.com/exeat/exeat/internal/protocol/sql/sqlwire"
	"github.com/exeat/exeat/rules"
)

// A query is the text of a Query or a Parse, as the server gets it.
type query struct {
	text  string
	batch *sqlwire.Batch
}

// size estimates the memory of the text and of the names that were found in it.
func (q *query) size() int { return 2*len(q.text) + q.batch.Statements*operationCost }

// A plan is what one execution of a query does.
type plan struct {
	query      *query
	operations []rules.Operation
	// prepared has the texts of the PREPARE statements whose writes it may run.
	prepared []string
}

// classify reads the text of a message. A secret in the message is the reason for refusing a text that is not SQL.
func (s *session) classify(text string, body []byte) (*query, error) {
	if s.isReadOnly {
		text = sqlwire.KeepReadOnly(text)
	}
	batch, err := s.shared.classifier.Classify(s.ctx, text)
	if err == nil {
		return &query{text: text, batch: batch}, nil
	}
	if leak := s.conn.Screen(body); leak != nil {
		return nil, leak
	}
	return nil, err
}

// plan resolves a query, which is that of the named statement if there is a name.
func (s *session) plan(q *query, statement string) (p plan, err error) {
	p.query = q
	p.operations, p.prepared, err = s.resolver.Resolve(q.batch, statement)
	if err == nil && s.isReadOnly && p.has(sql.Writable) {
		return p, errReadOnly
	}
	return p, err
}

// sameAs reports whether two plans of one query do the same.
func (p plan) sameAs(other plan) bool {
	isSame := func(a, b rules.Operation) bool { return a.Verb == b.Verb && a.Name == b.Name }
	return slices.EqualFunc(p.operations, other.operations, isSame) && slices.Equal(p.prepared, other.prepared)
}
