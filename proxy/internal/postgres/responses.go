package postgres

import (
	"bytes"
	"errors"
	"io"
	"net"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/exeat/exeat/proxy/internal/intercept"
)

// These are the statuses in a ReadyForQuery outside a transaction, and in one that has not failed.
const (
	statusIdle          = 'I'
	statusInTransaction = 'T'
)

// relayResponses passes the server's messages to the client, until there is an error.
func (s *session) relayResponses() error {
	var current *step
	for {
		if err := s.fromServer.next(); err != nil {
			return err
		}
		head, err := s.fromServer.head()
		if err != nil {
			return err
		}
		// Only this goroutine ends steps, so rows need no lock.
		if current == nil || current.isDone {
			current = s.front()
		}
		if err := s.relayResponse(current, head); err != nil {
			return err
		}
	}
}

// relayResponse handles one message, of whose body head is the start. The step is nil if the server has none.
func (s *session) relayResponse(st *step, head []byte) error {
	kind := s.fromServer.kind
	switch kind {
	case typeNotice, typeNotification:
		return s.forward(nil, head)
	case typeParameterStatus:
		name, value, _ := bytes.Cut(bytes.TrimSuffix(head, []byte{0}), []byte{0})
		if err := s.checkSetting(string(name), string(value)); err != nil {
			return err
		}
		return s.forward(nil, head)
	case typeError:
		return s.relayError(st, head)
	}
	if st == nil || !answers(kind, st.kind) || (kind == typeCopyIn && !st.copiesIn) {
		return errUnexpected
	}
	if st.isOwn {
		return s.advance(st, kind, head)
	}
	if st.ownStatements > 0 && kind != typeReady {
		if kind == typeCommandComplete {
			st.ownStatements--
		}
		return nil
	}
	isStreamed := len(head) < s.fromServer.left
	if err := s.forward(st.execution, head); err != nil {
		return err
	}
	if isStreamed {
		head = nil // It has been overwritten, and no message whose body matters here is so long.
	}
	return s.advance(st, kind, head)
}

// answers reports whether a response may be part of the answer to a request.
func answers(response, request byte) bool {
	switch response {
	case typeDataRow, typeCopyData, typeCopyDone, typeCopyIn, typeCopyOut, typeCommandComplete, typeEmptyQuery:
		return request == typeExecute || request == typeQuery
	case typeRowDescription:
		return request == typeDescribe || request == typeQuery
	case typeParameterDescription, typeNoData:
		return request == typeDescribe
	case typeReady:
		return request == typeSync || request == typeQuery
	case typePortalSuspended:
		return request == typeExecute
	case typeParseComplete:
		return request == typeParse
	case typeBindComplete:
		return request == typeBind
	case typeCloseComplete:
		return request == typeClose
	}
	return false
}

// advance takes note of what a response says about its step.
func (s *session) advance(st *step, kind byte, head []byte) error {
	switch kind {
	case typeDataRow, typeCopyData, typeCopyDone, typeCopyOut:
		return nil
	case typeCopyIn:
		s.mu.Lock()
		defer s.mu.Unlock()
		st.wantsData = true
		s.progress.Broadcast()
		return nil
	case typeParameterDescription:
		var description pgproto3.ParameterDescription
		if st.isOwn && description.Decode(head) == nil {
			st.parameterTypes = description.ParameterOIDs
		}
		return nil
	case typeRowDescription:
		if st.kind == typeQuery {
			return nil
		}
	}
	// The operations that end here must have paid.
	if kind != typeRowDescription {
		if err := s.toClient.settle(); err != nil {
			return err
		}
	}
	switch {
	case kind == typeReady && len(head) != 1:
		return errUnexpected
	case kind == typeReady:
		s.endBatch(st, head[0])
		return nil
	case kind == typePortalSuspended && !st.ownsExecution:
		st.execution.hasRun = true
	case st.kind == typeExecute || st.kind == typeParse:
		st.execution.finish(nil)
	}
	if kind != typeCommandComplete {
		head = nil
	}
	s.confirm(st, head)
	return nil
}

