package lab

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// A Postgres is a real server on loopback. It asks every role for its password.
type Postgres struct {
	Address string
	bin     string
	t       testing.TB
}

// PostgresAdmin is the name and the password of every [Postgres]'s superuser.
const PostgresAdmin = "admin"

// StartPostgres starts a server, and returns once it answers. The server ends with the test.
func StartPostgres(t testing.TB) *Postgres {
	t.Helper()
	return startPostgres(t)
}

// StartPostgresWithTLS is [StartPostgres] for a server that also offers TLS as host. It returns the root to trust.
func StartPostgresWithTLS(t testing.TB, host string) (_ *Postgres, root []byte) {
	t.Helper()
	certificate, key := SelfSigned(t, host)
	path := filepath.Join(t.TempDir(), "server.pem")
	if err := os.WriteFile(path, slices.Concat(certificate, key), 0o600); err != nil {
		t.Fatal(err)
	}
	return startPostgres(t, "-c", "ssl=on", "-c", "ssl_cert_file="+path, "-c", "ssl_key_file="+path), certificate
}

func startPostgres(t testing.TB, flags ...string) *Postgres {
	t.Helper()
	server, err := filepath.EvalSymlinks(Need(t, "postgres"))
	if err != nil {
		t.Fatal(err)
	}
	p := &Postgres{Address: FreeAddress(t), bin: filepath.Dir(server), t: t}
	dir := t.TempDir()
	data := filepath.Join(dir, "data")
	password := filepath.Join(dir, "password")
	if err := os.WriteFile(password, []byte(PostgresAdmin), 0o600); err != nil {
		t.Fatal(err)
	}
	initdb := p.command("initdb", "-D", data, "--no-sync", "--no-locale",
		"-A", "scram-sha-256", "-U", PostgresAdmin, "--pwfile", password)
	if out, err := initdb.CombinedOutput(); err != nil {
		t.Fatalf("initdb: %v\n%s", err, out)
	}
	host, port, _ := net.SplitHostPort(p.Address)
	running := p.command("postgres", "-D", data, "-h", host, "-p", port, "-k", "", "-F",
		"-c", "dynamic_shared_memory_type=mmap")
	running.Args = append(running.Args, flags...)
	// Unlike a kill, this also ends the server's children and frees its shared memory.
	running.Cancel = func() error { return running.Process.Signal(syscall.SIGQUIT) }
	if err := running.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = running.Wait() })
	Await(t, "PostgreSQL to start", func() bool {
		_, err := p.Query(PostgresAdmin, PostgresAdmin, "select 1")
		return err == nil
	})
	return p
}

// Query logs in as user, and returns what psql prints.
func (p *Postgres) Query(user, password, sql string) (string, error) {
	psql := p.command("psql", "-XAt", "-U", user, "-d", "postgresql://"+p.Address+"/postgres", "-c", sql)
	psql.Env = append(psql.Env, "PGPASSWORD="+password)
	out, err := psql.CombinedOutput()
	return strings.TrimSpace(string(out)), err
}

// LeaseFrom makes v create a role in this database for each read of database/creds/NAME. Lives maps each NAME to
// the TTL of its leases.
func (p *Postgres) LeaseFrom(v *Vault, lives map[string]string) {
	p.t.Helper()
	v.Post("sys/mounts/database", `{"type": "database"}`)
	// Vault's own passwords have a dash anywhere. Scrubbing leaves one at either end, so masks would vary.
	const letters = `length = 20
		rule "charset" { charset = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789" }`
	v.Post("sys/policies/password/letters", fmt.Sprintf(`{"policy": %q}`, letters))
	v.Post("database/config/db", fmt.Sprintf(`{
		"password_policy": "letters",
		"plugin_name": "postgresql-database-plugin",
		"allowed_roles": ["*"],
		"username": %[1]q,
		"password": %[1]q,
		"connection_url": "postgresql://{{username}}:{{password}}@%s/postgres?sslmode=disable"
	}`, PostgresAdmin, p.Address))
	const create = `create role "{{name}}" login password '{{password}}' valid until '{{expiration}}'`
	for name, lifetime := range lives {
		const role = `{"db_name": "db", "default_ttl": %q, "max_ttl": "1h", "creation_statements": [%q]}`
		v.Post("database/roles/"+name, fmt.Sprintf(role, lifetime, create))
	}
}

// LeasedRoles names the roles that Vault has made and not dropped, one to a line.
func (p *Postgres) LeasedRoles() string {
	p.t.Helper()
	names, err := p.Query(PostgresAdmin, PostgresAdmin, "select rolname from pg_roles where rolname like 'v-%'")
	if err != nil {
		p.t.Fatal(err, names)
	}
	return names
}

func (p *Postgres) command(program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(p.t.Context(), filepath.Join(p.bin, program), args...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH")}
	// PostgreSQL does not run as root.
	if os.Geteuid() == 0 {
		const nobody = 65534
		cmd.SysProcAttr = new(syscall.SysProcAttr)
		mapSelfTo(cmd.SysProcAttr, nobody)
	}
	return cmd
}
