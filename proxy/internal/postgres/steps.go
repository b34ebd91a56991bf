package postgres

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/exeat/exeat/proxy/internal/intercept"
)

// This file keeps the queue of messages that the server has yet to answer.
//
// A batch is the messages up to a Sync, or one Query. Within a batch, the server skips whatever follows an error.
// So a message may rely on all earlier ones having succeeded, and the tables of names are changed as it is sent.
// An error undoes the changes of the steps that have not been answered. The next batch waits until that is known.

const (
	// maxQueued bounds the size of the steps. A longer pipeline waits for the server to catch up.
	maxQueued = 1 << 20
	// stepCost is the memory of a step and its operation, without texts.
	stepCost = 1 << 10
)

// These are the outcomes of a statement that was admitted, but did not run.
const (
	errSkipped     intercept.Rejected = "an error for an earlier statement"
	errNotExecuted intercept.Rejected = "no result, since the client did not execute the statement"
)

var errFinished = errors.New("the statement has ended")

// A step is a message to the server. Once it is queued, the session's mu guards the fields that change.
type step struct {
	kind byte
	// sequence is the step's number in its session.
	sequence int
	// execution, if set, is charged for the responses. If the step owns it, it was admitted for this message.
	execution     *execution
	ownsExecution bool
	// change, if set, is what the step does to the tables of names.
	change *change
	// These have the names of its DEALLOCATE and DECLARE statements that have yet to complete.
	deallocates, declares []string
	// refusal, if set, replaces the error with which the server answers.
	refusal error

	// isOwn marks a message of the gateway's, of whose answer the client gets only an error. That of a Describe goes
	// to parameterTypes.
	isOwn          bool
	parameterTypes []uint32
	// ownStatements counts the gateway's statements at the start of a Query that have yet to complete, and
	// prefixLength is that of their text. Once the step is queued, only the goroutine for responses uses them.
	ownStatements, prefixLength int

	// copiesIn says that the step has a COPY FROM STDIN, and wantsData that the server is waiting for its data.
	copiesIn, wantsData bool
	isDone              bool
}

// size is the memory of a step, with the entry that it keeps for an undo.
func (st *step) size() int {
	if st.change == nil {
		return stepCost
	}
	return stepCost + st.change.before.size()
}

// An execution is a statement that has been admitted. In the extended protocol it lasts from Bind until the
// portal has run to its end, or is dropped.
type execution struct {
	operation intercept.Operation
	release   context.CancelCauseFunc
	// hasRun is set once the server has answered an Execute. Only the goroutine for responses uses it.
	hasRun bool

	mu         sync.Mutex
	isFinished bool
	hasFailed  bool
}

func (e *execution) state() (isFinished, hasFailed bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.isFinished, e.hasFailed
}

