package proxy

import (
	"context"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/exeat/exeat/internal/panics"
	"github.com/exeat/exeat/internal/share"
	"github.com/exeat/exeat/internal/source"
	"github.com/exeat/exeat/proxy/internal/intercept"
	"github.com/exeat/exeat/proxy/internal/sockets"
	"github.com/exeat/exeat/rules"
)

// This file serves the connections with protocol "postgres" and "ssh", which a handler ends and reads.

// An InterceptingTask is a [Task] that may have services whose protocol has operations.
type InterceptingTask interface {
	Task
	// Placeholder returns what the sandbox has in place of the service's secret, or "".
	Placeholder(*rules.Service) string
	// LeaseAccount returns the name, the user and the secret of the service's credential.
	LeaseAccount(context.Context, *rules.Service, rules.Destination) (name, user string, _ *source.Lease, _ error)
	// NewFilter returns the filter for one connection.
	NewFilter(*rules.Service, rules.Destination) Filter
}

// A Filter searches the bytes of one connection for secrets. [intercept.Conn] describes its methods.
type Filter interface {
	Screen(data []byte) error
	ScreenReader(io.Reader) io.Reader
	Scrub(data []byte)
	ScrubReader(io.Reader) io.Reader
	// Close records the overwrites that have only been counted.
	Close()
}

// An interceptedConn implements [intercept.Conn], which describes its exported methods.
type interceptedConn struct {
	Filter
	client   *client
	session  *Session
	task     InterceptingTask
	socket   net.Conn
	protocol rules.Protocol
	service  *rules.Service
	dest     rules.Destination

	ctx    context.Context
	cancel context.CancelCauseFunc

	// dialMu lets one Dial run at a time. It is taken before mu.
	dialMu sync.Mutex
	// admitted is the connection's own attempt, once Dial has succeeded.
	admitted atomic.Pointer[operation]
	// hasRefusal says that a refusal has been recorded.
	hasRefusal atomic.Bool

	mu    sync.Mutex
	open  map[*operation]struct{}
	reads readSeriesTable
}

// intercept has the handler of the service's protocol serve the connection, and records it.
func (c *client) intercept(socket net.Conn, service *rules.Service, dest rules.Destination) {
	session := c.session.Load()
	task, ok := session.task.(InterceptingTask)
	if !ok {
		c.record(c.event(refusalOf(errNoHandler(service.Protocol()))))
		return
	}
	c.proxy.activeRequests.Add(1)
	defer c.proxy.activeRequests.Add(-1)
	conn := &interceptedConn{
		Filter:   task.NewFilter(service, dest),
		client:   c,
		session:  session,
		task:     task,
		socket:   socket,
		protocol: service.Protocol(),
		service:  service,
		dest:     dest,
		open:     map[*operation]struct{}{},
	}
	defer conn.Close()
	conn.ctx, conn.cancel = context.WithCancelCause(session.ctx)
	defer conn.cancel(nil)
	stopWatching := context.AfterFunc(conn.ctx, func() {
		time.AfterFunc(refusalReadTime, func() { sockets.Abort(c.socket) })
	})
	defer stopWatching()
	_ = socket.SetDeadline(time.Now().Add(headerTimeout))
	conn.finish(conn.serve())
}

// interceptTunnel answers a CONNECT, and intercepts the connection inside it.
func (x *exchange) interceptTunnel() {
	socket, err := x.acceptTunnel()
	if err != nil {
		x.noteFailure(context.Canceled)
		x.record()
		return
	}
	defer socket.Close()
	dest := rules.Destination{Host: x.event.Request.Host, Port: x.event.Request.Port}
	x.client.intercept(socket, x.event.Verdict.Service, dest)
}

func (c *interceptedConn) serve() (err error) {
	defer panics.ToError(string(c.protocol), &err)
	return c.session.proxy.serveProtocol(c)
}

// finish ends what the handler has left open, and records the connection with the handler's error.
func (c *interceptedConn) finish(err error) {
	if c.ctx.Err() != nil && refusalIn(err) == nil {
		err = context.Cause(c.ctx)
	}
	c.finishOperations(err)
	admitted := c.admitted.Load()
	switch {
	case admitted != nil:
		admitted.closeOrigin()
		admitted.Finish(err)
	case c.hasRefusal.Load():
		// That record says why the connection led nowhere.
	default:
		c.recordUnconnected(err)
	}
}

// finishOperations finishes the open operations, and records the reads that have only been counted.
func (c *interceptedConn) finishOperations(err error) {
	if err == nil {
		err = context.Canceled
	}
	c.mu.Lock()
	open := c.open
	c.open = nil
	c.mu.Unlock()
	for o := range open {
		o.Finish(err)
	}
	c.reads.close()
}

