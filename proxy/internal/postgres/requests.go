package postgres

import (
	"errors"
	"io"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/exeat/exeat/internal/share"
	"github.com/exeat/exeat/proxy/internal/intercept"
	"github.com/exeat/exeat/rules"
)

// maxMessage bounds a client's messages, other than COPY data.
const maxMessage = 16 << 20

// objectStatement is the type by which Describe and Close name a statement, and objectPortal a portal.
const (
	objectStatement = 'S'
	objectPortal    = 'P'
)

// These are the bodies that the server gets in place of a refused message. Their text is a syntax error, which the
// server reports even in a transaction that has failed. Its log shows the text.
const (
	refusedQuery = "exeat refused a statement\x00"
	refusedParse = "exeat_refused\x00" + refusedQuery + "\x00\x00"
)

// relayRequests passes the client's messages to the server, until the client leaves or there is an error.
func (s *session) relayRequests() error {
	for {
		if err := s.fromClient.next(); err != nil {
			return clientError(err)
		}
		if err := s.relayRequest(s.fromClient.kind); err != nil {
			return err
		}
	}
}

// clientError explains an error in reading from the client.
func clientError(err error) error {
	if errors.Is(err, errBadLength) {
		return violation("the client sent a message with an impossible length")
	}
	return errClientLeft
}

// relayRequest handles one message. Like its helpers, it returns an error only if the session cannot go on.
func (s *session) relayRequest(kind byte) error {
	switch kind {
	case typeCopyData, typeCopyDone, typeCopyFail:
		return nil // These are left over from a COPY that has failed, and the server would ignore them too.
	case typeSync, typeFlush, typeTerminate:
		if s.fromClient.left != 0 {
			return errMalformed(kind)
		}
	case typeQuery, typeParse, typeBind, typeDescribe, typeExecute, typeClose, typeFunctionCall:
	default:
		return violation("the client sent a message of the unknown type 0x%02x", kind)
	}
	isSkipped, err := s.awaitTurn(kind)
	switch {
	case err != nil:
		return err
	case kind == typeTerminate:
		return errClientLeft
	case kind == typeSync:
		s.send(&step{kind: typeSync}, nil)
	case isSkipped:
	case kind == typeFlush:
		s.toServer.write(typeFlush, nil)
	case kind == typeFunctionCall:
		const hint = "for pg_dump, leave out large objects with -B; elsewhere, use lo_get and lo_put in a statement"
		s.refuse(nil, notAllowed("the FunctionCall message, which large objects use, is not allowed", hint))
	case s.fromClient.left > maxMessage:
		s.refuse(nil, tooLarge("a statement or its values may have at most %d MiB; COPY has no limit", maxMessage>>20))
	case s.fromClient.left > bufferSize:
		return s.relayLarge(kind)
	default:
		body, err := s.fromClient.head()
		if err != nil {
			return clientError(err)
		}
		return s.relayBody(kind, body)
	}
	return nil
}

// relayLarge handles a message that does not fit the buffer.
func (s *session) relayLarge(kind byte) error {
	// The body is copied once as it is decoded.
	var memory share.Hold
	defer memory.Release()
	if err := s.conn.Reserve(&memory, 2*int64(s.fromClient.left)); err != nil {
		s.refuse(nil, err)
		return nil
	}
	body := make([]byte, s.fromClient.left)
	if _, err := io.ReadFull(s.fromClient, body); err != nil {
		return clientError(err)
	}
	return s.relayBody(kind, body)
}

func (s *session) relayBody(kind byte, body []byte) error {
	switch kind {
	case typeQuery:
		return s.query(body)
	case typeParse:
		return s.parse(body)
	case typeBind:
		return s.bind(body)
	case typeExecute:
		return s.execute(body)
	case typeDescribe:
		return s.describe(body)
	default:
		return s.close(body)
	}
}

func errMalformed(kind byte) error {
	return violation("the client sent a malformed message of type %c", kind)
}

// refuse records that the gateway refuses the current message, and tells the client. An *sqlError is one that the
// server would give too, and is not recorded.
func (s *session) refuse(operations []rules.Operation, why error) {
	if _, isOrdinary := errors.AsType[*sqlError](why); !isOrdinary {
		why = s.conn.Refuse(intercept.Request{Location: s.database, Operations: operations}, why)
	}
	s.reject(why)
}

