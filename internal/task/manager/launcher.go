package manager

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"sync/atomic"

	"github.com/exeat/exeat/internal/admin/api"
	"github.com/exeat/exeat/internal/admin/server"
	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/caexport"
	"github.com/exeat/exeat/internal/revocations"
	"github.com/exeat/exeat/internal/sandboxenv"
	"github.com/exeat/exeat/internal/state"
	"github.com/exeat/exeat/internal/task"
)

// These errors say why a stored task was not restored.
var (
	ErrPolicyRemoved = errors.New("its policy was removed")
	ErrNotRestored   = errors.New("it could not be restored")
)

// A Launcher starts the tasks of a serving gateway from their rows, whether those are new or stored. It
// gives each its policy and its journal, and connects it to its sandbox. All its fields must be set.
type Launcher struct {
	// Gateway is the gateway's name in its backend.
	Gateway  string
	Tasks    *Manager
	Policies *Policies
	AutoTask AutoTask
	// IsSidecar says that the gateway shares its network namespace with the sandbox of its automatic task.
	IsSidecar bool
	Backend   state.Backend
	Collector *revocations.Collector
	Exporter  *caexport.Exporter
	Sandboxes Sandboxes
	// Notify prints a notice for the operator.
	Notify func(string)

	// autoEnv has the variables that the sandboxes of automatic tasks share.
	autoEnv atomic.Pointer[state.SandboxEnv]
}

// Sandboxes connects tasks to the traffic of their sandboxes, by token or by location.
type Sandboxes interface {
	// Prepare checks the sandbox of a task that is about to start, and completes its description in row.
	// If disabled is set, the task's traffic must be refused.
	Prepare(row *state.Task, disabled bool) (Attachment, error)
	// EndSuspended is called for a task with a location that has ended while it was not running here.
	EndSuspended(sandbox state.Sandbox, why error)
}

// An Attachment is a sandbox that waits for its task. Exactly one of its functions is called. Either
// may be nil.
type Attachment struct {
	// Attach sends the sandbox's traffic to a task that has started.
	Attach func(*task.Task) error
	// Cancel is called if the task did not start.
	Cancel func()
	// NamespaceCookie identifies the network namespace that the task joins, if any.
	NamespaceCookie uint64
}

// A Launch is a request to run a task at this gateway.
type Launch struct {
	Row state.Task
	// Restore is set if the row is from the backend, and not that of a new task.
	Restore bool
	// By is who starts a new task.
	By server.Starter
	// Trust is what the caller writes into Row.Sandbox.Export.
	Trust sandboxenv.Trust
	// Disabled is set for a replica that serves no traffic, and so needs no policy.
	Disabled bool

	listenSigning func() (net.Listener, error)
}

// A Binder connects one task to a coordinator's backend.
type Binder interface {
	// Bind sets config.Store, and whatever else the task needs of the backend. The row is complete but
	// for what [Launcher.Complete] adds.
	Bind(row state.Task, config *task.Config) error
	// Started is called once the task runs, before it gets any traffic.
	Started(*task.Task)
}

