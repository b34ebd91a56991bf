package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/exeat/exeat/proxy/internal/dial"
	"github.com/exeat/exeat/proxy/internal/failure"
	"github.com/exeat/exeat/rules"
)

// An attempt is one try to reach an origin: a request, a relayed connection or a followed redirect.
type attempt struct {
	client  *client
	session *Session // nil until the task is known
	// ctx ends when the client no longer waits.
	ctx   context.Context
	began time.Time
	// event has the verdict of the judge stage, or the one that replaced it after an approval. A later
	// failure is stored in failure, and outcome joins the two.
	event Event
	// stream is set once the policy has let the attempt through. Whoever calls admit must close it.
	stream *stream
	// certificate is what its connection to the origin presents, if anything. The lease stage sets it.
	certificate *tls.Certificate
	// isBegun is set once the log has an entry for the attempt, which only its record completes.
	isBegun bool
	// isConnected says that the attempt has had a connection to its origin.
	isConnected bool
	// onConnected, if set, is called then, before anything is sent.
	onConnected func()

	failure                  failure.Failure
	isRefused, hasClientLeft bool
	// refusingRule is the rule that refused a message on a WebSocket.
	refusingRule string
}

// stages are the steps of admission. Each kind of attempt embeds the defaults of attempt, and adds its
// own.
type stages interface {
	// judge sets the verdict, and returns its refusal.
	judge(*rules.Policy) error
	// ask waits for the approval that the verdict wants.
	ask() error
	// charge counts the attempt against the task's limits, and may wait for them.
	charge() error
	// begin enters the attempt in the log, ahead of anything that is sent.
	begin() error
	// lease gets the service's credential, and adds it.
	lease() error
}

// admit runs an identified and parsed attempt through every stage that must pass before the gateway dials
// for it. After an error, nothing may be sent.
func (a *attempt) admit(s stages) error {
	policy := a.session.task.Policy()
	if err := s.judge(policy); err != nil {
		return stageError("judging", err)
	}
	if a.stream == nil {
		a.stream = a.client.openStream(a.ctx, policy, &a.event)
	}
	if a.event.Verdict.Action == rules.Ask {
		if err := s.ask(); err != nil {
			return stageError("asking for approval of", err)
		}
	}
	if a.event.Verdict.Wildcard {
		if err := a.session.countWildcard(a.event.Request.Host); err != nil {
			return err
		}
	}
	if err := s.charge(); err != nil {
		return stageError("charging", err)
	}
	if err := s.begin(); err != nil {
		return stageError("recording", err)
	}
	if err := s.lease(); err != nil {
		return a.stream.refusalOr(stageError("getting a credential for", err))
	}
	// A reload or a kill may have come while a stage waited.
	if err := a.stream.refusal(); err != nil {
		return err
	}
	a.stream.isSent = true
	return nil
}

// begin is the stage that enters the attempt in the log. As a stage of its own, its copies of the event
// are not on the stack during the others.
func (a *attempt) begin() error {
	if err := a.session.task.Begin(a.event); err != nil {
		return err
	}
	a.isBegun = true
	return nil
}

// ask is the default ask stage. It refuses, since only a request can be shown to approvers.
func (*attempt) ask() error { return failure.Ambiguous("only a request can be held for approval") }

// lease is the default lease stage, for an attempt that is sent without a credential.
func (*attempt) lease() error { return nil }

// responseStageError is stageError for the stages after the origin has answered. It leaves nil unchanged,
// and also the errors with which [Task.Scrub] reports a fault of the origin's.
func responseStageError(doing string, err error) error {
	if err == nil {
		return nil
	}
	_, wantsRange := errors.AsType[originalRangeError](err)
	_, isOrigins := errors.AsType[originReadError](err)
	if wantsRange || isOrigins {
		return err
	}
	return stageError(doing, err)
}

// An originReadError is how [Task.Scrub] says that it could not read the origin's body.
type originReadError interface {
	error
	IsOriginsFault()
}

// stageErrors bounds the lines that stageError logs, since a sandbox may be able to repeat a fault at will.
var stageErrors = &rate.Sometimes{First: 10, Interval: 10 * time.Second}

// stageError returns a refusal, a failure or a cancellation unchanged. It logs any other error and turns
// it into an internal error that names the stage, so that it is not blamed on the origin.
func stageError(doing string, err error) error {
	_, isFailure := errors.AsType[failure.Failure](err)
	if isFailure || refusalIn(err) != nil || errors.Is(err, context.Canceled) {
		return err
	}
	message := "the gateway failed while " + doing + " the request"
	stageErrors.Do(func() {
		// The error's text could hold a secret.
		slog.Error("the gateway failed to handle a request", "stage", doing, "type", fmt.Sprintf("%T", err))
	})
	return &rules.Refusal{Reason: rules.InternalError, Message: message, Hint: "tell the gateway's operator"}
}

func (a *attempt) closeStream() {
	if a.stream != nil {
		a.stream.close()
	}
}

// transitFailures are the reasons with which an attempt can fail and still be recorded as allowed.
var transitFailures = []rules.Reason{rules.TaskEnded, rules.Killed, rules.UpstreamUnreachable, rules.UpstreamTLS}

// noteFailure stores why the attempt did not succeed, as the sandbox may see it, in a.failure.
func (a *attempt) noteFailure(err error) {
	if prohibited, ok := errors.AsType[*dial.Prohibited](err); ok {
		a.event.Address = prohibited.Addr
	}
	if a.certificate != nil {
		err = failure.OfCertificate(err, a.event.Request.Destination)
	}
	f := failure.Explain(err, a.event.Request.Destination)
	a.failure = f
	a.hasClientLeft = f.Status == failure.StatusClientLeft
	if f.Reason != "" && (a.event.Verdict.Action == rules.Ask || !slices.Contains(transitFailures, f.Reason)) {
		a.isRefused = true
	}
	if f.Reason == rules.UpstreamUnreachable || f.Reason == rules.UpstreamTLS {
		// The ID leads to the record, which has the host.
		slog.Debug("an origin could not be reached", "id", a.event.ID, "kind", f.Kind, "cause", failure.Cause(err))
	}
}

// outcome returns the event to record.
func (a *attempt) outcome() Event {
	e := a.event
	e.Duration = time.Since(a.began)
	e.Verdict.Rule = cmp.Or(a.refusingRule, e.Verdict.Rule)
	if a.failure.Refusal != (rules.Refusal{}) {
		e.Verdict.Refusal = a.failure.Refusal
	}
	if a.isRefused {
		e.Verdict.Action = rules.Deny
	}
	return e
}
