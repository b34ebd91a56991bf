//go:build linux && clients

package clients

import (
	"fmt"
	"strings"
	"testing"

	"github.com/exeat/exeat/test/lab"
)

const databasePassword = "pw-6b1f0c9e4d7a2583"

// newPostgresLab starts PostgreSQL at db.test, where the role app owns the database app with the table items, and
// can log in only by SCRAM over TLS. It writes policy.yaml, whose service allows every statement.
func newPostgresLab(t *testing.T, tools ...string) *lab.Lab {
	t.Helper()
	l := newLab(t, append(tools, "postgresql/bin")...)
	logVersion(t, l, "psql --version")
	certificate, key := lab.SelfSigned(t, "db.test")
	l.Write(l.Base+"/server.pem", string(certificate)+string(key))
	l.Write(l.Base+"/roots.pem", string(certificate)+l.Read(l.Roots()))
	l.Write(l.Base+"/setup.sql", "create role app login password '"+databasePassword+"'\n"+
		"create database app owner app\n")
	startDaemon(t, l, "ready to accept connections", `initdb --no-sync -A trust -D data >/dev/null &&
		install -m 600 server.pem data/server.pem &&
		echo 'hostssl all all all scram-sha-256' >data/pg_hba.conf &&
		postgres --single -F -D data postgres <setup.sql &&
		echo "create table items (id int primary key, name text); insert into items values (1, 'one');" \
			"alter table items owner to app" | postgres --single -F -D data app &&
		postgres -F -D data -h '*' -k '' -c dynamic_shared_memory_type=mmap \
			-c ssl=on -c ssl_cert_file=server.pem -c ssl_key_file=server.pem`)
	l.Env = append(l.Env, "DB_PASSWORD="+databasePassword, "SSL_CERT_FILE="+l.Base+"/roots.pem")
	writePostgresPolicy(l, "allow: [sql app any]")
	return l
}

func writePostgresPolicy(l *lab.Lab, serviceRules string) {
	l.Write("policy.yaml", `{version: 1, services: {db: {hosts: ["db.test:5432"], protocol: postgres, `+serviceRules+`,
		env: {PGHOST: db.test, PGUSER: anyone, PGDATABASE: app},
		credential: {placeholder: PGPASSWORD, user: app, from: {env: DB_PASSWORD}}}}}`)
}

const nodePostgres = `const {Client} = require(process.argv[2]);
(async () => {
	for (const options of [{}, {ssl: true, enableChannelBinding: true}]) {
		const client = new Client(options);
		await client.connect();
		const named = {name: 'find', text: 'select name from items where id = $1', values: [1]};
		console.log((await client.query(named)).rows[0].name, (await client.query(named)).rowCount);
		await client.query('delete from items where id = $1', [1]).catch(e => console.log(e.code, e.message));
		console.log((await client.query('select count(*) from items')).rows[0].count);
		await client.end();
	}
})()`

func TestPostgresClients(t *testing.T) {
	l := newPostgresLab(t, "node-runtime/bin", "pg")
	run := func(script string) string { return l.Run("--policy policy.yaml --read "+toolsDir+"/pg", script) }

	out := run(`for mode in '' sslmode=disable sslmode=verify-full 'sslmode=verify-full channel_binding=require' \
			'sslmode=verify-full sslnegotiation=direct' min_protocol_version=3.2; do
			psql -At -d "$mode" -c 'select current_user, ssl from pg_stat_ssl where pid = pg_backend_pid()'
		done
		seq 2 50000 | psql -c 'copy items (id) from stdin'
		psql -c 'copy items (id) to stdout' | tail -n 1
		printf %s 'delete from items where id > $1 \bind 1 \g' | psql
		timeout -s INT 2 psql -c 'select pg_sleep(600)' 2>&1 || true`)
	has(t, out, strings.Repeat("app|t\n", 6), "COPY 49999\n50000\nDELETE 49999\n", "canceling statement")

	out = run(`pgbench -i -q
		for mode in simple extended prepared; do pgbench -M $mode -c 2 -t 50; done
		printf '%s\n' '\startpipeline' 'select 1;' '\syncpipeline' 'select 2;' '\endpipeline' >/tmp/pipeline.sql
		pgbench -n -M prepared -t 100 -f /tmp/pipeline.sql
		pg_dump --clean >/tmp/dump.sql
		psql -q -v ON_ERROR_STOP=1 -f /tmp/dump.sql
		psql -At -c 'select count(*) from pgbench_accounts'`)
	if strings.Count(out, "processed: 100/100") != 4 || !strings.Contains(out, "\n100000\n") {
		t.Error(out)
	}
	nothingRefused(t, l)

	writePostgresPolicy(l, "allow: [sql app select]")
	l.Write("client.js", nodePostgres)
	out = run(`pg_dump -t items; pgbench -n -S -M prepared -t 10; node client.js ` + toolsDir + `/pg/node_modules/pg
		psql -c 'drop table items' || true`)
	has(t, out, "1\tone\n", "processed: 10/10", "ERROR:  exeat: operation_not_allowed")
	if strings.Count(out, "one 1\n42501 exeat: operation_not_allowed") != 2 {
		t.Error(out)
	}
}

