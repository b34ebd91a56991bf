package proxy_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/exeat/exeat/broker"
	"github.com/exeat/exeat/internal/pki"
	"github.com/exeat/exeat/proxy"
	"github.com/exeat/exeat/rules"
)

func TestMain(m *testing.M) {
	_ = os.Setenv("RIG_KEY", secret)
	goleak.VerifyTestMain(m)
}

// secret starts with the letter that ends a message in the tests of streams.
const secret = "Evidence-of-a-secret"

// A setup is how a request travels through the rig.
type setup struct{ explicit, clientH2, originH2, brokered, inMemory bool }

func everySetup(t *testing.T, test func(*testing.T, setup)) {
	t.Helper()
	for i := range 16 {
		w := setup{explicit: i&1 != 0, clientH2: i&2 != 0, originH2: i&4 != 0, brokered: i&8 != 0}
		t.Run(fmt.Sprintf("%+v", w), func(t *testing.T) {
			t.Parallel()
			test(t, w)
		})
	}
}

// A rig is a proxy with one task, between a client and an origin on loopback.
type rig struct {
	t *testing.T
	setup
	*broker.Broker
	policy  *rules.Policy
	proxy   *proxy.Proxy
	session *proxy.Session
	// sign, if set, is called in place of the broker's Inject.
	sign      func(*http.Request) error
	uploaded  atomic.Int64   // bytes of streamed bodies that have been charged
	roots     *x509.CertPool // the sandbox's
	public    *x509.CertPool // the origin's
	client    *http.Client
	listeners map[string]net.Listener // transparent ones by port, and "explicit"
	events    chan proxy.Event

	mu       sync.Mutex
	seen     []string
	beginErr error
}

const token = "the-token"

// standardPolicy has ORIGIN and PLAIN stand for the origin's two listeners.
const standardPolicy = `version: 1
services:
  api:
    hosts: [api.test, other.test]
    allow: ["GET /**", "POST,PUT /open/**", WS /socket, POST /grpc.*/*]
    deny: [ANY /private/**]
    dial: ORIGIN
    #credential: {placeholder: TOKEN, from: {env: RIG_KEY}}
  plain: {hosts: [plain.test], allow: ["GET,POST /**"], dial: PLAIN}
  untrusted: {hosts: [untrusted.test, misnamed.test], allow: [GET /**], dial: ORIGIN}
  loopback: {hosts: ["localhost:PLAINPORT"], allow: [GET /**]}
  live: {hosts: [live.test], allow: [WS /socket, graphql /graphql query], dial: ORIGIN}
  passer: {hosts: [pass.test], allow: [GET /**], redirects: pass, dial: ORIGIN}
  unopened: {hosts: [pinned.test], protocol: tls, dial: ORIGIN}
  keyless: {hosts: [keyless.test], allow: [GET /**], refuse_keys: true, dial: ORIGIN}
  self: {hosts: [self.test], allow: [GET /**], dial: SELF}
`

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func poolOf(a *pki.Authority) *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(a.PEM())
	return pool
}

func newRig(t *testing.T, w setup, origin http.HandlerFunc) *rig {
	t.Helper()
	r := &rig{t: t, setup: w, listeners: map[string]net.Listener{}, events: make(chan proxy.Event, 20_000)}
	for i, name := range []string{"443", "80", "explicit", "origin", "plain"} {
		if w.inMemory {
			r.listeners[name] = newMemoryListener(1000 + i)
		} else {
			r.listeners[name] = must(net.Listen("tcp", "127.0.0.1:0"))
		}
	}
	public := must(pki.New())
	own := must(pki.New())
	r.startOrigin(public, origin)
	_, plainPort, _ := net.SplitHostPort(r.addr("plain"))
	text := strings.NewReplacer(
		"ORIGIN", r.addr("origin"),
		"PLAINPORT", plainPort,
		"PLAIN", r.addr("plain"),
		"SELF", r.addr("explicit"),
	).Replace(standardPolicy)
	if w.brokered {
		text = strings.Replace(text, "#", "", 1) + "canaries: [BAIT]\n"
	}
	r.policy = must(must(rules.Parse("policy.yaml", []byte(text))).Bind(rules.Options{}))
	r.Broker = must(broker.New(broker.Config{Policy: r.policy, Record: func(broker.Event) {}}))

	p := proxy.New(proxy.Config{Certificate: own.Leaf, RecordTaskless: r.Record, Roots: poolOf(public)})
	if w.inMemory {
		p.ReplaceDial(func() net.Conn { return r.connectTo("origin") })
	}
	r.proxy = p
	r.session = p.Open(r)
	r.roots = poolOf(own)
	r.public = poolOf(public)
	var serving sync.WaitGroup
	serving.Go(func() { r.session.ServeTransparent(t.Context(), redirected{r.listeners["443"], 443}) })
	serving.Go(func() { r.session.ServeTransparent(t.Context(), redirected{r.listeners["80"], 80}) })
	serving.Go(func() {
		p.ServeExplicit(t.Context(), r.listeners["explicit"], func(shown string) *proxy.Session {
			return map[string]*proxy.Session{token: r.session}[shown]
		})
	})
	r.client = r.newClient()
	t.Cleanup(func() {
		r.session.Close()
		serving.Wait()
	})
	return r
}

