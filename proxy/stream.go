package proxy

import (
	"context"
	"io"
	"sync/atomic"

	"github.com/exeat/exeat/proxy/internal/redirect"
	"github.com/exeat/exeat/rules"
)

// A Meter charges one request or connection to its task. The error of each method
// is a *rules.Refusal.
type Meter interface {
	// Upload and Download return how many of n bytes may pass: all, or fewer and an error.
	Upload(n int64) (int64, error)
	Download(n int64) (int64, error)
	// Answered is called before the sandbox gets anything from the origin.
	Answered() error
	// Model is empty unless the answer is to be read for a model's usage, which Consume then
	// gets. Resume is called before each call of the model, and reports whether a budget applies.
	Model() rules.Meter
	Consume(rules.Usage)
	Resume() (limited bool, err error)
	// Reserve sets aside the most that a call under a budget may use, and may wait for other calls to
	// end. Unmetered, if not empty, is why the call may use more. Unreserve gives back what is left.
	Reserve(ctx context.Context, maximum rules.Usage, unmetered string) error
	Unreserve()
	// Close is called once, at the end, and ends any reservation. If nothing was sent, the charge is taken back.
	Close(sent bool)
}

// A stream is a request or connection that the policy let pass, from then to its end.
// Every byte of it goes through a metered reader, which is where a limit, a new
// policy and the end of the task stop it.
type stream struct {
	session *Session
	client  *client
	request rules.Request // has no method for a connection
	verdict rules.Verdict
	// hop is where the gateway has followed a redirect to.
	hop atomic.Pointer[rules.Request]
	// connection is set once an operation has been admitted on an intercepted connection. What has been sent of
	// it cannot be taken back, so that connection is cut off with it.
	connection atomic.Pointer[stream]

	// ctx ends when it is cut off, with its session, and with a request's own context.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// cancelOrigin is set if the request to the origin outlives ctx.
	cancelOrigin atomic.Pointer[context.CancelCauseFunc]
	// cutReason is set if the stream was cut off.
	cutReason atomic.Pointer[rules.Refusal]
	// closed stops a read of the request's body that outlasts the response.
	closed atomic.Bool

	maxBody        atomic.Int64 // by the latest policy
	meter          Meter
	isSent         bool
	hasLargeWindow bool
	uploaded       int64
}

// openStream registers a stream for e with its session. judgedBy is the policy that gave e's verdict.
func (c *client) openStream(ctx context.Context, judgedBy *rules.Policy, e *Event) *stream {
	s := c.session.Load()
	st := &stream{session: s, client: c, request: e.Request, verdict: e.Verdict}
	st.ctx, st.cancel = context.WithCancelCause(ctx)
	st.maxBody.Store(e.Verdict.MaxBody)
	s.mu.Lock()
	s.streams[st] = struct{}{}
	s.mu.Unlock()
	// The session's end, or a Rejudge, in between would have missed it.
	if s.ctx.Err() != nil {
		st.cancel(context.Cause(s.ctx))
	}
	if policy := s.task.Policy(); policy != judgedBy {
		st.rejudge(policy)
	}
	return st
}

// close unregisters the stream and closes its meter.
func (st *stream) close() {
	st.closed.Store(true)
	st.endOriginRequest(nil)
	s := st.session
	s.mu.Lock()
	delete(s.streams, st)
	if len(s.streams) == 0 && len(s.transports) > 0 {
		s.idleTimer.Reset(originIdleTimeout)
	}
	s.mu.Unlock()
	st.cancel(nil)
	if st.hasLargeWindow {
		s.largeWindows.Add(-1)
	}
	if st.meter != nil {
		st.client.forwarding.Add(-1)
		st.meter.Close(st.isSent)
	}
}

// refusal says why the stream was cut off, if it was.
func (st *stream) refusal() error {
	if why := st.session.proxy.halted.Load(); why != nil {
		return why
	}
	if why := st.cutReason.Load(); why != nil {
		return why
	}
	if ctx := st.session.ctx; ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if connection := st.connection.Load(); connection != nil {
		return connection.refusal()
	}
	return nil
}

