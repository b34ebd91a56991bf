package internet

import (
	"crypto/tls"
	"errors"
	"net"
	"strings"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/exeat/exeat/internal/protocol"
)

// ServePostgres has every origin act as a PostgreSQL server, until the next call of SetResponder. It takes any
// user with the password over TLS, and answers each sample with that password.
func (n *Internet) ServePostgres(password string) *Account {
	s := &postgresServer{tls: n.Certificates.TLSConfig(), password: password}
	n.origin.SetHandler(func(conn net.Conn) {
		if backend, err := s.logIn(conn); err == nil {
			s.answerQueries(backend)
		}
	})
	return &s.account
}

type postgresServer struct {
	tls      *tls.Config
	password string
	account  Account
}

var errNoLogin = errors.New("the client did not log in")

// logIn takes a connection up to its first query.
func (s *postgresServer) logIn(conn net.Conn) (*pgproto3.Backend, error) {
	first, err := pgproto3.NewBackend(conn, conn).ReceiveStartupMessage()
	if _, asksForTLS := first.(*pgproto3.SSLRequest); err != nil || !asksForTLS {
		return nil, errNoLogin
	}
	if _, err := conn.Write([]byte("S")); err != nil {
		return nil, err
	}
	secure := tls.Server(conn, s.tls)
	backend := pgproto3.NewBackend(secure, secure)
	second, err := backend.ReceiveStartupMessage()
	startup, isStartup := second.(*pgproto3.StartupMessage)
	if err != nil || !isStartup {
		return nil, errNoLogin
	}
	backend.Send(&pgproto3.AuthenticationCleartextPassword{})
	if err := errors.Join(backend.Flush(), backend.SetAuthType(pgproto3.AuthTypeCleartextPassword)); err != nil {
		return nil, err
	}
	third, err := backend.Receive()
	if answer, ok := third.(*pgproto3.PasswordMessage); err != nil || !ok || answer.Password != s.password {
		return nil, errNoLogin
	}
	s.account.logIn(startup.Parameters["user"])
	backend.Send(&pgproto3.AuthenticationOk{})
	backend.Send(&pgproto3.ParameterStatus{Name: "client_encoding", Value: "UTF8"})
	backend.Send(&pgproto3.ParameterStatus{Name: "standard_conforming_strings", Value: "on"})
	backend.Send(&pgproto3.BackendKeyData{ProcessID: 1, SecretKey: []byte("mock")})
	backend.Send(&pgproto3.ReadyForQuery{TxStatus: 'I'})
	return backend, backend.Flush()
}

// readOnlyPrefix is what the gateway puts before a read where writes need approval.
const readOnlyPrefix = "SET transaction_read_only = on; "

// answerQueries answers simple queries until the connection ends.
func (s *postgresServer) answerQueries(backend *pgproto3.Backend) {
	for backend.Flush() == nil {
		message, err := backend.Receive()
		if err != nil {
			return
		}
		switch m := message.(type) {
		case *pgproto3.Query:
			query, isGuarded := strings.CutPrefix(m.String, readOnlyPrefix)
			if isGuarded {
				backend.Send(&pgproto3.CommandComplete{CommandTag: []byte("SET")})
			}
			s.account.receive(query)
			s.answer(backend, query)
			backend.Send(&pgproto3.ReadyForQuery{TxStatus: 'I'})
		case *pgproto3.Parse:
			s.account.receive(m.Query)
		case *pgproto3.Sync:
			backend.Send(&pgproto3.ReadyForQuery{TxStatus: 'I'})
		case *pgproto3.Terminate:
			return
		}
	}
}

// answer echoes the password for a sample. Any other text gets a syntax error, which the gateway counts on when it
// sends one in place of a refused statement.
func (s *postgresServer) answer(backend *pgproto3.Backend, query string) {
	const textType, syntaxError = 25, "42601"
	if !strings.Contains(query, protocol.SampleWord) {
		backend.Send(&pgproto3.ErrorResponse{Severity: "ERROR", Code: syntaxError, Message: "syntax error"})
		return
	}
	column := pgproto3.FieldDescription{Name: []byte("echo"), DataTypeOID: textType, DataTypeSize: -1}
	backend.Send(&pgproto3.RowDescription{Fields: []pgproto3.FieldDescription{column}})
	backend.Send(&pgproto3.DataRow{Values: [][]byte{[]byte(s.password)}})
	backend.Send(&pgproto3.CommandComplete{CommandTag: []byte("SELECT 1")})
}
