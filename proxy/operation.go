package proxy

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/exeat/exeat/internal/protocol/content"
	"github.com/exeat/exeat/proxy/internal/intercept"
	"github.com/exeat/exeat/proxy/internal/sockets"
	"github.com/exeat/exeat/rules"
)

// hangUpInterval is how often a connection that waits for approval is checked for a client that has left. Its
// handler cannot tell, since it may not read past the request.
const hangUpInterval = 100 * time.Millisecond

// An operation is an attempt at an intercepted connection, or at one request on it. It implements
// [intercept.Operation].
type operation struct {
	attempt
	conn *interceptedConn
	// request is zero once the operation has been admitted.
	request intercept.Request
	// series is set if the operation shares its record with equal reads.
	series *readSeries

	// These are set only for the connection itself.
	origin       net.Conn
	credential   intercept.Credential
	stopWatching func() bool

	// uploadMu and downloadMu let one goroutine at a time charge each direction.
	uploadMu, downloadMu sync.Mutex
	sent, received       atomic.Int64
	isFinished           atomic.Bool
}

func (c *interceptedConn) newOperation(ctx context.Context, r intercept.Request) *operation {
	o := &operation{conn: c, request: r}
	o.client = c.client
	o.session = c.session
	o.ctx = ctx
	o.began = time.Now()
	o.event.ID = newID()
	o.event.InConnection = true
	o.event.Request = rules.NewOperationRequest(c.protocol, c.dest, r.Location, r.Operations)
	return o
}

// connect admits the connection, and makes it. From then on, whatever cuts its stream cuts the connection.
func (o *operation) connect() error {
	if err := o.admit(o); err != nil {
		return err
	}
	origin, err := o.dialOrigin()
	if err != nil {
		return err
	}
	o.origin = origin
	o.stopWatching = context.AfterFunc(o.stream.ctx, func() {
		o.conn.cancel(o.stream.refusalOr(context.Canceled))
		sockets.Abort(origin)
	})
	return nil
}

func (o *operation) closeOrigin() {
	o.stopWatching()
	_ = o.origin.Close()
}

