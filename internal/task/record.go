package task

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/exeat/exeat/broker"
	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/rules"
)

// A recorder writes one task's audit records. It adds the task's identity to each, masks the task's
// secrets and placeholders, and slows down or only counts the refusals of a sandbox that floods.
type recorder struct {
	identity Identity
	// ctx and policy are the task's.
	ctx    context.Context
	policy *atomic.Pointer[rules.Policy]
	// broker knows what to mask. It is set after the recorder is made, since it reports to the recorder.
	broker *broker.Broker
	// These two are as in [Config], and may be nil.
	observer  Observer
	onNotable func(r audit.Record, wanted rules.Request)
	// quiet is [Config.Quiet].
	quiet []string

	// log is the task's own share of the audit log.
	log      *audit.Producer
	refusals *Pacer
	searches searchLookups
}

func newRecorder(ctx context.Context, config Config, policy *atomic.Pointer[rules.Policy]) *recorder {
	rec := &recorder{
		identity:  config.Identity,
		ctx:       ctx,
		policy:    policy,
		observer:  config.Observer,
		onNotable: config.OnNotable,
		quiet:     config.Quiet,
		log:       config.Log.NewProducer(),
	}
	rec.refusals = NewPacer(maxRefusalDelay, rec.log.NewAggregator(rec.prepare, rec.notifyObserver))
	return rec
}

// begin masks r and enters it in the log's journal. With writeAttempt it also writes an attempt to the log.
func (rec *recorder) begin(r audit.Record, writeAttempt bool) error {
	rec.prepare(&r)
	if err := rec.log.Begin(&r, writeAttempt); err != nil {
		return unrecorded(err)
	}
	return nil
}

// unrecorded returns the refusal for an error of the log.
func unrecorded(cause error) error {
	if errors.Is(cause, audit.ErrShareUsed) {
		return &rules.Refusal{
			Reason:  rules.AuditUnavailable,
			Message: "the disk with the gateway's audit log is short of space, and this task has used its share",
			Hint:    "the gateway's operator can free some space there, or move the log with --audit",
		}
	}
	return &rules.Refusal{
		Reason:  rules.AuditUnavailable,
		Message: "the gateway cannot write its audit log, so it lets nothing out",
	}
}

// report records r, and delays the caller if r is one of a flood of refusals. wanted is what a rule would
// have to allow. If the log fails, it keeps the error, and begin refuses later requests.
func (rec *recorder) report(r *audit.Record, wanted *rules.Request) {
	// Only refusals are paced, and neither packets, whose rate the firewall limits, nor what reached an origin.
	delivered := r.Address != "" && r.Host != "" && r.Reason != rules.PrivateAddress
	if r.Verdict != rules.Deny.String() || r.Kind == audit.Packet || delivered {
		rec.writeOrCount(r, wanted, false)
		return
	}
	rec.refusals.Pace(rec.ctx, func(tooFast bool) { rec.writeOrCount(r, wanted, tooFast) })
}

// writeOrCount records r, and its alert if it needs one. Each is only counted if it came too
// fast, or if the task is past its log quota.
func (rec *recorder) writeOrCount(r *audit.Record, wanted *rules.Request, tooFast bool) {
	if r.Reason == rules.SecretInRequest {
		r.Host = rec.broker.MaskLeaks(r.Host)
		r.Path = rec.broker.MaskLeaks(r.Path)
		r.Operation = rec.broker.MaskLeaks(r.Operation)
		defer rec.alert(audit.Record{
			ID:      r.ID,
			Host:    r.Host,
			Port:    r.Port,
			Method:  r.Method,
			Path:    r.Path,
			Reason:  r.Reason,
			Message: r.Message,
			Service: r.Service,
		}, tooFast)
	}
	counted := rec.refusals.Aggregate(r, tooFast)
	if counted && tooFast {
		return
	}
	rec.prepare(r)
	if !counted {
		rec.notifyObserver(*r)
		if r.Verdict == rules.Allow.String() {
			rec.log.WriteBatched(r)
		} else {
			_ = rec.log.Write(*r) // The log keeps the error.
		}
	}
	notable := r.Reason != "" || r.WouldRefuse != "" || r.Status == http.StatusUnauthorized || r.Kind == audit.DNS
	if notable && rec.onNotable != nil && !rec.isQuiet(r) {
		rec.onNotable(r.Printable(), rec.stripRequest(*wanted))
	}
}

// alert records r as an alert that a sandbox can repeat. Alerts have a log quota and counts of
// their own, so a flood of refusals does not hide one.
func (rec *recorder) alert(r audit.Record, tooFast bool) {
	r.Kind = audit.Alert
	r.Task = rec.identity.ID
	counted := rec.refusals.Aggregate(&r, tooFast)
	if !counted {
		rec.writeBestEffort(r)
	}
}

// write records r whatever the task's log quota says. It is for what a sandbox cannot repeat at will.
func (rec *recorder) write(r audit.Record) error {
	rec.prepare(&r)
	rec.notifyObserver(r)
	return rec.log.Write(r)
}

// writeBestEffort is write for what has happened already. The log keeps an error, reports it in the
// gateway's status, and refuses later requests.
func (rec *recorder) writeBestEffort(r audit.Record) { _ = rec.write(r) }

// flush writes the counts of the records that were held back.
func (rec *recorder) flush() {
	rec.flushSearches()
	rec.refusals.Flush()
}

// prepare adds the task's identity to r, and takes its secrets and placeholders out.
func (rec *recorder) prepare(r *audit.Record) {
	stampIdentity(rec.identity, r)
	rec.mask(r)
	r.Policy = rec.policy.Load().Digest()
}

func (rec *recorder) notifyObserver(r audit.Record) {
	if rec.observer != nil {
		rec.observer.Recorded(r)
	}
}

// masked returns r without the task's secrets and placeholders.
func (rec *recorder) masked(r audit.Record) audit.Record {
	rec.mask(&r)
	return r
}

func (rec *recorder) mask(r *audit.Record) {
	for _, text := range [...]*string{&r.Host, &r.Method, &r.Path, &r.Operation, &r.Message, &r.Model} {
		if *text != "" {
			*text = rec.broker.Mask(*text)
		}
	}
}

// stripRequest returns a request as it may be kept: without its secrets, headers and body.
func (rec *recorder) stripRequest(r rules.Request) rules.Request {
	operations := r.Operations[:min(len(r.Operations), maxOperations)]
	r.Target = rec.broker.Mask(r.Target)
	r.Header = nil
	r.JSON = rules.JSON{}
	r.Operations = nil
	for _, o := range operations {
		// The clone lets go of the body that the name points into.
		name := strings.Clone(o.Name[:min(len(o.Name), maxOperationName)])
		r.Operations = append(r.Operations, rules.Operation{Verb: o.Verb, Name: rec.broker.Mask(name)})
	}
	return r
}
