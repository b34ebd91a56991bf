package gateway_test

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/exeat/exeat/internal/admin/api"
	"github.com/exeat/exeat/internal/gateway"
	"github.com/exeat/exeat/internal/pki"
	"github.com/exeat/exeat/internal/task"
	"github.com/exeat/exeat/rules"
	"github.com/exeat/exeat/test/lab"
)

const exchangedToken = "exchanged-5c1f0e7a9b3d2468"

// A mutualOrigin asks for client certificates. It notes the protocol and the name in the certificate of each request.
type mutualOrigin struct {
	*harness
	authority *pki.Authority
	clients   *x509.CertPool
}

func newMutualOrigin(t *testing.T, adjust ...func(*gateway.ServeOptions)) *mutualOrigin {
	m := &mutualOrigin{authority: must(pki.New()), clients: x509.NewCertPool()}
	trust := func(o *gateway.ServeOptions) { o.Roots.AppendCertsFromPEM(m.authority.PEM()) }
	m.harness = newHarness(t, "services: {}", append(adjust, trust)...)
	return m
}

// enrol writes FILE.pem and FILE.key for a new client that the origins trust. No connection may be under way.
func (m *mutualOrigin) enrol(file, name string) (certificate, key []byte) {
	certificate, key = lab.SelfSigned(m.t, name)
	m.clients.AppendCertsFromPEM(certificate)
	m.replace(file+".pem", certificate)
	m.replace(file+".key", key)
	return certificate, key
}

func (r *harness) replace(name string, data []byte) {
	if err := os.WriteFile(filepath.Join(r.dir, name), data, 0o600); err != nil {
		r.t.Fatal(err)
	}
}

// listen starts a server for every name, and returns its address.
func (m *mutualOrigin) listen(config *tls.Config) string {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name := "nobody"
		if len(r.TLS.PeerCertificates) > 0 {
			name = r.TLS.PeerCertificates[0].Subject.CommonName
		}
		m.note(joinWords(r.Host, r.Proto, name), 0)
		switch r.URL.Path {
		case "/socket":
			m.answer(w, r)
		case "/away":
			http.Redirect(w, r, "https://cdn.test/", http.StatusFound)
		case "/token", "/session":
			_, _ = io.WriteString(w, `{"access_token": "`+exchangedToken+`"}`)
		case "/me":
			if r.Header.Get("Authorization") != "Bearer "+exchangedToken {
				w.WriteHeader(http.StatusUnauthorized)
			}
		case "/close":
			w.Header().Set("Connection", "close")
		case "/file":
			w.Header().Set("Content-Type", "application/json")
			_, _ = w.Write(must(os.ReadFile(filepath.Join(m.dir, r.URL.RawQuery))))
		}
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	config.ClientCAs = m.clients
	config.GetCertificate = func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		return m.authority.Leaf(must(rules.ParseHost(hello.ServerName)))
	}
	server.EnableHTTP2 = config.NextProtos == nil
	server.TLS = config
	server.StartTLS()
	m.t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func (m *mutualOrigin) startWith(policy string) *sandbox {
	m.write("main.yaml", policy)
	must(m.Reload(m.t.Context()))
	return m.start(task.Identity{})
}

func certificateIn(file string) string {
	return fmt.Sprintf("client_certificate: {cert: {file: %s.pem}, key: {file: %[1]s.key}}", file)
}

func TestAClientCertificateStaysWithItsService(t *testing.T) {
	m := newMutualOrigin(t)
	m.enrol("one", "ada")
	m.enrol("two", "bob")
	modern := m.listen(&tls.Config{ClientAuth: tls.VerifyClientCertIfGiven})
	old := m.listen(&tls.Config{
		ClientAuth: tls.RequireAndVerifyClientCert,
		MaxVersion: tls.VersionTLS12,
		NextProtos: []string{"http/1.1"},
	})
	s := m.startWith(fmt.Sprintf(`services:
  one: {hosts: [api.test], dial: %[1]q, allow: [GET /one, GET /close, WS /socket], %[3]s}
  two: {hosts: [api.test], dial: %[1]q, allow: [GET /two], %[4]s}
  bare: {hosts: [api.test], dial: %[1]q, allow: [GET /bare]}
  old: {hosts: [old.test], dial: %[2]q, allow: [GET /**], %[3]s,
    credential: {always: true, from: {env: TEST_API_KEY}}}
`, modern, old, certificateIn("one"), certificateIn("two")))
	// The connection that closes leaves a TLS session to resume.
	for _, path := range []string{"one", "two", "bare", "close", "bare", "two", "one"} {
		want(t, s.send("GET https://api.test/"+path, ""), "200")
	}
	const seen = "api.test HTTP/2.0 "
	m.wantSeen(seen+"ada", seen+"bob", seen+"nobody", seen+"ada", seen+"nobody", seen+"bob", seen+"ada")
	m.awaitRecord(`"path":"/two"`, `"credential":"two.client_certificate"`)
	if record := m.awaitRecord(`"path":"/bare"`); record.Credential != "" {
		t.Errorf("a request without a certificate names %s", record.Credential)
	}
	want(t, s.send("GET https://old.test/", ""), "200")
	m.wantSeen("old.test HTTP/1.1 ada")
	m.awaitRecord(`"credential":"old,old.client_certificate"`)

	tunnel, _ := s.raw("CONNECT api.test:443 HTTP/1.1")
	socket := tls.Client(tunnel, &tls.Config{ServerName: "api.test", RootCAs: s.transport.TLSClientConfig.RootCAs})
	must(io.WriteString(socket, "GET /socket HTTP/1.1\r\nHost: api.test\r\n"+
		"Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"))
	want(t, must(http.ReadResponse(bufio.NewReader(socket), nil)).Status, "101")
	m.wantSeen("api.test HTTP/1.1 ada")
}

