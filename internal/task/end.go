package task

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/budget"
	"github.com/exeat/exeat/internal/safetext"
	"github.com/exeat/exeat/rules"
)

// revokeTimeout is how long the end of a task waits for Vault.
const revokeTimeout = 10 * time.Second

// These causes change what stopping a task means. Each may be wrapped.
var (
	// ErrKilled makes later requests be refused as killed.
	ErrKilled = errors.New("the kill switch was turned on")
	// ErrSuspended leaves the task in its store, for the gateway's next start.
	ErrSuspended = errors.New("the gateway stopped")
	// ErrCutOff suspends a replica that its gateway is about to start again.
	ErrCutOff = fmt.Errorf("%w following its store", ErrSuspended)
	// ErrTimeUp says that the task has reached its time limit. [Start] also returns it for a restored task.
	ErrTimeUp = errors.New("its time limit was reached")
)

// ErrEndedElsewhere is returned by [Store.Remove] if another gateway has ended the task, and has recorded that.
var ErrEndedElsewhere = errors.New("another gateway has ended the task")

// Stop cuts the task's traffic, and does not wait for the rest of its end. The
// first cause is the one that is recorded.
func (t *Task) Stop(cause error) {
	t.stopOnce.Do(func() {
		t.session.Cut(*refusalFor(cause))
		t.cancel(cause)
	})
}

// End stops the task, and returns once its streams are closed and its leases revoked. The error names
// the leases that are not.
func (t *Task) End(cause error) error {
	t.Stop(cause)
	return t.Wait()
}

// Finish is like [Task.End], but lets what the sandbox sent last arrive. It is for a sandbox that has exited.
func (t *Task) Finish(cause error) error {
	t.stopOnce.Do(func() { t.cancel(cause) })
	return t.Wait()
}

// Wait waits for a task that has been stopped, and returns what [Task.End] does.
func (t *Task) Wait() error {
	<-t.done
	return t.err
}

// Done returns a channel that is closed when Wait would return.
func (t *Task) Done() <-chan struct{} { return t.done }

// Context returns a context that ends when the task is stopped, with the cause.
func (t *Task) Context() context.Context { return t.ctx }

// IsStopped reports whether the task has been stopped. It may still be revoking its leases.
func (t *Task) IsStopped() bool { return t.ctx.Err() != nil }

// WasKilled reports whether the kill switch has stopped the task.
func (t *Task) WasKilled() bool { return errors.Is(context.Cause(t.ctx), ErrKilled) }

// IsSuspended reports whether the task has been stopped here, but is to go on from its store.
func (t *Task) IsSuspended() bool { return errors.Is(context.Cause(t.ctx), ErrSuspended) }

// Go runs work on a goroutine for which the task's end waits. The work must return once the task's
// context has ended. If the task is stopped already, Go calls work directly.
func (t *Task) Go(work func()) {
	t.lifecycleMu.Lock()
	defer t.lifecycleMu.Unlock()
	if t.IsStopped() {
		work()
		return
	}
	t.goroutines.Go(work)
}

// KilledRefusal returns what a sandbox is told after the kill switch was thrown.
func KilledRefusal() *rules.Refusal {
	return &rules.Refusal{Reason: rules.Killed, Message: "the gateway's operator has turned on the kill switch"}
}

// refusalFor returns what a sandbox is told whose task was stopped for that cause.
func refusalFor(cause error) *rules.Refusal {
	switch {
	case errors.Is(cause, ErrKilled):
		return KilledRefusal()
	case errors.Is(cause, ErrCutOff):
		return budget.StoreUnreachable()
	case errors.Is(cause, ErrSuspended):
		return &rules.Refusal{
			Reason:  rules.TaskEnded,
			Message: "the gateway is stopping",
			Hint:    "the task goes on if it starts again",
		}
	}
	why := &rules.Refusal{Reason: rules.TaskEnded, Message: "the task has ended"}
	if limit, ok := errors.AsType[*rules.Refusal](cause); ok {
		why.Message += ": " + limit.Message
	} else if errors.Is(cause, ErrTimeUp) {
		why.Message += ": " + ErrTimeUp.Error()
	}
	return why
}

// checkRunning returns a refusal if the task has been stopped. It first stops a task whose time is up.
func (t *Task) checkRunning() error {
	if t.timeIsUp() {
		t.Stop(ErrTimeUp)
	}
	if !t.IsStopped() {
		return nil
	}
	return refusalFor(context.Cause(t.ctx))
}