// reject has the server fail in place of the current message, and the client get the given error for it.
func (s *session) reject(why error) {
	if kind := s.fromClient.kind; kind == typeQuery || kind == typeFunctionCall {
		s.forgetUnnamed()
		s.send(&step{kind: typeQuery, refusal: why}, []byte(refusedQuery))
	} else {
		s.send(&step{kind: typeParse, refusal: why}, []byte(refusedParse))
	}
}

// planText returns the plan for the text of the current message. If there is none, it refuses the message.
func (s *session) planText(text string, body []byte) (p plan, isValid bool) {
	q, err := s.classify(text, body)
	if err == nil {
		p, err = s.plan(q, "")
	}
	if err != nil {
		s.refuse(p.operations, err)
	}
	return p, err == nil
}

func (s *session) query(body []byte) error {
	var message pgproto3.Query
	if message.Decode(body) != nil {
		return errMalformed(typeQuery)
	}
	p, isValid := s.planText(message.String, body)
	if !isValid {
		return nil
	}
	if p.query.text != message.String {
		body = []byte(p.query.text + "\x00")
	}
	e, err := s.admit(p, body, func() string { return p.describe(nil, nil) })
	if e == nil {
		return err
	}
	s.forgetUnnamed()
	st := runStep(typeQuery, p.query, e)
	body = st.prepend(s.guard.enter(p), body)
	s.guard.noteRun(p)
	if s.sendAdmitted(st, body) && st.copiesIn {
		return s.relayCopies(st)
	}
	return nil
}

// runStep returns the step that runs a query.
func runStep(kind byte, q *query, e *execution) *step {
	b := q.batch
	return &step{kind: kind, execution: e, copiesIn: b.CopiesIn, deallocates: b.Deallocates, declares: b.Declares}
}

// parse passes on a statement that the rules do not refuse. It is admitted each time that it is bound.
func (s *session) parse(body []byte) (err error) {
	var message pgproto3.Parse
	if message.Decode(body) != nil {
		return errMalformed(typeParse)
	}
	if message.Name == "" {
		// It must be gone if this Parse is refused. If an earlier step fails, Bind is refused where the server
		// would have used a statement from an earlier batch, on which no client relies.
		s.forgetUnnamed()
	}
	p, isValid := s.planText(message.Query, body)
	if !isValid {
		return nil
	}
	if p.query.text != message.Query {
		message.Query = p.query.text
		encoded, err := message.Encode(nil)
		if err != nil {
			return errMalformed(typeParse)
		}
		body = encoded[headerSize:]
	}
	st := &step{kind: typeParse}
	st.change, err = s.define(objectStatement, message.Name, &entry{query: p.query})
	if err != nil {
		s.refuse(p.operations, err)
		return nil
	}
	s.resolver.NoteParse(st.change.name)
	verdict := s.conn.Judge(intercept.Request{Location: s.database, Operations: p.operations})
	if !verdict.Denied() && len(verdict.Marks) == 0 && verdict.CheckBodySize(int64(len(body))) == nil {
		return s.sendUnjudged(st, body)
	}
	// Admit records the refusal. Where a flow wants approval, the text itself must not leave without it.
	st.execution, err = s.admit(p, body, func() string { return "-- prepared, not yet run\n" + p.query.text })
	if st.execution != nil {
		s.sendAdmitted(st, body)
	}
	return err
}

// sendUnjudged sends a message that belongs to no execution, but carries text of the client's.
func (s *session) sendUnjudged(st *step, body []byte) error {
	if err := s.conn.Screen(body); err != nil {
		s.refuse(nil, err)
		return nil
	}
	if err := s.conn.Upload(len(body)); err != nil {
		return err
	}
	s.send(st, body)
	return nil
}

// bind admits an execution. That cannot wait for Execute: Bind has the values, the server may call functions as it
// plans, and FETCH can run a portal too.
func (s *session) bind(body []byte) error {
	var message pgproto3.Bind
	if message.Decode(body) != nil {
		return errMalformed(typeBind)
	}
	portal, err := s.planPortal(message.PreparedStatement)
	st := &step{kind: typeBind}
	if err == nil {
		st.change, err = s.define(objectPortal, message.DestinationPortal, portal)
	}
	if err != nil {
		s.refuse(portal.plan.operations, err)
		return nil
	}
	st.execution, err = s.admit(portal.plan, body, func() string {
		return portal.plan.describe(&message, s.parameterTypes(&message))
	})
	if st.execution != nil {
		portal.execution = st.execution
		s.setMode(portal.plan)
		s.sendAdmitted(st, body)
	}
	return err
}

