//go:build linux && clients

package clients

import (
	"slices"
	"strings"
	"testing"
)

// richSchema has one of most kinds of object, since psql and pg_dump send further queries for those that they find.
const richSchema = `create schema shop;
create type mood as enum ('glad'); create type pair as (a int, b int); create type span as range (subtype = float8);
create domain positive as int check (value > 0);
create collation plain from "C";
create table orders (id serial primary key, item int references items, n positive default 1 check (n < 9), m mood,
	twice int generated always as (id * 2) stored, number int generated always as identity);
create index on orders (abs(item)); create statistics related on item, n from orders;
create table events (at date) partition by range (at); create table early partition of events default;
create table heir () inherits (items);
create view named as select name from items; create materialized view counted as select count(*) from items;
create function touch() returns trigger language plpgsql as 'begin return new; end';
create function twice(int) returns int immutable return $1 * 2;
create procedure tidy() language sql as 'select 1';
create aggregate total(int) (sfunc = int4pl, stype = int);
create operator !!! (function = twice, rightarg = int);
create trigger touched before insert on orders for each row execute function touch();
create rule quiet as on insert to named do instead nothing;
create policy own on orders using (true);
create publication feed for table orders (id, item) where (id > 0);
create text search configuration words (copy = english); create text search dictionary few (template = simple);
create extension pg_trgm;
comment on table orders is 'what was bought';
grant select on orders to public; alter default privileges grant select on tables to public;
`

const describeCommands = `d dA dAc dAf dAo dAp da db dc dconfig dC dd dD ddp dE des det deu dew df dF dFd dFp dFt dg di
	dl dL dm dn do dO dp dP drds drg dRp dRs ds dt dT du dv dx dX dy l z`

// completions are lines typed at psql's prompt. Each works only if its tabs complete the word before them.
var completions = []string{
	"select 'table ' || name from ite\t;",
	"select 'schema ' || name from publ\tite\t;",
	"select 'column ' || name from items where nam\t = 'one';",
	"show statement_tim\t;",
	"set intervalstyle to iso\t;",
	"set timezone to 'Europe/Amst\t;",
	"\\sf twi\t",
	"\\dT moo\t",
	"\\du ap\t",
	"\\q",
}

func TestReadingClientsNeedOnlySelect(t *testing.T) {
	l := newPostgresLab(t)
	l.Write("schema.sql", richSchema)
	l.Run("--policy policy.yaml", "psql -q -v ON_ERROR_STOP=1 -f schema.sql")
	writePostgresPolicy(l, "allow: [sql app select]")

	var script strings.Builder
	for command := range strings.FieldsSeq(describeCommands) {
		script.WriteString(`\` + command + "\n")
		// With a +, \db and \dRs need a privilege, \deu shows passwords, and the others are the same.
		if !slices.Contains(strings.Fields("db dd ddp deu dp drds drg dRs dX z"), command) {
			script.WriteString(`\` + command + "+\n")
		}
	}
	script.WriteString("\\d+ public.*\n\\sf twice\n\\sv named\n\\dx+ pg_trgm\n\\dF+ words\n\\conninfo\n" +
		"select 1 as described \\gdesc\n\\copy items to stdout\n\\set FETCH_COUNT 1\ntable items;\n")
	l.Write("describe.sql", script.String())
	l.Write("typed", strings.Join(completions, "\n")+"\n")
	out := l.Run("--policy policy.yaml", `psql -v ON_ERROR_STOP=1 -f describe.sql >/tmp/described
		grep -e '^ *Table "' -e described /tmp/described
		pg_dump --create
		pg_dump --inserts -t items
		pg_dump -Fd -j 2 -f /tmp/dump
		TERM=dumb script -qec 'psql -At -P pager=off' /dev/null <typed`)
	has(t, out, `Table "public.orders"`, "described", "CREATE AGGREGATE", "INSERT INTO public.items",
		"table one", "schema one", "column one", "Europe/Amsterdam")
	nothingRefused(t, l)
}

func TestSQLRulesAreExplainedTestedAndLearned(t *testing.T) {
	l := newPostgresLab(t)
	l.Run("--policy policy.yaml", `psql -c 'begin; table items' -c "insert into items values (2, 'private'); commit"`)
	for _, r := range l.Records() {
		if strings.Contains(r.Operation+r.Message, "private") {
			t.Errorf("a record holds a value: %+v", r)
		}
	}
	has(t, l.Sh(0, `exeat learn "$1"/audit.jsonl`, l.State), "sql app ", "select", "insert")

	l.Write("policy.yaml", `version: 1
services:
  db: {hosts: [db.test], protocol: postgres, allow: [sql app select], ask: ["sql app insert,delete"]}
tests:
  - {request: "postgres://db.test/app SELECT * FROM users", expect: allow}
  - {request: "postgres://db.test/app WITH d AS (DELETE FROM users) SELECT 1", expect: ask}
  - {request: "postgres://db.test/app DROP TABLE users", expect: deny}
  - {request: "postgres://db.test/app SELECT FROM FROM", expect: deny}
  - {request: "postgres://db.test/other SELECT 1", expect: deny}
`)
	has(t, l.Sh(0, "exeat check policy.yaml"), "tests passed: 5")
	const explain = "exeat explain --policy policy.yaml postgres://db.test/app "
	has(t, l.Sh(1, explain+"'select 1 -- note\n; truncate users'"), "run DDL on users in database app")
}
