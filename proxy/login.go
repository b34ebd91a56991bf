package proxy

import (
	"bytes"
	"io"
	"net/http"
	"strconv"

	"github.com/exeat/exeat/internal/login"
	"github.com/exeat/exeat/rules"
)

// A LoginTask is a [Task] whose clients can log in. It answers the requests to their token endpoints.
type LoginTask interface {
	IsTokenRequest(*rules.Request) bool
	// AnswerTokenRequest returns a reply that is fit for the sandbox to see.
	AnswerTokenRequest(login.Exchange) (login.Reply, error)
}

// fetchToken is fetch for a request to a login's token endpoint.
func (x *exchange) fetchToken(task LoginTask, out *http.Request) (*http.Response, error) {
	// A provider may take the second use of a refresh token for theft.
	key := transportKey{service: x.event.Verdict.Service, sendsOnce: true}
	reply, err := task.AnswerTokenRequest(login.Exchange{
		Judged:  x.event.Request,
		Request: out,
		Send:    func(r *http.Request) (*http.Response, error) { return x.send(&x.attempt, key, r) },
		Ask:     x.askToLogIn,
	})
	if err != nil {
		return nil, err
	}
	if err := responseStageError("charging", x.stream.meter.Answered()); err != nil {
		return nil, err
	}
	if reply.Refusal != nil {
		x.noteFailure(reply.Refusal)
	}
	return &http.Response{
		StatusCode: reply.Status,
		Header: http.Header{
			"Content-Type":   {reply.ContentType},
			"Content-Length": {strconv.Itoa(len(reply.Body))},
			"Cache-Control":  {"no-store"},
		},
		Body:          io.NopCloser(bytes.NewReader(reply.Body)),
		ContentLength: int64(len(reply.Body)),
		Request:       out,
	}, nil
}

// askToLogIn holds a login for approval. It lasts as long as the task, since clients give up within seconds.
func (x *exchange) askToLogIn(rule, description string) (err error) {
	q := Question{Event: x.event, Description: description, Body: []byte(description), Release: func() {}}
	q.Verdict.Action = rules.Ask
	q.Verdict.Rule = rule
	q.Verdict.Approvers = 1
	x.event.Approval, err = x.session.task.Ask(x.session.ctx, q)
	return err
}
