package budget

import (
	"cmp"
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/exeat/exeat/rules"
)

const (
	// DefaultMaxWait is how long a request usually may wait for a rate or for a free slot.
	DefaultMaxWait = 10 * time.Second
	// busyPause is how soon a waiting request tries again if nothing wakes it. Only the end of a request
	// in the same ledger does.
	busyPause = 10 * time.Millisecond
)

// A Meter charges one admitted request or connection. The caller must close it.
type Meter struct {
	ledger   *Ledger
	service  *rules.Service
	admitted Charge
	// reservation names the reservation of the model call under way, if it has one.
	reservation atomic.Pointer[string]
}

// newCharge returns the first charge for a request with a verdict.
func (l *Ledger) newCharge(operation Operation, r rules.Request, v rules.Verdict, bytes int64) Charge {
	c := Charge{
		Operation:   operation,
		Scope:       scopeOf(v),
		Bytes:       bytes,
		ApprovedFor: ApprovalScope{Marks: v.Marks, Approvers: v.Approvers},
		Collects:    collectsResponse(r),
	}
	if l.config.Parent != nil && !r.Host.IsZero() {
		c.Subject = subjectOf(r)
	}
	return c
}

// CountRefusal counts a refusal against the limits on refusals. For something that is no request, such as a
// DNS query, r is zero.
func (l *Ledger) CountRefusal(r rules.Request, v rules.Verdict) {
	l.draw(l.newCharge(Refused, r, v, 0))
}

// Peek returns an error if a request could be admitted neither now nor after a wait. It books nothing.
func (l *Ledger) Peek(r rules.Request, v rules.Verdict, bytes int64) error {
	result := l.draw(l.newCharge(Peek, r, v, bytes))
	if result.Refusal != nil {
		return result.Refusal
	}
	return nil
}

// Admit charges a request, with the bytes that it is known to upload, and returns its meter. A request
// waits up to maxWait for a rate or for a free slot. Those for one service wait in order.
func (l *Ledger) Admit(
	ctx context.Context, r rules.Request, v rules.Verdict, bytes int64, maxWait time.Duration,
) (*Meter, error) {
	c := l.newCharge(Admit, r, v, bytes)
	return l.admit(ctx, c, v.Service, queueFor(&l.admitQueues, c.Service), maxWait)
}

// AdmitInConnection is Admit for an operation on a connection that has been admitted. It needs no slot of its own,
// or a client that pipelines would wait for itself. Nor does it queue behind connections that wait for a slot.
func (l *Ledger) AdmitInConnection(
	ctx context.Context, r rules.Request, v rules.Verdict, bytes int64, maxWait time.Duration,
) (*Meter, error) {
	c := l.newCharge(Admit, r, v, bytes)
	c.InConnection = true
	return l.admit(ctx, c, v.Service, queueFor(&l.operationQueues, c.Service), maxWait)
}

func (l *Ledger) admit(
	ctx context.Context, c Charge, service *rules.Service, queue chan struct{}, maxWait time.Duration,
) (*Meter, error) {
	deadline := time.Now().Add(maxWait)
	isFirst, err := enqueue(ctx, queue, maxWait)
	if err != nil {
		return nil, err
	}
	// A request that is not first at its deadline gets one try ahead of the queue.
	if isFirst {
		defer func() { <-queue }()
	}
	for {
		result := l.draw(c)
		if result.Refusal == nil {
			return l.newMeter(c, result, service), nil
		}
		wait := result.Refusal.RetryAfter
		var requestEnded chan struct{}
		if result.Busy {
			wait = busyPause
			requestEnded = l.requestEnded
		}
		if wait == 0 || time.Until(deadline) < wait {
			return nil, errorOf(result, service, c.ApprovedFor)
		}
		select {
		case <-time.After(wait):
		case <-requestEnded:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// enqueue waits up to maxWait to be first in a queue. If it is, the caller must receive from the queue to leave.
func enqueue(ctx context.Context, queue chan struct{}, maxWait time.Duration) (isFirst bool, err error) {
	// The usual request finds the queue empty, and needs no timer.
	select {
	case queue <- struct{}{}:
		return true, nil
	default:
	}
	select {
	case queue <- struct{}{}:
		return true, nil
	case <-time.After(maxWait):
		return false, nil
	case <-ctx.Done():
		return false, context.Cause(ctx)
	}
}

// newMeter returns the meter for an admitted request. Its later charges keep the scopes that it was admitted in.
func (l *Ledger) newMeter(admitted Charge, result Result, service *rules.Service) *Meter {
	admitted.Subject = nil
	admitted.Above = result.Scopes[1:]
	m := &Meter{ledger: l, service: service, admitted: admitted}
	if admitted.Meter == "" && m.Model() != "" {
		l.meteredAbove.Store(admitted.Service, true)
	}
	return m
}

// queueFor returns the queue of a service, which it creates if there is none.
func queueFor(queues *sync.Map, service string) chan struct{} {
	queue, known := queues.Load(service)
	if !known {
		queue, _ = queues.LoadOrStore(service, make(chan struct{}, 1))
	}
	return queue.(chan struct{})
}

// Upload charges n bytes that are to be sent. It returns how many may be: all, or fewer with a refusal.
func (m *Meter) Upload(n int64) (int64, error) { return m.charge(Send, n) }

// Download is like [Meter.Upload], for bytes that have been received.
func (m *Meter) Download(n int64) (int64, error) { return m.charge(Receive, n) }

// charge makes a further charge for the request, and returns how many of its n bytes were booked.
func (m *Meter) charge(operation Operation, n int64) (int64, error) {
	c := m.admitted
	c.Operation = operation
	c.Bytes = n
	result := m.ledger.draw(c)
	if result.Refusal != nil {
		return result.Bytes, errorOf(result, m.service, c.ApprovedFor)
	}
	return n, nil
}

// Model returns the model meter that the task's policy has for the request, or else that of a parent.
func (m *Meter) Model() rules.Meter {
	meter := m.admitted.Meter
	for _, s := range m.admitted.Above {
		meter = cmp.Or(meter, s.Meter)
	}
	return meter
}

// Consume books what a model has used.
func (m *Meter) Consume(u rules.Usage) {
	c := m.admitted
	c.Operation = Consume
	c.Usage = capCounts(u)
	if id := m.reservation.Load(); id != nil {
		c.Reservation = *id
	}
	m.ledger.draw(c)
}

// capCounts keeps each count within what [Charge.Check] accepts.
func capCounts(u rules.Usage) rules.Usage {
	for _, count := range u.Counts() {
		*count = min(*count, math.MaxInt32)
	}
	return u
}

// Resume refuses a further model call once a model budget is used up, unless the request only collects a
// response. Limited reports whether a model budget applies.
func (m *Meter) Resume() (limited bool, err error) {
	c := m.admitted
	c.Operation = Resume
	result := m.ledger.draw(c)
	return result.Limited, errorOf(result, m.service, c.ApprovedFor)
}

// Close ends the request, and takes its charge back if nothing was sent.
func (m *Meter) Close(sent bool) {
	if m.admitted.InConnection && sent {
		return // It has no slot to free.
	}
	m.Unreserve()
	c := m.admitted
	c.Operation = Refund
	if sent {
		c.Operation = Release
	}
	m.ledger.draw(c)
}
