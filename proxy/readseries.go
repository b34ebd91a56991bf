package proxy

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/exeat/exeat/rules"
)

// A database client may repeat one read tens of thousands of times a second. Equal reads on a connection therefore
// share one entry in the log's journal, made before the first is sent, and one record with their count. A crash
// loses only that count.

const (
	// seriesInterval is how long a series takes further reads.
	seriesInterval = time.Second
	// maxSeries bounds the series that one connection has open. Other reads get records of their own.
	maxSeries = 32
	// maxSeriesKey bounds the text of the operations that a series keeps.
	maxSeriesKey = 1024
)

// A readSeries is the equal reads that began on one connection within an interval. The table's mu guards it.
type readSeries struct {
	key   seriesKey
	timer *time.Timer
	// event is the record so far. Its Count, bytes and Duration are sums over the reads that have succeeded.
	event     Event
	underWay  int
	isRetired bool // it takes no more reads
}

// A seriesKey is equal for reads whose records would differ only in their times and sizes.
type seriesKey struct {
	service                  *rules.Service
	rule, target, operations string
}

// A readSeriesTable has the open series of one connection. It holds mu while it writes to the log, so that no
// read can be sent ahead of its series' entry, and so that close waits for a record that is being written.
type readSeriesTable struct {
	mu   sync.Mutex
	task Task
	open map[seriesKey]*readSeries
}

// seriesKeyOf returns the key of an event, and false if it needs a record of its own.
func seriesKeyOf(e *Event) (seriesKey, bool) {
	writes := slices.ContainsFunc(e.Request.Operations, func(o rules.Operation) bool { return !o.OnlyReads() })
	if writes || e.Approval.ID != "" {
		return seriesKey{}, false
	}
	var operations strings.Builder
	for _, o := range e.Request.Operations {
		if operations.Len()+len(o.Name) > maxSeriesKey {
			return seriesKey{}, false
		}
		operations.Grow(len(o.Verb) + len(o.Name) + 2)
		operations.WriteString(string(o.Verb))
		operations.WriteByte(0)
		operations.WriteString(o.Name)
		operations.WriteByte(0)
	}
	key := seriesKey{
		service:    e.Verdict.Service,
		rule:       e.Verdict.Rule,
		target:     e.Request.Target,
		operations: operations.String(),
	}
	return key, true
}

// join adds an operation to its series, which it begins if there is none. It returns nil if the operation needs a
// record of its own.
func (t *readSeriesTable) join(o *operation) (*readSeries, error) {
	key, isRead := seriesKeyOf(&o.event)
	if !isRead {
		return nil, nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if series := t.open[key]; series != nil {
		series.underWay++
		return series, nil
	}
	if len(t.open) == maxSeries {
		return nil, nil
	}
	if err := o.attempt.begin(); err != nil {
		return nil, err
	}
	if t.open == nil {
		t.task = o.conn.task
		t.open = map[seriesKey]*readSeries{}
	}
	series := &readSeries{key: key, event: o.event, underWay: 1}
	series.event.Relayed = true
	series.event.Address = o.conn.admitted.Load().event.Address
	series.timer = time.AfterFunc(seriesInterval, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.retire(series)
		t.recordIfOver(series)
	})
	t.open[key] = series
	return series, nil
}

// count adds a read that has succeeded to the record of its series.
func (t *readSeriesTable) count(o *operation) {
	t.mu.Lock()
	defer t.mu.Unlock()
	e := &o.series.event
	e.Count++
	e.Sent += o.sent.Load()
	e.Received += o.received.Load()
	e.Duration += time.Since(o.began)
	o.series.underWay--
	t.recordIfOver(o.series)
}

// leave takes a read that has failed out of its series, and returns the ID for its own record. If no other read
// can complete the series' entry in the journal, that is the series' ID.
func (t *readSeriesTable) leave(o *operation) (id string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	series := o.series
	series.underWay--
	if series.underWay == 0 && series.event.Count == 0 {
		t.retire(series)
		return series.event.ID
	}
	t.recordIfOver(series)
	return newID()
}

// close records every series. No read may be under way.
func (t *readSeriesTable) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, series := range t.open {
		t.retire(series)
		t.recordIfOver(series)
	}
}

func (t *readSeriesTable) retire(series *readSeries) {
	if !series.isRetired {
		series.isRetired = true
		series.timer.Stop()
		delete(t.open, series.key)
	}
}

// recordIfOver records a series once, when it is retired and its last read has ended.
func (t *readSeriesTable) recordIfOver(series *readSeries) {
	e := series.event
	if !series.isRetired || series.underWay > 0 || e.Count == 0 {
		return
	}
	series.event.Count = 0
	if e.Count == 1 {
		e.Count = 0 // A record without a count stands for one.
	}
	t.task.Record(e)
}
