package task

import (
	"context"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/proxy"
)

// remains are all that is kept of a task that has ended. A session that is cut refuses
// each request before it asks its task anything, and then only records.
type remains struct {
	proxy.Task
	identity Identity
	record   func(audit.Record)
}

func (r remains) Record(e proxy.Event) { r.record(r.identity.Stamp(RecordOf(e))) }

// Remains is a session that refuses late requests for the reason that the task ended.
// It gives record their records, which are not masked: it holds no secret or placeholder.
func (t *Task) Remains(record func(audit.Record)) *proxy.Session {
	session := t.config.Proxy.Open(remains{identity: t.config.Identity, record: record})
	session.Cut(*farewell(context.Cause(t.ctx)))
	return session
}
