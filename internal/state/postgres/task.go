package postgres

import (
	"database/sql"
	"encoding/json"
	"errors"
	"time"

	"github.com/exeat/exeat/internal/state"
	"github.com/exeat/exeat/internal/state/internal/sqldb"
)

// ErrTaskGone says that a task is not in the store, since a gateway has ended it.
var ErrTaskGone = errors.New("the task has ended")

// A SharedTask is the handle through which one replica of a task changes the task's rows.
type SharedTask struct {
	Store *Store
	ID    string
	// Started tells the task from a later one with its id.
	Started time.Time
	// Replica identifies the holder of quota leases, and Process the member that runs it.
	Replica string
	Process string
}

// withLock runs edit in a transaction, while no other gateway can change the task. It passes the
// database's time in nanoseconds.
func (t SharedTask) withLock(edit func(tx sqldb.Tx, now int64) error) error {
	const lock = `SELECT ` + nowSQL + `
		FROM (SELECT FROM tasks WHERE id = $1 AND started = $2 FOR NO KEY UPDATE) AS locked`
	return t.Store.db.Write(func(tx sqldb.Tx) error {
		var now int64
		err := tx.QueryRow(lock, t.ID, t.Started.UnixNano()).Scan(&now)
		if errors.Is(err, sql.ErrNoRows) {
			return ErrTaskGone
		}
		if err != nil {
			return err
		}
		return edit(tx, now)
	})
}

// change runs edit under the task's lock, and returns the version from which gateways see the result.
func (t SharedTask) change(edit func(sqldb.Tx) error) (version int64, err error) {
	err = t.withLock(func(tx sqldb.Tx, _ int64) error {
		if err := edit(tx); err != nil {
			return err
		}
		version, err = publish(tx, TaskChanged, t.ID)
		return err
	})
	return version, err
}

// Remove ends the task for the whole fleet. It reports whether it was this call that did so.
func (t SharedTask) Remove() (removed bool, err error) {
	err = t.Store.db.Write(func(tx sqldb.Tx) (err error) {
		removed, err = sqldb.DeleteTask(tx, t.ID, t.Started)
		if removed {
			_, err = publish(tx, TaskChanged, t.ID)
		}
		return err
	})
	return removed && err == nil, err
}

// SetSandbox replaces the description of the task's sandbox.
func (t SharedTask) SetSandbox(s state.Sandbox) error {
	data, err := json.Marshal(s)
	if err != nil {
		return err
	}
	_, err = t.change(func(tx sqldb.Tx) error {
		return tx.Exec(`UPDATE tasks SET sandbox = $2 WHERE id = $1`, t.ID, string(data))
	})
	return err
}

// AddGrant adds a grant to the task.
func (t SharedTask) AddGrant(g state.Grant) error {
	_, err := t.change(func(tx sqldb.Tx) error { return sqldb.AppendGrant(tx, t.ID, t.Started, g) })
	return err
}

// AddTokens encrypts and stores issued tokens, and returns the version from which gateways have them.
func (t SharedTask) AddTokens(tokens [][]byte) (version int64, err error) {
	return t.change(func(tx sqldb.Tx) error { return t.Store.db.InsertTokens(tx, t.ID, tokens) })
}

// SetCounters stores counters that every gateway must learn of, such as the marks of flows. It returns
// the version from which gateways have them.
func (t SharedTask) SetCounters(counters state.Spent) (version int64, err error) {
	return t.change(func(tx sqldb.Tx) error { return t.upsertCounters(tx, counters) })
}

func (t SharedTask) upsertCounters(tx sqldb.Tx, counters state.Spent) error {
	const upsert = `INSERT INTO spent VALUES ($1, $2, $3, $4, $5)
		ON CONFLICT (task, service, rule, kind) DO UPDATE SET amount = excluded.amount`
	for c, amount := range counters {
		if err := tx.Exec(upsert, t.ID, c.Service, c.Rule, c.Kind, amount); err != nil {
			return err
		}
	}
	return nil
}
