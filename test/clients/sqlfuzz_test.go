//go:build linux && clients

package clients

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/exeat/exeat/internal/protocol/sql"
	"github.com/exeat/exeat/internal/protocol/sql/sqlwire"
	"github.com/exeat/exeat/rules"
	"github.com/exeat/exeat/test/lab"
)

// connectToPostgres starts a server with a table t of one row, and connects as a role that can only use that.
func connectToPostgres(t testing.TB) *pgconn.PgConn {
	t.Helper()
	db := lab.StartPostgres(t)
	const setup = "create role app login password 'app'; create table t as select 1 as a; grant all on t to app"
	if out, err := db.Query(lab.PostgresAdmin, lab.PostgresAdmin, setup); err != nil {
		t.Fatal(err, out)
	}
	const address = "postgres://app:app@%s/postgres?sslmode=disable&client_encoding=UTF8&statement_timeout=10s"
	c, err := pgconn.Connect(t.Context(), fmt.Sprintf(address, db.Address))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close(context.Background()) })
	return c
}

// quotings open or end a string, a name or a comment, or look as if they did.
var quotings = []string{
	``, `'`, `''`, `'\'`, `e'\'`, `e'\''`, `e'\\'`, "e''\n'\\'", "e'' --\n'\\'", "e''/**/\n'\\'", "e''\v\n'\\'", `n'\'`,
	`u&'\'`, `u&'\' uescape '!'`, `b'1'`, `1e'\'`, `1.e'\'`, `0x1e'\'`, `1_0e'\'`, `1 "`, `1 "'"`, `1 u&"\"`, `$$`,
	`$a$`, `$a$$A$`, `1 a$$`, `1 é$$`, `1$$`, `$1$`, `1 --`, "1 --\r", "1 --\f", "1 --\u2028", `1 /*`, `1 /*/`,
	`1 /* /* */`, `1 +/* */ 1`, `1 +--`, `*/`, `1 */`,
}

// FuzzSQLAgainstPostgres puts a DELETE between two texts. If the server deletes, the classifier must have said so.
func FuzzSQLAgainstPostgres(f *testing.F) {
	c := connectToPostgres(f)
	for _, before := range quotings {
		for _, after := range quotings {
			f.Add("select "+before, " --"+after)
			f.Add("select "+before, " select "+after)
		}
	}
	compare := func(t testing.TB, before, after string) (hasDeleted bool) {
		text := before + "; delete from t;" + after
		request := rules.Request{Target: "/postgres"}
		if sqlwire.ReadText(&request, text) != nil {
			return false
		}
		results, _ := c.Exec(t.Context(), text).ReadAll()
		// The input may have left a transaction open, or changed a setting.
		_, _ = c.Exec(t.Context(), "rollback; reset all").ReadAll()
		hasDeleted = slices.ContainsFunc(results, func(r *pgconn.Result) bool { return r.CommandTag.Delete() })
		mayDelete := func(o rules.Operation) bool { return o.Verb == sql.Delete || o.Verb == sql.Other }
		if hasDeleted && !slices.ContainsFunc(request.Operations, mayDelete) {
			t.Errorf("%q deletes, but its operations are %v", text, request.Operations)
		}
		return hasDeleted
	}
	if !compare(f, `select '\'`, "--'") || compare(f, `select e'\'`, "--'") {
		f.Fatal("the server does not read strings as expected")
	}
	f.Fuzz(func(t *testing.T, before, after string) { compare(t, before, after) })
}

// TestTheServerAgreesOnWhichFunctionsAreStable checks the first section of the classifier's list of functions.
func TestTheServerAgreesOnWhichFunctionsAreStable(t *testing.T) {
	list, err := os.ReadFile(filepath.Join(lab.Root(), "internal/protocol/sql/sqlwire/harmless.txt"))
	if err != nil {
		t.Fatal(err)
	}
	section, _, _ := strings.Cut(string(list), "\n[volatile]")
	_, names, _ := strings.Cut(section, "\n")
	const query = `select count(*) > 1000, string_agg(proname, ' ') filter (where provolatile = 'v')
		from pg_proc where proname = any(regexp_split_to_array($1, '\s+'))`
	result := connectToPostgres(t).ExecParams(t.Context(), query, [][]byte{[]byte(names)}, nil, nil, nil).Read()
	if result.Err != nil || string(result.Rows[0][0]) != "t" || result.Rows[0][1] != nil {
		t.Errorf("the server says %q, %v", result.Rows, result.Err)
	}
}
