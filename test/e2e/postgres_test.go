//go:build linux

package e2e

import (
	"fmt"
	"testing"

	"github.com/exeat/exeat/test/lab"
)

const readAndDrop = `sh -c 'psql -XAt "host=db.test dbname=postgres user=anyone sslmode=verify-full" \
	-c "select current_user || 1" -c "drop table items"' 2>&1`

func TestPostgresBehindARouter(t *testing.T) {
	f := newFirewallLab(t)
	db := lab.StartPostgres(t)
	create := "create role app login password '" + secret + "'"
	if out, err := db.Query(lab.PostgresAdmin, lab.PostgresAdmin, create); err != nil {
		t.Fatal(err, out)
	}
	f.policy("main", fmt.Sprintf(`services:
  db: {hosts: [db.test], protocol: postgres, dial: %q, allow: [sql postgres select],
    credential: {placeholder: PGPASSWORD, user: app, from: {env: API_KEY}, allow_plaintext: true}}
`, db.Address))
	guest := f.NewNetwork("box")
	guest.AddVeth("lan0", 1)
	f.serve("--mode router --interface lan0 --default-policy main")
	has(t, guest.Sh("../out/enter "+readAndDrop), "app1\n", "ERROR:  exeat: operation_not_allowed")
}
