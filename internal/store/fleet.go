package store

import (
	"crypto/sha256"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/exeat/exeat/internal/killswitch"
)

// This file is how the gateways of a fleet know of each other, and of what has changed.

// A Member is one process of a gateway.
type Member struct {
	Process, Name string
	Grace         time.Duration
	// Seen is the version that it obeys.
	Seen  int64
	About string
	// Live is filled in by [Store.Members]: it may still be letting traffic out.
	Live bool
}

// A Change says what to read again.
type Change struct{ Kind, Task string }

// The kinds of change.
const (
	// TaskChanged is for a start, an end, a mark or an approval.
	TaskChanged = "task"
	// Recalled asks for the unused parts of a task's budget.
	Recalled      = "recall"
	switchChanged = "switch"
)

// KeptChanges is how far a gateway can be behind without having to read everything.
const KeptChanges = 10_000

// publish comes last in its transaction, since it holds up every other change until the commit.
func (tx transaction) publish(kind, task string) (version int64, err error) {
	err = tx.row(`WITH next AS (UPDATE fleet SET version = version + 1 RETURNING version)
		INSERT INTO changes SELECT version, $1, $2 FROM next, pg_notify('exeat', '') RETURNING version`, kind, task).Scan(&version)
	return version, err
}

// Join refuses a gateway that has another key or root than a fleet that is in use, and
// forgets the gateway's earlier processes. Roots that come beside a known one become known.
func (s *Store) Join(m Member, roots []string) error {
	seal := fmt.Sprintf("%x", sha256.Sum256(append([]byte("exeat seal "), s.key[:]...)))
	var unfit error
	err := s.write(func(tx transaction) error {
		var known, knownSeal string
		var busy, owed bool
		if err := tx.row(`SELECT roots, seal FROM fleet FOR UPDATE`).Scan(&known, &knownSeal); err != nil {
			return err
		}
		if err := tx.exec(`DELETE FROM gateways WHERE name = $1 AND process <> $2`, m.Name, m.Process); err != nil {
			return err
		}
		if err := tx.row(`SELECT EXISTS (SELECT FROM tasks) OR EXISTS (SELECT FROM gateways WHERE until > `+clock+`), EXISTS (SELECT FROM debts)`).Scan(&busy, &owed); err != nil {
			return err
		}
		all := strings.Fields(known)
		switch {
		case busy && !slices.ContainsFunc(roots, func(root string) bool { return slices.Contains(all, root) }):
			unfit = errors.New("this gateway's CA has another root than the fleet's, which its sandboxes would not trust; give it the --ca-cert or --ca-vault of the others and an empty --state, or end every task and stop every gateway first")
		case (busy || owed) && seal != knownSeal:
			unfit = errors.New("this gateway would seal with another key than the fleet's; give it the --store-key of the others, or their --ca-key if they have none")
		case !busy:
			all = nil
		}
		if unfit != nil {
			return unfit
		}
		all = slices.Compact(slices.Sorted(slices.Values(append(all, roots...))))
		return errors.Join(tx.exec(`UPDATE fleet SET roots = $1, seal = $2`, strings.Join(all, " "), seal), tx.exec(beat, m.values()...))
	})
	if unfit != nil {
		return unfit
	}
	return err
}

const beat = `INSERT INTO gateways VALUES ($1, $2, $3, $3 + ` + clock + `, $4, $5)
	ON CONFLICT (process) DO UPDATE SET until = excluded.until, seen = excluded.seen, about = excluded.about`

func (m Member) values() []any { return []any{m.Process, m.Name, int64(m.Grace), m.Seen, m.About} }

// Beat has the others count on m for its grace from now.
func (s *Store) Beat(m Member) error { return s.pulse.each(nil, beat, m.values()...) }

// Leave says that a process lets nothing more out.
func (s *Store) Leave(process string) error {
	return s.pulse.each(nil, `UPDATE gateways SET until = `+clock+` WHERE process = $1`, process)
}

// Members lists the gateways, with those that have gone lately.
func (s *Store) Members() (members []Member, err error) {
	err = s.each(func(rows *sql.Rows) error {
		var m Member
		err := rows.Scan(&m.Process, &m.Name, &m.Grace, &m.Seen, &m.About, &m.Live)
		members = append(members, m)
		return err
	}, `SELECT process, name, grace, seen, about, until > `+clock+` FROM gateways ORDER BY name`)
	return members, err
}

// Tidy forgets old changes, and the gateways that have been gone for that long.
func (s *Store) Tidy(gone time.Duration) error {
	return errors.Join(
		s.each(nil, `DELETE FROM changes WHERE version < (SELECT version FROM fleet) - $1`, 2*KeptChanges),
		s.each(nil, `DELETE FROM gateways WHERE until + $1 < `+clock, int64(gone)))
}

// Head is the latest version, and the fleet's switch.
func (s *Store) Head() (version int64, p killswitch.Position, err error) {
	err = s.pulse.each(func(rows *sql.Rows) error {
		var position []byte
		if err := rows.Scan(&version, &position); err != nil {
			return err
		}
		return json.Unmarshal(position, &p)
	}, `SELECT version, switch FROM fleet`)
	return version, p, err
}

// Changes lists those after one version, up to another.
func (s *Store) Changes(after, upTo int64) (changes []Change, err error) {
	err = s.pulse.each(func(rows *sql.Rows) error {
		var c Change
		err := rows.Scan(&c.Kind, &c.Task)
		changes = append(changes, c)
		return err
	}, `SELECT DISTINCT kind, task FROM changes WHERE version > $1 AND version <= $2 AND task <> ''`, after, upTo)
	return changes, err
}

// Offer takes a gateway's switch for the fleet's if it has a new kill, or the end of the latest.
func (s *Store) Offer(p killswitch.Position) error {
	position, _ := json.Marshal(p)
	return s.pulse.write(func(tx transaction) error {
		statement := `UPDATE fleet SET switch = $2 WHERE switch::JSONB ->> 'kill' = $1`
		if p.Killed {
			statement = `WITH new AS (INSERT INTO kills VALUES ($1) ON CONFLICT DO NOTHING RETURNING id) UPDATE fleet SET switch = $2 FROM new`
		}
		moved, err := tx.affects(statement, p.Kill, string(position))
		if moved {
			_, err = tx.publish(switchChanged, "")
		}
		return err
	})
}
