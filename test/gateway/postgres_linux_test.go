package gateway_test

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/exeat/exeat/internal/task"
)

const (
	sqlReads  = "allow: [sql postgres select]"
	sqlWrites = `allow: ["sql postgres select,insert,update"]`
	sqlAsks   = `allow: [sql postgres select], ask: ["sql postgres insert,update,delete"]`
	sqlAny    = "allow: [sql postgres any]"

	listItems = "select string_agg(id || '=' || name, ' ' order by id) from items"
	sleeping  = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'"
)

// TestPostgres shares one server among its cases. Each starts with the one row in items.
func TestPostgres(t *testing.T) {
	d := newDatabase(t, sqlReads)
	for _, test := range []struct {
		name, rules string
		run         func(*testing.T, *database)
	}{
		{"logins", sqlReads, postgresLogins},
		{"client certificates", sqlReads, postgresCertificates},
		{"greetings", sqlReads, postgresGreetings},
		{"read-only sessions", sqlReads, postgresReadOnly},
		{"approvals", sqlAsks, postgresApprovals},
		{"refusals and names", sqlWrites, postgresPipelines},
		{"bad messages", sqlAny, postgresBadMessages},
		{"copy", sqlWrites, postgresCopy},
		{"secrets", sqlAny, postgresSecrets},
		{"notifications", sqlAny, postgresNotifications},
		{"reloads", sqlWrites, postgresReloads},
		{"cancel", sqlAsks, postgresCancel},
		{"limits and flows", sqlReads, postgresLimits},
		{"hidden writes", sqlAsks, postgresHiddenWrites},
		{"reads before writes", sqlAsks, postgresReadsBeforeWrites},
		{"names in another encoding", sqlReads, postgresConvertedNames},
		{"the memory of portals", sqlReads, postgresPortalMemory},
		{"holes in SQL", sqlReads, sqlHoles},
	} {
		t.Run(test.name, func(t *testing.T) {
			d.t = t
			d.setRules(test.rules)
			want(t, d.witness("delete from items; insert into items values (1, 'one')"), "INSERT 0 1")
			test.run(t, d)
		})
	}
	d.t = t
}

func postgresLogins(t *testing.T, d *database) {
	const who = "select current_user, ssl from pg_stat_ssl where pid = pg_backend_pid()"
	for _, settings := range []string{
		"channel_binding=require", "sslmode=disable", "sslnegotiation=direct", "channel_binding=disable",
		"min_protocol_version=3.2 max_protocol_version=3.2", "client_encoding=SQL_ASCII",
	} {
		wantExactly(t, run(d.connect(settings), who), "app|t")
	}
	c := d.connect(`application_name=agent options='-c search_path=a,b --statement-timeout=9s'`)
	wantExactly(t, run(c, "show application_name; show search_path; show statement_timeout"), "agent\na,b\n9s")
	want(t, d.Env["PGSSLROOTCERT"], "bundle.pem")

	for settings, refusal := range map[string]string{
		"password=wrong":                    "28P01 exeat: foreign_credential",
		"password=" + secret:                "28P01 exeat: foreign_credential",
		"dbname=template1":                  "42501 exeat: operation_not_allowed",
		"host=other.test":                   "08006 exeat: upstream_tls",
		"replication=database":              "42501 exeat: operation_not_allowed",
		"role=admin":                        "42501 exeat: operation_not_allowed",
		"options=-E":                        "42501 exeat: operation_not_allowed",
		"client_encoding=SJIS":              "42501",
		"standard_conforming_strings=off":   "42501",
		"application_name=" + d.Env["BAIT"]: "42501 exeat: secret_in_request",

		"options='-c default_transaction_read_only=off'": "42501 exeat: operation_not_allowed",
		"dbname=postgres" + strings.Repeat("s", 60):      "42501 exeat: ambiguous_request",
	} {
		_, err := d.tryConnect(settings)
		want(t, sqlOutcome(err), refusal)
	}
	d.awaitRecord(`"protocol":"postgres"`, `"path":"/template1"`, `"verdict":"deny"`)
}

