package postgres

import (
	"context"
	"errors"
	"slices"

	"github.com/exeat/exeat/internal/protocol/sql"
	"github.com/exeat/exeat/proxy/internal/intercept"
	"github.com/exeat/exeat/rules"
)

var (
	errReadOnly = notAllowed("the session is read-only, since the rules for this database allow only reads",
		"leave out READ WRITE, and do not change transaction_read_only")
	errBecameReadOnly = &sqlError{
		code:  codeAdminShutdown,
		cause: notAllowed("the policy has changed, and allows only reads on this database", "connect again"),
	}
)

// rulesOnlyRead reports whether the policy refuses every kind of write to a database.
func rulesOnlyRead(conn intercept.Conn, database string) bool {
	for _, verb := range sql.WriteVerbs {
		if !conn.Judge(intercept.Request{Location: database, Operations: []rules.Operation{{Verb: verb}}}).Denied() {
			return false
		}
	}
	return true
}

// rulesAllowAWrite reports whether the policy allows some kind of write to a database without approval.
func rulesAllowAWrite(conn intercept.Conn, database string) bool {
	return slices.ContainsFunc(sql.WriteVerbs, func(verb rules.Verb) bool {
		request := intercept.Request{Location: database, Operations: []rules.Operation{{Verb: verb}}}
		return conn.Judge(request).Action == rules.Allow
	})
}

// admit has a plan admitted, with the message that carries it. If it returns nil, the message has been refused or
// skipped, or the error ends the session. Describe is called only if approval is needed.
func (s *session) admit(p plan, body []byte, describe func() string) (*execution, error) {
	request := intercept.Request{
		Location:   s.database,
		Operations: p.operations,
		Data:       [][]byte{body},
		Detail:     describe,
		IsPartial:  p.query.batch.CopiesIn,
	}
	verdict := s.conn.Judge(request)
	if err := s.followPolicy(verdict); err != nil {
		return nil, err
	}
	if err := s.guard.check(p); err != nil && !verdict.Denied() && s.fromClient.kind != typeParse {
		s.refuse(p.operations, err)
		return nil, nil
	}
	if verdict.Action == rules.Ask {
		// The client gets its earlier results first, and nobody is asked about a statement that would be skipped.
		if err := s.drain(); err != nil || s.skips() {
			return nil, err
		}
	}
	e, err := s.admitCancellably(request)
	if err != nil {
		s.reject(err)
	}
	return e, nil
}

// admitCancellably is Admit, for as long as the client does not cancel the statement.
func (s *session) admitCancellably(request intercept.Request) (*execution, error) {
	ctx, cancel := context.WithCancelCause(s.ctx)
	s.setAdmitting(cancel)
	operation, err := s.conn.Admit(ctx, request)
	s.setAdmitting(nil)
	stopped := context.Cause(ctx)
	if err == nil && stopped == nil {
		return &execution{operation: operation, release: cancel}, nil
	}
	cancel(nil)
	if err == nil {
		operation.Finish(context.Canceled)
		return nil, stopped
	}
	if errors.Is(stopped, errCanceled) {
		return nil, errCanceled
	}
	return nil, err
}

func (s *session) setAdmitting(cancel context.CancelCauseFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.admitting = cancel
}

func (s *session) skips() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.isSkipping
}

// followPolicy keeps a function in a SELECT from writing where the policy would not let a statement do so. In a
// session that can write, it turns on the guard if every write needs approval, and ends the session if none may pass.
func (s *session) followPolicy(verdict rules.Verdict) error {
	if s.isReadOnly || verdict.Denied() || verdict.Service == s.probedService {
		return nil
	}
	s.probedService = verdict.Service
	if rulesOnlyRead(s.conn, s.database) {
		return errBecameReadOnly
	}
	s.guard.isNeeded = !rulesAllowAWrite(s.conn, s.database)
	return nil
}
