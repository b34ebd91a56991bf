package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/exeat/exeat/internal/admin/api"
	"github.com/exeat/exeat/internal/killswitch"
	"github.com/exeat/exeat/internal/state"
	"github.com/exeat/exeat/internal/state/postgres"
	"github.com/exeat/exeat/internal/task"
	"github.com/exeat/exeat/internal/task/manager"
)

// staleWait is how long a round waits for the replicas that it restarts.
const staleWait = 300 * time.Millisecond

// A reconciler starts, updates and stops the gateway's replicas, so that they match the store.
//
// Its lock is taken before the launcher's lock on the policies.
type reconciler struct {
	*node
	// mu keeps a round from reading the store while a new task is starting here, which it would take for
	// another gateway's.
	mu sync.RWMutex
	// readAll makes the next round read every task. retryDisabled also makes it restart the disabled replicas.
	readAll       atomic.Bool
	retryDisabled atomic.Bool
}

// startNew starts a task that the store does not have yet.
func (r *reconciler) startNew(launch manager.Launch) (*task.Task, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if parent := r.replicas.get(launch.Row.Identity.Parent); parent != nil && parent.disabled != nil {
		return nil, api.Conflict("--parent: %s", parent.disabled)
	}
	return r.launcher.Start(launch, &replica{node: r.node, job: launch.JobToken()})
}

// apply implements [postgres.ApplyFunc].
func (r *reconciler) apply(seen int64, lapsed bool) (int64, error) {
	version, _, err := r.killSwitch.sync()
	if err != nil {
		return 0, err
	}
	retryDisabled := r.retryDisabled.Swap(false)
	readAll := r.readAll.Swap(false)
	// The log of changes is of no use if it has been pruned past seen, or if the version has gone back, as
	// it does when the store is restored from a backup.
	logIsUsable := seen <= version && version-seen <= postgres.KeptChanges
	dirty := r.replicas.takeDirty()
	// If the grace period has lapsed, every replica is stale: the other gateways may have revoked its leases, and
	// given its slots away.
	isStale := func(one *replica) bool { return lapsed || (retryDisabled && one.disabled != nil) }

	if readAll || retryDisabled || lapsed || !logIsUsable {
		err = r.reconcile(nil, isStale)
	} else {
		err = r.applyChanges(seen, version, dirty, isStale)
	}
	if err != nil {
		r.readAll.Store(true)
		if retryDisabled {
			r.retryDisabled.Store(true)
		}
	}
	return version, err
}

// applyChanges reconciles the tasks with those ids, and the tasks that the log names between two versions.
func (r *reconciler) applyChanges(seen, version int64, ids []string, isStale func(*replica) bool) error {
	var changes []postgres.Change
	if version > seen {
		var err error
		changes, err = r.store.Changes(seen, version)
		if err != nil {
			return err
		}
	}
	for _, change := range changes {
		if change.Kind == postgres.TaskChanged {
			ids = append(ids, change.Task)
		} else if t := r.tasks.Task(change.Task); t != nil {
			// If this fails, the gateway that ran short asks again.
			t.Go(func() { logRetry("give back unused quota", t.Budget().ReturnQuota()) })
		}
	}
	if len(ids) == 0 {
		return nil
	}
	return r.reconcile(ids, isStale)
}

// reconcile reads the tasks with the given ids, or all tasks if ids is nil, and makes their replicas match.
func (r *reconciler) reconcile(ids []string, isStale func(*replica) bool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	rows, err := r.store.TasksByID(ids)
	if err != nil {
		return err
	}
	if ids != nil && slices.ContainsFunc(rows, r.hasNewDigest) {
		// That task's descendants must be restarted with it.
		ids = nil
		rows, err = r.store.TasksByID(nil)
		if err != nil {
			return err
		}
	}
	approvals, err := r.store.Approvals(ids)
	if err != nil {
		return err
	}
	// The switch is read last, so that what a kill has ended is known to be killed.
	_, position, err := r.killSwitch.sync()
	if err != nil {
		return err
	}
	r.stopEnded(ids, rows)
	r.stopStale(rows, isStale)
	for _, row := range rows {
		if err := r.reconcileTask(row, approvals[row.Identity.ID], position); err != nil {
			return err
		}
	}
	return r.launcher.LoadIssuedTokens(ids)
}

