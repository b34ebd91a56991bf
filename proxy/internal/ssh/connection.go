// Package ssh serves the connections with protocol ssh. It is a server to the sandbox and a client to the origin, and
// opens a channel at the origin only for what the policy has admitted.
package ssh

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/exeat/exeat/internal/panics"
	"github.com/exeat/exeat/internal/safetext"
	"github.com/exeat/exeat/internal/share"
	"github.com/exeat/exeat/proxy/internal/failure"
	"github.com/exeat/exeat/proxy/internal/intercept"
	"github.com/exeat/exeat/rules"
)

const (
	// maxChannels bounds the open channels of one connection.
	maxChannels = 64
	// connectionCost and channelCost are the memory of the buffers that each has.
	connectionCost = 512 << 10
	channelCost    = 256 << 10
	// lingerTime is how long a client has to read why its connection ends.
	lingerTime = 10 * time.Second
	// maxMessage bounds a line that the gateway writes to the client.
	maxMessage = 2048
)

// Config is what all connections share.
type Config struct {
	// HostKey returns the key that sandboxes trust, as the authority for every host.
	HostKey func() (ed25519.PrivateKey, error)
	// ReadFile reads a known_hosts file of the operator's. It must refuse one that a sandbox could have written.
	ReadFile func(path string) ([]byte, error)
}

// A connection is a sandbox's connection, and the one that the gateway makes to the origin for it.
type connection struct {
	conn   intercept.Conn
	config Config
	client ssh.Conn
	// ctx ends with the connection. Its cause is what the client is told.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// goroutines has all those that Serve waits for.
	goroutines sync.WaitGroup

	// loggedIn is closed when origin and fromOrigin may be used.
	loggedIn               chan struct{}
	origin                 ssh.Conn
	fromClient, fromOrigin *backlog

	channels     atomic.Int32
	isOriginGone atomic.Bool
	listeners    listenerTable
}

// Serve serves one connection until it is over.
func Serve(conn intercept.Conn, config Config) error {
	var memory share.Hold
	defer memory.Release()
	if err := conn.Reserve(&memory, connectionCost); err != nil {
		return err
	}
	server, err := serverConfig(config, conn.Destination().Host)
	if err != nil {
		return err
	}
	c := &connection{conn: conn, config: config, loggedIn: make(chan struct{})}
	c.ctx, c.cancel = context.WithCancelCause(conn.Context())
	defer c.cancel(nil)
	c.fromClient = c.newBacklog(conn.Client())
	c.fromClient.countsQueues = true
	defer c.fromClient.hold.Release()
	client, channels, requests, err := ssh.NewServerConn(c.fromClient, server)
	if err != nil {
		return err
	}
	c.client = client
	c.start(c.keepOrigin)
	c.start(func() { c.answerGlobal(requests) })
	for request := range channels {
		c.open(request, c.serveChannel)
	}
	c.cancel(context.Canceled)
	c.goroutines.Wait()
	c.listeners.finish(c.refusal())
	if cause := context.Cause(c.ctx); !errors.Is(cause, context.Canceled) {
		return cause
	}
	return nil
}

// start runs a function in a goroutine of the connection's. A panic there ends only the connection.
func (c *connection) start(work func()) {
	c.goroutines.Go(func() {
		if err := panics.Catch("ssh", work); err != nil {
			c.cancel(err)
			_ = c.conn.Client().Close()
		}
	})
}

// keepOrigin logs in to the origin, and holds that connection until either side ends. The client then has a moment
// to read what is left, and why.
func (c *connection) keepOrigin() {
	c.cancel(c.useOrigin())
	_ = c.conn.Client().SetDeadline(time.Now().Add(lingerTime))
}