// refusalOr returns why the stream was cut off if it was, and otherwise err, which the cut may have caused.
func (st *stream) refusalOr(err error) error {
	if refusal := st.refusal(); refusal != nil {
		return refusal
	}
	return err
}

// cut stops the stream with a refusal. The first refusal is the one that is kept.
func (st *stream) cut(why *rules.Refusal) {
	st.cutReason.CompareAndSwap(nil, why)
	st.cancel(why)
	st.endOriginRequest(why)
	if connection := st.connection.Load(); connection != nil && !st.closed.Load() {
		connection.cut(why)
	}
}

// rejudge cuts the stream unless policy lets it pass on no harder terms and by the
// same route, and returns the new verdict.
func (st *stream) rejudge(policy *rules.Policy) rules.Verdict {
	v := policy.Connect(st.request.Host, st.request.Port)
	if st.request.Method != "" || st.request.Protocol != "" {
		v = policy.Decide(st.request)
	}
	st.maxBody.Store(v.MaxBody)
	changed := func(how string) {
		message := "the policy has changed, and " + how
		st.cut(&rules.Refusal{Reason: rules.OperationNotAllowed, Message: message, Hint: "send the request again"})
	}
	switch {
	case v.Denied():
		refusal := v.Refusal
		refusal.Message = "the policy has changed: " + v.Message
		st.cut(&refusal)
	case v.Approvers > st.verdict.Approvers:
		changed("now wants more approval for this")
	case !v.Service.SameRoute(st.verdict.Service):
		changed("now has another protocol, credential or address for this")
	case (v.ReadsMessages && !st.verdict.ReadsMessages) || v.Service.Meter() != st.verdict.Service.Meter():
		changed("now reads this in another way")
	case !st.mayKeepFollowing(policy, &v):
		changed("no longer follows this redirect")
	}
	return v
}

// mayKeepFollowing reports whether a new policy, whose verdict on the request is v, allows the redirect
// that the gateway has followed. It is true if there is none.
func (st *stream) mayKeepFollowing(policy *rules.Policy, v *rules.Verdict) bool {
	hop := st.hop.Load()
	if hop == nil {
		return true
	}
	return v.Service.Redirects() == rules.FollowRedirects && redirect.RefuseHop(policy, &st.request, hop, v) == nil
}

// openMeter charges the stream, with the bytes that go out in one piece at its start.
func (st *stream) openMeter(e *Event, first int64) error {
	if err := st.refusal(); err != nil {
		return err
	}
	meter, err := st.session.task.Admit(st.ctx, *e, first)
	if err != nil {
		return err
	}
	st.meter = meter
	st.client.forwarding.Add(1)
	return st.refusal()
}

// meterUpload wraps a reader of what the sandbox sends, and meterDownload one of what it gets.
func (st *stream) meterUpload(r io.Reader) meteredReader {
	return meteredReader{from: r, stream: st, isUpload: true}
}
func (st *stream) meterDownload(r io.Reader) meteredReader { return meteredReader{from: r, stream: st} }

// charge returns how many of n bytes may pass: all, or fewer and a refusal.
func (st *stream) charge(n int64, up bool) (int64, error) {
	// Thousands of sockets take a while to close. Nothing passes in the meantime.
	if refusal := st.refusal(); refusal != nil || n == 0 {
		return 0, refusal
	}
	if st.closed.Load() {
		return 0, context.Canceled
	}
	if !up {
		return st.meter.Download(n)
	}
	maxBody := st.maxBody.Load()
	st.uploaded += n
	if maxBody > 0 && st.uploaded > maxBody {
		return 0, bodyTooLarge(maxBody)
	}
	return st.meter.Upload(n)
}

func bodyTooLarge(maxBody int64) error {
	return limitExceeded("the body is larger than the rule's max_body of %d bytes", maxBody)
}

// A meteredReader charges each byte to its stream before it returns it.
type meteredReader struct {
	from     io.Reader
	stream   *stream
	isUpload bool
}

func (m meteredReader) Read(p []byte) (int, error) {
	n, err := m.from.Read(p)
	if passed, refusal := m.stream.charge(int64(n), m.isUpload); refusal != nil {
		return int(passed), refusal
	}
	return n, err
}
