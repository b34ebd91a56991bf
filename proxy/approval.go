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

// ask waits for approval, and then judges the request again: the policy may have
// changed in the meantime.
func (x *exchange) ask() (err error) {
	task := x.session.task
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
	x.event.Approval, err = task.Ask(x.stream.ctx, q)
	if err != nil {
		return err
	}
	v := x.stream.rejudge(task.Policy())
	if err := x.stream.refusal(); err != nil {
		return err
	}
	if asked := x.event.Verdict; asked.Marks != nil {
		v.Rule = asked.Rule
		v.Approvers = asked.Approvers
		v.Marks = asked.Marks
	}
	v.Action = rules.Allow
	x.event.Verdict = v
	if err := x.checkBodySize(); err != nil {
		return err
	}
	return task.Screen(v.Service, x.event.Request, x.r.Header)
}
