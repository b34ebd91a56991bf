package dashboard

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/audit/read"
)

// Bounds on what a log can make a dashboard hold. At each, the oldest is dropped.
const (
	// maxRecordBytes and maxRefusalBytes count the lines that the records came from.
	maxRecordBytes  = 12 << 20
	maxRefusalBytes = 4 << 20
	// minWeight stands for a record's own size in memory.
	minWeight = 600
	maxTasks  = 1000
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

func (t tally) plus(u tally) tally {
	return tally{Allow: t.Allow + u.Allow, Ask: t.Ask + u.Ask, Deny: t.Deny + u.Deny}
}

func isApprovalRequest(r *audit.Record) bool { return r.Kind == audit.Approval && r.Operation == "ask" }

// isAllowedLookUp reports whether r is an allowed DNS query, of which a client makes several for each request.
func isAllowedLookUp(r *audit.Record) bool { return r.Kind == audit.DNS && r.Verdict == "allow" }

// tallyOf counts a request when it is done, and an approval when it is asked for.
func tallyOf(r *audit.Record) (t tally) {
	isTraffic := r.Kind == audit.HTTP || r.Kind == audit.DNS || r.Kind == audit.TCP || r.Kind == audit.Packet
	switch {
	case isApprovalRequest(r):
		t.Ask = 1
	case !isTraffic || r.Phase == audit.Attempt || isAllowedLookUp(r):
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
	// Held marks a request for approval, which has no verdict.
	Held   bool `json:"held,omitempty"`
	weight int
}

// compare orders entries by time, and then as they were read.
func (e *entry) compare(other *entry) int {
	if order := e.Time.Compare(other.Time); order != 0 {
		return order
	}
	return cmp.Compare(e.N, other.N)
}

// A ring has the latest entries of all logs, oldest first.
type ring struct {
	entries []*entry
	weight  int
}

// add inserts e, and drops the oldest entries until the weight is within limit.
func (r *ring) add(e *entry, limit int) {
	at, _ := slices.BinarySearchFunc(r.entries, e, (*entry).compare)
	r.entries = slices.Insert(r.entries, at, e)
	r.weight += e.weight
	for r.weight > limit {
		r.weight -= r.entries[0].weight
		r.entries[0] = nil
		r.entries = r.entries[1:]
	}
}

// A loggedTask is what the log says of the latest task with some id.
type loggedTask struct {
	ID       string            `json:"id"`
	Agent    string            `json:"agent,omitempty"`
	User     string            `json:"user,omitempty"`
	Parent   string            `json:"parent,omitempty"`
	Labels   map[string]string `json:"labels,omitempty"`
	Started  time.Time         `json:"started"`
	Last     time.Time         `json:"last"`
	Ending   string            `json:"ending,omitempty"`
	Tally    tally             `json:"tally"`
	Learning bool              `json:"learning,omitempty"`
	// Command and Directory are those of exeat run.
	Command   string `json:"command,omitempty"`
	Directory string `json:"directory,omitempty"`
	// Reused says that an earlier task had the id.
	Reused             bool `json:"reused,omitempty"`
	hasStart, hasEnded bool
	// isServed says that somebody started it through the API, which exeat run does not accept.
	isServed bool
}

// A history is the recent part of the logs. It reads new records only when a browser asks.
type history struct {
	mu                sync.Mutex
	logs              logSet
	count             uint64
	records, refusals ring
	tasks             map[string]*loggedTask
	ticks             map[int64]tally
	skipped, damaged  int64
	problems          []string
	repeats           read.Repeats
}

// start prepares the history. path is the log that is always read.
func (h *history) start(path string) {
	h.tasks = map[string]*loggedTask{}
	h.ticks = map[int64]tally{}
	h.logs = newLogSet(path)
}

// watch names the logs of the gateways that are running.
func (h *history) watch(paths ...string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.logs.watch(paths)
}

// view reads what is new in the logs, and then calls see with h.mu held.
func (h *history) view(see func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	var skipped int64
	skipped, h.problems = h.logs.read(h.addLine)
	h.skipped += skipped
	oldest := tickOf(time.Now().Add(-chartSpan))
	maps.DeleteFunc(h.ticks, func(at int64, _ tally) bool { return at < oldest })
	see()
}

func tickOf(t time.Time) int64 { return t.Unix() / int64(tick/time.Second) }

// addLine adds one line of a log to the history.
func (h *history) addLine(line []byte) {
	record, err := read.Parse(line)
	if err != nil {
		h.damaged++
		return
	}
	e := &entry{Record: record, weight: max(len(line), minWeight)}
	isRepeat := h.repeats.Add(&e.Record)
	if isRepeat || e.Kind == audit.Checkpoint {
		return
	}
	h.count++
	e.N = h.count
	e.Link = audit.Link{}
	e.Held = isApprovalRequest(&e.Record)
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

// noteTask updates what is known of the task of e.
func (h *history) noteTask(e *entry, t tally) {
	p := h.tasks[e.Task]
	isStart := e.Kind == audit.Task && e.Operation == "start"
	switch {
	case p == nil:
		p = h.addTask(e)
	case e.Time.Before(p.Started) && (p.hasStart || isStart):
		// It is from a log that was read later.
		p.Reused = p.Reused || isStart
		return
	case isStart:
		isReused := p.hasStart || p.hasEnded
		p = h.addTask(e)
		p.Reused = isReused
	}
	p.Tally = p.Tally.plus(t)
	if e.Time.After(p.Last) {
		p.Last = e.Time
	}
	p.Command = cmp.Or(e.Command, p.Command)
	p.Directory = cmp.Or(e.Directory, p.Directory)
	p.Learning = p.Learning || e.WouldRefuse != ""
	if isStart {
		p.hasStart = true
		p.isServed = e.By != ""
		p.Learning = e.Learning
	}
	if e.Kind == audit.Task && e.Operation == "end" {
		p.hasEnded = true
		p.Ending = cmp.Or(e.Message, string(e.Reason))
	} else if e.Kind == audit.Task && e.Operation == "restore" {
		p.hasEnded = false
		p.Ending = ""
	}
}

// addTask starts a new loggedTask at e. At maxTasks it first drops the oldest tenth.
func (h *history) addTask(e *entry) *loggedTask {
	if len(h.tasks) >= maxTasks {
		for _, old := range h.latestTasks()[maxTasks*9/10:] {
			delete(h.tasks, old.ID)
		}
	}
	h.tasks[e.Task] = &loggedTask{
		ID:      e.Task,
		Agent:   e.Agent,
		User:    e.User,
		Parent:  e.Parent,
		Labels:  e.Labels,
		Started: e.Time,
	}
	return h.tasks[e.Task]
}

// latestTasks returns the tasks by their last record, newest first.
func (h *history) latestTasks() []*loggedTask {
	return slices.SortedFunc(maps.Values(h.tasks), func(a, b *loggedTask) int {
		if order := b.Last.Compare(a.Last); order != 0 {
			return order
		}
		return cmp.Compare(a.ID, b.ID)
	})
}

// notes returns sentences about the records that the page does not show.
func (h *history) notes() []string {
	notes := slices.Clone(h.problems)
	if h.skipped > 0 {
		notes = append(notes, humanize.Bytes(uint64(h.skipped))+
			" of older records were skipped, and are not counted here. exeat audit reads them all.")
	}
	if h.damaged > 0 {
		const format = "Lines of the log that are not records: %d. exeat audit verify says which."
		notes = append(notes, fmt.Sprintf(format, h.damaged))
	}
	return notes
}