func TestAReplacedClientCertificateIsPickedUpAndItsKeyScrubbed(t *testing.T) {
	m := newMutualOrigin(t)
	next, nextKey := m.enrol("next", "bob")
	certificate, key := m.enrol("c", "ada")
	address := m.listen(&tls.Config{ClientAuth: tls.RequireAndVerifyClientCert})
	s := m.startWith(fmt.Sprintf("services: {api: {hosts: [api.test], dial: %q, allow: [ANY /**], %s}}",
		address, certificateIn("c")))
	if _, got := s.fetch("GET https://api.test/file?c.pem"); got != string(certificate) {
		t.Errorf("the certificate is public, but arrived as %s", got)
	}
	block, _ := pem.Decode(key)
	m.replace("body", []byte(base64.StdEncoding.EncodeToString(block.Bytes)))
	for _, file := range []string{"c.key", "body"} {
		_, got := s.fetch("GET https://api.test/file?" + file)
		if strings.Contains(got, keyLine(key)) || !strings.Contains(got, "XXXX") {
			t.Errorf("%s was not scrubbed", file)
		}
	}
	m.takeSeen()

	m.replace("c.pem", next)
	want(t, s.send("GET https://api.test/", ""), "502 credential_unavailable", "does not belong to the certificate")
	m.wantSeen()
	_, err := m.Start(t.Context(), api.StartRequest{Policy: "main"})
	want(t, fmt.Sprint(err), "the client certificate of service api", "give the matching key")
	m.replace("c.key", nextKey)
	want(t, s.send("GET https://api.test/", ""), "200")
	m.wantSeen("api.test HTTP/2.0 bob")
}

// keyLine returns the first line of a key's base64, which has most of its private half.
func keyLine(key []byte) string { return strings.Split(string(key), "\n")[1] }

func TestAnOriginsViewOfAClientCertificateIsExplained(t *testing.T) {
	m := newMutualOrigin(t)
	m.enrol("good", "ada")
	stranger, key := lab.SelfSigned(t, "eve")
	m.replace("bad.pem", stranger)
	m.replace("bad.key", key)
	for _, config := range []*tls.Config{
		{MaxVersion: tls.VersionTLS12},
		{MaxVersion: tls.VersionTLS13, NextProtos: []string{"http/1.1"}},
		{MaxVersion: tls.VersionTLS13},
	} {
		config.ClientAuth = tls.RequireAndVerifyClientCert
		address := m.listen(config)
		s := m.startWith(fmt.Sprintf(`services:
  good: {hosts: [good.test], dial: %[1]q, allow: [GET /**], %[2]s}
  bad: {hosts: [bad.test], dial: %[1]q, allow: [GET /**], %[3]s}
  none: {hosts: [none.test], dial: %[1]q, allow: [GET /**]}
`, address, certificateIn("good"), certificateIn("bad")))
		want(t, s.send("GET https://good.test/", ""), "200")
		want(t, joinWords(m.takeSeen()...), "ada")
		want(t, s.send("GET https://bad.test/", ""), "502 upstream_tls", "does not trust the CA", "intermediate")
		want(t, s.send("GET https://none.test/", ""), "502 upstream_tls", "add client_certificate")
		m.wantSeen()
	}
}