// newClient returns a client that reaches the proxy as the rig's setup says, and follows no redirect.
func (r *rig) newClient() *http.Client {
	transport := &http.Transport{
		TLSClientConfig:       &tls.Config{RootCAs: r.roots},
		ForceAttemptHTTP2:     r.clientH2,
		DisableCompression:    true,
		ExpectContinueTimeout: time.Minute,
	}
	if r.explicit {
		user := url.UserPassword("task", token)
		transport.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: r.addr("explicit"), User: user})
	}
	transport.DialContext = func(_ context.Context, _, addr string) (net.Conn, error) {
		_, listener, _ := net.SplitHostPort(addr)
		if r.explicit {
			listener = "explicit"
		}
		if r.inMemory {
			return r.connectTo(listener), nil
		}
		return net.Dial("tcp", r.addr(listener))
	}
	r.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{
		Transport:     transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

func (r *rig) connectTo(listener string) net.Conn {
	if l, ok := r.listeners[listener].(*memoryListener); ok {
		return l.dial()
	}
	return must(net.Dial("tcp", r.addr(listener)))
}

func (r *rig) addr(listener string) string { return r.listeners[listener].Addr().String() }

func (r *rig) startOrigin(public *pki.Authority, handler http.HandlerFunc) {
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(r.originH2)
	server := &http.Server{
		Protocols: &protocols,
		ErrorLog:  log.New(io.Discard, "", 0),
		Handler: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			r.mu.Lock()
			r.seen = append(r.seen, request.Method+" "+request.Host+request.RequestURI)
			r.mu.Unlock()
			if handler != nil {
				handler(w, request)
			}
		}),
		TLSConfig: &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			switch hello.ServerName {
			case "untrusted.test":
				return must(pki.New()).Leaf(must(rules.ParseHost(hello.ServerName)))
			case "misnamed.test":
				return public.Leaf(must(rules.ParseHost("api.test")))
			}
			return public.Leaf(must(rules.ParseHost(hello.ServerName)))
		}},
	}
	var cleartext http.Protocols
	cleartext.SetHTTP1(true)
	cleartext.SetUnencryptedHTTP2(true)
	plain := &http.Server{Protocols: &cleartext, Handler: server.Handler, ErrorLog: server.ErrorLog}
	go func() { _ = server.ServeTLS(r.listeners["origin"], "", "") }()
	go func() { _ = plain.Serve(r.listeners["plain"]) }()
	r.t.Cleanup(func() {
		_ = server.Close()
		_ = plain.Close()
	})
}

// redirected stands in for the firewall, by giving connections the address that
// the client aimed at.
type redirected struct {
	net.Listener
	port int
}

type redirectedConn struct {
	net.Conn
	port int
}

// A redirectedSocket is a redirectedConn that keeps the methods of a TCP socket.
type redirectedSocket struct {
	*net.TCPConn
	port int
}

func (c redirectedSocket) LocalAddr() net.Addr { return redirectedConn{port: c.port}.LocalAddr() }

func (l redirected) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	if socket, ok := conn.(*net.TCPConn); ok {
		return redirectedSocket{socket, l.port}, nil
	}
	return redirectedConn{conn, l.port}, nil
}

func (c redirectedConn) LocalAddr() net.Addr {
	return &net.TCPAddr{IP: net.IPv4(198, 18, 0, 1), Port: c.port}
}

func (*rig) HostAt(netip.AddrPort) (rules.Host, bool) { return rules.Host{}, false }
func (r *rig) Policy() *rules.Policy                  { return r.policy }
func (r *rig) Record(e proxy.Event)                   { r.events <- e }

func (*rig) Consult(_ rules.Request, v rules.Verdict) rules.Verdict { return v }

func (r *rig) Ask(context.Context, proxy.Question) (proxy.Approval, error) {
	return proxy.Approval{}, &rules.Refusal{Reason: rules.ApprovalRejected}
}

func (r *rig) Admit(context.Context, proxy.Event, int64) (proxy.Meter, error) {
	return countingMeter{uploaded: &r.uploaded}, nil
}

func (r *rig) Inject(service *rules.Service, dest rules.Destination, out *http.Request) (string, error) {
	if r.sign != nil {
		return "", r.sign(out)
	}
	return r.Broker.Inject(service, dest, out)
}

