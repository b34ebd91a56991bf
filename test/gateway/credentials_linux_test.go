package gateway_test

import (
	"testing"

	"github.com/exeat/exeat/internal/task"
	"github.com/exeat/exeat/test/lab"
)

func fleetCommands(t *testing.T, db *lab.Postgres) {
	policy, runs := botPolicy(t)
	f := newTestFleet(t, db, policy, longGrace, allowCommands)
	s := f.a.start(task.Identity{})
	for i, r := range f.all {
		want(t, s.at(r).callBot(), "200")
		f.a.wantSeen(botCall)
		wantNumber(t, "runs", runs(), i+1)
	}
	wantNumber(t, "records with a secret", f.records(botKey)+f.records(secret), 0)
}
