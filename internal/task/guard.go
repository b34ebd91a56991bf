package task

import (
	"context"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/exeat/exeat/internal/approval"
	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/budget"
	"github.com/exeat/exeat/proxy"
	"github.com/exeat/exeat/rules"
)

// ScreenName implements [dns.Task].
func (t *Task) ScreenName(name string) error { return t.broker.ScreenName(name) }

// BeginLookup implements [dns.Task].
func (t *Task) BeginLookup() error {
	if err := t.mayBegin(); err != nil {
		return err
	}
	if t.lane.Check() != nil {
		return unrecorded()
	}
	return nil
}

// mayBegin is nil while the task lasts, and its gateway may serve.
func (t *Task) mayBegin() error {
	if err := t.refusal(); err != nil {
		return err
	}
	if c := t.config.Copy; c != nil && c.Pool.Check() != nil {
		return budget.CutOff()
	}
	return nil
}

// Screen implements [proxy.Task].
func (t *Task) Screen(service *rules.Service, r rules.Request, header http.Header) error {
	return t.broker.Screen(service, r, header)
}

// ScreenBody implements [proxy.Task].
func (t *Task) ScreenBody(service *rules.Service, r rules.Request, header http.Header, body io.Reader) (io.ReadCloser, error) {
	return t.broker.ScreenBody(service, r, header, body)
}

// Consult implements [proxy.Task].
func (t *Task) Consult(r rules.Request, v rules.Verdict) rules.Verdict { return t.ledger.Consult(r, v) }

// Ask implements [proxy.Task]. Nobody is asked about what the budget would refuse.
func (t *Task) Ask(ctx context.Context, q proxy.Question) (proxy.Approval, error) {
	if err := t.ledger.Peek(q.Request, q.Verdict, int64(len(q.Body))); err != nil {
		q.Release()
		return proxy.Approval{}, err
	}
	a, err := t.desk.Ask(ctx, q)
	if over := t.refusal(); over != nil {
		return a, over
	}
	return a, err
}

// approvedPatience is longer, since a 429 would waste what people have agreed to. It is
// short, since the approval can no longer be taken back.
const approvedPatience = time.Minute

// Admit implements [proxy.Task].
func (t *Task) Admit(ctx context.Context, e proxy.Event, first int64) (proxy.Meter, error) {
	patience := budget.Patience
	if e.Approval.Approver != "" {
		patience = approvedPatience
	}
	m, err := t.ledger.Admit(ctx, e.Request, e.Verdict, first, patience)
	if err != nil {
		return nil, err
	}
	return &meter{m, t.desk, approval.ReadingOf(&e)}, nil
}

// A meter also keeps what approvers are shown up to date with a stream that is open.
type meter struct {
	*budget.Meter
	desk    *approval.Desk
	reading approval.Reading
}

func (m *meter) Download(n int64) (int64, error) {
	n, err := m.Meter.Download(n)
	m.reading.Bytes, m.reading.Open = m.reading.Bytes+n, true
	m.desk.NoteRead(&m.reading)
	return n, err
}

// Begin implements [proxy.Task]. A request that can change something is on
// record before it is sent; any other goes only while the log is sound.
func (t *Task) Begin(e proxy.Event) error {
	if onlyReads(e.Request) {
		return t.BeginLookup()
	}
	if err := t.mayBegin(); err != nil {
		return err
	}
	r := RecordOf(e)
	if r.Phase = audit.Attempt; t.write(r) != nil {
		return unrecorded()
	}
	return nil
}

func onlyReads(r rules.Request) bool {
	return (r.Method == http.MethodGet || r.Method == http.MethodHead) && len(r.OtherMethods()) == 0 && !r.WebSocket &&
		!slices.ContainsFunc(r.Operations, func(o rules.Operation) bool { return o.Verb != rules.GraphQLQuery })
}

func unrecorded() error {
	return &rules.Refusal{Reason: rules.AuditUnavailable, Message: "the gateway cannot write its audit log, so it lets nothing out"}
}

// Inject implements [proxy.Task].
func (t *Task) Inject(service *rules.Service, dest rules.Destination, r *http.Request) (string, error) {
	return t.broker.Inject(service, dest, r)
}

// Scrub implements [proxy.Task].
func (t *Task) Scrub(service *rules.Service, dest rules.Destination, r *http.Response) error {
	return t.broker.Scrub(service, dest, r)
}
