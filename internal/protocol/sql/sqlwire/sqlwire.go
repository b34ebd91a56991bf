// Package sqlwire turns the text of PostgreSQL statements into the operations that sql rules judge.
//
// PostgreSQL's own parser reads the text. Every part of its tree must be known to be harmless, or else adds a verb,
// and a part that is not known at all has the verb [sql.Other]. Neither an operation nor an error holds a value
// from the text.
package sqlwire

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/exeat/exeat/internal/protocol/sql"
	"github.com/exeat/exeat/rules"
)

// MaxText is the length in bytes of the longest text that is classified.
const MaxText = 4 << 20

const (
	maxStatements = 1000
	// A task's cache has cacheEntries batches, each with no more than maxCachedOperations.
	cacheEntries        = 1024
	maxCachedOperations = 8
)

// A Batch is what a text of any number of statements does. It never changes. [Session.Resolve] gives its operations.
type Batch struct {
	// Statements is zero for a text that has only spaces, comments and semicolons.
	Statements int
	// CopiesIn says that a statement is a COPY FROM STDIN.
	CopiesIn bool
	// Declares has the names of the cursors that the text declares.
	Declares []string
	// HoldsCursor says that one of them is WITH HOLD.
	HoldsCursor bool
	// Deallocates has the names of the prepared statements that the text removes, unless it DeallocatesAll.
	Deallocates    []string
	DeallocatesAll bool
	Transaction    Transaction

	operations []rules.Operation
	prepares   []preparation
	executes   []string
}

// A Classifier classifies the texts of one task. Its zero value is ready, and it is safe for concurrent use.
type Classifier struct {
	once  sync.Once
	cache *lru.Cache[[sha256.Size]byte, *Batch]
	// turn keeps a task to one place in the parser's queue, however many connections it has.
	turn chan struct{}
}

// Classify returns what a text does. Its error is a [*rules.Refusal], or the cause of the context's end.
func (c *Classifier) Classify(ctx context.Context, text string) (*Batch, error) {
	if len(text) > MaxText {
		return nil, tooLarge(fmt.Sprintf("is longer than %d MiB", MaxText>>20))
	}
	c.once.Do(func() {
		c.cache, _ = lru.New[[sha256.Size]byte, *Batch](cacheEntries) // The size is positive.
		c.turn = make(chan struct{}, 1)
	})
	key := sha256.Sum256([]byte(text))
	if b, isCached := c.cache.Get(key); isCached {
		return b, nil
	}
	if err := acquire(ctx, c.turn); err != nil {
		return nil, err
	}
	defer func() { <-c.turn }()
	b, err := classify(ctx, text)
	if err != nil {
		return nil, err
	}
	if b.Statements <= maxCachedOperations && len(b.operations) <= maxCachedOperations && b.prepares == nil {
		c.cache.Add(key, b)
	}
	return b, nil
}

func classify(ctx context.Context, text string) (*Batch, error) {
	if err := checkSize(text); err != nil {
		return nil, err
	}
	tree, err := shared.parse(ctx, text)
	if err != nil {
		return nil, err
	}
	statements := tree.get("stmts").items()
	if len(statements) > maxStatements {
		return nil, tooLarge(fmt.Sprintf("has more than %d statements", maxStatements))
	}
	b := &Batch{Statements: len(statements)}
	for _, raw := range statements {
		if err := b.add(raw, text); err != nil {
			return nil, err
		}
	}
	if b.operations == nil {
		b.operations = []rules.Operation{{Verb: sql.Session}}
	}
	return b, nil
}

// add adds one statement of the text.
func (b *Batch) add(raw *node, text string) error {
	s := &statement{batch: b, text: text}
	root := raw.get("stmt")
	b.Transaction.add(root.get("TransactionStmt"))
	// Only here does DECLARE make a cursor. Under EXPLAIN it makes none.
	if declare := root.get("DeclareCursorStmt"); declare != nil {
		const withHold = 0x20
		b.Declares = append(b.Declares, s.sessionName(declare.text("portalname")))
		b.HoldsCursor = b.HoldsCursor || declare.number("options")&withHold != 0
	}
	prepare := root.get("PrepareStmt")
	if prepare == nil {
		operations, err := s.classify(root)
		b.operations = append(b.operations, operations...)
		return err
	}
	name := s.sessionName(prepare.text("name"))
	operations, err := s.classify(prepare.get("query"))
	p := preparation{name: name, operations: operations}
	if !onlyRead(operations) {
		p.text = strings.Clone(statementText(raw, text))
	}
	b.prepares = append(b.prepares, p)
	return err
}

// statementText returns the part of the text that is one statement. The last may have no length.
func statementText(raw *node, text string) string {
	text = text[min(raw.number("stmt_location"), len(text)):]
	if length := raw.number("stmt_len"); length > 0 {
		text = text[:min(length, len(text))]
	}
	return strings.TrimSpace(text)
}

// ReadText sets the operations of a request to those of a text in a new session, for exeat explain and a policy's
// tests. With no text, the request is for a connection to its database.
func ReadText(r *rules.Request, text string) error {
	if strings.TrimSpace(text) == "" {
		if r.Target != "" {
			r.Operations = []rules.Operation{{Verb: sql.Connect}}
		}
		return nil
	}
	if r.Target == "" {
		return ambiguous("its URL names no database", "write it as postgres://HOST/DATABASE")
	}
	b, err := new(Classifier).Classify(context.Background(), text)
	if err != nil {
		return err
	}
	r.Operations, _, err = new(Session).Resolve(b, "")
	return err
}

func ambiguous(cause, hint string) *rules.Refusal {
	return &rules.Refusal{Reason: rules.AmbiguousRequest, Message: "the SQL cannot be judged: " + cause, Hint: hint}
}

func tooLarge(cause string) *rules.Refusal {
	return &rules.Refusal{
		Reason:  rules.LimitExceeded,
		Message: "the SQL " + cause,
		Hint:    "split it up, or send its data as parameters or with COPY",
	}
}

// neverAllowed refuses what no rule can allow.
func neverAllowed(what, why string) *rules.Refusal {
	return &rules.Refusal{Reason: rules.OperationNotAllowed, Message: "no rule allows " + what + ", since " + why}
}
