package ssh

import (
	"context"
	"errors"
	"io"
	"sync"

	"golang.org/x/crypto/ssh"

	"github.com/exeat/exeat/proxy/internal/intercept"
	"github.com/exeat/exeat/rules"
)

// copySize is more than a packet has, so that a read which does not fill it has drained its stream.
const copySize = 64 << 10

// A channel is an open channel to the client or to the origin.
type channel struct {
	ssh.Channel
	// data is what the peer sends. It is read in place of the Channel.
	data *stream
	// closed ends when the peer has closed the channel, or is gone.
	closed  context.Context
	sendEOF sync.Once
}

// closeWrite sends an EOF, unless it has been sent. If that fails, the peer is gone.
func (ch *channel) closeWrite() { ch.sendEOF.Do(func() { _ = ch.CloseWrite() }) }

// watch returns a channel whose requests go to answer, which must not wait for the channel's peer. The caller must
// close its data.
func (c *connection) watch(
	opened ssh.Channel, requests <-chan *ssh.Request, from *backlog, answer func(*ssh.Request) bool,
) *channel {
	closed, markClosed := context.WithCancel(context.Background())
	c.start(func() {
		defer markClosed()
		defer ssh.DiscardRequests(requests) // After a panic, package ssh must not be left waiting.
		for request := range requests {
			_ = request.Reply(answer(request), nil)
		}
	})
	return &channel{Channel: opened, data: from.track(opened), closed: closed}
}

func refuseRequest(*ssh.Request) bool { return false }

// forbidStderr ends the connection if a channel gets data on a stream that nothing reads.
func (c *connection) forbidStderr(ch *channel) {
	c.start(func() {
		if n, _ := ch.Stderr().Read(make([]byte, 1)); n > 0 {
			c.cancel(&rules.Refusal{Reason: rules.AmbiguousRequest, Message: "a channel that has no stderr got some"})
			_ = c.conn.Client().Close()
		}
	})
}

// admitFor admits a request of a channel. The wait for that ends if the client closes the channel, but what is
// admitted goes on, since its last data may still be on the way.
func (c *connection) admitFor(client *channel, r intercept.Request) (intercept.Operation, context.CancelFunc, error) {
	ctx, cancel := context.WithCancel(c.ctx)
	defer context.AfterFunc(client.closed, cancel)()
	operation, err := c.admit(ctx, r)
	if err != nil {
		cancel()
		return nil, nil, err
	}
	return operation, cancel, nil
}

// openAtOrigin opens a channel for an operation that has been admitted.
func (c *connection) openAtOrigin(kind string, extra []byte, answer func(*ssh.Request) bool) (*channel, error) {
	opened, requests, err := c.origin.OpenChannel(kind, extra)
	if refused, ok := errors.AsType[*ssh.OpenChannelError](err); ok {
		return nil, intercept.Rejected("no channel: " + refused.Reason.String())
	}
	if err != nil {
		return nil, c.causeOr(io.ErrUnexpectedEOF)
	}
	return c.watch(opened, requests, c.fromOrigin, answer), nil
}

// causeOr returns why the connection has ended, or else err.
func (c *connection) causeOr(err error) error {
	if cause := context.Cause(c.ctx); cause != nil {
		return cause
	}
	return err
}

// upload screens, charges and passes on all that the client sends on a channel, and then its EOF.
func (c *connection) upload(origin *channel, from io.Reader, f framing, meter intercept.Meter) {
	if c.copy(origin, f.search(from, c.conn.ScreenReader), meter.Upload) {
		origin.closeWrite()
	}
}

// download scrubs, charges and passes on one stream of the origin's.
func (c *connection) download(to io.Writer, from io.Reader, f framing, meter intercept.Meter) {
	c.copy(to, f.search(from, c.conn.ScrubReader), meter.Download)
}

// copy copies a stream, and reports whether it has reached its end. A refusal ends the whole connection, since a
// server may let a command run on when only its channel is closed.
func (c *connection) copy(to io.Writer, from io.Reader, charge func(int) error) (isWhole bool) {
	buffer := make([]byte, copySize)
	for {
		n, readErr := from.Read(buffer)
		if n > 0 {
			if err := charge(n); err != nil {
				c.endIfRefusal(err)
				return false
			}
			if _, err := to.Write(buffer[:n]); err != nil {
				return false
			}
		}
		if readErr != nil {
			c.endIfRefusal(readErr)
			return errors.Is(readErr, io.EOF)
		}
	}
}

func (c *connection) endIfRefusal(err error) {
	if _, isRefusal := errors.AsType[*rules.Refusal](err); isRefusal {
		c.cancel(err)
	}
}
