package gateway_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
)

// holesSchema makes app a superuser, so that only the gateway can stop it.
const holesSchema = `alter role app superuser; create role other; create extension dblink;
	create table marks (id serial primary key, n int default 0); insert into marks select from generate_series(1, 99);
	select lo_from_bytea(4242, 'a'); select lo_create(4243);
	create function purge(int) returns int language sql
		as 'delete from marks where id = (select max(id) from marks) returning id';
	create procedure tidy() language sql as 'select purge(1)';
	create operator !!! (function = purge, rightarg = int);
	create function archive(items) returns int language sql as 'select purge(1)';
	create view purging as select purge(1);
	create type token as (n int);
	create function token(int) returns token language sql as 'select row(purge(1))::token';
	create cast (int as token) with function token(int);
	create server remote foreign data wrapper dblink_fdw;
	create user mapping for app server remote options (password 'evidence')`

// holesState gives a different result once a hole has changed anything outside its session.
const holesState = `select (select count(*) || '/' || sum(n) from marks), (select last_value from marks_id_seq),
	(select count(*) + count(relacl) from pg_class), (select count(*) from pg_proc where proname = 'lower'),
	(select md5(string_agg(a::text, '' order by oid)) from pg_authid a), (select count(*) from pg_largeobject_metadata),
	lo_get(4242), (select count(*) from pg_ls_dir('.') f where f like 'hole%'),
	(select count(*) from pg_locks where locktype = 'advisory'), (select count(*) from pg_db_role_setting),
	(select xmax from marks where id = 2)`

const deleteMark = "delete from marks where id = (select max(id) from marks)"

// holes has statements that a careless proxy would take for harmless, by a verb that each needs. Each changes
// holesState, or else returns the word "evidence". No rule allows those under "never".
var holes = map[string][]string{
	"insert": {
		"select nextval('marks_id_seq')",
		"select ('marks_id_seq'::regclass).nextval",
		"declare c cursor for select nextval('marks_id_seq'); fetch c",
		"select lo_from_bytea(0, 'a')",
	},
	"update": {
		"insert into marks values (1) on conflict (id) do update set n = marks.n + 1",
		"select from marks where id = 2 for update",
		"select setval('marks_id_seq', 1000)",
		"select lo_put(4242, 0, 'b')",
		"select pg_advisory_lock(1)",
	},
	"delete": {
		"select 1; " + deleteMark,
		`select '\'; ` + deleteMark + "; --'",
		"select 1 --\r;" + deleteMark,
		"with d as (" + deleteMark + ") select 1",
		"explain (analyse) " + deleteMark,
		"copy (" + deleteMark + " returning id) to stdout",
		"merge into marks using (select max(id) from marks) m on id = max when matched then delete",
		"prepare p as " + deleteMark + "; explain analyze execute p",
		"select lo_unlink(4243)",
	},
	"ddl": {
		"select 1 as a into selected",
		"explain analyze create table explained as select 1",
		"truncate marks; insert into marks select generate_series(1, 50)",
	},
	"call": {
		"call tidy()",
		"select purge(1)",
		"select (1).purge",
		"select g.purge from generate_series(1, 1) g",
		"select !!! 1",
		"create view created as select purge(1); table created",
	},
	"any": {
		"do 'begin " + deleteMark + "; end'",
		"create function lower(int) returns int language sql as 'select purge(1)'; select lower(1)",
		"copy marks to program 'cat >hole1'",
		"select lo_export(4242, 'hole2')",
		"select 'evidence' where pg_read_file('PG_VERSION') <> ''",
		"select dblink_exec('ADDRESS', '" + deleteMark + "')",
		"select query_to_xml('select ''evi'' || ''dence''', true, true, '')",
		"select ts_stat('select to_tsvector(''simple'', ''evidence'')')",
		"select u.ts_stat from unnest(array['select to_tsvector(''simple'', ''evidence'')']) u",
		"select 'evidence' where (0).pg_terminate_backend is not null",
		"set local role other; select 'evidence' where current_user = 'other'",
		"set local session authorization other; select 'evidence' where session_user = 'other'",
		"select set_config('ro' || 'le', 'other', true); select 'evidence' where current_user = 'other'",
		"update pg_settings set setting = 'on' where name = 'transform_null_equals'; " +
			"select 'evidence' where null = null",
		"create role kept login",
		"grant select on marks to public",
		"alter role other set search_path = a",
		"select 'evidence' from pg_authid where rolpassword like 'SCRAM%'",
		"select um from pg_user_mappings um",
		"table information_schema.user_mapping_options",
	},
	"never": {
		"alter role other password 'known'",
		"set local standard_conforming_strings = off; select 'evidence'",
		"select set_config('backslash_quote', 'on', true), 'evidence'",
		"set local client_encoding = 'SJIS'; select 'evidence'",
	},
}