// charge charges bytes in one direction. It returns errFinished if it is too late for that.
func (e *execution) charge(direction func(intercept.Meter, int) error, n int) error {
	if e == nil {
		return errFinished
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.isFinished {
		return errFinished
	}
	return direction(e.operation, n)
}

// finish records the outcome. Later calls, and those on nil, do nothing.
func (e *execution) finish(err error) {
	if e == nil {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.isFinished {
		e.isFinished = true
		e.hasFailed = err != nil
		e.operation.Finish(err)
		e.release(nil)
	}
}

// drop finishes the execution of a portal that is gone.
func (e *execution) drop() {
	if e != nil && !e.hasRun {
		e.finish(errNotExecuted)
	}
	e.finish(nil)
}

// send queues a step, makes its changes, and buffers its message. It reports false, and does none of that, if the
// server would skip the message.
func (s *session) send(st *step, body []byte) bool {
	s.sequence++
	st.sequence = s.sequence
	s.mu.Lock()
	if s.isSkipping && st.kind != typeSync {
		s.mu.Unlock()
		return false
	}
	if c := st.change; c != nil {
		c.before = s.names.set(c.object, c.name, c.after)
	}
	s.steps = append(s.steps, st)
	s.queued += st.size()
	s.isSkipping = s.isSkipping || st.refusal != nil
	s.mu.Unlock()
	s.isBatchClosed = st.kind == typeSync || st.kind == typeQuery
	s.toServer.write(st.kind, body)
	return true
}

// sendAdmitted is send for a step whose execution has just been admitted.
func (s *session) sendAdmitted(st *step, body []byte) bool {
	st.ownsExecution = true
	isSent := s.send(st, body)
	if !isSent {
		st.execution.finish(errSkipped)
	}
	return isSent
}

// drain waits until the server has answered every step.
func (s *session) drain() error {
	return s.await(func() bool { return len(s.steps) == 0 })
}

// await waits for a condition on the server's answers, which it tests under mu.
func (s *session) await(isMet func() bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if isMet() {
		return nil
	}
	s.mu.Unlock()
	if !s.isBatchClosed {
		s.toServer.write(typeFlush, nil)
	}
	s.toServer.flush()
	s.mu.Lock()
	for !isMet() && s.ctx.Err() == nil {
		s.progress.Wait()
	}
	return context.Cause(s.ctx)
}

// awaitTurn waits until the client's next message may be handled, and reports whether the server would skip it.
func (s *session) awaitTurn(kind byte) (isSkipped bool, err error) {
	// A Query in an open batch must wait too, since its answer depends on whether the batch has failed.
	startsBatch := s.isBatchClosed || kind == typeQuery || kind == typeFunctionCall || kind == typeTerminate
	var status byte
	err = s.await(func() bool {
		isSkipped = s.isSkipping
		status = s.status
		return len(s.steps) == 0 || (!startsBatch && s.queued < maxQueued)
	})
	if s.isBatchClosed {
		s.guard.startBatch(status)
	}
	return isSkipped, err
}

// front returns the step that the server is working on, or nil.
func (s *session) front() *step {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.steps) == 0 {
		return nil
	}
	return s.steps[0]
}

// popLocked removes the first n steps.
func (s *session) popLocked(n int) {
	for _, st := range s.steps[:n] {
		st.isDone = true
		s.queued -= st.size()
	}
	clear(s.steps[:n])
	s.steps = s.steps[n:]
	s.progress.Broadcast()
}

// confirm takes note that the server has completed a step, or one statement of a Query. The tag is that of a
// CommandComplete.
func (s *session) confirm(st *step, tag []byte) {
	if st.change != nil && st.change.before != nil {
		st.change.before.execution.drop()
	}
	s.mu.Lock()
	dropped := s.names.noteTag(st, tag)
	if st.kind != typeQuery {
		s.popLocked(1)
	}
	s.mu.Unlock()
	dropped.drop()
}

// fail takes note that the server has answered a step with an error, and so skips the rest of the batch.
func (s *session) fail(failed *step, code string, outcome error) {
	failed.execution.finish(outcome)
	s.mu.Lock()
	s.isSkipping = true
	failed.wantsData = false
	var skipped []*execution
	for _, st := range slices.Backward(s.steps[1:]) {
		if st.change != nil {
			s.names.undo(st.change, "")
		}
		if st.ownsExecution {
			skipped = append(skipped, st.execution)
		}
	}
	if failed.change != nil {
		s.names.undo(failed.change, code)
	}
	// A step that ends the batch still gets its ReadyForQuery.
	count := len(s.steps)
	if last := s.steps[count-1].kind; last == typeSync || last == typeQuery {
		count--
	}
	s.popLocked(count)
	s.mu.Unlock()
	for _, e := range skipped {
		e.finish(errSkipped)
	}
}

// endBatch takes note of a ReadyForQuery. No portal outlives its transaction.
func (s *session) endBatch(last *step, status byte) {
	last.execution.finish(nil)
	dropped := make([]*execution, 0, 1)
	s.mu.Lock()
	s.status = status
	if status == statusIdle {
		for name, portal := range s.names.portals {
			dropped = append(dropped, portal.execution)
			s.names.set(objectPortal, name, nil)
		}
	}
	s.isSkipping = false
	s.popLocked(1)
	s.mu.Unlock()
	for _, e := range dropped {
		e.drop()
	}
}
