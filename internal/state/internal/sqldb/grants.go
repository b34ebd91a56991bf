package sqldb

import (
	"encoding/json"
	"time"

	"github.com/exeat/exeat/internal/state"
)

// AppendGrant adds a grant to a task's row. The transaction must keep others from changing that row.
func AppendGrant(tx Tx, id string, started time.Time, g state.Grant) error {
	var data []byte
	row := tx.QueryRow(`SELECT sandbox FROM tasks WHERE id = $1 AND started = $2`, id, started.UnixNano())
	if err := row.Scan(&data); err != nil {
		return err
	}
	var sandbox state.Sandbox
	if err := json.Unmarshal(data, &sandbox); err != nil {
		return err
	}
	sandbox.Grants = append(sandbox.Grants, g)
	data, err := json.Marshal(sandbox)
	if err != nil {
		return err
	}
	return tx.Exec(`UPDATE tasks SET sandbox = $2 WHERE id = $1`, id, string(data))
}
