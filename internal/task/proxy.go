package task

import (
	"context"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/exeat/exeat/internal/approval"
	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/budget"
	"github.com/exeat/exeat/proxy"
	"github.com/exeat/exeat/rules"
)

// A proxyTask is a task as the proxy sees it. It implements [proxy.Task], which describes each method,
// by passing the call to the task's broker, budget, approvals or recorder.
type proxyTask struct{ *Task }

func (t proxyTask) HostAt(at netip.AddrPort) (rules.Host, bool) {
	return t.standIns.hostAt(t.Policy(), at)
}

func (t proxyTask) Screen(service *rules.Service, r rules.Request, header http.Header) error {
	return t.broker.Screen(service, r, header)
}

func (t proxyTask) ScreenBody(
	service *rules.Service, r rules.Request, header http.Header, body io.Reader,
) (io.ReadCloser, error) {
	return t.broker.ScreenBody(service, r, header, body)
}

func (t proxyTask) Consult(r rules.Request, v rules.Verdict) rules.Verdict {
	return t.ledger.Consult(r, v)
}

// Ask holds a request for approval. Nobody is asked about what the budget would refuse.
func (t proxyTask) Ask(ctx context.Context, q proxy.Question) (proxy.Approval, error) {
	if err := t.ledger.Peek(q.Request, q.Verdict, int64(len(q.Body))); err != nil {
		q.Release()
		return proxy.Approval{}, err
	}
	a, err := t.approvals.Ask(ctx, q)
	if stopped := t.checkRunning(); stopped != nil {
		return a, stopped
	}
	return a, err
}

// approvedMaxWait is how long an approved request may wait for a rate or a free slot. It is longer than
// usual, since a 429 would waste what people have agreed to. It is still short, since the approval
// cannot be taken back meanwhile.
const approvedMaxWait = time.Minute

func (t proxyTask) Admit(ctx context.Context, e proxy.Event, first int64) (proxy.Meter, error) {
	maxWait := budget.DefaultMaxWait
	if e.Approval.Approver != "" {
		maxWait = approvedMaxWait
	}
	admit := t.ledger.Admit
	if e.InConnection {
		admit = t.ledger.AdmitInConnection
	}
	m, err := admit(ctx, e.Request, e.Verdict, first, maxWait)
	if err != nil {
		return nil, err
	}
	history := approval.NewHistoryItem(&e)
	return &meter{Meter: m, approvals: t.approvals, history: history, activity: t.config.Activity}, nil
}

// A meter charges a stream, and keeps what approvers are shown of it up to date while it is open.
type meter struct {
	*budget.Meter
	approvals *approval.Queue
	history   approval.HistoryItem
	activity  Activity // may be nil
}

func (m *meter) Download(n int64) (int64, error) {
	n, err := m.Meter.Download(n)
	m.history.Bytes += n
	m.history.Open = true
	m.approvals.AddToHistory(&m.history)
	return n, err
}

// Begin enters a request in the log's journal before it is sent. One that can change something also gets
// an attempt in the log itself.
func (t proxyTask) Begin(e proxy.Event) error {
	if err := t.checkMayServe(); err != nil {
		return err
	}
	isWrite := !onlyReads(&e)
	if isWrite {
		t.config.Logins.NoteWrite(e.Verdict.Service)
	}
	r := RecordOf(e)
	r.Phase = audit.Done
	return t.recorder.begin(r, isWrite)
}

// onlyReads reports whether a request can change nothing at its origin.
func onlyReads(e *proxy.Event) bool {
	r := &e.Request
	if e.InConnection {
		return !slices.ContainsFunc(r.Operations, func(o rules.Operation) bool { return !o.OnlyReads() })
	}
	isSafeMethod := r.Method == http.MethodGet || r.Method == http.MethodHead
	isNotQuery := func(o rules.Operation) bool { return o.Verb != rules.GraphQLQuery }
	return isSafeMethod && len(r.OtherMethods()) == 0 && !r.WebSocket && !slices.ContainsFunc(r.Operations, isNotQuery)
}

func (t proxyTask) Inject(service *rules.Service, dest rules.Destination, r *http.Request) (string, error) {
	return t.broker.Inject(service, dest, r)
}

func (t proxyTask) Scrub(service *rules.Service, dest rules.Destination, r *http.Response) error {
	return t.broker.Scrub(service, dest, r)
}

func (t proxyTask) Record(e proxy.Event) {
	wanted := &e.Request
	if e.Verdict.Reason == rules.RedirectDenied {
		wanted = &e.Redirect
	}
	originAnswered := e.Address.IsValid() && e.Status != 0 && !e.Request.Host.IsZero()
	if e.Relayed || originAnswered {
		t.approvals.AddToHistory(new(approval.NewHistoryItem(&e)))
	}
	// A request that is only told to retry later does not count as a refusal. The count comes first, since
	// the record may be delayed.
	if e.Verdict.RetryAfter == 0 {
		t.countRefusal(&e.Request, &e.Verdict)
	}
	if t.config.Activity != nil {
		t.config.Activity.AddRequest(e)
	}
	r := RecordOf(e)
	t.recorder.report(&r, wanted)
}
