// Package proxy stands between a sandbox and its origins. It opens TLS, judges
// each request, and forwards those that pass to an address that it has checked.
//
// Transparent connections, CONNECT tunnels and absolute-form requests, over
// HTTP/1.1 or HTTP/2, meet in one pipeline. Nothing falls back to a raw relay: bytes
// pass unjudged only where the policy says so.
//
// [Task] and [Meter] will get no more methods. What the proxy comes to need of a task, it
// will ask for by interfaces that a task may lack.
package proxy

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/exeat/exeat/proxy/internal/dial"
	"github.com/exeat/exeat/proxy/internal/forward"
	"github.com/exeat/exeat/rules"
)

// A Task is the sandbox behind a request. The error of each method is a
// *rules.Refusal, which the sandbox is shown.
type Task interface {
	// Policy may return another as time goes on. [Session.Rejudge] must follow each change.
	Policy() *rules.Policy
	// HostAt returns the name of protocol tcp that the resolver has an address and port stand for.
	HostAt(netip.AddrPort) (rules.Host, bool)
	// Screen refuses a request for what its name, URL or headers hold. The service
	// is nil if none has the host.
	Screen(*rules.Service, rules.Request, http.Header) error
	// ScreenBody returns a reader that does the same for the body, or for what the
	// client sends on a WebSocket. It may be nil. Closing it leaves the body open.
	ScreenBody(*rules.Service, rules.Request, http.Header, io.Reader) (io.ReadCloser, error)
	// Consult adds to a verdict what the task's flows say, by what has answered it so far.
	Consult(rules.Request, rules.Verdict) rules.Verdict
	// Ask returns once people have approved a request. It may also fail with the
	// context's cause, and so may Admit.
	Ask(context.Context, Question) (Approval, error)
	// Admit charges an allowed request or connection, with the bytes that go out at
	// its start. It may wait for the task's limits to have room.
	Admit(ctx context.Context, e Event, first int64) (Meter, error)
	// Begin is called before an allowed request is forwarded, or a connection relayed. An error stops it.
	Begin(Event) error
	// Inject adds the service's credential, if it has one, and returns its name.
	Inject(*rules.Service, rules.Destination, *http.Request) (string, error)
	// Scrub keeps secrets out of a response.
	Scrub(*rules.Service, rules.Destination, *http.Response) error
	// Record is called once for each request, when it is over, and once for each
	// connection that carried none.
	Record(Event)
}

// An Event is one request, or one connection that carried none.
type Event struct {
	// ID is the one that a refusal shows to the sandbox.
	ID string
	// Request holds as much as could be read. It has no method for a connection.
	// Its target is the sandbox's own text, query and all.
	Request rules.Request
	// Redirect is the request that a refused redirect asked for.
	Redirect rules.Request
	// Address is the origin's. Without a host it is the one that the client chose.
	Address netip.Addr
	// Verdict allows and yet has a reason if the request failed on its way.
	Verdict rules.Verdict
	// Relayed marks a connection of protocol tls or tcp for which Begin was called.
	Relayed bool
	// Approval has no approver if the request was held and did not pass.
	Approval   Approval
	Credential string
	Status     int
	// Sent and Received count the bytes of bodies, as the sandbox sees them.
	Sent, Received int64
	Duration       time.Duration
	// Usage is what a meter has read or estimated.
	Usage rules.Usage
}

// Config is what all tasks of a Proxy share.
type Config struct {
	// Certificate returns what the proxy shows to a client that asks for a host.
	Certificate func(rules.Host) (*tls.Certificate, error)
	// RecordStray gets the requests that belong to no task. Only
	// [Proxy.ServeExplicit] needs it.
	RecordStray func(Event)
	// Roots verifies origins. Nil means the system's.
	Roots *x509.CertPool
	// Nameserver, if valid, replaces the servers in /etc/resolv.conf.
	Nameserver netip.AddrPort
	// Dialer makes each socket to an origin or a name server, once its address has been checked.
	Dialer net.Dialer
	// Upstream, if set, is an http or https proxy through which origins are reached,
	// but for those that Bypass lists in the way of NO_PROXY.
	Upstream *url.URL
	Bypass   string
}

// Limits on what a sandbox or an origin can make the gateway hold.
const (
	maxHeaderBytes = 256 << 10
	headerTimeout  = 30 * time.Second
	idleTimeout    = 5 * time.Minute
	// silenceTimeout ends an exchange in which no byte has moved.
	silenceTimeout = 15 * time.Minute
	// These are per task.
	maxConnections   = 4096
	maxRequests      = 4096
	maxWildcardNames = 10_000
)

// A Proxy holds the parts that tasks share. It starts nothing by itself: each
// goroutine belongs to a [Session] or to a call of [Proxy.ServeExplicit].
type Proxy struct {
	config    Config
	server    *http.Server
	dialer    *dial.Dialer
	forwarder *forward.Forwarder
	splices   chan struct{} // has a place for each that is under way

	held     atomic.Int64 // bytes of bodies that are held
	underWay atomic.Int64
	draining atomic.Bool
	halted   atomic.Pointer[rules.Refusal]
}

// New returns a Proxy.
func New(config Config) *Proxy {
	p := &Proxy{config: config, dialer: dial.New(config.Nameserver, config.Dialer), forwarder: forward.New(), splices: make(chan struct{}, maxSplices)}
	if config.Upstream != nil {
		p.dialer.UseParent(config.Upstream, config.Bypass, config.Roots)
	}
	// TLS is taken off before the server sees a connection, so that a failed
	// handshake and a malformed request can both be recorded.
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetUnencryptedHTTP2(true)
	p.server = &http.Server{
		Handler:                      http.HandlerFunc(p.handle),
		Protocols:                    &protocols,
		MaxHeaderBytes:               maxHeaderBytes,
		ReadHeaderTimeout:            headerTimeout,
		IdleTimeout:                  idleTimeout,
		DisableGeneralOptionsHandler: true,
		// Its messages would quote the sandbox.
		ErrorLog: log.New(io.Discard, "", 0),
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, watchedKey{}, conn)
		},
		ConnState: func(conn net.Conn, state http.ConnState) {
			if w, ok := conn.(*watchedConn); ok && state == http.StateIdle {
				w.handling.Store(false)
			}
		},
	}
	return p
}

// Shun closes another of the gateway's listeners to every task.
func (p *Proxy) Shun(listener net.Addr) { p.dialer.Shun(addrPortOf(listener)) }

// Halt stops the bytes of every session in one step, until lift is called. It covers the
// time that it takes to cut a thousand sessions, each of which wakes its goroutines.
func (p *Proxy) Halt(why rules.Refusal) (lift func()) {
	p.halted.Store(&why)
	return func() { p.halted.Store(nil) }
}

// Drain has each connection close after its current request, and returns when none
// is under way or ctx ends. The listeners are for the caller to close first.
func (p *Proxy) Drain(ctx context.Context) {
	p.draining.Store(true)
	p.server.SetKeepAlivesEnabled(false)
	// Twice in a row, since the end of a response goes out after its handler's.
	for calm := 0; calm < 2 && ctx.Err() == nil; calm++ {
		if time.Sleep(20 * time.Millisecond); p.underWay.Load() > 0 {
			calm = -1
		}
	}
}
