package postgres

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/proxy/internal/intercept"
	"github.com/exeat/exeat/rules"
)

const (
	loginTimeout = 30 * time.Second
	// maxLoginMessage bounds what a server can make the gateway hold during the login.
	maxLoginMessage = 64 << 10
)

// loginDefaults overrides each setting that pgconn would take from the gateway's own PG* variables and home.
// The gateway starts TLS itself, and pgconn binds SCRAM to it whenever the server offers that.
const loginDefaults = "host=server port=5432 user=gateway password=unset connect_timeout=0 " +
	"sslmode=disable sslrootcert='' sslcert='' sslkey='' sslcertmode=disable sslnegotiation=postgres " +
	"target_session_attrs=any min_protocol_version=3.0 max_protocol_version=3.0 channel_binding=prefer " +
	"require_auth=scram-sha-256,none"

// A server is the gateway's own session with PostgreSQL.
type server struct {
	socket   net.Conn
	key      pgproto3.CancelRequest
	settings map[string]string
	lease    *source.Lease
}

// logIn logs in on a new connection to the server. Without verified TLS it uses only SCRAM, which does not
// disclose the password.
func logIn(
	conn intercept.Conn, socket net.Conn, credential intercept.Credential, database string, settings map[string]string,
) (*server, error) {
	ctx, cancel := context.WithTimeout(conn.Context(), loginTimeout)
	defer cancel()
	socket, err := startTLS(ctx, conn, socket)
	if err != nil {
		return nil, err
	}
	config, err := pgconn.ParseConfig(loginDefaults)
	if err != nil {
		const message = "the gateway's own PGSERVICE variable names a service that it cannot read"
		return nil, &rules.Refusal{Reason: rules.InternalError, Message: message, Hint: "start the gateway without it"}
	}
	config.User = credential.User
	config.Password = credential.Lease.Secret.Reveal()
	config.Database = database
	config.RuntimeParams = settings
	config.MaxProtocolMessageBodyLen = maxLoginMessage
	config.LookupFunc = func(_ context.Context, host string) ([]string, error) { return []string{host}, nil }
	config.DialFunc = func(context.Context, string, string) (net.Conn, error) { return socket, nil }
	_, isVerified := socket.(*tls.Conn)
	if isVerified {
		config.RequireAuth = "scram-sha-256,md5,password,none"
	}
	hijacked, err := connect(ctx, config)
	if err != nil {
		return nil, explainLogin(conn, err, isVerified)
	}
	return &server{
		socket:   socket,
		key:      pgproto3.CancelRequest{ProcessID: hijacked.PID, SecretKey: hijacked.SecretKey},
		settings: hijacked.ParameterStatuses,
		lease:    credential.Lease,
	}, nil
}

func connect(ctx context.Context, config *pgconn.Config) (*pgconn.HijackedConn, error) {
	pg, err := pgconn.ConnectConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	if err := pg.SyncConn(ctx); err != nil {
		return nil, err
	}
	return pg.Hijack()
}

// explainLogin returns the error for a login that has failed.
func explainLogin(conn intercept.Conn, err error, isVerified bool) error {
	const invalidAuthorization = "28" // the class of SQLSTATE
	name := conn.Destination().HostPort()
	answer, hasAnswer := errors.AsType[*pgconn.PgError](err)
	_, isNetwork := errors.AsType[net.Error](err)
	switch {
	case conn.Context().Err() != nil:
		return context.Cause(conn.Context())
	case hasAnswer && strings.HasPrefix(answer.Code, invalidAuthorization):
		return &rules.Refusal{
			Reason:  rules.CredentialUnavailable,
			Message: fmt.Sprintf("%s refused the gateway's login with %s", name, rejected(answer.Code)),
			Hint: "the gateway's operator can check the credential's user and password, and pg_hba.conf, " +
				"which may want a client_certificate",
		}
	case hasAnswer:
		message := []byte(answer.Message)
		conn.Scrub(message)
		return &sqlError{code: answer.Code, message: string(message), cause: rejected(answer.Code)}
	case isNetwork || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
		return err
	case isVerified:
		return &rules.Refusal{
			Reason:  rules.CredentialUnavailable,
			Message: name + " did not complete a login by password",
			Hint:    "have pg_hba.conf ask for scram-sha-256",
		}
	}
	return &rules.Refusal{
		Reason:  rules.CredentialUnavailable,
		Message: name + " did not complete a login by SCRAM, and without TLS the gateway uses no other method",
		Hint:    "turn on TLS in the server, or have pg_hba.conf ask for scram-sha-256",
	}
}

// startTLS asks the server for TLS, and verifies it. It returns the socket as it is only if the server has no TLS
// and the credential allows that.
func startTLS(ctx context.Context, conn intercept.Conn, socket net.Conn) (net.Conn, error) {
	stop := context.AfterFunc(ctx, func() { _ = socket.SetDeadline(time.Now()) })
	defer stop()
	request, _ := new(pgproto3.SSLRequest).Encode(nil)
	if _, err := socket.Write(request); err != nil {
		return nil, err
	}
	answer := make([]byte, 1)
	if _, err := io.ReadFull(socket, answer); err != nil {
		return nil, err
	}
	switch answer[0] {
	case 'S':
		config := conn.OriginTLS()
		config.NextProtos = []string{alpnProtocol}
		secure := tls.Client(socket, config)
		return secure, secure.HandshakeContext(ctx)
	case 'N':
		if credential, _ := conn.Service().Credential(); credential.AllowPlaintext {
			return socket, nil
		}
		return nil, &rules.Refusal{
			Reason:  rules.UpstreamTLS,
			Message: conn.Destination().HostPort() + " does not offer TLS",
			Hint:    "turn it on in the server, or the gateway's operator can add allow_plaintext to the credential",
		}
	}
	return nil, errUnexpected
}