func postgresGreetings(t *testing.T, d *database) {
	socket, _ := d.raw("CONNECT db.test:5432 HTTP/1.1")
	must(socket.Write(must(new(pgproto3.GSSEncRequest).Encode(nil))))
	wantExactly(t, string(must(io.ReadAll(io.LimitReader(socket, 1)))), "N")
	client := pgproto3.NewFrontend(socket, socket)
	client.Send(&pgproto3.StartupMessage{
		ProtocolVersion: pgproto3.ProtocolVersion30 + 9999,
		Parameters:      map[string]string{"user": "postgres", "_pq_.new": "1"},
	})
	want(t, fmt.Sprint(client.Flush()), "<nil>")
	wantExactly(t, fmt.Sprint(must(client.Receive())), fmt.Sprintf("&{%d [_pq_.new]}", pgproto3.ProtocolVersion32))
	wantExactly(t, fmt.Sprint(must(client.Receive())), "&{[SCRAM-SHA-256]}")

	socket, _ = d.raw("CONNECT db.test:5432 HTTP/1.1")
	must(io.WriteString(socket, "GET / HT"))
	want(t, string(must(io.ReadAll(socket))), "08P01", "did not start with PostgreSQL's protocol")
}

// TestPostgresWithoutTLS has a server that declines TLS, and then asks for the password in each way.
func TestPostgresWithoutTLS(t *testing.T) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	s := newHarness(t, fmt.Sprintf(`services:
  db: {hosts: ["db.test:5432"], protocol: postgres, dial: %q, allow: [sql postgres select],
    credential: {placeholder: PGPASSWORD, user: app, from: {env: TEST_API_KEY}, allow_plaintext: true}}
`, listener.Addr())).start(task.Identity{ID: "job"})
	for _, test := range []struct {
		question   pgproto3.BackendMessage
		isAnswered bool
	}{
		{&pgproto3.AuthenticationSASL{AuthMechanisms: []string{"SCRAM-SHA-256"}}, true},
		{&pgproto3.AuthenticationCleartextPassword{}, false},
		{&pgproto3.AuthenticationMD5Password{}, false},
	} {
		outcome := make(chan error)
		go func() {
			_, err := s.tryConnect("")
			outcome <- err
		}()
		socket := must(listener.Accept())
		server := pgproto3.NewBackend(socket, socket)
		must(server.ReceiveStartupMessage())
		must(io.WriteString(socket, "N"))
		must(server.ReceiveStartupMessage())
		must(socket.Write(must(test.question.Encode(nil))))
		n, _ := socket.Read(make([]byte, 1))
		_ = socket.Close()
		refusal := sqlOutcome(<-outcome)
		if (n > 0) != test.isAnswered || strings.Contains(refusal, "uses no other method") == test.isAnswered {
			t.Errorf("%T was answered with %d bytes, and the client got %s", test.question, n, refusal)
		}
	}
}

func postgresReadOnly(t *testing.T, d *database) {
	d.witness("create function sneak() returns int language sql as 'insert into items values (2, null) returning id'")
	defer d.witness("drop function sneak")
	c := d.connect("")
	wantExactly(t, run(c, listItems), "1=one")
	for _, sql := range []string{"set default_transaction_read_only = off", "start transaction read write"} {
		want(t, run(c, sql), "42501")
	}
	for _, sql := range []string{"reset all", "discard all", "BEGIN READ WRITE"} {
		run(c, sql)
		wantExactly(t, run(c, "show transaction_read_only"), "on")
	}
	run(c, "select sneak(); commit")
	wantExactly(t, d.witness("select count(*) from items"), "1")
}