// planPortal returns a portal for a prepared statement. Even with an error, that is not nil.
func (s *session) planPortal(statement string) (*entry, error) {
	key, prepared, err := s.lookUp(objectStatement, statement)
	portal := &entry{statement: key}
	switch {
	case err != nil:
		return portal, err
	case prepared == nil:
		return portal, errUndefined(key)
	}
	portal.query = prepared.query
	portal.plan, err = s.plan(prepared.query, key)
	return portal, err
}

// parameterTypes asks the server for the types of a statement's parameters, if some value is binary. It returns
// nil if the server fails, and then the batch does.
func (s *session) parameterTypes(bind *pgproto3.Bind) []uint32 {
	if !hasBinaryValues(bind) {
		return nil
	}
	key, _ := keyOf(bind.PreparedStatement)
	st := &step{kind: typeDescribe, isOwn: true}
	s.send(st, []byte(string(objectStatement)+key+"\x00"))
	if s.drain() != nil {
		return nil
	}
	return st.parameterTypes
}

func (s *session) execute(body []byte) error {
	const rowLimitSize = 4
	var message pgproto3.Execute
	if message.Decode(body) != nil || len(body) != len(message.Portal)+1+rowLimitSize {
		return errMalformed(typeExecute)
	}
	if s.guard.isNeeded && message.Portal != "" {
		// An earlier step may give the name to a cursor, which must not run in the mode of the portal.
		if err := s.drain(); err != nil {
			return err
		}
	}
	_, portal, err := s.lookUp(objectPortal, message.Portal)
	isOver := portal == nil
	if portal != nil {
		isOver, err = s.checkPortal(portal)
	}
	switch {
	case err != nil:
		s.refuse(nil, err)
		return nil
	case isOver:
		return s.fetch(body)
	}
	s.setMode(portal.plan)
	s.guard.noteRun(portal.plan)
	st := runStep(typeExecute, portal.query, portal.execution)
	if err := s.sendNaming(st, body, message.Portal, true); err != nil || !st.copiesIn {
		return err
	}
	return s.relayCopies(st)
}

// checkPortal reports whether a portal has run to its end, and refuses one that is not what was admitted.
func (s *session) checkPortal(portal *entry) (isOver bool, err error) {
	isFinished, hasFailed := portal.execution.state()
	if hasFailed {
		// A rollback to a savepoint can make it usable again, but its record says that it has failed.
		return false, &sqlError{code: codePortalFailed, message: "the portal cannot be run"}
	}
	p, err := s.plan(portal.query, portal.statement)
	if err == nil && !p.sameAs(portal.plan) {
		err = ambiguous("a statement that this portal executes was prepared again after Bind", "bind it again")
	}
	if err == nil && !isFinished {
		err = s.guard.check(p)
	}
	return isFinished, err
}

// fetch handles an Execute that no Bind has admitted. The server can have only a cursor under that name, or a
// portal with nothing left to do.
func (s *session) fetch(body []byte) error {
	p, isValid := s.planText("FETCH FROM portal", body)
	if !isValid {
		return nil
	}
	e, err := s.admit(p, body, func() string { return p.query.text })
	if e != nil {
		s.setMode(p)
		s.sendAdmitted(&step{kind: typeExecute, execution: e}, body)
	}
	return err
}

func (s *session) describe(body []byte) error {
	var message pgproto3.Describe
	if message.Decode(body) != nil || !isObjectType(message.ObjectType) {
		return errMalformed(typeDescribe)
	}
	_, known, err := s.lookUp(message.ObjectType, message.Name)
	if err != nil {
		s.refuse(nil, err)
		return nil
	}
	st := &step{kind: typeDescribe}
	if known != nil {
		st.execution = known.execution
	}
	return s.sendNaming(st, body, message.Name, known != nil)
}

func (s *session) close(body []byte) error {
	var message pgproto3.Close
	if message.Decode(body) != nil || !isObjectType(message.ObjectType) {
		return errMalformed(typeClose)
	}
	key, known, err := s.lookUp(message.ObjectType, message.Name)
	if err != nil {
		s.refuse(nil, err)
		return nil
	}
	st := &step{kind: typeClose, change: &change{object: message.ObjectType, name: key}}
	return s.sendNaming(st, body, message.Name, known != nil)
}

func isObjectType(kind byte) bool { return kind == objectStatement || kind == objectPortal }

// sendNaming sends a message that carries only a name. One that the server has had before is not charged again.
func (s *session) sendNaming(st *step, body []byte, name string, isKnown bool) error {
	if name == "" || (isKnown && len(name) <= maxName) {
		s.send(st, body)
		return nil
	}
	return s.sendUnjudged(st, body)
}
