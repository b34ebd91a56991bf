package gateway

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"path/filepath"
	"time"

	"github.com/exeat/exeat/internal/admin/api"
	"github.com/exeat/exeat/internal/admin/server"
	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/gateway/core"
	"github.com/exeat/exeat/internal/mode/explicit"
	"github.com/exeat/exeat/internal/sandboxenv"
	"github.com/exeat/exeat/internal/state"
	"github.com/exeat/exeat/internal/task"
	"github.com/exeat/exeat/internal/task/manager"
)

// adminAPI implements [server.Gateway] for a serving gateway. The methods that are the same in every mode
// come from the recorder and the manager.
type adminAPI struct {
	*core.Recorder
	*manager.Manager
	instance *instance
}

func newAdminAPI(s *instance) server.Gateway {
	return adminAPI{Recorder: s.core.Recorder, Manager: s.core.Manager, instance: s}
}

func (a adminAPI) Status() api.Status { return a.instance.status() }

func (a adminAPI) Problems() []string { return a.instance.problems() }

func (a adminAPI) Policies() []string { return a.instance.policies.Names() }

func (a adminAPI) FollowCA() error { return a.instance.launcher.Exporter.Update() }

func (a adminAPI) CatchUp(ctx context.Context) error { return a.instance.coordinator.CatchUp(ctx) }

func (a adminAPI) FollowSwitch() api.Killed { return a.instance.coordinator.FollowSwitch() }

func (a adminAPI) Resume(by string) (api.Resumed, error) { return a.instance.coordinator.Resume(by) }

func (a adminAPI) EndTask(t *task.Task, by string) error {
	return a.instance.coordinator.EndTask(t, by)
}

func (a adminAPI) Reload(by string) (api.Reloaded, error) {
	return a.instance.launcher.Reload(by, a.instance.coordinator)
}

// StartTask starts a task, and returns the variables and files that its sandbox needs.
func (a adminAPI) StartTask(request api.StartRequest, by server.Starter) (api.Started, error) {
	exporter := a.instance.launcher.Exporter
	trusted, err := exporter.TrustForTask()
	if err != nil {
		return api.Started{}, err
	}
	row, env, err := a.newRow(request, by)
	if err != nil {
		return api.Started{}, err
	}
	t, err := a.instance.coordinator.StartTask(manager.Launch{Row: row, By: by, Trust: trusted})
	if err != nil {
		return api.Started{}, err
	}

	env[manager.TaskVariable] = t.ID()
	maps.Copy(env, sandboxenv.Variables(cmp.Or(request.Export, exporter.Dir())))
	sandboxenv.AddPostgresRoots(env, t.Policy(), cmp.Or(request.Export, exporter.Dir()))
	filesDir := sandboxenv.FilesIn(cmp.Or(request.Export, row.Sandbox.Files))
	setup := t.Setup(filesDir)
	if t.Policy().HasSSH() {
		sandboxenv.SSHSetup{
			Trust:     trusted,
			TrustDir:  cmp.Or(request.Export, exporter.Dir()),
			FilesDir:  filesDir,
			UsesProxy: row.Sandbox.Location == state.Location{},
		}.AddTo(&setup)
	}
	if err := t.AddSigning(&setup, request.Export); err != nil {
		err = errors.Join(err, t.End(errors.New("its key for signing could not be read")))
		return api.Started{}, api.Refuse(http.StatusServiceUnavailable, "%s", err)
	}
	maps.Copy(env, setup.Env)
	if request.Export == "" {
		if err := sandboxenv.WriteFiles(row.Sandbox.Files, setup.Files); err != nil {
			err = errors.Join(err, t.End(errors.New("its files could not be written")))
			return api.Started{}, api.Refuse(http.StatusServiceUnavailable, "%s", err)
		}
	}
	return api.Started{ID: t.ID(), Env: env, Trust: trusted, Files: setup.Files, Notices: a.Notices(t)}, nil
}

// newRow returns the row of a new task. If the request gives no location, the task gets a token, and env
// has the variables that carry it.
func (a adminAPI) newRow(request api.StartRequest, by server.Starter) (row state.Task, env map[string]string, _ error) {
	s := a.instance
	row = state.Task{
		Identity: state.Identity(request.Identity),
		Policy:   request.Policy,
		TTL:      time.Duration(request.TTL),
		Owner:    by.Owner,
		Sandbox:  state.Sandbox{Location: request.Location},
	}
	row.Identity.ID = cmp.Or(row.Identity.ID, audit.NewID())
	env = map[string]string{}
	mark := manager.TaskVariable + "=" + row.Identity.ID + "\n"
	if row.Sandbox.Location == (state.Location{}) {
		if s.proxyAddress == "" {
			const format = "this %s has no --listen, and so knows a sandbox only by its location; " +
				"pass --netns, or for a router --interface or --source"
			return row, nil, api.Conflict(format, s.options.Mode)
		}
		token := explicit.NewToken()
		env = token.Variables(s.proxyAddress)
		row.Token = token.Digest()
		mark = token.Prefix()
	}
	if request.Export == "" {
		row.Sandbox.Files = filepath.Join(s.launcher.Exporter.TasksDir(), audit.NewID())
	} else if by.Local {
		row.Sandbox.Export = request.Export
		row.Sandbox.Mark = mark
	}
	return row, env, nil
}
