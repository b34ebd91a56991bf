package broker_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/exeat/exeat/internal/lab"
)

func TestVaultEngines(t *testing.T) {
	sideBySide(t, map[string]func(*testing.T, *vaultRig){"PostgreSQL": testPostgresEngine, "AWS": testAWSEngine})
}

func testPostgresEngine(t *testing.T, v *vaultRig) {
	db := lab.StartPostgres(t)
	v.Post("sys/mounts/database", `{"type": "database"}`)
	v.Post("database/config/db", fmt.Sprintf(`{"plugin_name": "postgresql-database-plugin", "allowed_roles": ["app"], "username": %[1]q, "password": %[1]q,
		"connection_url": "postgresql://{{username}}:{{password}}@%s/postgres?sslmode=disable"}`, lab.PostgresAdmin, db.Address))
	v.Post("database/roles/app", `{"db_name": "db", "default_ttl": 4, "max_ttl": "1h",
		"creation_statements": ["create role \"{{name}}\" login password '{{password}}' valid until '{{expiration}}'"]}`)
	roles := func() string {
		names, err := db.Query(lab.PostgresAdmin, lab.PostgresAdmin, "select rolname from pg_roles where rolname like 'v-%'")
		if err != nil {
			t.Fatal(err, names)
		}
		return names
	}
	const password = "{vault: database/creds/app, field: password}"
	login := v.appRole(t, `"token_ttl": "1h"`, "database/creds/app")
	f := vaultTask(t, v.gateway(t, login), password)
	first := f.served(t)
	time.Sleep(6 * time.Second)
	if out, err := db.Query(roles(), f.served(t), "select 1"); err != nil || f.served(t) != first {
		t.Fatalf("the lease was not renewed: %v, %s", err, out)
	}

	// A lease of an hour cannot go by expiring.
	v.Post("database/roles/app", `{"default_ttl": "1h"}`)
	f.end(t)
	lab.Await(t, "the first role to go", func() bool { return roles() == "" })
	for _, more := range []string{"nothing/more", "sys/leases/revoke"} {
		v.LeastPolicy("gateway", "database/creds/app", more)
		f = vaultTask(t, v.gateway(t, login), password)
		if f.served(t); roles() == "" {
			t.Fatal("no role was made")
		}
		if f.end(t); more == "sys/leases/revoke" && roles() != "" {
			t.Error("the task ended before its role was gone")
		}
		lab.Await(t, "the role to go", func() bool { return roles() == "" })
	}
}

func testAWSEngine(t *testing.T, v *vaultRig) {
	var assumed atomic.Int32
	sts := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("Action") == "GetCallerIdentity" {
			fmt.Fprint(w, `<GetCallerIdentityResponse><GetCallerIdentityResult><Account>123456789012</Account></GetCallerIdentityResult></GetCallerIdentityResponse>`)
			return
		}
		if r.FormValue("Action") != "AssumeRole" || !strings.Contains(r.Header.Get("Authorization"), "AKIALAB") {
			t.Errorf("STS was asked for %v", r.Form)
		}
		fmt.Fprintf(w, `<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>ASIALAB</AccessKeyId>
			<SecretAccessKey>sts-key-%d</SecretAccessKey><SessionToken>sts-session</SessionToken><Expiration>%s</Expiration></Credentials>
			<AssumedRoleUser><Arn>arn:aws:sts::123456789012:assumed-role/app/x</Arn><AssumedRoleId>x</AssumedRoleId></AssumedRoleUser>
			</AssumeRoleResult></AssumeRoleResponse>`, assumed.Add(1), time.Now().Add(5*time.Second).UTC().Format(time.RFC3339))
	}))
	defer sts.Close()
	v.Post("sys/mounts/aws", `{"type": "aws"}`)
	v.Post("aws/config/root", fmt.Sprintf(`{"access_key": "AKIALAB", "secret_key": "lab", "region": "us-east-1", "sts_region": "us-east-1", "sts_endpoint": %[1]q, "iam_endpoint": %[1]q}`, sts.URL))
	v.Post("aws/roles/app", `{"credential_type": "assumed_role", "role_arns": ["arn:aws:iam::123456789012:role/app"]}`)
	f := vaultTask(t, v.gateway(t, v.appRole(t, `"token_ttl": "1h"`, "aws/sts/app")), "{vault: aws/sts/app, field: secret_key, write: {ttl: 15m}}")
	if got := f.served(t); got != "sts-key-1" || f.served(t) != got || assumed.Load() != 1 {
		t.Fatalf("got %q after %d calls", got, assumed.Load())
	}
	if time.Sleep(5 * time.Second); f.served(t) == "sts-key-1" {
		t.Error("the first key is served past its end")
	}
	f.end(t)
}
