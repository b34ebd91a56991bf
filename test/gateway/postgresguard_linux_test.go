package gateway_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

// postgresHiddenWrites has a view that writes. Where writes need approval, no way of reading it may add a row.
func postgresHiddenWrites(t *testing.T, d *database) {
	want(t, d.witness(`create function adds() returns int language sql as 'insert into items values (2) returning id';
		create function folded() returns int immutable language plpgsql as 'begin return adds(); end';
		create view adding as select adds(); create view planned as select folded();
		grant select on adding, planned to app`), "GRANT")
	defer d.witness("drop function adds, folded cascade")
	const read, hold = "table adding", "declare c cursor with hold for table adding"
	sync := messages{&pgproto3.Sync{}}
	bindP := messages{&pgproto3.Bind{DestinationPortal: "p"}}
	executeP := messages{&pgproto3.Execute{Portal: "p"}}
	for _, test := range []struct {
		name string
		send []messages
		code string
	}{
		{"a Query", []messages{simple(read)}, "25006"},
		{"an Execute", []messages{extended(read), sync}, "25006"},
		{"a Bind", []messages{parseAs("", "table planned"), bindP, sync}, "25006"},
		{"a transaction", []messages{simple("begin read write"), simple(read)}, "25006"},
		{"a transaction in one text", []messages{simple("begin; table adding; commit")}, "25006"},
		{"after a COMMIT in a pipeline", []messages{extended("begin"), extended("select"), extended("commit"),
			extended(read), sync}, "25006"},
		{"after a chained COMMIT", []messages{simple("begin"), simple("select; commit and chain"),
			simple(read)}, "25006"},
		{"after a rollback to the gateway's savepoint", []messages{simple("begin; savepoint exeat_read_only"),
			simple("select 1/0"), simple("rollback to exeat_read_only"), simple(read)}, "25006"},
		{"a portal that runs later", []messages{simple("begin"), parseAs("", read), bindP, sync,
			simple("show timezone"), executeP, sync}, "25006"},
		{"a cursor in a portal's place", []messages{simple("begin"), parseAs("", "show timezone"), bindP,
			extended("close p"), extended("declare p cursor for " + read), executeP, sync}, "25006"},
		{"a cursor after one that is only explained", []messages{simple("begin"), parseAs("", "show timezone"), bindP,
			simple("close p; explain declare q cursor for select; declare p cursor for " + read),
			executeP, sync}, "25006"},
		{"a prepared statement", []messages{simple("prepare p as " + read), simple("execute p")}, "25006"},
		{"a held cursor", []messages{simple(hold)}, "25006"},
		{"a held cursor in a transaction", []messages{simple("begin"), simple(hold)}, "42501"},
		{"a held cursor before READ WRITE", []messages{simple("begin; " + hold),
			simple("set transaction read write")}, "42501"},
		{"a held cursor whose COMMIT is skipped", []messages{simple("begin; " + hold + "; savepoint a"),
			simple("select 1/0; commit"), simple("rollback to a; release a"),
			simple("set transaction read write")}, "42501"},
		{"after a COMMIT in one text", []messages{simple("commit; " + read)}, "42501"},
		{"after READ WRITE in one text", []messages{simple("set transaction read write; " + read)}, "42501"},
	} {
		t.Run(test.name, func(t *testing.T) {
			try := func() (responses, rows string) {
				c := d.connect("")
				defer c.Close(t.Context())
				responses = exchange(c, slices.Concat(test.send...)...)
				run(c, "commit")
				return responses, d.witness("delete from items where id = 2")
			}
			d.setRules(sqlWrites)
			_, rows := try()
			wantExactly(t, rows, "DELETE 1")
			d.setRules(sqlAsks)
			responses, rows := try()
			want(t, responses, test.code)
			wantExactly(t, rows, "DELETE 0")
		})
	}
}

