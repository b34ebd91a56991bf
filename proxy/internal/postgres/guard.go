package postgres

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/exeat/exeat/internal/protocol/sql"
	"github.com/exeat/exeat/rules"
)

// This file has the server run reads in read-only mode, in a session where every write needs approval. Otherwise a
// view or a cast could hide a write in a SELECT.
//
// A transaction that has read cannot leave read-only mode, except by leaving the savepoint in which it entered it.
// So inside BEGIN and COMMIT, a run of reads gets a savepoint of the gateway's, which is released ahead of any other
// statement. Outside, the server has no savepoints, and the transaction stays read-only until the batch ends.

const (
	// ownName names the gateway's statement, portal and savepoint. A client that uses it loses its own, but cannot
	// end read-only mode with it: while that is on, the statement is setReadOnly.
	ownName          = "exeat_read_only"
	setReadOnly      = "SET transaction_read_only = on"
	makeSavepoint    = "SAVEPOINT " + ownName
	releaseSavepoint = "RELEASE " + ownName
	// takeSnapshot must come before setReadOnly. The server would not check the writes of a serializable transaction
	// that was read-only when it took its snapshot.
	takeSnapshot = "SELECT"
	// exportSnapshot is what pg_dump --jobs sends. It hides nothing, and fails in a savepoint.
	exportSnapshot = "SELECT pg_catalog.pg_export_snapshot()"
)

const whyGuarded = "since writes need approval, reads run in read-only mode, "

var (
	errLeavesGuard = notAllowed(whyGuarded+"which a statement in this text would end",
		"send COMMIT, ROLLBACK, RELEASE and READ WRITE apart from the reads")
	errHoldsCursor = notAllowed(whyGuarded+"which a cursor WITH HOLD would outlast",
		"declare it outside a transaction, or without HOLD")
	errAfterRead = notAllowed(whyGuarded+"which this transaction cannot leave",
		"send BEGIN as a statement of its own before the first read")
)

// A guard follows the server's transaction. It may assume that each message of the batch so far has succeeded, since
// the server would otherwise skip the next.
type guard struct {
	// isNeeded says that the rules allow no write without approval.
	isNeeded bool
	// isInBlock says that the transaction has had a BEGIN.
	isInBlock bool
	// isSealed says that the whole transaction has been made read-only, and hasUnsealed that the batch was to end it.
	isSealed, hasUnsealed bool
	// isOn says that the next statement would run in read-only mode, and hasSavepoint that a release ends that.
	isOn, hasSavepoint bool
}

// startBatch takes note of the status in a ReadyForQuery.
func (g *guard) startBatch(status byte) {
	g.isInBlock = status != statusIdle
	if status != statusInTransaction {
		// After an error, the server may have skipped the COMMIT.
		g.isSealed = g.isInBlock && (g.isSealed || g.hasUnsealed)
		g.isOn = false
		g.hasSavepoint = false
	}
	g.hasUnsealed = false
}

// covers reports whether a plan must run in read-only mode.
func (g *guard) covers(p plan) bool {
	return g.isNeeded && p.has(sql.Select) && !p.writes() && p.query.text != exportSnapshot
}

// check refuses a plan that could read outside read-only mode, or that cannot write where it stands.
func (g *guard) check(p plan) error {
	batch := p.query.batch
	switch {
	case g.isSealed && (p.writes() || p.has(sql.Writable)):
		return errAfterRead
	case !g.covers(p):
		return nil
	case batch.Transaction.GoesOnAfterEnd || p.has(sql.Writable):
		return errLeavesGuard
	case batch.HoldsCursor && g.isInBlock:
		// The server runs its query at COMMIT, when it has left every savepoint.
		return errHoldsCursor
	}
	return nil
}

// enter returns the statements that must precede the Bind, Execute or Query of a plan.
func (g *guard) enter(p plan) []string {
	isCovered := g.covers(p)
	if !isCovered && p.query.batch.Statements == 0 && !p.writes() {
		return nil
	}
	wasOn := g.isOn
	g.isOn = isCovered
	switch {
	case !isCovered && g.hasSavepoint:
		g.hasSavepoint = false
		return []string{releaseSavepoint}
	case !isCovered || wasOn:
		return nil
	case g.isInBlock:
		g.hasSavepoint = true
		return []string{takeSnapshot, makeSavepoint, setReadOnly}
	}
	g.isSealed = true
	return []string{setReadOnly}
}

// noteRun takes note of what running a plan does to the transaction.
func (g *guard) noteRun(p plan) {
	t := p.query.batch.Transaction
	if !t.IsControlled {
		return
	}
	// The savepoint is gone, or releasing it would take one of the client's with it.
	g.isOn = false
	g.hasSavepoint = false
	if g.isSealed && t.Ends {
		g.isSealed = false
		g.hasUnsealed = true
	}
	g.isInBlock = t.LeavesOpen || (g.isInBlock && !t.Ends)
}

// setMode puts the server in the mode that a plan needs, ahead of a Bind or an Execute.
func (s *session) setMode(p plan) {
	for _, text := range s.guard.enter(p) {
		s.sendOwn(typeClose, string(objectPortal)+ownName+"\x00")
		s.sendOwn(typeClose, string(objectStatement)+ownName+"\x00")
		// The zeros after the names say that there are no parameters, no formats and no limit on rows.
		s.sendOwn(typeParse, ownName+"\x00"+text+"\x00"+"\x00\x00")
		s.sendOwn(typeBind, ownName+"\x00"+ownName+"\x00"+"\x00\x00\x00\x00\x00\x00")
		s.sendOwn(typeExecute, ownName+"\x00"+"\x00\x00\x00\x00")
	}
}

// prepend returns the body of a Query with the gateway's statements first. They cannot go in messages of their own:
// after an Execute, PostgreSQL 18 does not end the transaction with the Query.
func (st *step) prepend(statements []string, body []byte) []byte {
	if len(statements) == 0 {
		return body
	}
	prefix := strings.Join(statements, "; ") + "; "
	st.ownStatements = len(statements)
	st.prefixLength = len(prefix)
	return append([]byte(prefix), body...)
}

// shiftPosition makes the position in an ErrorResponse count from the start of the client's text. The number keeps
// its length.
func (st *step) shiftPosition(head []byte) {
	for field := range bytes.SplitSeq(head, []byte{0}) {
		digits, isPosition := bytes.CutPrefix(field, []byte("P"))
		if position, err := strconv.Atoi(string(digits)); isPosition && err == nil {
			copy(digits, fmt.Sprintf("%0*d", len(digits), max(position-st.prefixLength, 1)))
		}
	}
}

func (s *session) sendOwn(kind byte, body string) {
	s.send(&step{kind: kind, isOwn: true}, []byte(body))
}

func (p plan) has(verb rules.Verb) bool {
	return slices.ContainsFunc(p.operations, func(o rules.Operation) bool { return o.Verb == verb })
}

func (p plan) writes() bool {
	return slices.ContainsFunc(p.operations, func(o rules.Operation) bool { return !o.OnlyReads() })
}
