package webhook

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	standard "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"go.uber.org/goleak"

	"github.com/exeat/exeat/internal/upstream"
)

const rawSecret = "a-secret-of-some-length"

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newSender(t *testing.T, url, secret string, onLoss func(error)) *Sender {
	t.Helper()
	s, err := New(url, secret, upstream.Dialer{}, onLoss)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestTheStandardsOwnLibraryVerifiesAnEvent(t *testing.T) {
	encoded := "whsec_" + base64.StdEncoding.EncodeToString([]byte("twenty-four-bytes-of-key"))
	forEncoded, _ := standard.NewWebhook(encoded)
	forRaw, _ := standard.NewWebhookRaw([]byte(rawSecret))
	for secret, verifiers := range map[string][2]*standard.Webhook{
		encoded:   {forEncoded, forRaw},
		rawSecret: {forRaw, forEncoded},
	} {
		var received atomic.Int64
		server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			received.Add(1)
			body, _ := io.ReadAll(r.Body)
			if err := verifiers[0].Verify(body, r.Header); err != nil || verifiers[1].Verify(body, r.Header) == nil {
				t.Errorf("the right key gives %v, or the wrong one passes", err)
			}
			var got struct {
				Type      string
				Timestamp time.Time
				Data      json.RawMessage
			}
			err := json.Unmarshal(body, &got)
			if err != nil || got.Type != "approval.requested" || got.Timestamp.IsZero() ||
				string(got.Data) != `{"id":"7"}` ||
				r.Method != http.MethodPost || r.RequestURI != "/hook?key=1" ||
				r.Header.Get("Content-Type") != "application/json" {
				t.Errorf("got %s %s %s: %v", r.Method, r.RequestURI, body, err)
			}
		}))
		s := newSender(t, server.URL+"/hook?key=1", secret, func(err error) { t.Error(err) })
		data := []byte(`{"id": "7"}`)
		s.Send("approval.requested", data)
		clear(data)
		s.Close(t.Context())
		s.Send("approval.requested", nil)
		s.Close(t.Context())
		server.Close()
		if received.Load() != 1 {
			t.Errorf("%d events arrived", received.Load())
		}
	}
}

func TestBadSettingsAreRefusedWithoutBeingQuoted(t *testing.T) {
	for _, c := range []struct{ url, secret, want string }{
		{"https://hooks.test/hidden", rawSecret, ""},
		{"http://localhost:1/hidden", rawSecret, ""},
		{"http://[::1]:1/hidden", rawSecret, ""},
		{"http://hidden.test/", rawSecret, "use https"},
		{"http://127.0.0.1.hidden.test/", rawSecret, "use https"},
		{"http://localhost@hidden.test/", rawSecret, "use https"},
		{"hooks.test/hidden", rawSecret, "malformed"},
		{"ftp://hooks.test/hidden", rawSecret, "malformed"},
		{"https://hooks.test/hidden%", rawSecret, "malformed"},
		{"https://hooks.test/", "", "fewer than 16"},
		{"https://hooks.test/", "hidden-15-bytes", "fewer than 16"},
		{"https://hooks.test/", "whsec_hiddenhiddenhidd", "fewer than 16"},
		{"https://hooks.test/", "whsec_hidden-and-not-base64-at-all", "not base64"},
	} {
		s, err := New(c.url, c.secret, upstream.Dialer{}, nil)
		text := fmt.Sprintf("%v %+v", err, s)
		if (err == nil) != (c.want == "") || !strings.Contains(text, c.want) || strings.Contains(text, "hidden") {
			t.Errorf("%s with %q gives %s", c.url, c.secret, text)
		}
	}
	if onlyLoopback("tcp", "192.0.2.1:80", nil) == nil || onlyLoopback("tcp", "[::1]:80", nil) != nil {
		t.Error("plain http is not held to loopback")
	}
}

func TestTLSIsVerifiedAndFailuresQuoteNoURL(t *testing.T) {
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	to := newSender(t, server.URL+"/hidden", rawSecret, nil).endpoint
	fails := func(want string) {
		t.Helper()
		_, _, err := to.post(t.Context(), event{})
		text := fmt.Sprint(err)
		if !strings.Contains(text, want) || strings.Contains(text, "hidden") || strings.Contains(text, "127.0.0.1") {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	fails("not trusted")
	transport := to.client.Transport.(*http.Transport)
	transport.TLSClientConfig = server.Client().Transport.(*http.Transport).TLSClientConfig
	if status, _, err := to.post(t.Context(), event{}); status != http.StatusNotFound || transport.Proxy != nil {
		t.Errorf("got %d, %v, or a proxy may be used", status, err)
	}
	server.Close()
	transport.CloseIdleConnections()
	fails("connection refused")
}
