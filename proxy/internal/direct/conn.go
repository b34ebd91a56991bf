package direct

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// bufferSize is net/http's, and bounds the trailers.
	bufferSize = 4 << 10
	// recordSize is the most that one read of TLS gives.
	recordSize = 16 << 10
)

var writers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, bufferSize) }}

// A conn is a connection to an origin. It is in its pool, or has one request.
type conn struct {
	to      origin
	socket  *socket
	stream  net.Conn // the socket, or TLS on it
	reader  *bufio.Reader
	home    *pool
	step    func()
	maxHead int64

	// left is how much more may be read.
	left      int64
	idleSince time.Time
	probe     [1]byte
}

func (t *Transport) newConn(to origin, s *socket, stream net.Conn) *conn {
	return &conn{to: to, socket: s, stream: stream, home: &t.idle, step: t.step, maxHead: t.general.MaxResponseHeaderBytes}
}

// unanswered is a failure before the first byte of a response.
type unanswered struct{ error }

func (u unanswered) Unwrap() error { return u.error }

var errLongHead = errors.New("the response's headers are too large")

// Read fills a large p with all that has come, so that it can go on in one piece.
func (c *conn) Read(p []byte) (int, error) {
	if c.left <= 0 {
		return 0, errLongHead
	}
	p = p[:min(int64(len(p)), c.left)]
	n, err := c.stream.Read(p)
	if c.to.tls && len(p) > recordSize {
		c.socket.hurried = true
		for err == nil && n < len(p) {
			var more int
			more, err = c.stream.Read(p[n:])
			n += more
		}
		if c.socket.hurried = false; errors.Is(err, errEmpty) {
			err = nil
		}
	}
	c.left -= int64(n)
	return n, err
}

// isQuiet is false if the origin has hung up, or has sent something unasked, which
// would pass for the next request's response. It never waits.
func (c *conn) isQuiet() bool {
	c.socket.hurried, c.socket.muted = true, true
	n, err := c.stream.Read(c.probe[:])
	c.socket.hurried, c.socket.muted = false, false
	return n == 0 && errors.Is(err, errEmpty) && !c.socket.tried
}

func (c *conn) abort() { _ = c.socket.Close() }

func (c *conn) roundTrip(r *http.Request, reused bool) (*http.Response, error) {
	ctx := r.Context()
	if err := context.Cause(ctx); err != nil {
		c.home.put(c)
		return nil, err
	}
	if trace := httptrace.ContextClientTrace(ctx); trace != nil && trace.GotConn != nil {
		trace.GotConn(httptrace.GotConnInfo{Conn: c.stream, Reused: reused})
	}
	b := &body{conn: c, ctx: ctx, stop: context.AfterFunc(ctx, c.abort)}
	// An origin that refuses a request may hang up before it has all of it.
	writeErr := c.write(r)
	if writeErr != nil {
		_ = c.socket.SetReadDeadline(time.Now().Add(lastWords))
	}
	response, err := c.readHead(r)
	if err != nil {
		b.release(false)
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	b.from, b.reusable = response.Body, writeErr == nil && !response.Close && response.StatusCode >= http.StatusOK
	if response.Body == http.NoBody {
		b.release(b.reusable)
	} else {
		response.Body = b
	}
	return response, nil
}

// lastWords is how long a response is waited for after the request could not be written.
const lastWords = 200 * time.Millisecond

func (c *conn) write(r *http.Request) error {
	w, _ := writers.Get().(*bufio.Writer)
	defer writers.Put(w)
	defer w.Reset(nil)
	w.Reset(c.stream)
	if err := r.Write(w); err != nil {
		return err
	}
	c.step()
	defer c.step()
	return w.Flush()
}

// readHead passes over interim responses, which count towards the limit.
func (c *conn) readHead(r *http.Request) (*http.Response, error) {
	if c.left = c.maxHead; c.reader == nil {
		c.reader = bufio.NewReaderSize(c, bufferSize)
	}
	if _, err := c.reader.Peek(1); err != nil {
		return nil, unanswered{err}
	}
	c.step()
	for {
		response, err := http.ReadResponse(c.reader, r)
		if err != nil || response.StatusCode/100 != 1 || response.StatusCode == http.StatusSwitchingProtocols {
			c.left = math.MaxInt64
			return response, err
		}
	}
}

// A body gives its connection back when it has been read to the end.
type body struct {
	from     io.Reader // is never closed, which would read the rest
	conn     *conn
	ctx      context.Context
	stop     func() bool
	reusable bool
	released atomic.Bool
	err      error
}

func (b *body) Read(p []byte) (n int, err error) {
	if b.err != nil {
		return 0, b.err
	}
	switch n, b.err = b.from.Read(p); {
	case b.err == io.EOF: //nolint:errorlint // An error that wraps EOF is a cut.
		b.release(b.reusable)
	case b.err != nil:
		b.release(false)
		b.err = cmp.Or(context.Cause(b.ctx), b.err)
	}
	return n, b.err
}

func (b *body) Close() error {
	b.release(false)
	return nil
}

func (b *body) release(reusable bool) {
	switch {
	case b.released.Swap(true):
	case b.stop() && reusable && b.conn.reader.Buffered() == 0:
		b.conn.home.put(b.conn)
	default:
		b.conn.abort()
	}
}
