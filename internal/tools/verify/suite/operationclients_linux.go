package suite

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/crypto/ssh"

	"github.com/exeat/exeat/internal/protocol/git"
	"github.com/exeat/exeat/internal/tools/verify/internet"
	"github.com/exeat/exeat/internal/tools/verify/plan"
	"github.com/exeat/exeat/rules"
)

// This file has the sandbox's clients for PostgreSQL and SSH. A result has an error unless the operation succeeded.

// clientUser is the user that the clients name. The gateway must log in as another.
const clientUser = "sandbox"

// runStatement logs in over verified TLS, and sends one query. The result's body has the values that came back.
func runStatement(conn net.Conn, o plan.Operation, password string, roots *x509.CertPool) result {
	config, err := pgconn.ParseConfig("host=127.0.0.1 sslmode=disable user=" + clientUser)
	if err != nil {
		return result{err: err}
	}
	config.Database = o.Database()
	config.Password = password
	config.TLSConfig = &tls.Config{ServerName: o.Host.String(), RootCAs: roots}
	config.DialFunc = func(context.Context, string, string) (net.Conn, error) { return conn, nil }
	ctx := context.Background() // The connection has a deadline.
	client, err := pgconn.ConnectConfig(ctx, config)
	if err != nil {
		return result{err: serverErrorIn(err)}
	}
	defer client.Close(ctx)
	answers, err := client.Exec(ctx, o.Text).ReadAll()
	got := result{err: serverErrorIn(err)}
	for _, answer := range answers {
		got.body += fmt.Sprintf("%s", answer.Rows)
	}
	return got
}

// serverErrorIn returns only the code of an error that the server has sent, and any other error as it is.
func serverErrorIn(err error) error {
	if sent, ok := errors.AsType[*pgconn.PgError](err); ok {
		return errors.New("SQLSTATE " + sent.Code)
	}
	return err
}

// runCommand runs a command or a shell, with no key of its own. For a push it speaks git's protocol.
func runCommand(conn net.Conn, o plan.Operation) result {
	// Nothing is at stake for a client that has no secret.
	config := &ssh.ClientConfig{User: clientUser, HostKeyCallback: ssh.InsecureIgnoreHostKey()}
	secure, channels, requests, err := ssh.NewClientConn(conn, o.HostPort(), config)
	if err != nil {
		return result{err: err}
	}
	client := ssh.NewClient(secure, channels, requests)
	defer client.Close()
	session, err := client.NewSession()
	if err != nil {
		return result{err: err}
	}
	// These fail only once the session has started.
	input, _ := session.StdinPipe()
	output, _ := session.StdoutPipe()
	if o.Text == "" {
		err = session.Shell()
	} else {
		err = session.Start(o.Text)
	}
	if err != nil {
		return result{err: err}
	}
	if operation := o.Operations[0]; git.NamesRef(operation.Verb) {
		if err := push(input, output, operation); err != nil {
			return result{err: err}
		}
	}
	body, _ := io.ReadAll(output) // Wait reports why the output has ended.
	return result{body: string(body), err: session.Wait()}
}

// push reads the advertised refs, sends one command, and reads the report.
func push(input io.WriteCloser, output io.Reader, operation rules.Operation) error {
	if advertised := slices.Collect(internet.PktLines(output)); len(advertised) == 0 {
		return errors.New("no refs were advertised")
	}
	_, commands := git.Protocol{}.SampleBody(operation.Verb, operation.Name, "")
	// A refusal can come before all is written.
	_, _ = io.WriteString(input, commands)
	_ = input.Close()
	for line := range internet.PktLines(output) {
		if strings.TrimSpace(line) == "ok "+operation.Name {
			return nil
		}
	}
	return errors.New("the ref was rejected")
}
