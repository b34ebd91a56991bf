package gateway_test

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/miekg/dns"

	"github.com/exeat/exeat/internal/gateway"
	"github.com/exeat/exeat/internal/task"
	"github.com/exeat/exeat/test/lab"
)

// A tunnels is an upstream proxy that leads every CONNECT to one address, in a network where no name resolves.
// It refuses the hosts whose names start with "inside".
type tunnels struct {
	t          *testing.T
	server     *httptest.Server
	nameserver netip.AddrPort
	target     atomic.Pointer[string]
	asked      sync.Map
}

func newTunnels(t *testing.T) *tunnels {
	p := &tunnels{t: t}
	p.server = httptest.NewServer(p)
	t.Cleanup(p.server.Close)
	started := make(chan struct{})
	names := &dns.Server{
		PacketConn:        must(net.ListenPacket("udp", "127.0.0.1:0")),
		NotifyStartedFunc: func() { close(started) },
		Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
			_ = w.WriteMsg(new(dns.Msg).SetRcode(query, dns.RcodeNameError))
		}),
	}
	p.nameserver = netip.MustParseAddrPort(names.PacketConn.LocalAddr().String())
	go func() { _ = names.ActivateAndServe() }()
	<-started
	t.Cleanup(func() { _ = names.Shutdown() })
	return p
}

func (p *tunnels) use(o *gateway.ServeOptions) {
	o.Upstream = must(url.Parse(p.server.URL))
	o.Nameserver = p.nameserver
	o.Dialer.Resolver = &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "udp", p.nameserver.String())
	}}
}

func (p *tunnels) sendTo(address string) { p.target.Store(&address) }

func (p *tunnels) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p.asked.Store(r.Host, true)
	if r.Method != http.MethodConnect || strings.HasPrefix(r.Host, "inside") {
		w.WriteHeader(http.StatusForbidden)
		return
	}
	far, err := net.Dial("tcp", *p.target.Load())
	if err != nil {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	defer far.Close()
	near, _, _ := http.NewResponseController(w).Hijack()
	_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
	go func() {
		defer near.Close()
		_, _ = io.Copy(near, far)
	}()
	_, _ = io.Copy(far, near)
}

func (p *tunnels) await(hosts ...string) {
	p.t.Helper()
	for _, host := range hosts {
		lab.Await(p.t, "a tunnel to "+host, func() bool {
			_, ok := p.asked.Load(host)
			return ok
		})
	}
}

func TestTheGatewaysOwnCallsGoThroughTheUpstreamProxy(t *testing.T) {
	t.Setenv("VAULT_ADDR", "https://vault.test:8200")
	t.Setenv("VAULT_TOKEN", "gateway-token")
	appKey := x509.MarshalPKCS1PrivateKey(must(rsa.GenerateKey(rand.Reader, 1024)))
	t.Setenv("APP_KEY", string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: appKey})))
	proxy := newTunnels(t)
	minted := func(name string) string {
		return fmt.Sprintf(`  %s: {hosts: [%[1]s.api.test], dial: ORIGIN, allow: [GET /**], credential: {always: true,
    from: {oauth2: {token_url: "https://%[1]s.test/token", client_id: me, client_secret: {env: TEST_API_KEY}}}}}
`, name)
	}
	r := newHarness(t, "services:\n"+minted("login")+minted("inside")+minted("bypassed")+`
  kept: {hosts: [kept.test], dial: ORIGIN, allow: [GET /**], ask: [POST /**],
    credential: {always: true, from: {vault: engine/key, field: key, write: {}}}}
  app: {hosts: [app.test], dial: ORIGIN, allow: [GET /**], credential: {always: true, from: {github_app: {
    api_url: "https://forge.test", app_id: 7, key: {env: APP_KEY},
    repositories: [acme/app], permissions: {contents: read}}}}}
`, proxy.use, func(o *gateway.ServeOptions) {
		o.Bypass = "bypassed.test"
		o.Webhook = "https://hook.test/"
	})
	proxy.sendTo(r.addresses.Replace("ORIGIN"))
	issuer := lab.NewIssuer(t, "https://issuer.test")
	var hooks atomic.Int32
	r.handle(func(w http.ResponseWriter, request *http.Request) {
		switch request.Host {
		case "issuer.test":
			issuer.ServeHTTP(w, request)
		case "hook.test":
			hooks.Add(1)
		case "forge.test":
			_, _ = io.WriteString(w, `{"id": 1, "token": "ghs_0123456789", "expires_at": "2999-01-01T00:00:00Z"}`)
		case "login.test", "vault.test:8200":
			_, _ = io.WriteString(w, `{"access_token": "minted-0123456789", "token_type": "Bearer",
				"auth": {"client_token": "task-token"}, "data": {"key": "stored-0123456789"}}`)
		default:
			r.note(request.Header.Get("Authorization"), 0)
		}
	})
	s := r.start(task.Identity{})
	want(t, s.send("GET https://login.api.test/", ""), "200")
	want(t, s.send("GET https://kept.test/", ""), "200")
	want(t, s.send("GET https://app.test/", ""), "200")
	r.wantSeen("Bearer minted-0123456789", "Bearer stored-0123456789", "Bearer ghs_0123456789")

	want(t, s.send("GET https://inside.api.test/", ""), "credential_unavailable")
	r.awaitRecord("the upstream proxy answered 403", "--upstream-bypass")
	want(t, s.send("GET https://bypassed.api.test/", ""), "credential_unavailable")
	if _, ok := proxy.asked.Load("bypassed.test:443"); ok {
		t.Error("a host on the bypass list went to the proxy")
	}
	r.wantSeen()

	ctx, cancel := context.WithCancel(t.Context())
	var held sync.WaitGroup
	held.Go(func() { s.do(request(ctx, "POST https://kept.test/", nil)) })
	lab.Await(t, "the webhook", func() bool { return hooks.Load() > 0 })
	cancel()
	held.Wait()

	r.write("access", "jobs: {ci: {issuer: https://issuer.test, audience: exeat, policy: main, "+
		`claims: {sub: ["repo:acme@123/*", "repo:acme/*"]}}}`)
	access := must(r.options.LoadAccess())
	for _, subject := range []string{"repo:acme@123/app@456:ref:refs/heads/main", "repo:acme/app:pull_request"} {
		token := issuer.Sign(map[string]any{"aud": "exeat", "sub": subject})
		if _, err := access.Authenticate(t.Context(), token); err != nil {
			t.Errorf("%s: %v", subject, err)
		}
	}
}
