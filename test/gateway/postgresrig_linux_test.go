package gateway_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/exeat/exeat/internal/approval"
	"github.com/exeat/exeat/internal/gateway"
	"github.com/exeat/exeat/internal/task"
	"github.com/exeat/exeat/test/lab"
)

// A database is a real PostgreSQL behind a gateway, with a task that logs in to it as the role app.
type database struct {
	*sandbox
	server *lab.Postgres
	admin  *pgconn.PgConn
}

func newDatabase(t *testing.T, serviceRules string) *database {
	t.Helper()
	server, root := lab.StartPostgresWithTLS(t, "db.test")
	d := &database{server: server}
	const address = "postgres://%[1]s:%[1]s@%s/postgres?sslmode=disable"
	d.admin = must(pgconn.Connect(t.Context(), fmt.Sprintf(address, lab.PostgresAdmin, d.server.Address)))
	t.Cleanup(func() { _ = d.admin.Close(context.Background()) })
	want(t, d.witness(`create role app login password '`+secret+`'; grant all on schema public to app;
		create table items (id int primary key, name text); alter table items owner to app;
		insert into items values (1, 'one')`), "INSERT 0 1")
	r := newHarness(t, d.policy(serviceRules), func(o *gateway.ServeOptions) { o.Roots.AppendCertsFromPEM(root) })
	d.sandbox = r.start(task.Identity{ID: "job"})
	return d
}

// policy returns a policy whose service db has the given keys, in YAML's flow style. The certificate of the server
// does not name other.test.
func (d *database) policy(serviceRules string) string {
	return fmt.Sprintf(`canaries: [BAIT]
services:
  db: {hosts: ["db.test:5432", "other.test:5432"], protocol: postgres, dial: %q, %s,
    credential: {placeholder: PGPASSWORD, user: app, from: {env: TEST_API_KEY}}}
`, d.server.Address, serviceRules)
}

func (d *database) setRules(serviceRules string) {
	d.write("main.yaml", d.policy(serviceRules))
	must(d.Reload(d.t.Context()))
}

// witness runs statements as the superuser, past the gateway.
func (d *database) witness(sql string) string { return run(d.admin, sql) }

// databaseConfig returns what a client in the sandbox connects with. Settings add to that, or replace a part.
func (s *sandbox) databaseConfig(settings string) *pgx.ConnConfig {
	config := must(pgx.ParseConfig("host=db.test port=5432 user=anyone dbname=postgres sslmode=verify-full " +
		"password=" + s.Env["PGPASSWORD"] + " " + settings))
	if config.TLSConfig != nil {
		config.TLSConfig.RootCAs = x509.NewCertPool()
		config.TLSConfig.RootCAs.AppendCertsFromPEM(s.Trust.CA)
		config.TLSConfig.MinVersion = tls.VersionTLS12
	}
	config.LookupFunc = func(_ context.Context, host string) ([]string, error) { return []string{host}, nil }
	config.DialFunc = func(context.Context, string, string) (net.Conn, error) {
		conn, _ := s.raw("CONNECT " + config.Host + ":5432 HTTP/1.1")
		return conn, nil
	}
	return config
}

func (s *sandbox) tryConnect(settings string) (*pgx.Conn, error) {
	c, err := pgx.ConnectConfig(s.t.Context(), s.databaseConfig(settings))
	if err == nil {
		s.t.Cleanup(func() { _ = c.Close(context.Background()) })
	}
	return c, err
}

func (s *sandbox) connect(settings string) *pgconn.PgConn {
	return must(s.tryConnect(settings)).PgConn()
}

// run sends a simple query. It returns a line for each row, the tags of statements without rows, and the error.
func run(c *pgconn.PgConn, sql string) string {
	results, err := c.Exec(context.Background(), sql).ReadAll()
	var lines []string
	for _, result := range results {
		for _, row := range result.Rows {
			lines = append(lines, joinValues(row))
		}
		if len(result.Rows) == 0 && result.Err == nil {
			lines = append(lines, result.CommandTag.String())
		}
	}
	if err != nil {
		lines = append(lines, sqlOutcome(err))
	}
	return strings.Join(lines, "\n")
}

func joinValues(row [][]byte) string {
	values := make([]string, len(row))
	for i, value := range row {
		values[i] = string(value)
	}
	return strings.Join(values, "|")
}

func sqlOutcome(err error) string {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return joinWords(e.Code, e.Message, e.Hint)
	}
	return fmt.Sprint(err)
}

// exchange sends messages in one write, and returns the responses up to the last ReadyForQuery that they call for:
// rows, tags, the codes of errors, and "Z" with the status of the transaction.
func exchange(c *pgconn.PgConn, messages ...pgproto3.FrontendMessage) string {
	batches := 0
	for _, message := range messages {
		c.Frontend().Send(message)
		switch message.(type) {
		case *pgproto3.Sync, *pgproto3.Query, *pgproto3.FunctionCall:
			batches++
		}
	}
	if err := c.Frontend().Flush(); err != nil {
		return err.Error()
	}
	return receive(c, batches)
}

func receive(c *pgconn.PgConn, batches int) string {
	var words []string
	for batches > 0 {
		response, err := c.Frontend().Receive()
		if err != nil {
			return strings.Join(append(words, "closed"), " ")
		}
		switch m := response.(type) {
		case *pgproto3.DataRow:
			words = append(words, joinValues(m.Values))
		case *pgproto3.CommandComplete:
			words = append(words, strings.Fields(string(m.CommandTag))[0])
		case *pgproto3.ErrorResponse:
			words = append(words, m.Code)
		case *pgproto3.ReadyForQuery:
			words = append(words, "Z"+string(m.TxStatus))
			batches--
		}
	}
	return strings.Join(words, " ")
}

// messages lets a test list the messages of a pipeline briefly.
type messages = []pgproto3.FrontendMessage

func parseAs(name, sql string) messages { return messages{&pgproto3.Parse{Name: name, Query: sql}} }

func executeNamed(name string) messages {
	return messages{&pgproto3.Bind{PreparedStatement: name}, &pgproto3.Execute{}}
}

func extended(sql string) messages { return append(parseAs("", sql), executeNamed("")...) }

func simple(sql string) messages { return messages{&pgproto3.Query{String: sql}} }

// askAbout starts work, and returns once a statement waits for approval.
func (d *database) askAbout(work func() string) (held approval.Summary, outcome <-chan string) {
	d.t.Helper()
	done := make(chan string, 1)
	go func() { done <- work() }()
	lab.Await(d.t, "the statement to be held", func() bool {
		if len(done) > 0 {
			d.t.Fatalf("the statement was not held: %s", <-done)
		}
		for _, a := range must(d.Approvals(d.t.Context())) {
			if a.Held && a.State == approval.Waiting {
				held = a
			}
		}
		return held.ID != ""
	})
	return held, done
}

func (d *database) awaitWitness(sql, result string) {
	d.t.Helper()
	lab.Await(d.t, sql+" to give "+result, func() bool { return d.witness(sql) == result })
}

func wantExactly(t *testing.T, got, expected string) {
	t.Helper()
	if got != expected {
		t.Errorf("got %.500q, want %.500q", got, expected)
	}
}
