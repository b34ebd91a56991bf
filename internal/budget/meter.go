package budget

import (
	"context"
	"time"

	"github.com/exeat/exeat/rules"
)

const (
	// Patience is how long a request is usually delayed for rate or concurrent.
	Patience = 10 * time.Second
	// crowdedPause is how soon a request tries again, where no end of another wakes it.
	crowdedPause = 10 * time.Millisecond
)

// A Meter charges one request or connection.
type Meter struct {
	ledger   *Ledger
	admitted Charge
}

func (l *Ledger) chargeFor(o Operation, r rules.Request, v rules.Verdict, bytes int64) Charge {
	c := Charge{Operation: o, Scope: scopeOf(v), Bytes: bytes}
	if l.config.Parent != nil && !r.Host.IsZero() {
		c.Subject = subjectOf(r)
	}
	return c
}

// CountRefusal takes the zero request for what is none.
func (l *Ledger) CountRefusal(r rules.Request, v rules.Verdict) {
	l.draw(l.chargeFor(Refused, r, v, 0))
}

// Peek says why a request could not be admitted now or later.
func (l *Ledger) Peek(r rules.Request, v rules.Verdict, bytes int64) error {
	if a := l.draw(l.chargeFor(Peek, r, v, bytes)); a.Refusal != nil {
		return a.Refusal
	}
	return nil
}

// Admit charges a request under a verdict. Those that must wait do so in order.
func (l *Ledger) Admit(ctx context.Context, r rules.Request, v rules.Verdict, bytes int64, patience time.Duration) (*Meter, error) {
	c := l.chargeFor(Admit, r, v, bytes)
	deadline, turn := time.Now().Add(patience), l.turn(c.Service)
	select {
	case turn <- struct{}{}:
		defer func() { <-turn }()
	default:
		// At the deadline it gets one try out of turn.
		select {
		case turn <- struct{}{}:
			defer func() { <-turn }()
		case <-time.After(patience):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	for {
		a := l.draw(c)
		if a.Refusal == nil {
			c.Subject, c.Above = nil, a.Scopes[1:]
			return &Meter{l, c}, nil
		}
		wait, freed := a.Refusal.RetryAfter, (chan struct{})(nil)
		if a.Crowded {
			wait, freed = crowdedPause, l.freed
		}
		if wait == 0 || time.Until(deadline) < wait {
			return nil, a.Refusal
		}
		select {
		case <-time.After(wait):
		case <-freed:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

func (l *Ledger) turn(service string) chan struct{} {
	turn, known := l.turns.Load(service)
	if !known {
		turn, _ = l.turns.LoadOrStore(service, make(chan struct{}, 1))
	}
	return turn.(chan struct{})
}

// Upload returns how many of n bytes may be sent: all, or fewer and a refusal.
func (m *Meter) Upload(n int64) (int64, error) { return m.pass(Send, n) }

// Download is the same for bytes that are received.
func (m *Meter) Download(n int64) (int64, error) { return m.pass(Receive, n) }

func (m *Meter) pass(o Operation, n int64) (int64, error) {
	c := m.admitted
	c.Operation, c.Bytes = o, n
	a := m.ledger.draw(c)
	if a.Refusal != nil {
		return a.Bytes, a.Refusal
	}
	return n, nil
}

// Close ends the request, and takes its charge back if nothing was sent.
func (m *Meter) Close(sent bool) {
	c := m.admitted
	if c.Operation = Refund; sent {
		c.Operation = Release
	}
	m.ledger.draw(c)
}