// Start runs a task at this gateway.
func (l *Launcher) Start(launch Launch, binder Binder) (*task.Task, error) {
	l.Policies.reloading.RLock()
	defer l.Policies.reloading.RUnlock()
	row := &launch.Row
	if !launch.Restore {
		name, err := api.ChoosePolicy(row.Policy, l.Policies.Names())
		if err != nil {
			return nil, err
		}
		row.Identity.ID = cmp.Or(row.Identity.ID, audit.NewID())
		row.Policy = name
		row.Gateway = l.Gateway
	} else if !launch.Disabled && !l.Policies.Has(row.Policy) {
		return nil, ErrPolicyRemoved
	}

	// A sandbox that is located at another gateway sends nothing here.
	var attachment Attachment
	var err error
	if !row.HasLocation() || l.HasSandboxOf(*row) {
		attachment, err = l.Sandboxes.Prepare(row, launch.Disabled)
		if err != nil {
			return nil, err
		}
	}
	launch.listenSigning = l.signingListener(launch, attachment)
	t, err := l.startTask(launch, binder)
	if err != nil {
		if attachment.Cancel != nil {
			attachment.Cancel()
		}
		return nil, err
	}
	binder.Started(t)
	if launch.Restore && l.Tasks.SyncSwitch().Kill != row.Kill {
		t.Stop(task.ErrKilled)
	}
	if attachment.Attach != nil {
		if err := attachment.Attach(t); err != nil {
			return nil, errors.Join(err, t.End(errors.New("its sandbox could not be joined")))
		}
	}
	if err := l.openSigning(t, launch); err != nil {
		return nil, errors.Join(err, t.End(errors.New("it could not get a socket for signing")))
	}
	if dir := row.Sandbox.Export; dir != "" && row.Gateway == l.Gateway {
		stopExporting := l.Exporter.AddTaskDir(dir, row.Sandbox.Mark, launch.Trust)
		context.AfterFunc(t.Context(), stopExporting)
	}
	return t, nil
}

func (l *Launcher) startTask(launch Launch, binder Binder) (*task.Task, error) {
	row := launch.Row
	policies := l.Policies.current.Load()
	journal := l.Collector.NewJournal(row.Identity.ID)
	config := task.Config{
		Identity:   task.Identity(row.Identity),
		TTL:        row.TTL,
		File:       policies.files[row.Policy],
		FindMirror: policies.findMirror,
		By:         launch.By.Name,
		Owner:      row.Owner,
		Location:   row.Sandbox.Location,
		Env:        row.Sandbox.SandboxEnv,
		Journal:    journal,
		Key:        l.Backend.Key(),
		Release:    journal.Release,
	}
	config.ListenSigning = launch.listenSigning
	if launch.Restore {
		config.Restored = &task.RestoredState{Started: row.Started, Spent: DecodeSpent(row.Spent)}
		config.Restored.Grants = row.Sandbox.Grants
	}
	if row.Sandbox.AutoTask && row.Gateway == l.Gateway {
		config.Env = l.withAutoEnv(config.Env)
		config.ExportedEnv = l.autoEnv.Load
	}
	if err := binder.Bind(row, &config); err != nil {
		journal.Release()
		return nil, err
	}
	return l.Tasks.Start(config)
}

// Complete adds to the row of a new task what is known only once the task is starting.
func (l *Launcher) Complete(row state.Task, t *task.Task) state.Task {
	row.Started = t.Info().Started
	row.Kill = l.Tasks.SyncSwitch().Kill
	row.Sandbox.Placeholders = t.Placeholders()
	row.Sandbox.Canaries = t.Canaries()
	return row
}

// HasSandboxOf reports whether a task's sandbox is located at this gateway, which alone can serve it then.
func (l *Launcher) HasSandboxOf(row state.Task) bool {
	return row.HasLocation() && row.Gateway == l.Gateway
}

// EndSuspended tells the gateway's mode of a task that has ended while it was not running here.
func (l *Launcher) EndSuspended(row state.Task, why error) {
	if !l.HasSandboxOf(row) || row.Sandbox.NetNS != "" {
		return
	}
	// A child is not restored without its parent, whose budget the sandbox may have used up.
	if row.Identity.Parent != "" && errors.Is(why, ErrNotRestored) {
		why = ErrParentEnded
	}
	l.Sandboxes.EndSuspended(row.Sandbox, why)
}

// RecordEnd records the end of a stored task that was not running here.
func (l *Launcher) RecordEnd(row state.Task, why error) {
	end := audit.Record{Kind: audit.Task, Operation: "end", Message: why.Error()}
	l.Record(task.Stamp(task.Identity(row.Identity), end))
	slog.Info("stored task ended", "task", row.Identity.ID)
}

// Record writes a record that belongs to no running task.
func (l *Launcher) Record(r audit.Record) { l.Tasks.config.Record(r) }

// StateDir returns the gateway's state directory.
func (l *Launcher) StateDir() string { return l.Tasks.config.StateDir }
