package manager

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/exeat/exeat/broker"
	"github.com/exeat/exeat/internal/admin/api"
	"github.com/exeat/exeat/internal/admin/namelock"
	"github.com/exeat/exeat/internal/budget"
	"github.com/exeat/exeat/internal/state"
	"github.com/exeat/exeat/internal/state/sqlite"
	"github.com/exeat/exeat/internal/task"
)

// removeRetryInterval is how often a gateway tries again to remove ended tasks from its store.
const removeRetryInterval = 500 * time.Millisecond

// Standalone is the [Coordinator] of a gateway that is not in a fleet. Each task runs only at the gateway
// that started it, although several gateways may share the state directory and its store.
type Standalone struct {
	launcher *Launcher
	store    *sqlite.Store
	// unremoved has the *state.Task of each ended task that could not be removed from the store.
	unremoved sync.Map
}

// NewStandalone returns the coordinator for a launcher whose backend is store.
func NewStandalone(launcher *Launcher, store *sqlite.Store) *Standalone {
	return &Standalone{launcher: launcher, store: store}
}

// StartTask implements [Coordinator].
func (s *Standalone) StartTask(launch Launch) (*task.Task, error) {
	return s.launcher.Start(launch, &storedTask{owner: s, job: launch.JobToken()})
}

// Run implements [Coordinator]. It retries the removal of ended tasks, also once more as it returns.
func (s *Standalone) Run(ctx context.Context) {
	defer s.retryRemovals()
	ticker := time.NewTicker(removeRetryInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			s.retryRemovals()
		}
	}
}

func (s *Standalone) retryRemovals() {
	for key := range s.unremoved.Range {
		row, _ := key.(*state.Task)
		if err := s.store.RemoveTask(*row); err != nil {
			slog.Debug("cannot remove an ended task from the store yet", "task", row.Identity.ID, "error", err)
			return
		}
		s.unremoved.Delete(row)
	}
}

// remove deletes all that the gateway keeps of a task, but for its pending revocations. It fails only if
// a restart would bring the task back.
func (s *Standalone) remove(row state.Task) error {
	RemoveFiles(row)
	err := s.store.RemoveTask(row)
	if err != nil {
		s.unremoved.Store(&row, true)
	}
	if errors.Is(err, sqlite.ErrRowLeft) {
		return nil
	}
	return err
}

// RemoveFiles deletes the directory that the gateway made for a task's files, if it made one.
func RemoveFiles(row state.Task) {
	if row.Sandbox.Files == "" {
		return
	}
	// The files hold no secret, and their placeholders are void.
	if err := os.RemoveAll(row.Sandbox.Files); err != nil {
		slog.Debug("cannot remove the files of an ended task", "task", row.Identity.ID, "error", err)
	}
}

// EndTask implements [Coordinator].
func (s *Standalone) EndTask(t *task.Task, by string) error { return s.launcher.Tasks.EndTask(t, by) }

// Resume implements [Coordinator].
func (s *Standalone) Resume(by string) (api.Resumed, error) { return s.launcher.Tasks.Resume(by) }

// FollowSwitch implements [Coordinator]. It also reports the revocations that earlier kills have left.
func (s *Standalone) FollowSwitch() api.Killed {
	killed := s.launcher.Tasks.FollowSwitch()
	left := 0
	for _, r := range s.launcher.Collector.Orphans(s) {
		if r.Gateway == s.launcher.Gateway && !r.HasExpired() {
			left++
		}
	}
	if left > 0 && len(killed.Problems) == 0 {
		const format = "the gateway goes on trying, and its audit log has the cause; not revoked yet: %d"
		killed.Problems = []string{fmt.Sprintf(format, left)}
	}
	return killed
}

// Status implements [Coordinator].
func (s *Standalone) Status() (orphans int, members []api.Member) {
	return len(s.launcher.Collector.Orphans(s)), nil
}

// IsDown implements [revocations.Peers]. A running gateway holds a lock on its name.
func (s *Standalone) IsDown(gateway string) bool {
	return !namelock.IsHeld(s.launcher.StateDir(), gateway)
}

// IsForgotten implements [revocations.Peers]. A gateway of the state directory may always come back.
func (*Standalone) IsForgotten(string) bool { return false }

// Problem implements [revocations.Peers].
func (*Standalone) Problem() error { return nil }

// PollInterval implements [revocations.Peers].
func (*Standalone) PollInterval() time.Duration { return 0 }

// CatchUp implements [Coordinator]. No other gateway changes this one's tasks.
func (*Standalone) CatchUp(context.Context) error { return nil }

// AwaitNewTasks implements [Coordinator].
func (*Standalone) AwaitNewTasks() error { return nil }

// IsDisabled implements [Coordinator].
func (*Standalone) IsDisabled(*task.Task) bool { return false }

// RunsElsewhere implements [Coordinator].
func (*Standalone) RunsElsewhere(*task.Task) bool { return false }

// PoliciesReloaded implements [Coordinator].
func (*Standalone) PoliciesReloaded() {}

// Close implements [Coordinator].
func (*Standalone) Close() {}

// A storedTask is one task's row in the SQLite store. It implements [Binder], [task.SpentStore] and
// [task.GrantStore].
type storedTask struct {
	owner *Standalone
	job   state.JobToken
	row   state.Task
}

var (
	_ task.SpentStore = (*storedTask)(nil)
	_ task.GrantStore = (*storedTask)(nil)
)

func (s *storedTask) Bind(row state.Task, config *task.Config) error {
	s.row = row
	config.Store = s
	return nil
}

func (*storedTask) Started(*task.Task) {}

func (s *storedTask) Add(t *task.Task) error {
	s.row = s.owner.launcher.Complete(s.row, t)
	return s.owner.store.AddTask(s.row, s.job)
}

func (s *storedTask) SaveSpent(spent budget.Spent) error {
	return s.owner.store.SaveSpent(s.row.Identity.ID, EncodeSpent(spent))
}

func (s *storedTask) AddGrant(g state.Grant) (confirm func() error, err error) {
	return nil, s.owner.store.AddGrant(s.row, g)
}

func (s *storedTask) AddTokens(tokens []broker.StoredToken) error {
	return s.owner.store.AddTokens(s.row.Identity.ID, EncodeTokens(tokens))
}

func (s *storedTask) Remove() error {
	if err := s.owner.remove(s.row); err != nil {
		return fmt.Errorf("a restart would bring it back until the store can be written: %w", err)
	}
	return nil
}