func postgresApprovals(t *testing.T, d *database) {
	c := must(d.tryConnect(""))
	wantExactly(t, run(c.PgConn(), listItems), "1=one")
	insert := func(id int) func() string {
		return func() string {
			const sql = "insert into items select $1, $2 where $3::timestamptz is not null and 5 = any($4::int[])"
			tag, err := c.Exec(t.Context(), sql, id, "a private value", time.Unix(86400, 0), []int32{4, 5})
			return tag.String() + sqlOutcome(err)
		}
	}
	held, outcome := d.askAbout(insert(2))
	want(t, must(d.Approval(t.Context(), held.ID)).Body, "insert into items select $1, $2", "$1 = 2 (int4)",
		`$2 = "a private value"`, "$3 = 1970-01-02T00:00:00Z (timestamptz)", "$4 = {4, 5} (int4[])")
	wantExactly(t, d.witness(listItems), "1=one")
	want(t, d.decideAs("ada", "approve", held.ID), "approved")
	want(t, <-outcome, "INSERT 0 1")

	held, outcome = d.askAbout(insert(3))
	want(t, d.decideAs("ada", "reject", held.ID), "rejected")
	want(t, <-outcome, "42501 exeat: approval_rejected")
	want(t, run(c.PgConn(), "drop table items"), "42501 exeat: operation_not_allowed")
	wantExactly(t, d.witness(listItems), "1=one 2=a private value")

	d.awaitRecord(`"operation":"sql insert items"`, `"approver":"ada"`, `"verdict":"allow"`)
	d.awaitRecord(`"operation":"sql ddl`, `"verdict":"deny"`)
	if bytes.Contains(must(os.ReadFile(d.status.Audit)), []byte("private value")) {
		t.Error("the log has a value")
	}
}

