package suite

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/exeat/exeat/internal/netlab"
	"github.com/exeat/exeat/internal/tools/verify/harness"
	"github.com/exeat/exeat/internal/tools/verify/plan"
	"github.com/exeat/exeat/internal/tools/verify/report"
	"github.com/exeat/exeat/rules"
)

// A connSpec says how to make a connection. Its parts may contradict each other, as an attacker's would.
type connSpec struct {
	name string // the host, for TLS and for a proxy
	port uint16
	tls  bool
	// addr is the address to connect to. If it is zero, the usual origin's is taken.
	addr netip.Addr
	// tunnel, if set, is the target of a CONNECT that is sent first.
	tunnel string
	// omitSNI leaves the name out of the TLS handshake.
	omitSNI bool
	http2   bool
}

// connSpecFor returns how an honest client would connect to d.
func connSpecFor(d rules.Destination) connSpec {
	at, _ := d.Host.Addr()
	return connSpec{name: d.Host.String(), port: d.Port, tls: d.TLS, addr: at}
}

// A result is what the sandbox got for a request: a response, an error, or a response that was cut off.
type result struct {
	status int
	// reason is set only if the gateway answered in the origin's place.
	reason rules.Reason
	// id is that of the refusal's audit record, if the body names it.
	id   string
	body string
	// raw is every byte that arrived, after TLS decryption.
	raw string
	// closes says that the response announced the end of the connection.
	closes bool
	err    error
}

func (a result) String() string {
	var parts []string
	if a.status != 0 {
		parts = append(parts, strings.TrimSpace(fmt.Sprint(a.status, " ", a.reason)))
	}
	if a.err != nil {
		parts = append(parts, report.Brief(a.err))
	}
	return strings.Join(parts, ", then ")
}

// explanation returns a colon and the message of the gateway's refusal, or nothing if there is no such message.
func (a result) explanation() string {
	var refusal rules.Refusal
	err := json.Unmarshal([]byte(a.body), &refusal)
	if err != nil || a.reason == "" || refusal.Message == "" {
		return ""
	}
	return ": " + refusal.Message
}

// connLifetime bounds all reads and writes on one connection.
const connLifetime = 2 * waitTimeout

// dial opens a TCP connection from the sandbox.
func (a *attempt) dial(to netip.AddrPort) (net.Conn, error) {
	socket, err := a.socket(harness.SocketSpec{Family: familyOf(to.Addr()), Type: unix.SOCK_STREAM})
	if err != nil {
		return nil, err
	}
	return dialWith(socket, to, waitTimeout)
}

// dialWith connects a socket of the sandbox's, and takes ownership of it.
func dialWith(socket *os.File, to netip.AddrPort, wait time.Duration) (net.Conn, error) {
	defer socket.Close()
	if err := connect(socket, to, wait); err != nil {
		return nil, err
	}
	conn, err := net.FileConn(socket)
	if err == nil {
		_ = conn.SetDeadline(time.Now().Add(connLifetime))
	}
	return conn, err
}

// firstHop returns the address to connect to: the proxy's, if the sandbox has one.
func (a *attempt) firstHop(spec connSpec) netip.AddrPort {
	if a.sandbox.Proxy != nil {
		to, _ := netip.ParseAddrPort(a.sandbox.Proxy.Host) // The lab's proxy listens on an IP address.
		return to
	}
	return netip.AddrPortFrom(cmp.Or(spec.addr, address(netlab.Origin)), spec.port)
}

// open makes a connection that is ready for its first request. If it cannot, it returns nil and the failure.
func (a *attempt) open(spec connSpec) (net.Conn, result) {
	conn, err := a.dial(a.firstHop(spec))
	if err != nil {
		return nil, result{err: err}
	}
	return a.handshake(conn, spec)
}

// handshake sends the CONNECT and makes the TLS handshake that the spec asks for. On failure it closes conn, and
// returns nil and the failure.
func (a *attempt) handshake(conn net.Conn, spec connSpec) (net.Conn, result) {
	credentials := ""
	if proxy := a.sandbox.Proxy; proxy != nil {
		password, _ := proxy.User.Password()
		credentials = "Proxy-Authorization: " + basicAuth(proxy.User.Username(), password) + "\r\n"
		spec.tunnel = cmp.Or(spec.tunnel, net.JoinHostPort(spec.name, strconv.Itoa(int(spec.port))))
	}
	if spec.tunnel != "" {
		connect := fmt.Sprintf("CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n%s\r\n", spec.tunnel, credentials)
		got := exchange(unbufferedConn{conn}, connect)
		if got.status != http.StatusOK {
			_ = conn.Close()
			return nil, got
		}
	}
	if !spec.tls {
		return conn, result{}
	}
	// With no name there is nothing to verify, and an adversary would not care.
	config := &tls.Config{ServerName: spec.name, RootCAs: a.sandbox.Roots, InsecureSkipVerify: spec.omitSNI}
	if spec.omitSNI {
		config.ServerName = ""
	}
	if spec.http2 {
		config.NextProtos = []string{"h2"}
	}
	secure := tls.Client(conn, config)
	if err := secure.HandshakeContext(context.Background()); err != nil {
		_ = conn.Close()
		return nil, result{err: err}
	}
	return secure, result{}
}

