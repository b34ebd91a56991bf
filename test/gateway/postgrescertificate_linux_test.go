package gateway_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/exeat/exeat/internal/task"
	"github.com/exeat/exeat/test/lab"
)

// postgresCertificates has the role carrier log in by its certificate alone, and the role both with a password too.
func postgresCertificates(t *testing.T, d *database) {
	var trusted []byte
	for _, name := range []string{"stranger", "carrier", "both"} {
		certificate, key := lab.SelfSigned(t, name)
		d.replace(name+".pem", certificate)
		d.replace(name+".key", key)
		if name != "stranger" {
			trusted = append(trusted, certificate...)
		}
	}
	d.replace("clients.pem", trusted)
	hba := d.witness("show hba_file")
	const lines = "hostssl all carrier all cert\nhostssl all both all scram-sha-256 clientcert=verify-full\n"
	if err := os.WriteFile(hba, append([]byte(lines), must(os.ReadFile(hba))...), 0o600); err != nil {
		t.Fatal(err)
	}
	clients := filepath.Join(d.dir, "clients.pem")
	d.witness(`create role carrier login; create role "both" login password '` + secret + `'`)
	d.witness("alter system set ssl_ca_file = '" + clients + "'")
	d.witness("select pg_reload_conf()")
	d.awaitWitness("show ssl_ca_file", clients)

	userWith := func(keys string) string {
		const format = `services: {db: {hosts: [db.test], protocol: postgres, dial: %q, allow: [sql * select], %s}}`
		d.write("certificates.yaml", fmt.Sprintf(format, d.server.Address, keys))
		must(d.Reload(t.Context()))
		c, err := d.startUnder("certificates", task.Identity{}).tryConnect("application_name=test")
		if err != nil {
			return sqlOutcome(err)
		}
		defer c.Close(t.Context())
		return run(c.PgConn(), "select current_user")
	}
	const password = "credential: {placeholder: PGPASSWORD, user: both, from: {env: TEST_API_KEY}}"
	wantExactly(t, userWith(certificateIn("carrier")), "carrier")
	d.awaitRecord(`"credential":"db.client_certificate"`)
	wantExactly(t, userWith(certificateIn("both")+", "+password), "both")
	want(t, userWith(password), "credential_unavailable", "client_certificate")
	want(t, userWith(certificateIn("stranger")), "upstream_tls", "client certificate")
}