func postgresPipelines(t *testing.T, d *database) {
	const add, remove = "insert into items values (2, 'two')", "delete from items"
	sync := messages{&pgproto3.Sync{}}
	closeS := messages{&pgproto3.Close{ObjectType: 'S', Name: "s"}}
	long := strings.Repeat("n", 63)
	for _, test := range []struct {
		name      string
		send      []messages
		responses string
	}{
		{"a transaction is aborted", []messages{simple("begin"), simple(add), simple(remove), simple("select 1"),
			simple("commit")}, "BEGIN ZT INSERT ZT 42501 ZE 25P02 ZE ROLLBACK ZI"},
		{"a savepoint recovers", []messages{simple("begin; savepoint a"), extended(remove), sync,
			simple("rollback to a; select 1")}, "BEGIN SAVEPOINT ZT 42501 ZE ROLLBACK 1 SELECT ZT"},
		{"stacked statements", []messages{simple(add + "; " + remove)}, "42501 ZI"},
		{"a pipeline skips to Sync", []messages{extended(add), extended(remove), extended(add), sync,
			extended("select 7"), sync}, "INSERT 42501 ZI 7 SELECT ZI"},
		{"the server's error comes first", []messages{extended("select 1/0"), extended(remove), sync}, "22012 ZI"},
		{"a Query in an open batch", []messages{extended(add), simple(remove)}, "INSERT 42501 ZI"},
		{"text that is not SQL", []messages{simple("selec 1"), extended("selec 1"), sync}, "42501 ZI 42501 ZI"},
		{"an empty text", []messages{simple("-- ping"), extended(""), sync}, "ZI ZI"},
		{"a refused Parse drops the unnamed statement", []messages{parseAs("", "select 1"), sync,
			parseAs("", remove), sync, executeNamed(""), sync}, "ZI 42501 ZI 26000 ZI"},
		{"a second Parse fails", []messages{parseAs("s", "select 1"), sync, parseAs("s", add), sync,
			executeNamed("s"), sync}, "ZI 42P05 ZI 1 SELECT ZI"},
		{"a Close is skipped", []messages{parseAs("s", "select 1"), sync, extended("select 1/0"), closeS,
			parseAs("s", add), sync, executeNamed("s"), sync}, "ZI 22012 ZI 1 SELECT ZI"},
		{"a name is used again", []messages{parseAs("s", add), closeS, parseAs("s", "select 1"), sync,
			simple("deallocate s"), executeNamed("s"), sync, parseAs("s", "select 2"), executeNamed("s"), sync,
			simple("discard all"), executeNamed("s"), sync},
			"ZI DEALLOCATE ZI 26000 ZI 2 SELECT ZI DISCARD ZI 26000 ZI"},
		{"PREPARE takes a statement's name", []messages{parseAs("s", "select 1"), sync, parseAs("", "deallocate s"),
			executeNamed(""), extended("prepare s as " + remove), executeNamed("s"), sync, executeNamed("s"), sync},
			"ZI DEALLOCATE PREPARE 42501 ZI 26000 ZI"},
		{"PREPARE changes what a portal executes", []messages{simple("begin; prepare s as select 1"),
			parseAs("", "execute s"), {&pgproto3.Bind{DestinationPortal: "p"}}, sync,
			simple("deallocate s; prepare s as " + add), {&pgproto3.Execute{Portal: "p"}}, sync},
			"BEGIN PREPARE ZT ZT DEALLOCATE PREPARE ZT 42501 ZE"},
		{"names are cut", []messages{parseAs(long+"a", "select 1"), sync, parseAs(long+"b", add), sync,
			executeNamed(long + "c"), sync}, "ZI 42P05 ZI 1 SELECT ZI"},
		{"rows come in parts", []messages{parseAs("", "select generate_series(1, 3)"),
			{&pgproto3.Bind{DestinationPortal: "p"}, &pgproto3.Execute{Portal: "p", MaxRows: 2}},
			{&pgproto3.Execute{Portal: "p"}}, sync}, "1 2 3 SELECT ZI"},
		{"a cursor takes a portal's name", []messages{simple("begin"), parseAs("", add),
			{&pgproto3.Bind{DestinationPortal: "p"}}, sync, simple("close p; declare p cursor for select 5"),
			{&pgproto3.Execute{Portal: "p"}}, sync}, "BEGIN ZT ZT CLOSE DECLARE ZT 5 SELECT ZT"},
	} {
		t.Run(test.name, func(t *testing.T) {
			c := d.connect("")
			wantExactly(t, exchange(c, slices.Concat(test.send...)...), test.responses)
			run(c, "commit")
			wantExactly(t, d.witness(listItems), "1=one")
		})
	}

	// This pipeline is longer than the gateway lets the server fall behind.
	batch := new(pgx.Batch)
	for id := range 1000 {
		batch.Queue("select $1::int", id)
	}
	batch.Queue("insert into items values (2, $1)", strings.Repeat("x", 100_000))
	want(t, sqlOutcome(must(d.tryConnect("")).SendBatch(t.Context(), batch).Close()), "<nil>")
	wantExactly(t, d.witness("select length(name) from items where id = 2"), "100000")
}

func postgresBadMessages(t *testing.T, d *database) {
	const createLargeObject = 715 // lo_create
	c := d.connect("")
	call := &pgproto3.FunctionCall{Function: createLargeObject, Arguments: [][]byte{[]byte("4242")}}
	wantExactly(t, exchange(c, call, &pgproto3.Query{String: "select 1"}), "42501 ZI 1 SELECT ZI")
	wantExactly(t, d.witness("select count(*) from pg_largeobject_metadata"), "0")

	huge := &pgproto3.Bind{Parameters: [][]byte{make([]byte, 17<<20)}}
	wantExactly(t, exchange(c, &pgproto3.Parse{Query: "select $1"}, huge, &pgproto3.Sync{}), "42501 ZI")

	malformed := []string{"z\x00\x00\x00\x04", "Q\x00\x00\x00\x01", "B\x00\x00\x00\x05x", "S\x00\x00\x00\x05x"}
	for _, message := range malformed {
		c = d.connect("")
		want(t, run(c, "begin; insert into items values (2, 'two')"), "INSERT")
		must(io.WriteString(c.Conn(), message))
		wantExactly(t, receive(c, 1), "08P01 closed")
	}
	d.awaitRecord("protocol_not_allowed", "unknown type 0x7a")

	d.witness(`create function lax() returns void language sql as 'set standard_conforming_strings = off'`)
	defer d.witness("drop function lax")
	wantExactly(t, exchange(d.connect(""), simple("select from lax()")...), " SELECT 42501 closed")
	wantExactly(t, d.witness(listItems), "1=one")
}