// start admits a request on the connection.
func (o *operation) start() error {
	c := o.conn
	admitted := c.admitted.Load()
	if admitted == nil || len(o.request.Operations) == 0 {
		return errNotConnected()
	}
	if err := admitted.stream.refusal(); err != nil {
		return err
	}
	if err := o.admit(o); err != nil {
		return err
	}
	o.request = intercept.Request{}
	o.event.Address = admitted.event.Address
	o.event.Credential = admitted.event.Credential
	o.stream.connection.Store(admitted.stream)
	// A reload may have come before the stream knew its connection.
	if err := o.stream.refusal(); err != nil {
		return err
	}
	// The request may be for another service of a parent's policy than the connection is.
	if err := o.stream.meter.Answered(); err != nil {
		return stageError("charging", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open == nil {
		return context.Canceled
	}
	c.open[o] = struct{}{}
	return nil
}

// judge is the judge stage. A secret in the request is the reason even if a rule refuses it too.
func (o *operation) judge(policy *rules.Policy) error {
	c := o.conn
	request := &o.event.Request
	o.event.Verdict = c.task.Consult(*request, policy.Decide(*request))
	v := &o.event.Verdict
	if !o.event.InConnection {
		if err := c.task.Screen(nil, *request, nil); err != nil {
			return err
		}
	}
	for _, data := range o.request.Data {
		if err := c.Screen(data); err != nil {
			return err
		}
	}
	switch {
	case v.Denied():
		return &v.Refusal
	case v.Service.Route() != c.service.Route():
		const message = "the policy has changed, and now has another protocol, credential or address for this"
		return &rules.Refusal{Reason: rules.OperationNotAllowed, Message: message, Hint: "connect again"}
	}
	return v.CheckBodySize(o.dataSize())
}

func (o *operation) dataSize() (size int64) {
	for _, data := range o.request.Data {
		size += int64(len(data))
	}
	return size
}

// ask is the ask stage. The approval is bound to the text that approvers are shown as the body.
func (o *operation) ask() error {
	text := ""
	if o.request.Detail != nil {
		text = o.request.Detail()
	}
	if text == "" {
		text = strings.Join(o.event.Verdict.Descriptions(len(o.request.Operations)), "\n")
	}
	if len(text) > content.Limit {
		return limitExceeded("a request that needs approval may have at most %d MiB", content.Limit>>20)
	}
	held := &heldMemory{session: o.session}
	if err := held.grow(int64(len(text))); err != nil {
		return err
	}
	defer o.watchForHangUp()()
	q := Question{Event: o.event, Body: []byte(text), Partial: o.request.IsPartial, Release: held.release}
	if len(o.request.Operations) == 0 {
		q.Description = "connect to " + o.event.Request.HostPort()
	}
	if err := o.awaitApproval(q); err != nil {
		return err
	}
	return o.event.Verdict.CheckBodySize(o.dataSize())
}

// watchForHangUp ends the operation's stream if the client leaves, until stop is called.
func (o *operation) watchForHangUp() (stop func()) {
	stopped := make(chan struct{})
	var watching sync.WaitGroup
	watching.Go(func() {
		ticker := time.NewTicker(hangUpInterval)
		defer ticker.Stop()
		for !sockets.HasHungUp(o.client.socket) {
			select {
			case <-ticker.C:
			case <-stopped:
				return
			}
		}
		o.stream.cancel(context.Canceled)
	})
	return func() {
		close(stopped)
		watching.Wait()
	}
}

// charge is the charge stage.
func (o *operation) charge() error {
	size := o.dataSize()
	o.stream.uploaded = size
	first := size
	if !o.event.InConnection {
		first += int64(len(o.event.Request.Host.String()))
	}
	return o.stream.openMeter(&o.event, first)
}

// begin is the stage that enters the operation in the log. A read may share the entry of an equal one.
func (o *operation) begin() (err error) {
	if o.event.InConnection {
		admitted := o.conn.admitted.Load()
		o.event.Credential = admitted.event.Credential
		o.series, err = o.conn.reads.join(o)
	}
	if o.series == nil && err == nil {
		err = o.attempt.begin()
	}
	o.event.Relayed = err == nil
	return err
}

// lease is the lease stage, which only the connection itself needs.
func (o *operation) lease() (err error) {
	if !o.event.InConnection {
		c := &o.credential
		c.Name, c.User, c.Lease, err = o.conn.task.LeaseAccount(o.stream.ctx, o.event.Verdict.Service, o.conn.dest)
		o.event.Credential = c.Name
		if err == nil {
			err = o.leaseCertificate()
		}
	}
	if err == nil {
		o.sent.Store(o.dataSize())
	}
	return err
}

// Upload implements [intercept.Meter].
func (o *operation) Upload(n int) error {
	o.uploadMu.Lock()
	defer o.uploadMu.Unlock()
	if _, err := o.stream.charge(int64(n), true); err != nil {
		return err
	}
	o.sent.Add(int64(n))
	return nil
}

// Download implements [intercept.Meter].
func (o *operation) Download(n int) error {
	o.downloadMu.Lock()
	defer o.downloadMu.Unlock()
	if _, err := o.stream.charge(int64(n), false); err != nil {
		return err
	}
	o.received.Add(int64(n))
	return nil
}

// refuse records an operation of which nothing was sent, and returns what to tell the client.
func (o *operation) refuse(err error) *rules.Refusal {
	if o.stream != nil && refusalIn(err) == nil {
		err = o.stream.refusalOr(err)
	}
	o.noteFailure(err)
	// If the client left before anyone had decided, the verdict remains "ask".
	if !o.event.Relayed && o.event.Verdict.Action != rules.Ask {
		o.isRefused = true
	}
	o.sent.Store(0)
	o.conn.hasRefusal.Store(true)
	o.record(false)
	return new(o.failure.Refusal)
}

// Finish implements [intercept.Operation].
func (o *operation) Finish(err error) {
	wasFinished := o.isFinished.Swap(true)
	if wasFinished {
		return
	}
	o.conn.mu.Lock()
	delete(o.conn.open, o)
	o.conn.mu.Unlock()
	if rejected, ok := errors.AsType[intercept.Rejected](err); ok {
		o.failure.Message = "the origin answered with " + string(rejected)
	} else if refusal := refusalIn(err); refusal != nil {
		o.noteFailure(refusal)
	} else if err != nil {
		o.noteFailure(o.stream.refusalOr(err))
	}
	o.record(err == nil)
}

// record closes the operation's stream, and gives it its one record or its part in that of a series.
func (o *operation) record(hasSucceeded bool) {
	o.closeStream()
	if o.series != nil && hasSucceeded {
		o.conn.reads.count(o)
		return
	}
	e := o.outcome()
	e.Sent = o.sent.Load()
	e.Received = o.received.Load()
	if o.series != nil {
		e.ID = o.conn.reads.leave(o)
	}
	o.conn.task.Record(e)
}
