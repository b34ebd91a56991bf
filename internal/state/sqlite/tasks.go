package sqlite

import (
	"errors"
	"fmt"
	"os"

	"github.com/exeat/exeat/internal/state"
	"github.com/exeat/exeat/internal/state/internal/sqldb"
	"github.com/exeat/exeat/internal/statefile"
)

// AddTask implements [state.Backend]. It replaces a task with the same id, which a stopped gateway has left.
func (s *Store) AddTask(t state.Task, job state.JobToken) error {
	if err := s.ReserveEnd(t); err != nil {
		return err
	}
	err := s.db.Write(func(tx sqldb.Tx) error {
		if err := tx.Exec(`DELETE FROM tasks WHERE id = $1`, t.Identity.ID); err != nil {
			return err
		}
		return sqldb.InsertTask(tx, t, job)
	})
	if err != nil {
		_ = os.Remove(s.flagPath(t)) // If this fails, RemoveStaleFlags removes it later.
	}
	return err
}

// Tasks implements [state.Backend].
func (s *Store) Tasks() ([]state.Task, error) {
	tasks, err := s.db.SelectTasks(`TRUE`)
	if err != nil {
		return tasks, err
	}
	err = s.applyFlags(tasks)
	return tasks, err
}

// SaveSpent sets a task's counters. It does nothing for a task that has been removed.
func (s *Store) SaveSpent(taskID string, spent state.Spent) error {
	const upsert = `INSERT INTO spent SELECT id, $2, $3, $4, $5 FROM tasks WHERE id = $1
		ON CONFLICT (task, service, rule, kind) DO UPDATE SET amount = $5`
	return s.db.Write(func(tx sqldb.Tx) error {
		for counter, amount := range spent {
			if err := tx.Exec(upsert, taskID, counter.Service, counter.Rule, counter.Kind, amount); err != nil {
				return err
			}
		}
		return nil
	})
}

// AddGrant adds a grant to a stored task.
func (s *Store) AddGrant(t state.Task, g state.Grant) error {
	return s.db.Write(func(tx sqldb.Tx) error { return sqldb.AppendGrant(tx, t.Identity.ID, t.Started, g) })
}

// ErrRowLeft says that the end of a task is durable, but that its row is still to be removed.
var ErrRowLeft = errors.New("the ended task is still in the store")

// RemoveTask deletes a task and what it has spent, but not its pending revocations. It spares a later
// task with the same id. If it returns [ErrRowLeft], no restart will restore the task.
func (s *Store) RemoveTask(t state.Task) error {
	// The flag comes first, since the database may have a thousand other tasks to remove.
	flagErr := s.setFlag(t)
	err := s.db.Write(func(tx sqldb.Tx) error {
		_, err := sqldb.DeleteTask(tx, t.Identity.ID, t.Started)
		return err
	})
	if err == nil {
		_ = os.Remove(s.flagPath(t)) // If this fails, RemoveStaleFlags removes it later.
		return nil
	}
	if flagErr != nil || statefile.Sync(s.flagPath(t)) != nil {
		return err
	}
	return fmt.Errorf("%w: %w", ErrRowLeft, err)
}

// MarkEnded ends a task whose gateway is down. That gateway records the end when it starts again.
func (s *Store) MarkEnded(t state.Task, why string) error {
	err := s.db.Write(func(tx sqldb.Tx) error {
		return tx.Exec(`UPDATE tasks SET ended = $2 WHERE id = $1`, t.Identity.ID, why)
	})
	if err == nil {
		return nil
	}
	// The flag ends the task as well, though without the reason.
	flagErr := s.setFlag(t)
	if flagErr == nil {
		flagErr = statefile.Sync(s.flagPath(t))
	}
	if flagErr != nil {
		return err
	}
	return nil
}