// stopEnded stops each replica whose task is not among rows. It considers only the given ids, or all replicas if
// ids is nil.
func (r *reconciler) stopEnded(ids []string, rows []state.Task) {
	started := map[string]time.Time{}
	for _, row := range rows {
		started[row.Identity.ID] = row.Started
	}
	if ids == nil {
		for one := range r.replicas.all {
			ids = append(ids, one.row.Identity.ID)
		}
	}
	for _, id := range ids {
		one := r.replicas.get(id)
		if one == nil || one.row.Started.UnixNano() == started[id].UnixNano() {
			continue
		}
		r.replicas.byID.Delete(id)
		one.removed.Store(true)
		r.unsharedEnds.remove(one.row)
		one.task.Stop(errEndedElsewhere)
	}
}

// stopStale stops the replicas that must be restarted, with their descendants, and removes those that
// finish in time. The others are left to a later round.
func (r *reconciler) stopStale(rows []state.Task, isStale func(*replica) bool) {
	var stale []*replica
	staleIDs := map[string]bool{}
	for _, row := range rows {
		one := r.replicas.get(row.Identity.ID)
		if one == nil {
			continue
		}
		if isStale(one) || one.task.IsSuspended() || staleIDs[row.Identity.Parent] || r.hasNewDigest(row) {
			stale = append(stale, one)
			staleIDs[row.Identity.ID] = true
		}
	}
	for _, one := range slices.Backward(stale) {
		one.task.Stop(task.ErrCutOff)
	}

	// A replica finishes only once Vault has answered. A gateway that is serving bounds that wait, since it
	// learns of no kill until this round is over.
	var timeout <-chan struct{}
	if r.heartbeat.MayServe() {
		ctx, cancel := context.WithTimeout(context.Background(), staleWait)
		defer cancel()
		timeout = ctx.Done()
	}
	for _, one := range stale {
		if !one.task.IsSuspended() {
			continue
		}
		if !finishesBefore(one.task, timeout) {
			r.replicas.markDirty(one.task.ID())
			continue
		}
		r.replicas.byID.Delete(one.task.ID())
		r.replicas.retired.Store(one.task, true)
	}
}

// finishesBefore waits until a stopped task has finished or timeout is closed, and reports whether the task
// has finished. It says yes for a finished task even if timeout is closed already.
func finishesBefore(t *task.Task, timeout <-chan struct{}) bool {
	select {
	case <-t.Done():
	case <-timeout:
	}
	select {
	case <-t.Done():
		return true
	default:
		return false
	}
}

// reconcileTask starts a task's replica if it has none, and gives it the stored marks, grants and approvals.
func (r *reconciler) reconcileTask(row state.Task, approvals []postgres.Approval, position killswitch.Position) error {
	id := row.Identity.ID
	if r.replicas.get(id) == nil {
		if err := r.upgradeDigest(&row); err != nil {
			return err
		}
		if why := r.startReplica(row, position); why != nil {
			return r.endTask(row, why)
		}
	}
	one := r.replicas.get(id)
	switch {
	case one == nil:
		r.replicas.markDirty(id)
	case !one.task.IsStopped():
		one.task.Budget().AddMarks(manager.DecodeSpent(row.Spent).Marks())
		one.task.AddStoredGrants(row.Sandbox.Grants)
		one.task.Approvals().SetEntries(decodeEntries(approvals))
	case one.finished.Load() && !one.task.IsSuspended():
		// The task ended here while the store was unreachable.
		return r.endTask(row, context.Cause(one.task.Context()))
	}
	return nil
}

// endTask removes a task of which no replica runs here. The gateway that removes it records the end.
func (r *reconciler) endTask(row state.Task, why error) error {
	r.launcher.EndSuspended(row, why)
	removed, err := r.sharedTask(row).Remove()
	if err == nil {
		r.unsharedEnds.remove(row)
	}
	r.removeFiles(row)
	if removed {
		r.launcher.RecordEnd(row, why)
	}
	return err
}