// relayError passes on an error of the server's, or the refusal that it stands for.
func (s *session) relayError(st *step, head []byte) error {
	code := errorField(head, 'C')
	var outcome error = rejected(code)
	severity := errorField(head, 'V')
	if st == nil || severity == severityFatal || severity == "PANIC" {
		if err := s.forward(nil, head); err != nil {
			return err
		}
		s.hasServerSaidWhy = true
		return outcome
	}
	s.mu.Lock()
	refusal := st.refusal
	s.mu.Unlock()
	if refusal == nil {
		st.shiftPosition(head)
		if err := s.forward(st.execution, head); err != nil {
			return err
		}
	}
	if err := s.toClient.settle(); err != nil {
		return err
	}
	if refusal != nil {
		outcome = refusal
		s.toClient.writeOwn(responseTo(refusal, s.conn.Destination(), severityError))
	}
	s.fail(st, code, outcome)
	return nil
}

// forward scrubs the current message and buffers it for the client. With no execution, the connection pays.
func (s *session) forward(payer *execution, head []byte) error {
	w := &s.toClient
	size := s.fromServer.left
	if err := w.begin(payer, s.fromServer.kind, size); err != nil {
		return err
	}
	if size == len(head) {
		w.buffer = append(w.buffer, head...)
		s.conn.Scrub(w.buffer[len(w.buffer)-size:])
		return nil
	}
	w.isInMessage = true
	body := s.conn.ScrubReader(s.fromServer)
	if w.chunk == nil {
		w.chunk = make([]byte, bufferSize)
	}
	for {
		n, err := body.Read(w.chunk)
		w.buffer = append(w.buffer, w.chunk[:n]...)
		w.owed += n
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		if err := w.flush(); err != nil {
			return err
		}
	}
	// A refusal of the rest must not leave half a message ahead of the error that reports it.
	err := w.flush()
	w.isInMessage = err != nil
	return err
}

// A clientWriter buffers messages for the client, and charges them before it sends them.
type clientWriter struct {
	conn   intercept.Conn
	socket net.Conn
	buffer []byte
	chunk  []byte
	// The bytes from settled on have not been charged. Payer owes that many of them.
	settled int
	payer   *execution
	owed    int
	// isInMessage says that the client may have only a part of a message, after which no other can follow.
	isInMessage bool
}

// begin buffers a message's header. It counts the body too, unless that has to be streamed.
func (w *clientWriter) begin(payer *execution, kind byte, size int) error {
	// Acknowledgements and ReadyForQuery carry nothing, and cost nothing.
	isFree := size == 0 || kind == typeReady
	if !isFree && payer != w.payer {
		if err := w.settle(); err != nil {
			return err
		}
		w.payer = payer
	}
	if !isFree && size <= bufferSize {
		w.owed += headerSize + size
	}
	w.buffer = appendHeader(w.buffer, kind, size)
	return nil
}

// writeOwn buffers a message of the gateway's own.
func (w *clientWriter) writeOwn(message pgproto3.BackendMessage) {
	if w.isInMessage {
		return
	}
	_ = w.settle() // If this fails, only the gateway's message is left to send.
	if data, err := message.Encode(w.buffer); err == nil {
		w.buffer = data
		w.settled = len(data)
	}
}

// settle charges what has been buffered. If that is refused, it drops those bytes.
func (w *clientWriter) settle() (err error) {
	if w.owed > 0 {
		err = w.payer.charge(intercept.Meter.Download, w.owed)
		if errors.Is(err, errFinished) {
			err = w.conn.Download(w.owed)
		}
	}
	if err != nil {
		w.buffer = w.buffer[:w.settled]
	}
	w.owed = 0
	w.settled = len(w.buffer)
	return err
}

func (w *clientWriter) flush() error {
	if err := w.settle(); err != nil || len(w.buffer) == 0 {
		return err
	}
	_, err := w.socket.Write(w.buffer)
	w.buffer = w.buffer[:0]
	w.settled = 0
	if err != nil {
		return errClientLeft
	}
	return nil
}
