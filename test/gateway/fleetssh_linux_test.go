package gateway_test

import (
	"testing"

	"github.com/exeat/exeat/internal/admin/api"
	"github.com/exeat/exeat/internal/task"
	"github.com/exeat/exeat/test/lab"
)

func fleetSSH(t *testing.T, db *lab.Postgres) {
	origin := newSSHOrigin(t)
	f := newTestFleet(t, db, origin.policy, longGrace)
	s := f.a.start(task.Identity{})
	for _, r := range f.all {
		client := &sshOrigin{sandbox: s.at(r)}
		want(t, runSSH(client.connect(), "cat", "hello"), "hello")
		origin.wantSeen("cat < hello")
	}
	session, stderr := startWaiting((&sshOrigin{sandbox: s.at(f.b)}).connect())
	must(f.c.Kill(t.Context(), api.Comment{}))
	if session.Wait() == nil {
		t.Errorf("the command outlasted the kill switch: %s", stderr)
	}
}