// useOrigin returns why the connection is over.
func (c *connection) useOrigin() error {
	socket, credential, err := c.conn.Dial(c.ctx, intercept.Request{})
	if err != nil {
		return err
	}
	context.AfterFunc(c.ctx, func() { _ = socket.Close() })
	c.fromOrigin = c.newBacklog(socket)
	defer c.fromOrigin.hold.Release()
	origin, channels, requests, err := c.logIn(credential)
	if err != nil {
		return err
	}
	c.origin = origin
	close(c.loggedIn)
	// The origin's list of its host keys is among these, and must not reach a client with UpdateHostKeys.
	c.start(func() { ssh.DiscardRequests(requests) })
	for request := range channels {
		c.open(request, c.serveIncoming)
	}
	// Channels may still have output to deliver.
	c.isOriginGone.Store(true)
	c.closeIfDone()
	<-c.ctx.Done()
	return context.Cause(c.ctx)
}

// closeIfDone closes a connection that has neither an origin nor channels, so that a client which shares it among
// commands connects again.
func (c *connection) closeIfDone() {
	if c.isOriginGone.Load() && c.channels.Load() == 0 && c.ctx.Err() == nil {
		_ = c.conn.Client().SetDeadline(time.Now().Add(time.Second))
	}
}

// open has serve handle a request for a channel, if the connection has room for one. The channel counts until both
// sides have closed it, since it holds memory until then.
func (c *connection) open(request ssh.NewChannel, serve func(ssh.NewChannel)) {
	memory := new(share.Hold)
	release := func() {
		memory.Release()
		c.channels.Add(-1)
		c.closeIfDone()
	}
	count := c.channels.Add(1)
	err := c.conn.Reserve(memory, channelCost)
	if count > maxChannels {
		message := fmt.Sprintf("a connection may have at most %d channels", maxChannels)
		err = &rules.Refusal{Reason: rules.LimitExceeded, Message: message, Hint: "close some, or connect again"}
	}
	if err != nil {
		release()
		_ = request.Reject(ssh.ResourceShortage, c.explain(c.refuse(err)))
		return
	}
	c.start(func() {
		defer release()
		serve(request)
	})
}

// serveChannel serves a channel that the client asks for.
func (c *connection) serveChannel(request ssh.NewChannel) {
	var err error
	switch request.ChannelType() {
	case "session":
		c.serveSession(request)
	case directTCP, directSocket:
		err = c.serveForward(request)
	default:
		err = c.refuse(neverAllowed("a tunnel or another such channel"))
	}
	if err != nil {
		_ = request.Reject(ssh.Prohibited, c.explain(err))
	}
}

// answerGlobal answers the client's requests that are for no channel, in their order.
func (c *connection) answerGlobal(requests <-chan *ssh.Request) {
	for request := range requests {
		var reply []byte
		ok := false
		switch request.Type {
		case "tcpip-forward":
			reply, ok = c.listen(request.Payload)
		case "cancel-tcpip-forward":
			ok = c.stopListening(request.Payload)
		case "streamlocal-forward@openssh.com":
			_ = c.refuse(neverAllowed("forwarding from a socket of the server"))
		case "keepalive@openssh.com":
			c.keepAlive(request.Type)
		}
		_ = request.Reply(ok, reply)
	}
}

// keepAlive keeps the origin's connection from looking idle too.
func (c *connection) keepAlive(name string) {
	select {
	case <-c.loggedIn:
		_, _, _ = c.origin.SendRequest(name, false, nil)
	default:
	}
}

// admit waits for the origin's connection, and admits a request on it.
func (c *connection) admit(ctx context.Context, r intercept.Request) (intercept.Operation, error) {
	select {
	case <-c.loggedIn:
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return c.conn.Admit(ctx, r)
}

// refuse records a refusal that concerns no operation.
func (c *connection) refuse(why error) error { return c.conn.Refuse(intercept.Request{}, why) }

func neverAllowed(what string) error {
	return &rules.Refusal{Reason: rules.OperationNotAllowed, Message: "no rule can allow " + what}
}

// explain returns the line that tells the client about an error.
func (c *connection) explain(err error) string {
	if rejected, ok := errors.AsType[intercept.Rejected](err); ok {
		return "exeat: the origin answered with " + string(rejected)
	}
	f := failure.Explain(err, c.conn.Destination())
	text := fmt.Sprintf("exeat: %s (%s)", f.Message, f.Reason)
	if f.Hint != "" {
		text += "; " + f.Hint
	}
	return safetext.Text(text, maxMessage)
}
