package proxy

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/exeat/exeat/rules"
)

// Bounds on the bodies that are held for approval.
const (
	maxAskedBody      = 32 << 20
	maxHeldPerTask    = 128 << 20
	maxHeldPerProcess = 1 << 30
	// holdTimeout ends the wait for a body that is a stream, which nobody could be shown whole.
	holdTimeout = 2 * time.Minute
)

// A Question is a request that waits for approval, exactly as it would go out but
// for its secret.
type Question struct {
	Event
	Header, Trailer http.Header
	Body            []byte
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

// A room is one body's share of what may be held.
type room struct {
	session *Session
	size    int64
}

func (r *room) grow(n int64) error {
	s := r.session
	r.size += n
	ofTask, ofAll := s.held.Add(n), s.proxy.held.Add(n)
	if ofTask > maxHeldPerTask || ofAll > maxHeldPerProcess {
		return &rules.Refusal{Reason: rules.LimitExceeded, Hint: "wait for an answer to the other requests",
			Message: fmt.Sprintf("the bodies that wait for approval may have %d MiB for a task, and %d MiB in all", maxHeldPerTask>>20, maxHeldPerProcess>>20)}
	}
	return nil
}

func (r *room) release() { _ = r.grow(-r.size) }

type roomReader struct {
	from io.Reader
	room *room
}

func (r roomReader) Read(p []byte) (int, error) {
	n, err := r.from.Read(p)
	if full := r.room.grow(int64(n)); full != nil {
		return 0, full
	}
	return n, err
}

// holdWhole reads the body of a request that needs approval.
func (x *exchange) holdWhole() error {
	u := x.upload
	x.room = &room{session: x.session}
	if u.whole != nil || !x.event.Request.HasBody {
		return x.room.grow(int64(len(u.whole)))
	}
	if x.r.ContentLength <= maxAskedBody {
		control := http.NewResponseController(x.w)
		_ = control.SetReadDeadline(time.Now().Add(holdTimeout))
		u.from = roomReader{u.from, x.room}
		if err := u.hold(maxAskedBody + 1); err != nil {
			return err
		}
		_ = control.SetReadDeadline(time.Time{})
	}
	if u.whole == nil {
		return &rules.Refusal{Reason: rules.LimitExceeded, Message: fmt.Sprintf("a request that needs approval may have a body of at most %d MiB", maxAskedBody>>20)}
	}
	return nil
}

// ask waits for approval, and then judges the request again: the policy may have
// changed in the meantime.
func (x *exchange) ask(ctx context.Context) (err error) {
	task := x.session.task
	x.upload.fillTrailer()
	q := Question{Event: x.event, Header: x.outboundHeader(), Trailer: x.upload.trailer.Clone(), Body: x.upload.whole, Release: sync.OnceFunc(x.room.release)}
	x.room = nil
	if x.event.Approval, err = task.Ask(ctx, q); err != nil {
		return err
	}
	v := x.flow.rejudge(task.Policy())
	if err := x.flow.refusal(); err != nil {
		return err
	}
	v.Action = rules.Allow
	x.event.Verdict = v
	if err := x.checkBodySize(); err != nil {
		return err
	}
	return task.Screen(v.Service, x.event.Request, x.r.Header)
}