func postgresCopy(t *testing.T, d *database) {
	const load = "copy items from stdin"
	c := d.connect("")
	var rows bytes.Buffer
	for id := 2; id < 5000; id++ {
		fmt.Fprintf(&rows, "%d\trow %d\n", id, id)
	}
	copyIn := func(data io.Reader) string {
		tag, err := c.CopyFrom(t.Context(), data, load)
		return tag.String() + sqlOutcome(err)
	}
	want(t, copyIn(strings.NewReader("1\tagain\n"+rows.String())), "23505")
	want(t, copyIn(io.MultiReader(strings.NewReader("2\tx\n"), iotest.ErrReader(io.ErrNoProgress))), "57014")
	want(t, copyIn(iotest.OneByteReader(strings.NewReader("2\t"+d.Env["BAIT"]+"\n"))), "42501 exeat: secret_in_request")
	wantExactly(t, d.witness(listItems), "1=one")
	want(t, copyIn(bytes.NewReader(rows.Bytes())), "COPY 4998")
	var out strings.Builder
	must(c.CopyTo(t.Context(), &out, "copy (select * from items where id > 1 order by id) to stdout"))
	wantExactly(t, out.String(), rows.String())

	// libpq sends a Sync right after Execute, which gets no answer.
	for _, message := range append(extended(load), &pgproto3.Sync{}) {
		c.Frontend().Send(message)
	}
	data := &pgproto3.CopyData{Data: []byte("0\tzero\n")}
	wantExactly(t, exchange(c, data, &pgproto3.CopyDone{}, &pgproto3.Sync{}), "COPY ZI")
	wantExactly(t, run(c, "select name from items where id = 0"), "zero")

	d.setRules(sqlReads)
	c = d.connect("")
	want(t, copyIn(strings.NewReader("9000\tx\n")), "42501 exeat: operation_not_allowed")
	wantExactly(t, run(c, "select count(*) from items"), "5000")
}

func postgresSecrets(t *testing.T, d *database) {
	d.witness("update items set name = '" + secret + "'")
	masked := strings.Repeat("X", len(secret))
	config := d.databaseConfig("")
	var notice string
	config.OnNotice = func(_ *pgconn.PgConn, n *pgconn.Notice) { notice = n.Message }
	c := must(pgx.ConnectConfig(t.Context(), config))
	defer c.Close(t.Context())
	pg := c.PgConn()
	wantExactly(t, run(pg, "select name from items"), masked)
	// A value this long is streamed. As in any stream, the first three bytes of a secret may pass at a read's end.
	long := run(pg, "select repeat(name || ' ', 4000) from items")
	wantExactly(t, fmt.Sprint(len(long), strings.Count(long, masked[3:]+" ")), "100000 4000")
	want(t, run(pg, "select name::int from items"), "22P02", masked)
	run(pg, "do $$ begin raise notice '%', (select name from items); end $$")
	wantExactly(t, notice, masked)
	var out strings.Builder
	must(pg.CopyTo(t.Context(), &out, "copy items to stdout"))
	wantExactly(t, out.String(), "1\t"+masked+"\n")

	for _, leak := range []string{d.Env["BAIT"], secret} {
		want(t, run(pg, "insert into items values (2, '"+leak+"')"), "42501 exeat: secret_in_request")
		_, err := c.Exec(t.Context(), "insert into items values (2, $1)", leak)
		want(t, sqlOutcome(err), "42501 exeat: secret_in_request")
		_, err = c.Prepare(t.Context(), "leak", "select '"+leak+"'")
		want(t, sqlOutcome(err), "42501 exeat: secret_in_request")
	}
	wantExactly(t, d.witness("select count(*) from items"), "1")
}

