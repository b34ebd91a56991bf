package gateway_test

import (
	"testing"

	"github.com/exeat/exeat/internal/task"
	"github.com/exeat/exeat/test/lab"
)

func fleetGrants(t *testing.T, db *lab.Postgres) {
	f := newTestFleet(t, db, grantable, longGrace, loopbackIsPublic)
	s := f.a.start(task.Identity{})
	f.b.addresses = f.a.addresses
	f.c.addresses = f.a.addresses
	want(t, s.at(f.c).sendPlain("PUT", "/one"), "403 ")
	want(t, s.at(f.b).grant("PUT PLAIN/one")+s.at(f.c).grant("PUT PLAIN/two"), "<nil>PUT", "/two TOKEN <nil>")
	for _, r := range f.all {
		want(t, s.at(r).sendPlain("PUT", "/one"), "200")
		wantNumber(t, "grants", len(must(r.Task(t.Context(), s.ID)).Grants), 2)
	}
	wantNumber(t, "records", f.records(`"operation":"grant"`), 2)
	f.c.stop()
	f.c.serve()
	want(t, s.at(f.c).sendPlain("PUT", "/two"), "200")
}