// postgresReadsBeforeWrites checks that running reads in read-only mode leaves a transaction as its client expects.
func postgresReadsBeforeWrites(t *testing.T, d *database) {
	c := d.connect("")
	sync := messages{&pgproto3.Sync{}}
	approve := func(send ...messages) string {
		held, outcome := d.askAbout(func() string { return exchange(c, slices.Concat(send...)...) })
		want(t, d.decideAs("ada", "approve", held.ID), "approved")
		return <-outcome
	}
	wantExactly(t, exchange(c, slices.Concat(simple("select 1/0"), simple("select 1"))...), "22012 ZI 1 SELECT ZI")
	wantExactly(t, run(c, "show transaction_read_only"), "off")
	_, err := c.Exec(t.Context(), "select missing").ReadAll()
	if e, ok := errors.AsType[*pgconn.PgError](err); !ok || int(e.Position) != len("select m") {
		t.Errorf("the error does not point into the client's text: %#v", err)
	}
	wantExactly(t, approve(extended("begin"), extended("select set_config('app.name', 'two', true)"), sync,
		simple("savepoint a"), simple("select 1/0"), simple("select 2"), simple("rollback to a"), simple("select 3"),
		simple("release a"), simple("select 4"),
		extended("insert into items values (2, current_setting('app.name'))"), extended("select 5"), sync,
		simple("commit")),
		"BEGIN two SELECT ZT SAVEPOINT ZT 22012 ZE 25P02 ZE ROLLBACK ZT 3 SELECT ZT RELEASE ZT 4 SELECT ZT "+
			"INSERT 5 SELECT ZT COMMIT ZI")
	wantExactly(t, d.witness(listItems), "1=one 2=two")

	// Each of two serializable transactions changes what the other has read, so one must fail.
	run(c, "begin isolation level serializable")
	wantExactly(t, run(c, "select name from items where id = 1"), "one")
	want(t, d.witness("begin isolation level serializable; select name from items where id = 2; "+
		"update items set name = 'first' where id = 1; commit"), "COMMIT")
	want(t, approve(simple("update items set name = 'second' where id = 2"), simple("commit")), "40001")

	wantExactly(t, exchange(c, slices.Concat(extended("select 1"), extended("delete from items"), sync)...),
		"1 SELECT 42501 ZI")
	d.awaitRecord("which this transaction cannot leave")
}

// postgresConvertedNames has two names that differ only past the length to which the server cuts them in UTF-8.
func postgresConvertedNames(t *testing.T, d *database) {
	want(t, d.witness("create database converting owner app encoding 'UTF8' template template0"), "CREATE DATABASE")
	d.setRules(`allow: ["sql converting select,insert,ddl"]`)
	c := d.connect("dbname=converting client_encoding=LATIN1")
	want(t, run(c, "create table kept as select 1"), "SELECT 1")
	want(t, run(c, "delete from kept"), "42501")
	name := strings.Repeat("é", 16)
	want(t, run(c, "prepare "+name+"a as delete from kept"), "42501 exeat: ambiguous_request")
	run(c, "prepare "+name+"b as select")
	run(c, "execute "+name+"b")
	wantExactly(t, run(c, "select count(*) from kept"), "1")
}

// postgresPortalMemory binds a short text that stands for many operations, until the session has no room.
func postgresPortalMemory(t *testing.T, d *database) {
	var prepares strings.Builder
	for i := range 900 {
		fmt.Fprintf(&prepares, "prepare p as table t%d;", i)
	}
	c := d.connect("")
	want(t, run(c, "prepare p as select; "+prepares.String()), "42P01")
	// These statements take most of the room.
	filler := strings.Repeat(" ", 256<<10)
	for i := range 58 {
		wantExactly(t, exchange(c, append(parseAs(fmt.Sprint("s", i), filler), &pgproto3.Sync{})...), "ZI")
	}
	binds := parseAs("", "execute p")
	for i := range 40 {
		binds = append(binds, &pgproto3.Bind{DestinationPortal: fmt.Sprint("p", i)})
	}
	wantExactly(t, exchange(c, append(binds[:3:3], &pgproto3.Sync{})...), "ZI")
	wantExactly(t, exchange(c, append(binds, &pgproto3.Sync{})...), "42501 ZI")
	d.awaitRecord("limit_exceeded", "portals take more")
}
