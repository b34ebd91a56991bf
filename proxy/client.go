package proxy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"
	"time"

	"golang.org/x/net/http2"

	"github.com/exeat/exeat/internal/share"
	"github.com/exeat/exeat/proxy/internal/failure"
	"github.com/exeat/exeat/proxy/internal/origin"
	"github.com/exeat/exeat/proxy/internal/sockets"
	"github.com/exeat/exeat/rules"
)

// greetingTimeout replaces headerTimeout for the first byte on a port that is
// not the web's, where the client is probably waiting for the server to speak.
const greetingTimeout = 10 * time.Second

// refusalReadTime is how long a client has to read its refusal after its task was cut off.
const refusalReadTime = time.Second

// A client is one TCP connection from a sandbox, and what it has said so far
// about where it is going.
type client struct {
	proxy   *Proxy
	socket  net.Conn
	opened  time.Time
	buffers *sockets.Buffers
	// explicit is set on a connection to such a listener until it becomes a tunnel.
	explicit *explicitListener
	// limited is the connection's entry in the limiter of explicit connections that have shown no token.
	limited *share.LimitedConn

	session        atomic.Pointer[Session]
	stopCloseOnEnd func() bool // stops the session from closing the socket when it ends

	// activeRequests counts the connection's requests under way, and forwarding those of them that have
	// been charged.
	activeRequests, forwarding atomic.Int32

	address  netip.Addr // that a transparent connection was aimed at
	host     rules.Host // from CONNECT or SNI
	port     uint16
	tls      bool
	cork     *sockets.Cork // set with tls
	isHTTP2  bool          // by agreement in the TLS handshake
	tunnel   bool
	mismatch error // between CONNECT and SNI

	// pendingTLSBytes counts the bytes read since TLS last returned plaintext, and handshakes reserves memory for
	// them.
	pendingTLSBytes atomic.Int64
	handshakes      share.Hold
	// head reserves memory for a large head of HTTP/1.1 while it arrives.
	head share.Hold
	// dropped counts the requests for which there was no memory even to refuse them.
	dropped atomic.Int64
	// loggedIn has the origin connections that this client has authenticated, which no other may use.
	loggedIn origin.Owner
}

func (p *Proxy) newClient(socket net.Conn) *client {
	return &client{proxy: p, socket: socket, opened: time.Now(), buffers: sockets.NewBuffers(socket, nil)}
}

// bounded returns the socket, wrapped so that its kernel buffers are charged to the task.
func (c *client) bounded() net.Conn { return sockets.Conn{Conn: c.socket, Buffers: c.buffers} }

// memory returns the account that reserves memory for what the connection holds beyond socketCost.
func (c *client) memory() *share.Account {
	if s := c.session.Load(); s != nil {
		return s.accounts.connections
	}
	return c.proxy.unauthenticated
}

// join counts the connection against the session s, in place of any earlier one, and closes it when s
// ends.
func (c *client) join(s *Session) error {
	if c.session.Load() == s {
		return nil
	}
	if err := s.acquire(&s.connections); err != nil {
		return err
	}
	if err := s.takeSocket(); err != nil {
		s.release(&s.connections)
		return err
	}
	c.leave()
	c.session.Store(s)
	c.buffers.SetBudget(&s.bufferBudget)
	c.stopCloseOnEnd = context.AfterFunc(s.ctx, func() {
		// A request that is only waiting, for approval or a limit, gets time to read its refusal.
		if s.wasCut.Load() && c.activeRequests.Load() > 0 && c.forwarding.Load() == 0 {
			time.AfterFunc(refusalReadTime, func() { sockets.Abort(c.socket) })
		} else {
			s.closeConn(c.socket)
		}
	})
	if c.explicit != nil {
		c.limited.Remove()
	}
	return nil
}

// leave undoes join.
func (c *client) leave() {
	if s := c.session.Load(); s != nil {
		c.stopCloseOnEnd()
		s.releaseSocket()
		s.release(&s.connections)
	}
}

// close ends the connection, and gives back all that it held.
func (c *client) close() {
	_ = c.socket.Close()
	c.buffers.Release()
	c.handshakes.Release()
	c.head.Release()
	c.loggedIn.Close()
	c.leave()
}

// closeLayer closes the connection through conn, so that TLS sends its close_notify alert.
func (c *client) closeLayer(conn net.Conn) {
	// The alert would wait behind a stalled write, and a client that has left would answer it with a reset.
	if c.cork != nil && (c.cork.IsFlushing() || sockets.HasHungUp(c.socket)) {
		_ = c.socket.Close()
	}
	_ = conn.Close()
}

// serve serves the connection until it ends, and then closes it.
func (c *client) serve() {
	defer c.close()
	defer c.recoverConnection(nil)
	c.serveLayers(c.bounded())
}

// serveLayers serves one protocol layer after another: a CONNECT tunnel, TLS, and then HTTP.
func (c *client) serveLayers(conn net.Conn) {
	for conn != nil {
		conn = c.serveLayer(conn)
	}
}