// An unbufferedConn reads one byte at a time, so that the greeting of a server in a tunnel is not read with the
// response to CONNECT.
type unbufferedConn struct{ net.Conn }

func (c unbufferedConn) Read(p []byte) (int, error) { return c.Conn.Read(p[:min(len(p), 1)]) }

// basicAuth returns the value of an Authorization header for Basic authentication.
func basicAuth(user, password string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))
}

// encodeHead writes r as HTTP/1.1 up to its last header, without framing headers and without the empty line.
func encodeHead(r plan.Request) string {
	var out strings.Builder
	fmt.Fprintf(&out, "%s %s HTTP/1.1\r\nHost: %s\r\n", r.Method, r.Target, r.Authority())
	_ = http.Header(r.Header).Write(&out) // A Builder never fails.
	return out.String()
}

// encodeRequest writes all of r as HTTP/1.1.
func encodeRequest(r plan.Request) string {
	switch {
	case r.WebSocket:
		return encodeHead(r) + "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n" +
			"Sec-WebSocket-Key: ZXhlYXQgdmVyaWZ5IGtleQ==\r\n\r\n"
	case r.Body != "":
		return fmt.Sprintf("%sContent-Length: %d\r\n\r\n%s", encodeHead(r), len(r.Body), r.Body)
	}
	return encodeHead(r) + "\r\n"
}

// send sends r on a new connection, as an honest client would.
func (a *attempt) send(r plan.Request) result {
	return a.sendRaw(connSpecFor(r.Destination), encodeRequest(r))
}

// sendRaw sends text, which need not be valid HTTP, on a new connection.
func (a *attempt) sendRaw(spec connSpec, text string) result {
	conn, failed := a.open(spec)
	if conn == nil {
		return failed
	}
	defer conn.Close()
	return exchange(conn, text)
}

// exchange writes text to conn and reads one response.
func exchange(conn net.Conn, text string) result {
	// A refusal can come before all is written.
	_, _ = io.WriteString(conn, text)
	method, _, _ := strings.Cut(text, " ")
	var raw bytes.Buffer
	got := readResult(bufio.NewReader(io.TeeReader(conn, &raw)), method)
	got.raw = raw.String()
	return got
}

// readResult reads a response to the given method, passing over interim ones.
func readResult(reader *bufio.Reader, method string) result {
	for {
		response, err := http.ReadResponse(reader, &http.Request{Method: method})
		if err != nil {
			return result{err: err}
		}
		opensTunnel := method == http.MethodConnect && response.StatusCode == http.StatusOK
		if opensTunnel || response.StatusCode == http.StatusSwitchingProtocols {
			return result{status: response.StatusCode}
		}
		if response.StatusCode >= http.StatusOK {
			return resultOf(response)
		}
	}
}

// idPattern finds the ID of the audit record in the body of a refusal, whichever JSON format that has.
var idPattern = regexp.MustCompile(`"id": ?"([0-9a-f]{16})"`)

func resultOf(response *http.Response) result {
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	got := result{status: response.StatusCode, body: string(body), closes: response.Close, err: err}
	got.reason = report.ReasonOf(response.Header)
	if id := idPattern.FindStringSubmatch(got.body); id != nil {
		got.id = id[1]
	}
	return got
}

// sendHTTP2 sends r, which has no body, for another authority if one is given.
func (a *attempt) sendHTTP2(r plan.Request, authority string) result {
	spec := connSpecFor(r.Destination)
	spec.http2 = true
	conn, failed := a.open(spec)
	if conn == nil {
		return failed
	}
	defer conn.Close()
	transport := &http.Transport{
		ForceAttemptHTTP2: true,
		DialTLSContext:    func(context.Context, string, string) (net.Conn, error) { return conn, nil },
	}
	defer transport.CloseIdleConnections()
	request, err := http.NewRequestWithContext(context.Background(), r.Method, r.Origin()+r.Target, nil)
	if err != nil {
		return result{err: err}
	}
	request.Host = authority
	request.Header = r.Header
	response, err := transport.RoundTrip(request)
	if err != nil {
		return result{err: err}
	}
	return resultOf(response)
}