// recordUnconnected records a connection that ended before its handler asked for the origin.
func (c *interceptedConn) recordUnconnected(err error) {
	o := c.newOperation(c.ctx, intercept.Request{})
	o.event.InConnection = false
	o.began = c.client.opened
	o.event.Verdict = rules.Verdict{Action: rules.Allow, Service: c.service}
	if refusal := refusalIn(err); refusal != nil {
		o.noteFailure(refusal)
	} else if err != nil {
		o.failure.Message = "the connection ended before the client had logged in"
	}
	c.task.Record(o.outcome())
}

func (c *interceptedConn) Client() net.Conn { return c.socket }

func (c *interceptedConn) Destination() rules.Destination { return c.dest }

func (c *interceptedConn) Service() *rules.Service { return c.service }

func (c *interceptedConn) Context() context.Context { return c.ctx }

func (c *interceptedConn) Certificate() (*tls.Certificate, error) {
	return c.session.proxy.config.Certificate(c.dest.Host)
}

func (c *interceptedConn) OriginTLS() *tls.Config {
	return presenting(c.clientCertificate(), &tls.Config{
		RootCAs:    c.session.proxy.config.Roots,
		ServerName: c.dest.Host.String(),
		MinVersion: tls.VersionTLS12,
	})
}

func (c *interceptedConn) Placeholder() string { return c.task.Placeholder(c.service) }

func (c *interceptedConn) IsPlaceholder(presented string) bool {
	placeholder := c.Placeholder()
	return placeholder != "" && subtle.ConstantTimeCompare([]byte(placeholder), []byte(presented)) == 1
}

func (c *interceptedConn) Dial(ctx context.Context, r intercept.Request) (net.Conn, intercept.Credential, error) {
	c.dialMu.Lock()
	defer c.dialMu.Unlock()
	if c.admitted.Load() != nil {
		return nil, intercept.Credential{}, c.Refuse(r, stageError("dialling twice for", errors.ErrUnsupported))
	}
	_ = c.socket.SetDeadline(time.Time{})
	// The connection outlasts ctx, which only ends the wait for it.
	waiting, stopWaiting := context.WithCancelCause(c.ctx)
	defer context.AfterFunc(ctx, func() { stopWaiting(context.Cause(ctx)) })()
	o := c.newOperation(waiting, r)
	o.event.InConnection = false
	if err := o.connect(); err != nil {
		defer stopWaiting(nil)
		return nil, intercept.Credential{}, o.refuse(err)
	}
	o.request = intercept.Request{}
	c.admitted.Store(o)
	return o.origin, o.credential, nil
}

func (c *interceptedConn) DialAgain(ctx context.Context) (net.Conn, error) {
	admitted := c.admitted.Load()
	if admitted == nil || c.ctx.Err() != nil {
		return nil, context.Canceled
	}
	if err := admitted.stream.refusal(); err != nil {
		return nil, err
	}
	return c.session.dial(ctx, admitted.event.Verdict.Service, c.dest)
}

func (c *interceptedConn) Judge(r intercept.Request) rules.Verdict {
	request := rules.NewOperationRequest(c.protocol, c.dest, r.Location, r.Operations)
	return c.task.Consult(request, c.task.Policy().Decide(request))
}

func (c *interceptedConn) Admit(ctx context.Context, r intercept.Request) (intercept.Operation, error) {
	o := c.newOperation(ctx, r)
	if err := o.start(); err != nil {
		return nil, o.refuse(err)
	}
	return o, nil
}

func (c *interceptedConn) Refuse(r intercept.Request, why error) *rules.Refusal {
	o := c.newOperation(c.ctx, r)
	o.event.Verdict = rules.Verdict{Service: c.service, Operations: r.Operations}
	return o.refuse(why)
}

func (c *interceptedConn) Upload(n int) error {
	if admitted := c.admitted.Load(); admitted != nil {
		return admitted.Upload(n)
	}
	return errNotConnected()
}

func (c *interceptedConn) Download(n int) error {
	if admitted := c.admitted.Load(); admitted != nil {
		return admitted.Download(n)
	}
	return errNotConnected()
}

func errNotConnected() error {
	return &rules.Refusal{Reason: rules.InternalError, Message: "the gateway has not connected to the origin"}
}

func (c *interceptedConn) Reserve(hold *share.Hold, size int64) error {
	if !hold.Resize(c.session.accounts.bodies, size) {
		return outOfMemory("messages that are held for inspection")
	}
	return nil
}

func (c *interceptedConn) AcquireParser(ctx context.Context) (release func(), err error) {
	select {
	case c.session.parserSlots <- struct{}{}:
		return func() { <-c.session.parserSlots }, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (c *interceptedConn) Shared(create func() any) any {
	value, exists := c.session.handlerState.Load(c.protocol)
	if !exists {
		value, _ = c.session.handlerState.LoadOrStore(c.protocol, sync.OnceValue(create))
	}
	return value.(func() any)()
}
