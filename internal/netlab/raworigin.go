package netlab

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// rawConnLifetime bounds how long a [RawOrigin] keeps a connection.
	rawConnLifetime = 30 * time.Second
	// tlsHandshakeRecord is the first byte that a TLS client sends.
	tlsHandshakeRecord = 0x16
)

// A Responder writes the response to a request, byte for byte. It need not write valid HTTP.
type Responder func(w io.Writer, r Request)

// A RawOrigin is a server for tests of framing and of hostile responses. It accepts TLS and plain text on the same
// port, and records every byte that it receives, HTTP or not. A [Responder] writes its responses.
type RawOrigin struct {
	tlsConfig *tls.Config
	received  requestLog
	respond   atomic.Pointer[Responder]
	// handle, if set, serves connections in place of the responder.
	handle atomic.Pointer[func(net.Conn)]
	// unanswered counts the connections whose first request has not been answered yet.
	unanswered atomic.Int64
}

// NewRawOrigin returns an origin that is not yet listening.
func NewRawOrigin(certificates *Certificates, respond Responder) *RawOrigin {
	o := &RawOrigin{tlsConfig: certificates.TLSConfig()}
	// Without resumption each connection checks a certificate, so that a change of CA takes effect at once.
	o.tlsConfig.SessionTicketsDisabled = true
	o.SetResponder(respond)
	return o
}

// SetResponder replaces the responder, and any handler.
func (o *RawOrigin) SetResponder(respond Responder) {
	o.respond.Store(&respond)
	o.handle.Store(nil)
}

// SetHandler has handle serve new connections in another protocol. Each counts as unanswered until that returns.
func (o *RawOrigin) SetHandler(handle func(net.Conn)) { o.handle.Store(&handle) }

// Take returns the requests that have arrived since the last call.
func (o *RawOrigin) Take() []Request { return o.received.take() }

// WaitIdle waits until every connection has had its first response, or until the timeout has passed.
func (o *RawOrigin) WaitIdle(timeout time.Duration) {
	deadline := time.Now().Add(timeout)
	for o.unanswered.Load() > 0 && time.Now().Before(deadline) {
		time.Sleep(time.Millisecond)
	}
}

// Start serves in the background, until listener is closed.
func (o *RawOrigin) Start(listener net.Listener) {
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				logServeError("raw", err)
				return
			}
			o.unanswered.Add(1)
			go o.serve(conn)
		}
	}()
}

// serve answers the requests of one connection. It goes on reading after a response that announces the
// connection's end, as an origin would that accepts a smuggled request.
func (o *RawOrigin) serve(conn net.Conn) {
	defer conn.Close()
	markAnswered := sync.OnceFunc(func() { o.unanswered.Add(-1) })
	defer markAnswered()
	_ = conn.SetDeadline(time.Now().Add(rawConnLifetime))
	if handle := o.handle.Load(); handle != nil {
		(*handle)(conn)
		return
	}
	local := addrPortOf(conn.LocalAddr())
	stream := o.detectTLS(conn)

	var raw bytes.Buffer
	reader := bufio.NewReader(io.TeeReader(stream, &raw))
	for {
		parsed, err := readRequest(reader)
		if err != nil {
			if raw.Len() > 0 {
				o.received.add(Request{To: local, Raw: raw.String()})
			}
			return
		}
		body, _ := io.ReadAll(parsed.Body) // A body that was cut off is recorded as far as it came.
		request := requestOf(parsed, local)
		request.Body = string(body)
		request.Raw = string(raw.Next(raw.Len() - reader.Buffered()))
		// The responder is chosen first, so that whoever sees the request can set the next one.
		respond := *o.respond.Load()
		o.received.add(request)
		respond(stream, request)
		markAnswered()
	}
}

// detectTLS returns the decrypted stream if the client starts a TLS handshake, and otherwise the plain one.
func (o *RawOrigin) detectTLS(conn net.Conn) net.Conn {
	buffered := bufferedConn{Conn: conn, reader: bufio.NewReader(conn)}
	first, err := buffered.reader.Peek(1)
	if err == nil && first[0] == tlsHandshakeRecord {
		return tls.Server(buffered, o.tlsConfig)
	}
	return buffered
}

// A bufferedConn reads through a buffer, so that its first byte can be peeked at.
type bufferedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c bufferedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

// readRequest parses an HTTP/1 request. It fails at once if the first byte cannot start a method, instead of
// waiting for a line end that may never come.
func readRequest(reader *bufio.Reader) (*http.Request, error) {
	first, err := reader.Peek(1)
	if err != nil {
		return nil, err
	}
	if first[0] < 'A' || first[0] > 'Z' {
		return nil, http.ErrNotSupported
	}
	return http.ReadRequest(reader)
}
