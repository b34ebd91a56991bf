package dashboard

import (
	"context"
	"errors"
	"strings"

	"github.com/exeat/exeat/internal/admin"
	"github.com/exeat/exeat/internal/killswitch"
)

type nothing struct{}

func hasStatus(err error, status int) bool {
	p, ok := errors.AsType[*admin.Problem](err)
	return ok && p.Status == status
}

// A state is what every page shows.
type state struct {
	Name     string              `json:"name"`
	Role     string              `json:"role"`
	Gateways []admin.Status      `json:"gateways"`
	Switch   killswitch.Position `json:"switch"`
	Problems []string            `json:"problems,omitempty"`
}

func (v *visit) state(ctx context.Context, _ nothing) (state, error) {
	all, err := v.api.Status(ctx)
	s := state{Name: v.caller.Name, Role: v.caller.Role.String(), Gateways: all}
	if err != nil {
		s.Problems = strings.Split(err.Error(), "\n")
	}
	if v.isLocal() {
		s.Switch = killswitch.In(v.api.State).Follow().Position()
	}
	for _, g := range all {
		if v.history.watch(g.Audit); g.Switch.Killed {
			s.Switch = g.Switch
		} else {
			s.Problems = append(s.Problems, g.Problems...)
		}
	}
	return s, nil
}

// kill goes through even if the tab is closed meanwhile.
func (v *visit) kill(ctx context.Context, comment admin.Comment) (admin.Killed, error) {
	if err := comment.Check(); err != nil {
		return admin.Killed{}, err
	}
	killed, err := v.api.Kill(context.WithoutCancel(ctx), comment)
	if err != nil && killed.Tasks > 0 {
		killed.Problems, err = append(killed.Problems, err.Error()), nil
	}
	if v.isLocal() {
		killed.Problems = append(killed.Problems, v.unrevoked()...)
	}
	return killed, err
}

func (v *visit) resume(ctx context.Context, _ nothing) (admin.Resumed, error) {
	return v.api.Resume(context.WithoutCancel(ctx))
}
