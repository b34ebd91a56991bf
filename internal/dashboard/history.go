package dashboard

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/exeat/exeat/internal/audit"
)

// Bounds on what a log can make a dashboard hold. At each, the oldest goes.
const (
	// maxRecordBytes and maxRefusalBytes count the lines that the records came from.
	maxRecordBytes  = 12 << 20
	maxRefusalBytes = 4 << 20
	// minWeight stands for a record's own size in memory.
	minWeight = 600
	maxTasks  = 1000
	maxLogs   = 64
	// The chart has a tally for each tick of the last day.
	tick      = 10 * time.Second
	chartSpan = 24 * time.Hour
)

// A tally counts verdicts.
type tally struct {
	Allow uint64 `json:"allow"`
	Ask   uint64 `json:"ask"`
	Deny  uint64 `json:"deny"`
}

func (t tally) plus(u tally) tally { return tally{t.Allow + u.Allow, t.Ask + u.Ask, t.Deny + u.Deny} }

// tallyOf counts a request when it is done, and a question when it is asked.
func tallyOf(r *audit.Record) (t tally) {
	isTraffic := r.Kind == audit.HTTP || r.Kind == audit.DNS || r.Kind == audit.TCP || r.Kind == audit.Packet
	switch {
	case r.Kind == audit.Approval && r.Operation == "ask":
		t.Ask = 1
	case !isTraffic || r.Phase == audit.Attempt:
	case r.Verdict == "allow":
		t.Allow = max(r.Count, 1)
	case r.Verdict == "deny":
		t.Deny = max(r.Count, 1)
	}
	return t
}

// An entry is a record, numbered as it was read. It never changes.
type entry struct {
	N uint64 `json:"n"`
	audit.Record
	weight int
}

// A ring has the latest entries, oldest first.
type ring struct {
	entries []*entry
	weight  int
}

func (r *ring) add(e *entry, limit int) {
	r.entries, r.weight = append(r.entries, e), r.weight+e.weight
	for r.weight > limit {
		r.weight -= r.entries[0].weight
		r.entries[0], r.entries = nil, r.entries[1:]
	}
}

// A past is what the log says of a task.
type past struct {
	ID      string            `json:"id"`
	Agent   string            `json:"agent,omitempty"`
	User    string            `json:"user,omitempty"`
	Parent  string            `json:"parent,omitempty"`
	Labels  map[string]string `json:"labels,omitempty"`
	Started time.Time         `json:"started"`
	Last    time.Time         `json:"last"`
	Ending  string            `json:"ending,omitempty"`
	Tally   tally             `json:"tally"`
}

// A history is the recent part of the logs. It reads on only when somebody looks.
type history struct {
	mu                sync.Mutex
	logs              []*tail
	count             uint64
	records, refusals ring
	tasks             map[string]*past
	ticks             map[int64]tally
	skipped, damaged  int64
	faults            []string
}

// watch adds logs to those that are read.
func (h *history) watch(paths ...string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.tasks == nil {
		h.tasks, h.ticks = map[string]*past{}, map[int64]tally{}
	}
	for _, path := range paths {
		path, _ = filepath.Abs(path)
		if len(h.logs) < maxLogs && !slices.ContainsFunc(h.logs, func(t *tail) bool { return t.path == path }) {
			h.logs = append(h.logs, &tail{path: path})
		}
	}
}

// look calls see with all that has been written until now.
func (h *history) look(see func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.faults = nil
	var seen []string
	for _, log := range h.logs {
		// One log may go by several names.
		resolved := log.resolved()
		if slices.Contains(seen, resolved) {
			continue
		}
		seen = append(seen, resolved)
		skipped, err := log.read(h.take)
		if h.skipped += skipped; err != nil && !errors.Is(err, fs.ErrNotExist) {
			h.faults = append(h.faults, fmt.Sprintf("The audit log %s is not shown: %s.", log.path, err))
		}
	}
	oldest := tickOf(time.Now().Add(-chartSpan))
	maps.DeleteFunc(h.ticks, func(at int64, _ tally) bool { return at < oldest })
	see()
}

func tickOf(t time.Time) int64 { return t.Unix() / int64(tick/time.Second) }

func (h *history) take(line []byte) {
	e := &entry{weight: max(len(line), minWeight)}
	if json.Unmarshal(line, &e.Record) != nil || e.V != audit.Version || e.Kind == "" || e.Time.UTC().Year() < 1 || e.Time.UTC().Year() > 9999 {
		h.damaged++
		return
	}
	if e.Kind == audit.Checkpoint {
		return
	}
	h.count++
	e.N, e.Link, e.Time = h.count, audit.Link{}, e.Time.UTC()
	h.records.add(e, maxRecordBytes)
	t := tallyOf(&e.Record)
	if t.Deny > 0 {
		h.refusals.add(e, maxRefusalBytes)
	}
	if age := time.Since(e.Time); t != (tally{}) && age < chartSpan && age > -time.Minute {
		h.ticks[tickOf(e.Time)] = h.ticks[tickOf(e.Time)].plus(t)
	}
	if e.Task != "" {
		h.noteTask(e, t)
	}
}

func (h *history) noteTask(e *entry, t tally) {
	p := h.tasks[e.Task]
	if p == nil || e.Kind == audit.Task && e.Operation == "start" {
		if len(h.tasks) >= maxTasks {
			for _, old := range h.latestTasks()[maxTasks*9/10:] {
				delete(h.tasks, old.ID)
			}
		}
		p = &past{ID: e.Task, Agent: e.Agent, User: e.User, Parent: e.Parent, Labels: e.Labels, Started: e.Time}
		h.tasks[e.Task] = p
	}
	p.Last, p.Tally = e.Time, p.Tally.plus(t)
	if e.Kind == audit.Task && e.Operation == "end" {
		p.Ending = cmp.Or(e.Message, string(e.Reason))
	}
}

func (h *history) latestTasks() []*past {
	return slices.SortedFunc(maps.Values(h.tasks), func(a, b *past) int { return cmp.Or(b.Last.Compare(a.Last), cmp.Compare(a.ID, b.ID)) })
}

// notes say what the page does not show.
func (h *history) notes() []string {
	notes := slices.Clone(h.faults)
	if h.skipped > 0 {
		notes = append(notes, humanize.Bytes(uint64(h.skipped))+" of older records were passed over, and are in no count here. exeat audit reads them all.")
	}
	if h.damaged > 0 {
		notes = append(notes, fmt.Sprintf("Lines of the log that are not records: %d. exeat audit verify says which.", h.damaged))
	}
	return notes
}