// checkMayServe returns a refusal if the task has been stopped, or its gateway is cut off from its fleet.
func (t *Task) checkMayServe() error {
	if err := t.checkRunning(); err != nil {
		return err
	}
	if replica := t.config.Replica; replica != nil && replica.Quotas.Check() != nil {
		return budget.StoreUnreachable()
	}
	return nil
}

// expires returns when the task's time is up, by its TTL or by its policy. The zero time means never.
func (t *Task) expires() time.Time {
	lifetime := t.config.TTL
	if limit := t.Policy().Limits().Time; limit > 0 && (lifetime == 0 || limit < lifetime) {
		lifetime = limit
	}
	if lifetime == 0 {
		return time.Time{}
	}
	return t.started.Add(lifetime)
}

// timeIsUp checks the wall clock, since timers stand still while a laptop sleeps.
func (t *Task) timeIsUp() bool {
	expires := t.expires()
	return !expires.IsZero() && time.Now().After(expires.Round(0))
}

// resetExpiry sets the timer that stops the task when its time is up. Once the task runs, the caller
// holds t.lifecycleMu.
func (t *Task) resetExpiry() {
	t.stopExpiry()
	if expires := t.expires(); !expires.IsZero() {
		t.expiry = time.AfterFunc(time.Until(expires), func() { t.Stop(ErrTimeUp) })
	}
}

func (t *Task) stopExpiry() {
	if t.expiry != nil {
		t.expiry.Stop()
	}
}

// finalize closes the task's streams, revokes its leases, updates its store and records its end. It
// runs once, when the task's context ends.
func (t *Task) finalize() {
	defer close(t.done)
	if t.config.Release != nil {
		defer t.config.Release()
	}
	// A reload that has begun gets to finish, and none begins from here on.
	t.lifecycleMu.Lock()
	t.stopExpiry()
	t.lifecycleMu.Unlock()

	store := t.config.Store
	suspends := store != nil && t.IsSuspended()
	var closing sync.WaitGroup
	var storeErr error
	if store != nil && !suspends {
		closing.Go(func() { storeErr = store.Remove() })
	}
	// Revocation does not wait for streams, whose records may wait for the log.
	closing.Go(func() {
		t.session.Close()
		t.approvals.Close()
		t.goroutines.Wait()
	})
	ctx, cancel := context.WithTimeout(context.Background(), revokeTimeout)
	defer cancel()
	revokeErr := t.broker.Close(ctx)
	closing.Wait()
	if suspends {
		storeErr = t.ledger.Flush()
	}

	// In a fleet, the end is recorded by the gateway that takes the task out of the store.
	isReplica := t.config.Replica != nil
	recordsEnd := !isReplica || (!suspends && storeErr == nil)
	if errors.Is(storeErr, ErrEndedElsewhere) || (isReplica && suspends) {
		storeErr = nil
	}
	t.err = errors.Join(revokeErr, storeErr)
	t.writeLastRecords(suspends, recordsEnd)
}

// writeLastRecords flushes the task's counts, and records why it was stopped.
func (t *Task) writeLastRecords(suspends, recordsEnd bool) {
	cause := context.Cause(t.ctx)
	t.recorder.flush()
	if limit, ok := errors.AsType[*rules.Refusal](cause); ok {
		t.recorder.writeBestEffort(audit.Record{
			ID:      audit.NewID(),
			Kind:    audit.Alert,
			Reason:  limit.Reason,
			Message: limit.Message + ", and is ended",
		})
	}
	end := audit.Record{
		Kind:      audit.Task,
		Operation: "end",
		Message:   cause.Error(),
		MS:        milliseconds(time.Since(t.started)),
	}
	end.Command, end.Directory = t.command()
	if suspends {
		end.Operation = "suspend"
	}
	if recordsEnd {
		t.approvals.RecordCancelled()
		t.recorder.writeBestEffort(end)
	}
	slog.Info("task stopped",
		"task", t.ID(),
		"cause", safetext.Text(t.recorder.masked(end).Message, maxLoggedCause),
		"suspended", suspends,
		"clean", t.err == nil)
}

// maxLoggedCause bounds the text of a cause in the diagnostic log.
const maxLoggedCause = 256
