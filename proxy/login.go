package proxy

import (
	"bytes"
	"context"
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

func (s *Session) isTokenRequest(r *rules.Request) bool {
	task, ok := s.task.(LoginTask)
	return ok && task.IsTokenRequest(r)
}

// fetchToken is fetch for a request to a login's token endpoint.
func (x *exchange) fetchToken(task LoginTask, out *http.Request) (*http.Response, error) {
	reply, err := task.AnswerTokenRequest(login.Exchange{
		Judged:  x.event.Request,
		Request: out,
		Send:    x.sendTokenRequest,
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

// sendTokenRequest sends a request that spends a code or a refresh token. The end of the task stops it only until
// it has its connection. After that the response has the only copy of the next token, so only the request's own
// deadline applies, and [Session.Close] waits.
func (x *exchange) sendTokenRequest(out *http.Request) (*http.Response, error) {
	if err := x.stream.refusal(); err != nil {
		return nil, err
	}
	taskCtx := x.session.ctx
	ctx, cancel := context.WithCancelCause(out.Context())
	stopWatchingTask := context.AfterFunc(taskCtx, func() { cancel(context.Cause(taskCtx)) })
	defer stopWatchingTask()
	x.onConnected = func() { stopWatchingTask() }
	// A provider may take the second use of a refresh token for theft.
	key := transportKey{service: x.event.Verdict.Service, sendsOnce: true, outlastsTask: true}
	return x.send(&x.attempt, key, out.WithContext(ctx))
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
