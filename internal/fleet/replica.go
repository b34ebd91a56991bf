package fleet

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/exeat/exeat/broker"
	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/budget"
	"github.com/exeat/exeat/internal/state"
	"github.com/exeat/exeat/internal/state/postgres"
	"github.com/exeat/exeat/internal/task"
	"github.com/exeat/exeat/internal/task/manager"
	"github.com/exeat/exeat/rules"
)

// digestVersion says how [rules.Policy.Digest] is computed. The first release stored no version.
const digestVersion = 1

var errEndedElsewhere = errors.New("it was ended at another gateway")

// A replica is this gateway's instance of one of the fleet's tasks. It connects the running task to the
// store, as its [manager.Binder], [task.Store], [budget.SharedStore] and [approval.SharedStore].
type replica struct {
	node *node
	job  state.JobToken
	// disabled, if set, is why this gateway cannot serve the task. The replica then has an empty policy, but
	// can still be listed, ended and approved for.
	disabled error

	// These are set while the task starts.
	row    state.Task
	shared postgres.SharedTask
	task   *task.Task
	// ctx ends with the task. It exists before the task does.
	ctx    context.Context
	cancel context.CancelFunc

	// removed is set once the store is known not to have the task.
	removed atomic.Bool
	// finished is set once the task has finished here.
	finished atomic.Bool
}

// sharedTask returns a new handle on a task's rows.
func (n *node) sharedTask(row state.Task) postgres.SharedTask {
	return postgres.SharedTask{
		Store:   n.store,
		ID:      row.Identity.ID,
		Started: row.Started,
		Replica: audit.NewID(),
		Process: n.member.Process,
	}
}

// removeFiles deletes a task's directory, unless its path is one of another machine.
func (n *node) removeFiles(row state.Task) {
	if filepath.Dir(row.Sandbox.Files) == n.launcher.Exporter.TasksDir() {
		manager.RemoveFiles(row)
	}
}

// Bind implements [manager.Binder].
func (r *replica) Bind(row state.Task, config *task.Config) (err error) {
	r.row = row
	r.shared = r.node.sharedTask(row)
	r.ctx, r.cancel = context.WithCancel(context.Background())
	config.Store = r
	config.RefreshTokens = refreshTokens{r.node.refreshTokens}
	config.Replica = &task.Replica{
		Quotas:    r,
		Approvals: r,
		Disabled:  r.disabled != nil,
		Digest:    row.Sandbox.Digest,
		Expires:   row.Sandbox.Expires,
	}
	releaseJournal := config.Release
	config.Release = func() {
		releaseJournal()
		r.finished.Store(true)
		r.node.replicas.markDirty(row.Identity.ID)
	}
	if r.disabled != nil {
		config.File, err = rules.Parse(row.Policy+".yaml", []byte("version: 1\n"))
	}
	return err
}

// Started implements [manager.Binder]. It makes r the gateway's one replica with that id.
func (r *replica) Started(t *task.Task) {
	r.task = t
	context.AfterFunc(t.Context(), r.cancel)
	if old := r.node.replicas.get(t.ID()); old != nil {
		old.task.Stop(errEndedElsewhere)
	}
	r.node.replicas.byID.Store(t.ID(), r)
}

// Add implements [task.Store].
func (r *replica) Add(t *task.Task) error {
	r.row = r.node.launcher.Complete(r.row, t)
	info := t.Info()
	r.row.Sandbox.Digest = info.Digest
	r.row.Sandbox.DigestVersion = digestVersion
	r.row.Sandbox.Expires = info.Expires
	r.row.Sandbox.Flows = len(t.Policy().Flows()) > 0
	r.shared.Started = r.row.Started
	return r.node.store.AddTask(r.row, r.job)
}

// Remove implements [task.Store]. If the store does not accept the end, it is noted in the state directory.
func (r *replica) Remove() error {
	r.node.removeFiles(r.row)
	if r.removed.Load() {
		return task.ErrEndedElsewhere
	}
	removed, err := r.removeRow()
	if err != nil {
		err = fmt.Errorf("the other gateways serve it until this one reaches the store: %w", err)
		return errors.Join(err, r.node.unsharedEnds.add(r.row))
	}
	if !removed {
		return task.ErrEndedElsewhere
	}
	return nil
}

