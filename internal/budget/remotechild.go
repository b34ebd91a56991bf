package budget

import (
	"sync"

	"github.com/exeat/exeat/rules"
)

// A RemoteChild is a ledger as one child task in another process draws on it. That process may die at any
// time, so the RemoteChild tracks its open requests and reservations, and Close ends them.
type RemoteChild struct {
	ledger *Ledger

	// mu is taken before the ledger's lock.
	mu sync.Mutex
	// requests has the child's open requests, by [scopeKey]. It is nil after Close.
	requests map[string]*openRequests
	// forfeits has, for each open reservation, the charge that would book the rest of it.
	forfeits map[string]Charge
}

// openRequests counts the open requests that have the same scopes, each of which release would end.
type openRequests struct {
	release Charge
	count   int
}

// NewRemoteChild returns the source for one child in another process. The caller must close it.
func (l *Ledger) NewRemoteChild() *RemoteChild {
	return &RemoteChild{ledger: l, requests: map[string]*openRequests{}, forfeits: map[string]Charge{}}
}

// Draw implements [Source]. It refuses to end a request that the child has not started.
func (r *RemoteChild) Draw(c Charge) Result {
	r.mu.Lock()
	defer r.mu.Unlock()
	open := r.requests[scopeKey(c.Scope, c.Above)]
	hasNoneOpen := open == nil || open.count == 0
	if r.requests == nil || (c.endsRequest() && hasNoneOpen && !c.InConnection) {
		return Result{Refusal: &rules.Refusal{Reason: rules.TaskEnded, Message: "the task has ended"}}
	}
	result := r.ledger.Draw(c)
	switch {
	case c.InConnection:
	case c.endsRequest():
		open.count--
	case c.endsReservation():
		delete(r.forfeits, c.Reservation)
	case result.Refusal != nil:
	case c.Operation == Admit:
		r.addRequest(result.Scopes[0], result.Scopes[1:])
	case c.Operation == Reserve:
		forfeit := Charge{Operation: Forfeit, Scope: c.Scope, Above: c.Above, Reservation: c.Reservation}
		r.forfeits[c.Reservation] = forfeit
	}
	return result
}

func (r *RemoteChild) addRequest(scope Scope, above []Scope) {
	key := scopeKey(scope, above)
	if r.requests[key] == nil {
		r.requests[key] = &openRequests{release: Charge{Operation: Release, Scope: scope, Above: above}}
	}
	r.requests[key].count++
}

// Close ends the child's open requests, and books what they had reserved as used. Later charges are refused.
func (r *RemoteChild) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, forfeit := range r.forfeits {
		r.ledger.Draw(forfeit)
	}
	clear(r.forfeits)
	for _, open := range r.requests {
		for range open.count {
			r.ledger.Draw(open.release)
		}
	}
	r.requests = nil
}