// serveLayer recognises a layer by its first bytes and serves it. It returns the connection inside a
// tunnel or inside TLS, or nil when there is nothing more to serve.
func (c *client) serveLayer(conn net.Conn) net.Conn {
	const tlsHandshake = 0x16
	wait := headerTimeout
	if c.explicit == nil && !c.tls && c.port != 80 && c.port != 443 {
		wait = greetingTimeout
	}
	_ = conn.SetDeadline(time.Now().Add(wait))
	first := readStart(conn)
	_ = conn.SetDeadline(time.Now().Add(headerTimeout))
	switch {
	case len(first) == 0:
		c.recordSilence()
	case bytes.HasPrefix(first, []byte(http2.ClientPreface)):
		c.serveHTTP2(sockets.NewReplay(conn, first))
	case c.isHTTP2:
		c.refusePreface(conn)
	case first[0] == tlsHandshake && !c.tls && c.explicit == nil:
		return c.handshake(sockets.NewReplay(conn, first))
	case startsLikeHTTP(first):
		return c.serveHTTP1(sockets.NewReplay(conn, first))
	default:
		c.refuseRaw(conn, http.StatusBadRequest, &rules.Refusal{
			Reason:  rules.ProtocolNotAllowed,
			Message: "the connection does not speak HTTP",
			Hint: "for another protocol, the gateway's operator can add the host and port " +
				"with protocol: tcp, postgres or ssh",
		})
	}
	return nil
}

// readStart returns the first bytes of a layer: enough of them to tell whether they are the preface of HTTP/2.
func readStart(conn net.Conn) []byte {
	first := make([]byte, 0, 512)
	for len(first) < len(http2.ClientPreface) && string(first) == http2.ClientPreface[:len(first)] {
		n, err := conn.Read(first[len(first):cap(first)])
		first = first[:len(first)+n]
		if err != nil {
			break
		}
	}
	return first
}

// startsLikeHTTP reports whether first could start an HTTP/1 request. Another protocol is refused at once,
// and does not wait for the header timeout.
func startsLikeHTTP(first []byte) bool {
	line, _, whole := bytes.Cut(first, []byte("\n"))
	letter := first[0] | 0x20
	return 'a' <= letter && letter <= 'z' && (!whole || bytes.Contains(line, []byte(" HTTP/")))
}

// judge returns the verdict on the connection itself, apart from any request.
func (c *client) judge() rules.Verdict {
	switch {
	case c.mismatch != nil:
		return refusalOf(c.mismatch)
	case c.host.IsZero():
		return rules.Refuse(rules.ProtocolNotAllowed, "the connection carried no HTTP request", "")
	}
	return c.session.Load().task.Policy().Connect(c.host, c.port)
}

// recordSilence records a connection that carried no request. It skips an explicit connection, which has
// named no destination.
func (c *client) recordSilence() {
	if c.explicit != nil {
		return
	}
	v := c.judge()
	if v.Allowed() && v.Service.Protocol() == rules.TLS {
		v = rules.Refuse(rules.ProtocolNotAllowed, "the connection carried no TLS handshake", "")
	}
	c.record(c.event(v))
}

// event returns an event about the connection itself.
func (c *client) event(v rules.Verdict) Event {
	e := Event{ID: newID(), Verdict: v, Duration: time.Since(c.opened)}
	e.Request.Destination = c.destination()
	if c.host.IsZero() {
		e.Address = c.address
	}
	return e
}

// record gives e to the connection's task, or records it without a task if there is none.
func (c *client) record(e Event) {
	if s := c.session.Load(); s != nil {
		s.task.Record(e)
	} else {
		c.proxy.config.RecordTaskless(e)
	}
}

func (c *client) recordMalformed(message string) {
	c.record(c.event(rules.Refuse(rules.AmbiguousRequest, message, "")))
}

var errOverloaded = errors.New("there is no memory for more of this connection")

// overloadRefusal returns the refusal for a connection whose memory reservation has failed.
func (c *client) overloadRefusal() *rules.Refusal {
	if c.session.Load() != nil {
		return outOfMemory("connections and requests")
	}
	return &rules.Refusal{
		Reason:     rules.LimitExceeded,
		Message:    "the gateway has no memory left for large headers from clients that have shown no token",
		Hint:       "send smaller headers, or send the request inside a CONNECT tunnel",
		RetryAfter: time.Second,
	}
}

// recordOverload records a connection that was closed for lack of memory.
func (c *client) recordOverload(unjudged int64) {
	refusal := c.overloadRefusal()
	refusal.Message += fmt.Sprintf(", so a connection was closed; %d of its requests were never judged", unjudged)
	c.record(c.event(refusalOf(refusal)))
}

// refuseRaw records a refusal and writes it in HTTP/1.1, for a connection on which no request could be
// read.
func (c *client) refuseRaw(conn net.Conn, status int, refusal *rules.Refusal) {
	e := c.event(refusalOf(refusal))
	e.Status = status
	c.record(e)
	f := failure.Failure{Refusal: *refusal, Status: status, Kind: "http_request_error"}
	response := f.Response(status, "application/json", f.JSON(e.ID))
	response.Close = true
	// It goes out in one write. The close that follows is a reset if the client is still
	// sending, and that discards whatever the kernel has held back.
	var whole bytes.Buffer
	_ = response.Write(&whole)       // A bytes.Buffer takes every write.
	_, _ = conn.Write(whole.Bytes()) // The refusal is recorded, whether or not the client hears it.
}