func TestOnlyAllowedRequestsCarryAClientCertificate(t *testing.T) {
	proxy := newTunnels(t)
	m := newMutualOrigin(t, proxy.use)
	m.enrol("c", "ada")
	proxy.sendTo(m.listen(&tls.Config{ClientAuth: tls.VerifyClientCertIfGiven}))
	s := m.startWith("services: {api: {hosts: [api.test], allow: [GET /away], redirects: follow, " +
		"redirect_hosts: [cdn.test], " + certificateIn("c") + "}}")
	want(t, s.send("GET https://api.test/away", ""), "200")
	m.wantSeen("api.test HTTP/2.0 ada", "cdn.test HTTP/2.0 nobody")
	proxy.await("api.test:443", "cdn.test:443")

	want(t, s.grant("GET api.test/more"), "api.client_certificate <nil>")
	want(t, s.grant("GET api.test:8443/more"), "restricts")
	want(t, s.send("GET https://api.test/more", ""), "200")
	m.wantSeen("api.test HTTP/2.0 ada")
}

func TestSecretFieldsApplyToAServiceWithOnlyACertificate(t *testing.T) {
	m := newMutualOrigin(t)
	m.enrol("c", "ada")
	m.replace("reply", []byte(`{"name": "app", "temp_clone_token": "given-0123456789"}`))
	address := m.listen(&tls.Config{ClientAuth: tls.RequireAndVerifyClientCert})
	s := m.startWith(fmt.Sprintf(`services:
  open: {hosts: [open.test], dial: %[1]q, allow: [GET /**], %[2]s}
  kept: {hosts: [kept.test], dial: %[1]q, allow: [GET /**], %[2]s, secret_fields: [temp_clone_token]}
`, address, certificateIn("c")))
	_, got := s.fetch("GET https://open.test/file?reply")
	want(t, got, "given-0123456789")
	_, got = s.fetch("GET https://kept.test/file?reply")
	want(t, got, `"name": "app"`, `"temp_clone_token": "XXXX`)
}

func TestATokenForAClientCertificateStaysOutside(t *testing.T) {
	m := newMutualOrigin(t)
	m.enrol("c", "ada")
	m.enrol("d", "bob")
	policy := fmt.Sprintf(`services:
  api: {hosts: [api.test], dial: %[1]q, allow: [ANY /**], %[2]s, token_paths: [/session]}
  other: {hosts: [other.test], dial: %[1]q, allow: [GET /**], %[3]s}
  bare: {hosts: [bare.test], dial: %[1]q, allow: [GET /**]}
`, m.listen(&tls.Config{ClientAuth: tls.VerifyClientCertIfGiven}), certificateIn("c"), certificateIn("d"))
	s := m.startWith(policy)
	var reply struct {
		Token string `json:"access_token"`
	}
	use := func(host string) string {
		return s.send("GET https://"+host+"/me", "", "Authorization", "Bearer "+reply.Token)
	}
	for _, line := range []string{"POST https://api.test/token", "GET https://api.test/session"} {
		_, body := s.fetch(line)
		if err := json.Unmarshal([]byte(body), &reply); err != nil || strings.Contains(body, exchangedToken) {
			t.Fatalf("%s gives %s", line, body)
		}
		want(t, use("api.test"), "200")
		want(t, use("other.test"), "401")
		want(t, use("bare.test"), "401")
	}
	m.awaitRecord(`"path":"/me"`, `"credential":"api.client_certificate"`)

	m.write("main.yaml", policy+"  more: {hosts: [more.test], allow: [GET /]}\n")
	must(m.Reload(t.Context()))
	want(t, use("api.test"), "200")
	m.stop()
	s.transport.CloseIdleConnections()
	m.serve()
	want(t, use("api.test"), "200")
}

func TestAChildPresentsOnlyItsOwnClientCertificate(t *testing.T) {
	m := newMutualOrigin(t)
	m.enrol("parent", "ada")
	m.enrol("child", "bob")
	const format = "services: {api: {hosts: [api.test], dial: %q, allow: [GET %s], %s}}"
	address := m.listen(&tls.Config{ClientAuth: tls.VerifyClientCertIfGiven})
	m.write("own.yaml", fmt.Sprintf(format, address, "/**", certificateIn("child")))
	m.write("none.yaml", fmt.Sprintf(format, address, "/**", ""))
	m.write("main.yaml", fmt.Sprintf(format, address, "/open", certificateIn("parent")))
	must(m.Reload(t.Context()))
	parent := m.startUnder("main", task.Identity{})
	for policy, name := range map[string]string{"own": "bob", "none": "nobody"} {
		child := m.startUnder(policy, task.Identity{Parent: parent.ID})
		want(t, child.send("GET https://api.test/open", ""), "200")
		want(t, child.send("GET https://api.test/other", ""), "403")
		m.wantSeen("api.test HTTP/2.0 " + name)
	}
}