type countingMeter struct {
	unlimited
	uploaded *atomic.Int64
}

func (m countingMeter) Upload(n int64) (int64, error) {
	m.uploaded.Add(n)
	return n, nil
}

type unlimited struct{}

func (unlimited) Upload(n int64) (int64, error)   { return n, nil }
func (unlimited) Download(n int64) (int64, error) { return n, nil }
func (unlimited) Answered() error                 { return nil }
func (unlimited) Model() rules.Meter              { return "" }
func (unlimited) Consume(rules.Usage)             {}
func (unlimited) Resume() (bool, error)           { return false, nil }
func (unlimited) Unreserve()                      {}
func (unlimited) Close(bool)                      {}

func (unlimited) Reserve(context.Context, rules.Usage, string) error { return nil }

func (r *rig) Begin(proxy.Event) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.beginErr
}

// testTimeout only keeps a broken test from hanging.
const testTimeout = 20 * time.Second

func (r *rig) event() proxy.Event {
	r.t.Helper()
	select {
	case e := <-r.events:
		return e
	case <-time.After(testTimeout):
		r.t.Fatal("nothing was recorded")
		return proxy.Event{}
	}
}

// wantSeen checks all that the origin has seen.
func (r *rig) wantSeen(want ...string) {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Equal(r.seen, want) {
		r.t.Errorf("the origin saw %q, want %q", r.seen, want)
	}
}

func request(method, url string, body io.Reader, header ...string) *http.Request {
	r := must(http.NewRequest(method, url, body))
	for pair := range slices.Chunk(header, 2) {
		r.Header[pair[0]] = append(r.Header[pair[0]], pair[1])
	}
	return r
}

func (r *rig) send(request *http.Request) *http.Response {
	r.t.Helper()
	response, err := r.client.Do(request)
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { _ = response.Body.Close() })
	return response
}

// passes checks that a request gets the origin's answer and a record, and returns the body.
func (r *rig) passes(response *http.Response, status int) string {
	r.t.Helper()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != status {
		r.t.Fatalf("got %s %q, %v; want %d", response.Status, body, err, status)
	}
	if e := r.event(); !e.Verdict.Allowed() || e.Verdict.Reason != "" || e.Status != status {
		r.t.Errorf("recorded as %+v", e)
	}
	return string(body)
}

// refused checks a refusal and its record, and returns the message.
func (r *rig) refused(response *http.Response, status int, reason rules.Reason) string {
	r.t.Helper()
	var body struct{ Reason, Message, ID string }
	err := json.NewDecoder(response.Body).Decode(&body)
	if err != nil || response.StatusCode != status || body.Reason != string(reason) {
		r.t.Fatalf("got %s %+v, %v; want %d %s", response.Status, body, err, status, reason)
	}
	if got := response.Header.Get("Proxy-Status"); !strings.HasPrefix(got, "exeat; error=") {
		r.t.Errorf("Proxy-Status is %q", got)
	}
	if e := r.event(); e.ID != body.ID || e.Verdict.Reason != reason || e.Status != status {
		r.t.Errorf("recorded as %+v", e)
	}
	return body.Message
}

// A rawConn is a connection on which a test writes its own bytes.
type rawConn struct {
	net.Conn
	replies *bufio.Reader
}

func (r *rig) dial(listener string) rawConn {
	conn := r.connectTo(listener)
	_ = conn.SetDeadline(time.Now().Add(testTimeout))
	r.t.Cleanup(func() { _ = conn.Close() })
	return rawConn{conn, bufio.NewReader(conn)}
}

// open connects to port 443 of host by the rig's setup.
func (r *rig) open(host string) rawConn {
	r.t.Helper()
	if !r.explicit {
		return r.dial("443")
	}
	w := r.dial("explicit")
	response := w.roundTrip("CONNECT " + host + ":443 HTTP/1.1\nProxy-Authorization: Bearer " + token + "\n\n")
	if response.StatusCode != http.StatusOK {
		r.t.Fatalf("CONNECT got %s", response.Status)
	}
	return w
}

func (r *rig) secure(w rawConn, name string, protocols ...string) rawConn {
	conn := tls.Client(w.Conn, &tls.Config{ServerName: name, RootCAs: r.roots, NextProtos: protocols})
	return rawConn{conn, bufio.NewReader(conn)}
}

func (w rawConn) send(text string) { must(io.WriteString(w, strings.ReplaceAll(text, "\n", "\r\n"))) }

func (w rawConn) roundTrip(text string) *http.Response {
	w.send(text)
	method, _, _ := strings.Cut(text, " ")
	return must(http.ReadResponse(w.replies, &http.Request{Method: method}))
}
