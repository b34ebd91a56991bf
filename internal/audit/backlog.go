package audit

import (
	"encoding/json"

	"github.com/exeat/exeat/rules"
)

// Bounds on the backlog, in bytes. What a sandbox can still cause while nothing
// goes out gets only a part, so that it cannot crowd out the records of what did
// go out. A record past its bound is lost, and counted.
const (
	maxBacklog      = 32 << 20
	maxBacklogNoise = 4 << 20
)

// A backlog holds the records that could not be written, in order.
type backlog struct {
	records [][]byte // encoded, so as to hold on to nothing of their requests
	size    int
}

// hold reports whether r was kept.
func (b *backlog) hold(r Record) bool {
	limit := maxBacklog
	if isNoise(r) {
		limit = maxBacklogNoise
	}
	data, err := json.Marshal(r)
	if err != nil || len(data) > maxRecord || b.size+len(data) > limit {
		return false
	}
	b.records, b.size = append(b.records, data), b.size+len(data)
	return true
}

func isNoise(r Record) bool {
	switch r.Kind {
	case Task, Admin:
		return false
	case Lease:
		return r.Reason != ""
	}
	wentOut := r.Verdict == rules.Allow.String() || r.Host != "" && r.Address != "" && r.Reason != rules.PrivateAddress
	return r.Phase != Done || r.Reason == rules.AuditUnavailable || !wentOut
}

// drain keeps the record that write fails on, and those after it.
func (b *backlog) drain(write func(Record) error) error {
	for len(b.records) > 0 {
		var r Record
		if err := json.Unmarshal(b.records[0], &r); err != nil {
			return err
		}
		if err := write(r); err != nil {
			return err
		}
		b.size -= len(b.records[0])
		b.records[0], b.records = nil, b.records[1:]
	}
	return nil
}
