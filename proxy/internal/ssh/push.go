package ssh

import (
	"bufio"
	"errors"
	"io"
	"sync/atomic"

	"github.com/exeat/exeat/internal/protocol/git/gitwire"
	"github.com/exeat/exeat/internal/share"
	"github.com/exeat/exeat/proxy/internal/intercept"
	"github.com/exeat/exeat/rules"
)

// A refusedPush is what the client is told in place of the origin's report.
type refusedPush struct {
	why error
	// report rejects each ref. It is nil if the push could not be read, or the client has asked for none.
	report []byte
}

// A reportTap copies the origin's output from the time that a push is admitted, which is the report on its refs.
type reportTap struct{ to atomic.Pointer[io.Writer] }

func (t *reportTap) Write(p []byte) (int, error) {
	if to := t.to.Load(); to != nil {
		return (*to).Write(p)
	}
	return len(p), nil
}

// sendPush reads the commands that follow the origin's listing of refs, and sends them and the pack only if all are
// admitted. Otherwise the origin gets a push of nothing. It returns what records the outcome of an admitted push.
func (p *process) sendPush() (finish func(error)) {
	s := p.session
	input := bufio.NewReader(s.client.data)
	operation, release, refused := p.admitPush(input)
	if operation != nil {
		s.upload(p.origin, input, nil, operation)
		return func(outcome error) {
			operation.Finish(outcome)
			release()
		}
	}
	p.refusedPush.Store(refused)
	_, _ = io.WriteString(p.origin, gitwire.Flush)
	p.origin.closeWrite()
	if refused != nil {
		_, _ = io.Copy(io.Discard, input)
	}
	return nil
}

// admitPush admits and sends a push's commands. For a push of nothing it returns neither an operation nor a refusal.
func (p *process) admitPush(input *bufio.Reader) (_ intercept.Operation, release func(), _ *refusedPush) {
	s := p.session
	if _, err := input.Peek(1); err != nil {
		return nil, nil, nil
	}
	var memory share.Hold
	defer memory.Release()
	var size int64
	push, head, err := gitwire.ReadStream(input, func(n int64) error {
		size += n
		return s.conn.Reserve(&memory, size)
	})
	request := intercept.Request{Location: s.command.repository, Operations: push.Operations}
	if err != nil {
		request.Operations = []rules.Operation{s.command.operation}
		return nil, nil, &refusedPush{why: s.conn.Refuse(request, unreadablePush(err))}
	}
	if len(push.Operations) == 0 {
		return nil, nil, nil
	}
	request.Data = [][]byte{head}
	request.Detail = func() string { return push.Commands }
	request.IsPartial = true
	operation, release, err := s.admitFor(s.client, request)
	if err != nil {
		report, _ := push.RefuseAll(s.conn.Judge(request).Operations, s.explain(err))
		return nil, nil, &refusedPush{why: err, report: report}
	}
	p.report.to.Store(new(operation.Excerpt()))
	_, _ = p.origin.Write(head) // If the origin has gone, its exit says so.
	return operation, release, nil
}

func unreadablePush(err error) error {
	if _, isRefusal := errors.AsType[*rules.Refusal](err); isRefusal {
		return err
	}
	return &rules.Refusal{Reason: rules.AmbiguousRequest, Message: "the git push cannot be judged: " + err.Error()}
}

// answer rejects the refs as a server would. Git reads that only once it has sent its whole pack.
func (r *refusedPush) answer(s *session, inputEnded <-chan struct{}) (*exit, error) {
	if r.report == nil {
		return nil, r.why
	}
	_, _ = s.client.Write(r.report)
	s.client.closeWrite()
	<-inputEnded
	return exitWith(0), nil
}