// removeRow deletes the task from the store, and reports whether it was this call that did so.
func (r *replica) removeRow() (removed bool, err error) {
	position := r.node.tasks.SyncSwitch()
	if err := r.Check(); err != nil {
		return false, err
	}
	if position.Killed && !position.IsFault() {
		// The kill must be in the store before the row is gone, so that other gateways refuse the task as
		// killed. This cannot be left to a round, which may be waiting for this task's start to fail.
		if err := r.node.killSwitch.proposeKill(position); err != nil {
			return false, err
		}
	}
	removed, err = r.shared.Remove()
	if position.Killed {
		// The kill has ended the task for all, so the next round is soon enough to remove it.
		logRetry("remove a killed task", err)
		return removed, nil
	}
	return removed, err
}

// AddTokens implements [broker.TokenStore]. It returns once each gateway that serves the task has the tokens.
func (r *replica) AddTokens(tokens []broker.StoredToken) error {
	if err := r.Check(); err != nil {
		return err
	}
	version, err := r.shared.AddTokens(manager.EncodeTokens(tokens))
	if err != nil || r.node.launcher.HasSandboxOf(r.row) {
		return translate(err)
	}
	_, err = r.node.heartbeat.AwaitOthers(r.ctx, version)
	return err
}

var _ task.GrantStore = (*replica)(nil)

// AddGrant implements [task.GrantStore].
func (r *replica) AddGrant(g state.Grant) (confirm func() error, err error) {
	confirm = func() error { return r.node.confirm(nil) }
	return confirm, r.shared.AddGrant(g)
}

// A goneError is a [postgres.ErrTaskGone] that also matches [budget.ErrTaskEnded].
type goneError struct{ error }

func (e goneError) Unwrap() []error { return []error{e.error, budget.ErrTaskEnded} }

// translate turns an error of the store into one that a task's budget and approvals understand.
func translate(err error) error {
	if errors.Is(err, postgres.ErrTaskGone) {
		return goneError{err}
	}
	return err
}

// refreshTokens adapts the store's refresh tokens to [broker.RefreshTokenStore].
type refreshTokens struct{ store *postgres.RefreshTokens }

func (r refreshTokens) Lock(ctx context.Context, line string) (broker.RefreshTokenLock, error) {
	lock, err := r.store.Lock(ctx, line)
	if err != nil {
		return nil, err
	}
	return lock, nil
}

// A replicaSet holds a gateway's replicas.
type replicaSet struct {
	// byID has the *replica of each task.
	byID sync.Map
	// dirty has the ids of the tasks that the next round must read again.
	dirty sync.Map
	// retired has each *task.Task that was replaced, and whose quota leases the store may still count.
	retired sync.Map
}

// get returns the replica of a task, or nil.
func (s *replicaSet) get(id string) *replica {
	value, _ := s.byID.Load(id)
	r, _ := value.(*replica)
	return r
}

// all iterates over the replicas.
func (s *replicaSet) all(yield func(*replica) bool) {
	for _, value := range s.byID.Range {
		r, _ := value.(*replica)
		if !yield(r) {
			return
		}
	}
}

func (s *replicaSet) markDirty(id string) { s.dirty.Store(id, true) }

func (s *replicaSet) isDirty(id string) bool {
	_, found := s.dirty.Load(id)
	return found
}

// takeDirty returns the ids that were marked, and clears the marks.
func (s *replicaSet) takeDirty() []string {
	var ids []string
	for id := range s.dirty.Range {
		s.dirty.Delete(id)
		ids = append(ids, fmt.Sprint(id))
	}
	return ids
}

// isInFamily reports whether r is the task with the id top, or a descendant of it.
func (s *replicaSet) isInFamily(r *replica, top string) bool {
	// Ids can be reused, so the chain of parents may have a cycle.
	var visited []*replica
	for r != nil && !slices.Contains(visited, r) {
		if r.row.Identity.ID == top {
			return true
		}
		visited = append(visited, r)
		r = s.get(r.row.Identity.Parent)
	}
	return false
}