// startReplica starts the replica of a stored task, or returns why the task must end. It returns nil
// without starting one if that has to wait for a later round.
func (r *reconciler) startReplica(row state.Task, position killswitch.Position) error {
	parent := r.replicas.get(row.Identity.Parent)
	mustWait := func() bool {
		local := r.tasks.SyncSwitch()
		parentIsStopped := parent != nil && parent.task.IsStopped()
		return r.tasks.CheckStart(local) != nil || local.Kill != position.Kill || parentIsStopped
	}
	parentIsPending := parent == nil && r.replicas.isDirty(row.Identity.Parent)
	// A parent that started after its child is a later task with the same id.
	parentIsGone := row.Identity.Parent != "" && (parent == nil || parent.row.Started.After(row.Started))
	isLocatedHere := r.launcher.HasSandboxOf(row)
	switch {
	case position.Killed || position.Kill != row.Kill:
		return task.ErrKilled
	case r.unsharedEnds.has(row):
		return errEndedEarlier
	case mustWait() || parentIsPending:
		return nil
	case parentIsGone:
		return manager.ErrParentEnded
	case isLocatedHere && row.Sandbox.AutoTask && !r.launcher.AutoTask.Matches(row):
		return manager.ErrFlagsChanged
	}

	err := r.checkPolicy(row, parent)
	if err == nil {
		err = r.restore(row, nil)
	}
	switch {
	case err == nil || mustWait():
		return nil
	case errors.Is(err, task.ErrTimeUp):
		return task.ErrTimeUp
	case isLocatedHere:
		r.launcher.Notify(fmt.Sprintf("task %s has ended, since it could not be restored: %v", row.Identity.ID, err))
		return fmt.Errorf("%w: %w", manager.ErrNotRestored, err)
	case !row.HasLocation():
		r.launcher.Notify(fmt.Sprintf("this gateway cannot serve task %s: %v", row.Identity.ID, err))
	}

	err = r.restore(row, err)
	if errors.Is(err, task.ErrTimeUp) {
		return task.ErrTimeUp
	}
	logRetry("start a disabled replica", err)
	return nil
}

// restore starts a replica. If disabled is not nil, it is why the replica serves no traffic.
func (r *reconciler) restore(row state.Task, disabled error) error {
	launch := manager.Launch{Row: row, Restore: true, Disabled: disabled != nil}
	_, err := r.launcher.Start(launch, &replica{node: r.node, disabled: disabled})
	return err
}

// checkPolicy returns why a replica here would not have the task's limits.
func (r *reconciler) checkPolicy(row state.Task, parent *replica) error {
	if parent != nil && parent.disabled != nil {
		return fmt.Errorf("its parent: %w", parent.disabled)
	}
	if !r.launcher.Policies.Has(row.Policy) {
		return fmt.Errorf("this gateway has no policy named %s; add it to --policy, and reload", row.Policy)
	}
	if !row.HasLocation() || r.launcher.HasSandboxOf(row) {
		return nil
	}
	// Unrelated sidecars may have different policies of the same name, so the digests must match too.
	digest, err := r.launcher.Policies.Digest(row)
	if err != nil {
		return err
	}
	if digest != row.Sandbox.Digest {
		const format = "this gateway's policy %s is not the one that the task started under; use the task's own gateway"
		return fmt.Errorf(format, row.Policy)
	}
	return nil
}

// upgradeDigest replaces a digest that an earlier release has stored, and that no policy can match, for a
// task whose sandbox is located here. Only this gateway knows that task's policy. Until it has done
// this, the replicas at other gateways are disabled.
func (r *reconciler) upgradeDigest(row *state.Task) error {
	if row.Sandbox.DigestVersion >= digestVersion || !r.launcher.HasSandboxOf(*row) {
		return nil
	}
	digest, err := r.launcher.Policies.Digest(*row)
	if err != nil {
		return nil //nolint:nilerr // The task will fail to start for the same reason, which is then reported.
	}
	row.Sandbox.Digest = digest
	row.Sandbox.DigestVersion = digestVersion
	return r.sharedTask(*row).SetSandbox(row.Sandbox)
}

// hasNewDigest reports whether a task's replica is disabled, and its gateway has upgraded the digest since.
func (r *reconciler) hasNewDigest(row state.Task) bool {
	one := r.replicas.get(row.Identity.ID)
	return one != nil && one.disabled != nil && one.row.Sandbox.DigestVersion != row.Sandbox.DigestVersion
}
