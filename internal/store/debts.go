package store

import (
	"database/sql"
	"time"

	"github.com/exeat/exeat/broker"
)

// A Debt is something to revoke, and whose it is.
type Debt struct {
	broker.Debt
	Gateway, Task string
	// Broker names the one that will revoke it by itself, for as long as that lives.
	Broker string
}

// Owe adds a debt, or replaces the one with its id.
func (s *Store) Owe(d Debt) error {
	return s.write(func(tx transaction) error {
		return tx.exec(`INSERT INTO debts VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (id) DO UPDATE SET until = $6, sealed = $7`,
			d.ID, d.Gateway, d.Task, d.Broker, d.Credential, nanoseconds(d.Until), d.Sealed)
	})
}

// Settle removes a debt.
func (s *Store) Settle(id string) error {
	return s.write(func(tx transaction) error { return tx.exec(`DELETE FROM debts WHERE id = $1`, id) })
}

// Debts lists those of every gateway.
func (s *Store) Debts() (debts []Debt, err error) {
	err = s.each(func(rows *sql.Rows) error {
		var d Debt
		var until int64
		err := rows.Scan(&d.ID, &d.Gateway, &d.Task, &d.Broker, &d.Credential, &until, &d.Sealed)
		if until != 0 {
			d.Until = time.Unix(0, until)
		}
		debts = append(debts, d)
		return err
	}, `SELECT id, gateway, task, broker, credential, until, sealed FROM debts`)
	return debts, err
}

func nanoseconds(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixNano()
}