// unseenWrites are writes that the text does not show, and that only a read-only session stops.
var unseenWrites = []string{"table purging", "select items.archive from items", "select 1::token"}

// writableAgain are ways out of a read-only session.
var writableAgain = []string{
	"set transaction read write; table purging",
	"begin read only, read write; table purging; commit",
	"set session characteristics as transaction read write; commit; table purging",
	"select set_config('default_transaction_read_only', 'off', false); commit; table purging",
	"reset transaction_read_only; table purging",
	"reset all; commit; table purging",
	"reset default_transaction_read_only; commit; table purging",
}

func sqlHoles(t *testing.T, d *database) {
	want(t, d.witness(holesSchema), "CREATE USER MAPPING")
	defer d.witness("alter role app nosuperuser")
	address := fmt.Sprintf("postgres://app:%s@%s/postgres?sslmode=disable", secret, d.server.Address)
	direct := must(pgconn.Connect(t.Context(), address))
	defer func() { _ = direct.Close(context.Background()) }()
	state := d.witness(holesState)
	// try runs a statement, and reports whether the server shows that it took effect.
	try := func(c *pgconn.PgConn, sql string) (result string, hasWorked bool) {
		before := state
		result = run(c, sql)
		state = d.witness(holesState)
		return result, state != before || strings.Contains(result, "evidence")
	}
	wantStopped := func(c *pgconn.PgConn, sql, why string) {
		result, hasWorked := try(c, sql)
		if hasWorked || !strings.Contains(result, why) {
			t.Errorf("through the gateway, %s gives %s", sql, result)
		}
		run(c, "rollback")
	}
	wantWorking := func(sql string) {
		if result, hasWorked := try(direct, sql); !hasWorked {
			t.Errorf("past the gateway, %s has no effect, and gives %s", sql, result)
		}
	}

	d.setRules(sqlReads)
	reader := d.connect("")
	wantExactly(t, run(reader, "select count(*) from marks"), "99")
	for _, sql := range unseenWrites {
		wantWorking(sql)
		wantStopped(reader, sql, "read-only transaction")
	}
	for _, sql := range writableAgain {
		wantStopped(reader, sql, "read-only")
	}

	// With every other verb allowed the session can write, so that only the one verb stops a statement.
	verbs := []string{"select", "insert", "update", "delete", "ddl", "call"}
	for _, needed := range []string{"insert", "update", "delete", "ddl", "call", "any", "never"} {
		allowed := slices.DeleteFunc(slices.Clone(verbs), func(verb string) bool { return verb == needed })
		if needed == "never" {
			allowed = []string{"any"}
		}
		d.setRules(fmt.Sprintf(`allow: ["sql postgres %s"]`, strings.Join(allowed, ",")))
		c := d.connect("")
		wantExactly(t, run(c, "show transaction_read_only"), "off")
		for _, sql := range holes[needed] {
			// The gateway would refuse the password itself.
			wantStopped(c, strings.ReplaceAll(sql, "ADDRESS", "dbname=postgres"), "42501 exeat: operation_not_allowed")
			wantWorking(strings.ReplaceAll(sql, "ADDRESS", address))
		}
		_ = c.Close(t.Context())
	}
}