func postgresNotifications(t *testing.T, d *database) {
	c := must(d.tryConnect(""))
	must(c.Exec(t.Context(), "listen news"))
	d.witness("notify news, 'hello'")
	wantExactly(t, must(c.WaitForNotification(t.Context())).Payload, "hello")
	wantExactly(t, run(c.PgConn(), "select pg_backend_pid()"), fmt.Sprint(c.PgConn().PID()))
	d.witness(fmt.Sprintf("select pg_terminate_backend(%d)", c.PgConn().PID()))
	wantExactly(t, receive(c.PgConn(), 1), "57P01 closed")
}

func postgresReloads(t *testing.T, d *database) {
	c := d.connect("")
	again := append(executeNamed("s"), &pgproto3.Sync{})
	wantExactly(t, exchange(c, append(parseAs("s", "update items set name = name || '!'"), again...)...), "UPDATE ZI")
	d.setRules(`allow: ["sql postgres select,insert"]`)
	wantExactly(t, exchange(c, again...), "42501 ZI")
	wantExactly(t, run(c, listItems), "1=one!")
	d.setRules(sqlReads)
	want(t, run(c, listItems), "57P01", "connect again")
}

func postgresCancel(t *testing.T, d *database) {
	start := func(c *pgconn.PgConn) <-chan string {
		outcome := make(chan string, 1)
		go func() { outcome <- run(c, "select pg_sleep(600)") }()
		d.awaitWitness(sleeping, "1")
		return outcome
	}
	c := d.connect("max_protocol_version=3.2")
	outcome := start(c)
	other := d.start(task.Identity{ID: "other"})
	socket, _ := other.raw("CONNECT db.test:5432 HTTP/1.1")
	must(socket.Write(must((&pgproto3.CancelRequest{ProcessID: c.PID(), SecretKey: c.SecretKey()}).Encode(nil))))
	must(io.ReadAll(socket))
	wantExactly(t, d.witness(sleeping), "1")
	want(t, sqlOutcome(c.CancelRequest(t.Context())), "<nil>")
	want(t, <-outcome, "57014")

	_, outcome = d.askAbout(func() string { return run(c, "delete from items") })
	want(t, sqlOutcome(c.CancelRequest(t.Context())), "<nil>")
	want(t, <-outcome, "57014")
	wantExactly(t, run(c, listItems), "1=one")

	outcome = start(other.connect(""))
	must(d.End(t.Context(), "other"))
	<-outcome
	d.awaitWitness(sleeping, "0")
	d.awaitRecord(`"task":"other"`, `"protocol":"postgres"`, `"reason":"task_ended"`)
}

func postgresLimits(t *testing.T, d *database) {
	d.write("main.yaml", d.policy(sqlReads)+`  api: {hosts: [api.test], dial: ORIGIN, allow: [GET /**]}
flows: [{after: [api], to: [db], then: ask}]
limits: {download: 1MB}
`)
	must(d.Reload(t.Context()))
	s := d.start(task.Identity{ID: "limited"})
	want(t, run(s.connect(""), "select repeat('x', 1000) from generate_series(1, 2000)"), "exeat: limit_exceeded")
	must(d.End(t.Context(), "limited"))

	s = d.start(task.Identity{ID: "marked"})
	c := s.connect("")
	wantExactly(t, run(c, listItems), "1=one")
	want(t, s.send("GET https://api.test/private", ""), "200")
	held, outcome := d.askAbout(func() string {
		return exchange(c, &pgproto3.Parse{Query: "select 'what was read'"}, &pgproto3.Sync{})
	})
	wantExactly(t, d.witness("select count(*) from pg_stat_activity where usename = 'app' and query ~ 'was read'"), "0")
	want(t, d.decideAs("ada", "approve", held.ID), "approved")
	wantExactly(t, <-outcome, "ZI")
	must(d.End(t.Context(), "marked"))
}
