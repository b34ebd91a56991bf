package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/exeat/exeat/internal/admin/api"
	"github.com/exeat/exeat/internal/admin/namelock"
	"github.com/exeat/exeat/internal/admin/parentlink"
	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/killswitch"
	"github.com/exeat/exeat/internal/task"
)

// CheckStart returns why no task may start while the kill switch is at position, or nil.
func (m *Manager) CheckStart(position killswitch.Position) error {
	if position.Killed {
		return api.Refuse(http.StatusLocked, "%s; exeat resume lets tasks start again", position)
	}
	if m.stopping.Load() {
		return api.Refuse(http.StatusServiceUnavailable, "the gateway is stopping")
	}
	return nil
}

// Start fills in the gateway's part of config, and starts the task. The function config.Release is
// called exactly once: when the task has finished, or when it has failed to start.
func (m *Manager) Start(config task.Config) (*task.Task, error) {
	m.complete(&config)
	// The context ends the connection to a parent in another process.
	ctx, cancel := context.WithCancel(context.Background())
	callerRelease := config.Release
	releaseID := func() {}
	config.Release = func() {
		cancel()
		if callerRelease != nil {
			callerRelease()
		}
		releaseID()
	}
	fail := func(err error) (*task.Task, error) {
		config.Release()
		return nil, err
	}

	position := m.SyncSwitch()
	if err := config.Identity.Check(); err != nil {
		return fail(err)
	}
	if err := m.CheckStart(position); err != nil {
		return fail(err)
	}
	// A replica of a fleet's running task needs no lock on its id, and the task goes on elsewhere if it fails.
	failureCause := task.ErrSuspended
	if config.Replica == nil || config.Restored == nil {
		failureCause = errors.New("it could not start")
		release, err := m.lockID(config.Identity.ID)
		if err != nil {
			return fail(err)
		}
		releaseID = release
	}
	parent, parentCtx, err := m.findParent(ctx, config)
	if err != nil {
		return fail(fmt.Errorf("--parent: %w", err))
	}
	if config.Restored != nil && parent.Started.After(config.Restored.Started) {
		return fail(fmt.Errorf("%w, and another task has its id", ErrParentEnded))
	}
	config.Parent = parent
	t, err := task.Start(config)
	if err != nil {
		return fail(err)
	}
	if err := m.register(parentCtx, t, position.Kill); err != nil {
		return nil, errors.Join(err, t.End(failureCause))
	}
	return t, nil
}

func (m *Manager) complete(config *task.Config) {
	config.Log = m.config.Log
	config.Proxy = m.config.Proxy
	config.Vault = m.config.Vault
	config.Observer = m.config.Observer
	config.PublicNets = m.config.PublicNets
	config.ApprovalTimeout = m.config.ApprovalTimeout
	config.StateDir = m.config.StateDir
	if config.ReadFields == nil {
		config.ReadFields = m.config.ReadFields
	}
	if config.Commands.Run == nil {
		config.Commands = m.config.Commands
	}
	config.Identity.ID = cmp.Or(config.Identity.ID, audit.NewID())
}

// lockID reserves a task's id among the gateways of the state directory.
func (m *Manager) lockID(id string) (release func(), err error) {
	release, err = namelock.Acquire(m.config.StateDir, id)
	if errors.Is(err, namelock.ErrHeld) {
		const format = "a task with the id %q is running; end it, or pass another --id"
		return nil, api.Refuse(http.StatusConflict, format, id)
	}
	return release, err
}

// findParent looks for a task's parent in this gateway, and then in the others of the state directory.
// It also returns a context that ends with the parent, and never ends for a task that has none.
func (m *Manager) findParent(ctx context.Context, config task.Config) (task.Parent, context.Context, error) {
	id := config.Identity.Parent
	if id == "" {
		return task.Parent{}, context.Background(), nil
	}
	if local := m.Task(id); local != nil {
		return local.AsParent(), local.Context(), nil
	}
	if config.Replica != nil {
		err := fmt.Errorf("the fleet has no task %.300q; exeat task list shows those that run", id)
		return task.Parent{}, nil, err
	}
	parent, parentCtx, err := parentlink.Attach(ctx, m.config.StateDir, id)
	if err != nil {
		// The error is flattened to its text, or the parent's 404 would become the status of this call.
		return task.Parent{}, nil, errors.New(err.Error())
	}
	return parent, parentCtx, nil
}

// register adds t to the running tasks. It fails if the gateway began to stop while t started, or if
// there has been a kill since the one with the id killBefore.
func (m *Manager) register(parentCtx context.Context, t *task.Task, killBefore string) error {
	m.SyncSwitch()
	m.mu.Lock()
	defer m.mu.Unlock()
	position := m.kill.applied
	if position.Kill != killBefore {
		position.Killed = true
	}
	if err := m.CheckStart(position); err != nil {
		return err
	}
	m.tasks[t.ID()] = t

	detach := context.AfterFunc(parentCtx, func() { m.stopChild(t, context.Cause(parentCtx)) })
	m.unfinished.Add(1)
	context.AfterFunc(t.Context(), func() {
		defer m.unfinished.Done()
		detach()
		<-t.Done()
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.tasks[t.ID()] == t {
			delete(m.tasks, t.ID())
		}
	})
	return nil
}

// stopChild stops a task whose parent has been stopped. A child is suspended with its parent.
func (m *Manager) stopChild(child *task.Task, parentCause error) {
	// If a kill has stopped the parent, the child must be recorded as killed too.
	if !child.IsStopped() {
		m.SyncSwitch()
	}
	if errors.Is(parentCause, task.ErrSuspended) {
		child.Stop(task.ErrSuspended)
		return
	}
	child.Stop(ErrParentEnded)
}
