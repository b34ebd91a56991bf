package budget

import (
	"sync"

	"github.com/exeat/exeat/rules"
)

// A Loan is a ledger as a child in another process draws on it. That process may
// die with requests under way, which Close then ends.
type Loan struct {
	ledger *Ledger

	mu       sync.Mutex
	underWay map[string]int // by service; nil once closed
}

// Lend returns a Loan.
func (l *Ledger) Lend() *Loan { return &Loan{ledger: l, underWay: map[string]int{}} }

// Draw implements [Source].
func (l *Loan) Draw(c Charge) Answer {
	l.mu.Lock()
	defer l.mu.Unlock()
	ends := c.Operation == Release || c.Operation == Refund
	if l.underWay == nil || ends && l.underWay[c.Service] == 0 {
		return Answer{Refusal: &rules.Refusal{Reason: rules.TaskEnded, Message: "the task has ended"}}
	}
	a := l.ledger.Draw(c)
	if ends {
		l.underWay[c.Service]--
	} else if c.Operation == Admit && a.Refusal == nil {
		l.underWay[c.Service]++
	}
	return a
}

// Close ends the loan.
func (l *Loan) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for service, n := range l.underWay {
		for range n {
			l.ledger.Draw(Charge{Operation: Release, Service: service})
		}
	}
	l.underWay = nil
}
