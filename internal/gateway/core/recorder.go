package core

import (
	"context"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/exeat/exeat/internal/approval"
	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/safetext"
	"github.com/exeat/exeat/internal/task"
	"github.com/exeat/exeat/internal/telemetry"
)

// A Recorder writes the records that belong to no running task, and passes every record and approval on
// to the sinks. It implements [task.Observer].
//
// Anyone can cause some of those records. Each group of them has a rate and a log quota of its own, so
// that a flood in one does not hide another.
type Recorder struct {
	sinks telemetry.Sinks
	log   *audit.Log
	// notifyOfApprovals, if set, prints that a request waits for approval.
	notifyOfApprovals func(notice string)
	// Attended, if set, reports whether a person is at the terminal, which then announces approvals itself. It must
	// be set before a task starts.
	Attended func() bool

	// These are for the traffic of no running task.
	tasklessLog   *audit.Producer
	tasklessPacer *task.Pacer
	// These are for the admin calls that were refused with 401 and with 403.
	unauthenticated *audit.RateLimited
	forbidden       *audit.RateLimited
}

func newRecorder(log *audit.Log, sinks telemetry.Sinks) *Recorder {
	r := &Recorder{sinks: sinks, log: log, tasklessLog: log.NewProducer()}
	// These refusals are never delayed as a task's are, since git tries each request without its token first.
	r.tasklessPacer = task.NewPacer(0, r.tasklessLog.NewAggregator(maskByShape, r.Recorded))
	r.unauthenticated = log.NewRateLimited(r.Recorded)
	r.forbidden = log.NewRateLimited(r.Recorded)
	return r
}

// Record writes a record that belongs to no running task.
func (r *Recorder) Record(record audit.Record) {
	switch {
	case record.Kind == audit.Admin && record.Operation == audit.Unauthenticated:
		r.unauthenticated.Record(record)
	case record.Kind == audit.Admin && record.Operation == audit.Forbidden:
		r.forbidden.Record(record)
	case record.Kind == audit.Packet:
		r.RecordTaskless(record)
	default:
		r.Recorded(record)
		_ = r.log.Write(record) // The log keeps the error, and Problems reports it.
	}
}

// RecordTaskless records traffic of no running task: it has no token, or its task has ended.
func (r *Recorder) RecordTaskless(record audit.Record) {
	write := func(tooFast bool) {
		summed := r.tasklessPacer.Aggregate(&record, tooFast)
		if summed {
			return
		}
		maskByShape(&record)
		r.Recorded(record)
		_ = r.tasklessLog.Write(record) // The log keeps the error, and Problems reports it.
	}
	// Packets are not paced. The firewall limits their rate, and a delay would block its one reader for
	// all sandboxes.
	if record.Kind == audit.Packet {
		write(false)
		return
	}
	r.tasklessPacer.Pace(context.Background(), write)
}

// Recorded implements [task.Observer].
func (r *Recorder) Recorded(record audit.Record) { r.sinks.Observe(record) }

// ApprovalChanged implements [task.Observer].
func (r *Recorder) ApprovalChanged(change approval.Change) {
	r.sinks.ObserveApproval(change)
	if change.Operation != "ask" || r.notifyOfApprovals == nil {
		return
	}
	if r.Attended != nil && r.Attended() {
		return
	}
	const maxHeadline = 220
	shown := change.Summary.WithoutQuery()
	headline := safetext.Text(shown.Headline(), maxHeadline)
	notice := fmt.Sprintf("%s waits for approval; in another terminal: exeat approvals show %s", headline, shown.ID)
	// The terminal may be stopped, and an observer must not block.
	go r.notifyOfApprovals(notice)
}

// Metrics returns the handler of the metrics, or nil if the gateway has none.
func (r *Recorder) Metrics() http.Handler { return r.sinks.MetricsHandler() }

// sinkFlushTime is how long a gateway that stops waits for its sinks.
const sinkFlushTime = 3 * time.Second

// flush sends what the sinks have queued, and writes the counts of the records that were held back.
func (r *Recorder) flush() {
	ctx, cancel := context.WithTimeout(context.Background(), sinkFlushTime)
	defer cancel()
	r.sinks.Close(ctx)
	r.tasklessPacer.Flush()
	r.unauthenticated.Flush()
	r.forbidden.Flush()
}

// keyLike matches a word that is longer than ordinary names are. Every placeholder is that long.
var keyLike = regexp.MustCompile(`[\w-]{24,}`)

// maskByShape overwrites whatever looks like a key. The text may hold any task's placeholder,
// and to ask each task would let one sandbox keep the gateway busy for all.
func maskByShape(r *audit.Record) {
	*r = r.Printable()
	for _, text := range []*string{&r.Host, &r.Method, &r.Path, &r.Operation, &r.Message} {
		*text = keyLike.ReplaceAllStringFunc(*text, func(key string) string { return strings.Repeat("X", len(key)) })
	}
}
