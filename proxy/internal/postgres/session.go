package postgres

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/exeat/exeat/internal/panics"
	"github.com/exeat/exeat/internal/protocol/sql/sqlwire"
	"github.com/exeat/exeat/internal/share"
	"github.com/exeat/exeat/proxy/internal/intercept"
	"github.com/exeat/exeat/rules"
)

// farewellTimeout is how long a client has to read why its session ends.
const farewellTimeout = time.Second

// A session joins a client that has logged in to the gateway's session with the server. One goroutine relays
// requests, and another responses.
type session struct {
	conn       intercept.Conn
	shared     *shared
	client     net.Conn
	server     *server
	database   string
	version    uint32
	isReadOnly bool

	// ctx ends with the session. endErr says why, unless the connection has been cut off.
	ctx     context.Context
	cancel  context.CancelFunc
	endOnce sync.Once
	endErr  error

	// Only the goroutine for requests uses these.
	fromClient *messageReader
	toServer   serverWriter
	resolver   sqlwire.Session
	// sequence counts the steps.
	sequence int
	// isBatchClosed says that the last message to the server was one that it answers with ReadyForQuery.
	isBatchClosed bool
	// probedService is the service of the policy under which the rules were last seen to allow a write.
	probedService *rules.Service
	guard         guard
	namesMemory   share.Hold

	// Only the goroutine for responses uses these.
	fromServer *messageReader
	toClient   clientWriter
	// hasServerSaidWhy is set once the client has been given a fatal error of the server's.
	hasServerSaidWhy bool

	// cancelMu lets one cancel request at a time go to the server. It is taken before mu.
	cancelMu sync.Mutex

	mu sync.Mutex
	// progress is signalled when a step ends, when the server asks for COPY data, and when the session ends.
	progress sync.Cond
	// steps are the messages that the server has yet to answer, oldest first. They are all of one batch.
	steps []*step
	// queued is the size of the steps.
	queued int
	// isSkipping says that the batch has an error, so that the server ignores every message until Sync.
	isSkipping bool
	// status is that of the last ReadyForQuery.
	status byte
	names  names
	// admitting is set while a statement is being admitted, and cancels that.
	admitting context.CancelCauseFunc
}

func newSession(conn intercept.Conn, client net.Conn, server *server, start *startup, isReadOnly bool) *session {
	s := &session{
		conn:       conn,
		shared:     sharedBy(conn),
		client:     client,
		server:     server,
		database:   start.database,
		version:    start.spokenVersion(),
		isReadOnly: isReadOnly,
		status:     statusIdle,
		toServer:   serverWriter{bufio.NewWriterSize(server.socket, bufferSize)},
		toClient:   clientWriter{conn: conn, socket: client},
		names:      names{statements: map[string]*entry{}, portals: map[string]*entry{}},
	}
	s.progress.L = &s.mu
	s.fromServer = newMessageReader(server.socket, s.toClient.flush)
	s.fromClient = newMessageReader(client, func() error {
		s.toServer.flush()
		return nil
	})
	return s
}

// run relays until the session is over, and returns the error to record.
func (s *session) run() error {
	s.ctx, s.cancel = context.WithCancel(s.conn.Context())
	defer s.cancel()
	defer s.namesMemory.Release()
	key, removeKey := s.shared.cancelKeys.add(s)
	defer removeKey()
	s.welcome(key)

	var relays sync.WaitGroup
	relays.Go(func() { s.end(catch(s.relayRequests)) })
	relays.Go(func() { s.end(catch(s.relayResponses)) })
	s.awaitEnd()
	s.interrupt()
	relays.Wait()

	err := s.endErr
	if s.conn.Context().Err() != nil {
		err = context.Cause(s.conn.Context())
	}
	hasClientLeft := errors.Is(err, errClientLeft)
	if !hasClientLeft && !s.hasServerSaidWhy {
		s.toClient.writeOwn(responseTo(err, s.conn.Destination(), severityFatal))
	}
	_ = s.toClient.flush()
	// The server does not notice a closed socket while it runs a statement.
	s.cancelAtServer()
	s.toServer.write(typeTerminate, nil)
	s.toServer.flush()
	if hasClientLeft {
		return nil
	}
	return err
}

// end ends the session. Only the first error counts.
func (s *session) end(err error) {
	s.endOnce.Do(func() { s.endErr = err })
	s.cancel()
}

func catch(relay func() error) (err error) {
	defer panics.ToError("postgres", &err)
	return relay()
}

// welcome completes the client's login.
func (s *session) welcome(key *pgproto3.BackendKeyData) {
	s.toClient.writeOwn(&pgproto3.AuthenticationOk{})
	for name, value := range s.server.settings {
		scrubbed := []byte(value)
		s.conn.Scrub(scrubbed)
		s.toClient.writeOwn(&pgproto3.ParameterStatus{Name: name, Value: string(scrubbed)})
	}
	s.toClient.writeOwn(key)
	s.toClient.writeOwn(&pgproto3.ReadyForQuery{TxStatus: statusIdle})
}

// awaitEnd returns when the session has ended. It ends it when a minted role's lease runs out, since PostgreSQL
// lets a session outlive its role.
func (s *session) awaitEnd() {
	lease := s.server.lease
	for s.ctx.Err() == nil {
		var expiry <-chan time.Time
		if end := lease.End(); lease.Revoke != nil && !end.IsZero() {
			expiry = time.After(time.Until(end))
		}
		select {
		case <-s.ctx.Done():
		case <-expiry:
			// The lease may have been renewed meanwhile.
			if lease.Expired() {
				s.end(&sqlError{code: codeAdminShutdown, cause: &rules.Refusal{
					Reason:  rules.CredentialUnavailable,
					Message: "the lease of the session's database role has run out",
					Hint:    "connect again, which uses a new role",
				}})
			}
		}
	}
}

// interrupt makes both relays return.
func (s *session) interrupt() {
	now := time.Now()
	_ = s.client.SetReadDeadline(now)
	_ = s.client.SetWriteDeadline(now.Add(farewellTimeout))
	_ = s.server.socket.SetReadDeadline(now)
	_ = s.server.socket.SetWriteDeadline(now.Add(farewellTimeout))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.progress.Broadcast()
}

// checkSetting refuses a setting, as the server reports it, under which the server would read statements
// differently than the gateway does, or would let a read-only session write.
func (s *session) checkSetting(name, value string) error {
	switch {
	case name == settingEncoding && !sqlwire.IsSafeEncoding(value), name == settingStrings && value != "on":
		return ambiguous(fmt.Sprintf("the session has changed %s, and with it how statements are read", name), "")
	case name == settingReadOnly && value != "on" && s.isReadOnly:
		return errReadOnly
	}
	return nil
}
