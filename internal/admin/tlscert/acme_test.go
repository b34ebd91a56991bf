package tlscert

import (
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/exeat/exeat/test/lab/acme"
)

// A site is an admin listener that managers take turns at, and a Pebble aimed at it.
type site struct {
	Config
	pebble   *acme.Pebble
	failures chan string
	// opening holds handshakes back while the manager changes.
	opening sync.Mutex
	serving *tls.Config
}

func newSite(t *testing.T, lifetime time.Duration) *site {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	s := &site{pebble: acme.Start(t, listener.Addr().(*net.TCPAddr).Port, lifetime), failures: make(chan string, 100)}
	s.Config = Config{
		State:  t.TempDir(),
		Names:  []string{"gate.test", "127.0.0.1"},
		Listen: listener.Addr(),
		ACME:   s.pebble.URL,
		Email:  "ops@example.com",
		Roots:  acme.Pool(s.pebble.ServerPEM),
		Notify: func(text string) { s.failures <- text },
	}
	server := &http.Server{Handler: http.NotFoundHandler(), ErrorLog: log.New(io.Discard, "", 0)}
	config := &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		s.opening.Lock()
		defer s.opening.Unlock()
		return s.serving, nil
	}}
	go func() { _ = server.Serve(tls.NewListener(listener, config)) }()
	t.Cleanup(func() {
		_ = server.Close()
		_ = listener.Close()
	})
	return s
}

// serve answers only after Open has returned, as the gateway does.
func (s *site) serve(t *testing.T, c Config) *Manager {
	t.Helper()
	s.opening.Lock()
	defer s.opening.Unlock()
	m := open(t, c)
	s.serving = m.TLSConfig()
	return m
}

// await returns the first certificate of m that is not old, as a client gets it.
func (s *site) await(t *testing.T, m *Manager, old *x509.Certificate) *x509.Certificate {
	t.Helper()
	for c := m.current(); c == nil || c.Leaf.Equal(old); c = m.current() {
		select {
		case text := <-s.failures:
			t.Fatal(text)
		case <-time.After(10 * time.Millisecond):
		}
	}
	trust := &tls.Config{RootCAs: acme.Pool(s.pebble.RootPEM)}
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: trust, DisableKeepAlives: true}}
	response, err := client.Get("https://" + s.Listen.String())
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	return response.TLS.PeerCertificates[0]
}

func TestACMEIssuesThroughTheListenerAndARestartReusesIt(t *testing.T) {
	s := newSite(t, 0)
	m := s.serve(t, s.Config)
	first := s.await(t, m, nil)
	m.Close()
	m = s.serve(t, s.Config)
	if !m.Expires().Equal(first.NotAfter) {
		t.Fatal("the stored certificate is not in use when Open returns")
	}
	if served := handshake(t, m.TLSConfig(), s.pebble.RootPEM, "gate.test"); !served.Equal(first) {
		t.Error("another certificate is served")
	}
	challenge := &tls.ClientHelloInfo{ServerName: "gate.test", SupportedProtos: []string{"acme-tls/1"}}
	if _, err := m.TLSConfig().GetCertificate(challenge); err == nil {
		t.Error("a challenge is answered while none is under way")
	}
	m.Close()
	if s.pebble.Orders() != 1 {
		t.Errorf("%d orders", s.pebble.Orders())
	}
}

func TestACMEUsesTheGivenDialerAndTheStoredAccount(t *testing.T) {
	s := newSite(t, 0)
	var dials atomic.Int32
	s.Dialer.Sockets.Control = func(string, string, syscall.RawConn) error {
		dials.Add(1)
		return nil
	}
	// The name is part of the stored format: the SHA-256 of the directory and the address, cut to 12 bytes.
	sum := sha256.Sum256([]byte(s.ACME + "\n" + s.Email))
	path := filepath.Join(s.State, "admin-tls", fmt.Sprintf("account-%x.pem", sum[:12]))
	m := s.serve(t, s.Config)
	s.await(t, m, nil)
	m.Close()
	before, err := os.ReadFile(path)
	if err != nil || dials.Load() == 0 {
		t.Fatalf("%d dials, and the account's key: %v", dials.Load(), err)
	}
	s.Names = []string{"127.0.0.1"}
	s.await(t, s.serve(t, s.Config), nil)
	if after, err := os.ReadFile(path); err != nil || !bytes.Equal(before, after) {
		t.Errorf("a second order changed the account's key: %v", err)
	}
}

func TestACMERenewsWhatIsDue(t *testing.T) {
	// certmagic takes anything that ends within five checks as due.
	s := newSite(t, 4*checkInterval)
	m := s.serve(t, s.Config)
	first := s.await(t, m, nil)
	m.Close()
	if next := s.await(t, s.serve(t, s.Config), first); next.Equal(first) || s.pebble.Orders() != 2 {
		t.Errorf("%d orders, and the serial is %s", s.pebble.Orders(), next.SerialNumber)
	}
}

func TestAFailedOrderIsReportedAndNothingStandsIn(t *testing.T) {
	for want, spoil := range map[string]func(*site){
		"must reach the admin listener": func(s *site) { s.serve(t, Config{State: t.TempDir(), Names: s.Names}) },
		"--acme-ca":                     func(s *site) { s.Roots = x509.NewCertPool() },
	} {
		s := newSite(t, 0)
		spoil(s)
		m := open(t, s.Config)
		if got := <-s.failures; !strings.Contains(got, want) || !strings.Contains(got, "has no certificate") {
			t.Errorf("got %q, want %q", got, want)
		}
		m.Close()
		_, rootErr := os.Stat(filepath.Join(s.State, RootFile))
		_, err := m.TLSConfig().GetCertificate(&tls.ClientHelloInfo{})
		if err == nil || rootErr == nil || !m.Expires().IsZero() {
			t.Error("a certificate came from elsewhere")
		}
	}
}

func TestCloseEndsAnOrderUnderWay(t *testing.T) {
	asked := make(chan struct{}, 10)
	server := httptest.NewTLSServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		asked <- struct{}{}
		<-r.Context().Done()
	}))
	defer server.Close()
	roots := server.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs
	m := open(t, Config{
		State:  t.TempDir(),
		Names:  []string{"gate.test"},
		ACME:   server.URL,
		Roots:  roots,
		Notify: func(text string) { t.Error(text) },
	})
	<-asked
	m.Close()
	if len(asked) > 0 {
		t.Error("the order went on after Close")
	}
}

// Nothing may bypass slog. certmagic's default logger takes hold of stderr when the program starts, so only another
// process can listen in.
func TestNothingIsPrinted(t *testing.T) {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	const selection = "-test.run=^TestACMEIssues|^TestAFailedOrder|^TestADamaged"
	out, err := exec.CommandContext(t.Context(), self, selection).CombinedOutput()
	if text, _, _ := strings.Cut(string(out), "coverage:"); err != nil || text != "PASS\n" {
		t.Errorf("%v: %s", err, out)
	}
}
