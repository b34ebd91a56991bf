package proxy

import (
	"net/http"
	"sync"

	"github.com/exeat/exeat/internal/protocol/content"
	"github.com/exeat/exeat/rules"
)

// A Question is a request that waits for approval, exactly as it would go out but
// for its secret.
type Question struct {
	Event
	Header, Trailer http.Header
	Body            []byte
	// Partial says that Body is only a summary, such as the commands of a git push as text.
	Partial bool
	// Description, if set, says what is to be approved, in place of the request's operations.
	Description string
	// Release must be called when Body is no longer kept, which may be long after
	// its client has left.
	Release func()
}

// An Approval names who let a request pass.
type Approval struct {
	ID string
	// Approver has commas between the names, if there are several.
	Approver string
}

// holdForApproval reads the whole body of a request that needs approval. A large one of which only
// the head is read is exempt: the commands of a git push name its commits by their hashes.
func (x *exchange) holdForApproval() error {
	if length := x.r.ContentLength; x.head != nil && (length < 0 || length > content.Limit) {
		return nil
	}
	isWhole, err := x.holdWhole()
	if err != nil || isWhole {
		return err
	}
	return limitExceeded("a request that needs approval may have a body of at most %d MiB", content.Limit>>20)
}

// ask is the ask stage of a request.
func (x *exchange) ask() error {
	x.body.fillTrailer()
	q := Question{
		Event:   x.event,
		Header:  x.outboundHeader(),
		Trailer: x.body.trailer.Clone(),
		Body:    x.body.whole,
		Release: sync.OnceFunc(x.heldMemory().release),
	}
	x.memory.held = nil
	if x.head != nil {
		q.Body = x.head.Summary(x.body.whole)
		q.Partial = true
	}
	if err := x.awaitApproval(q); err != nil {
		return err
	}
	if err := x.checkBodySize(); err != nil {
		return err
	}
	return x.session.task.Screen(x.event.Verdict.Service, x.event.Request, x.r.Header)
}

// awaitApproval waits for approval, and then judges the request again: the policy may have
// changed in the meantime.
func (a *attempt) awaitApproval(q Question) (err error) {
	task := a.session.task
	a.event.Approval, err = task.Ask(a.stream.ctx, q)
	if err != nil {
		return err
	}
	v := a.stream.rejudge(task.Policy())
	if err := a.stream.refusal(); err != nil {
		return err
	}
	if asked := a.event.Verdict; asked.Marks != nil {
		v.Rule = asked.Rule
		v.Approvers = asked.Approvers
		v.Marks = asked.Marks
	}
	v.Action = rules.Allow
	a.event.Verdict = v
	return nil
}