// TestPostgresClientsWhereWritesAsk has the clients read while the gateway keeps each read in read-only mode.
func TestPostgresClientsWhereWritesAsk(t *testing.T) {
	l := newPostgresLab(t)
	run := func(script string) string { return l.Run("--policy policy.yaml", script) }
	run(`pgbench -i -q && psql -c 'select lo_create(0)'`)

	writePostgresPolicy(l, `allow: [sql app select], ask: ["sql app insert,update,delete"]`)
	out := run(`pg_dump -B -t items
		pg_dump -B -j 2 -F d -f /tmp/dump && echo dumped in parallel
		psql -c '\d items'
		psql -v ON_ERROR_ROLLBACK=on -v FETCH_COUNT=1 -At -c begin -c 'select 1/0' -c 'select 6*7' -c commit
		for mode in simple extended prepared; do pgbench -n -S -M $mode -t 10; done`)
	has(t, out, "1\tone\n", "dumped in parallel", "items_pkey", "42\nCOMMIT")
	if strings.Count(out, "processed: 10/10") != 3 {
		t.Error(out)
	}
	nothingRefused(t, l)
	has(t, run("pg_dump >/dev/null || true"), "leave out large objects with -B")
}

func TestPostgresRoleFromVault(t *testing.T) {
	l := newLab(t, "postgresql/bin")
	db := lab.StartPostgres(t)
	vault := lab.StartVault(t)
	db.LeaseFrom(vault, map[string]string{"app": "1h"})
	vault.Post("database/roles/brief", `{"db_name": "db", "default_ttl": "5s", "max_ttl": "5s",
		"creation_statements": ["create role \"{{name}}\" login password '{{password}}'"]}`)
	l.Env = append(l.Env, "VAULT_ADDR="+vault.Address(), "VAULT_TOKEN="+lab.VaultToken)
	start := func(role, plaintext, script string) *lab.Process {
		l.Write("policy.yaml", fmt.Sprintf(`{version: 1, services: {db: {hosts: ["db.test:5432"], protocol: postgres,
			dial: %q, allow: [sql postgres any], env: {PGHOST: db.test, PGUSER: anyone, PGDATABASE: postgres},
			credential: {placeholder: PGPASSWORD, allow_plaintext: %s,
				from: {vault: database/creds/%s, field: password}}}}}`, db.Address, plaintext, role))
		return l.Start(`exeat run --policy policy.yaml -- sh -c "$1"`, script)
	}
	sessions := func() string {
		out, _ := db.Query(lab.PostgresAdmin, lab.PostgresAdmin, "select count(*) from pg_stat_activity where usename "+
			"is distinct from 'admin' and backend_type = 'client backend'")
		return out
	}
	awaitNoRole := func(t *testing.T) {
		lab.Await(t, "the roles and their sessions to be gone", func() bool {
			return db.LeasedRoles() == "" && sessions() == "0"
		})
	}

	t.Run("a server without TLS is refused", func(t *testing.T) {
		p := start("app", "false", "psql -c 'select 1'")
		p.Finish()
		has(t, p.Output(), "upstream_tls", "allow_plaintext")
		awaitNoRole(t)
	})
	t.Run("the task ends while a statement runs", func(t *testing.T) {
		p := start("app", "true", `psql -At -c 'create temp table t ()' -c 'select pg_sleep(600)' &
			until psql -Atc 'select wait_event from pg_stat_activity' | grep -q PgSleep; do :; done
			psql -Atc 'select current_user'`)
		if status := p.Finish(); status != 0 || strings.Contains(p.Output(), "revo") {
			t.Errorf("status %d: %s", status, p.Output())
		}
		has(t, p.Output(), "v-token-")
		awaitNoRole(t)
	})
	t.Run("the lease runs out", func(t *testing.T) {
		p := start("brief", "true", `psql -At -c 'select current_user' -c 'select pg_sleep(600)' >/tmp/first
			[ "$(psql -Atc 'select current_user')" != "$(cat /tmp/first)" ] && echo another role`)
		p.Finish()
		has(t, p.Output(), "the lease of the session's database role has run out", "another role")
		awaitNoRole(t)
	})
}
