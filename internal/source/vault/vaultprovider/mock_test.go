package vaultprovider

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// mockGateway returns a Gateway whose Vault gives a token to anybody, and has answer reply to the other paths.
func mockGateway(t *testing.T, answer func(path, body string) string) *Gateway {
	t.Setenv("VAULT_TOKEN", "gateway-token")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reply := `{"auth": {"client_token": "task-token"}, "data": {}}`
		if path := strings.TrimPrefix(r.URL.Path, "/v1/"); !strings.HasPrefix(path, "auth/") {
			body, _ := io.ReadAll(r.Body)
			reply = answer(path, string(body))
		}
		_, _ = io.WriteString(w, reply)
	}))
	t.Cleanup(server.Close)
	g := NewGateway(Config{Address: server.URL})
	t.Cleanup(g.Close)
	return g
}

// Only Vault Enterprise has namespaces, so its answer is imitated.
func TestAMountMayBeReportedWithItsNamespace(t *testing.T) {
	t.Setenv("VAULT_NAMESPACE", "admin")
	for _, c := range []struct{ path, mount, want string }{
		{"team/secret/api", "admin/team/secret/", "team/secret/data/api"},
		{"team/secret/data/api", "admin/team/secret/", "team/secret/data/api"},
		{"secret/secret/api", "admin/team/secret/", "secret/data/secret/api"},
		{"team/secret/api", "team/secret/", "team/secret/data/api"},
		{"secrets/api", "admin/secret/", "secrets/api"},
	} {
		g := mockGateway(t, func(path, _ string) string {
			if strings.HasPrefix(path, "sys/internal/ui/mounts/") {
				return fmt.Sprintf(`{"data": {"type": "kv", "path": %q, "options": {"version": "2"}}}`, c.mount)
			}
			return fmt.Sprintf(`{"data": {"metadata": {}, "data": {"read": %q}}}`, path)
		})
		s, release, err := g.openTemporarySession(t.Context(), g.config.Address+" in namespace admin", "job", "")
		if err != nil {
			t.Fatal(err)
		}
		lease, err := (&secretPath{session: s, path: c.path, field: "read"}).fetch(t.Context())
		if err != nil || lease.Secret.Reveal() != c.want {
			t.Errorf("%s under %s was not read at %s: %v", c.path, c.mount, c.want, err)
		}
		release()
	}
}

func TestTheStoredRecordOfACertificateStillRevokesIt(t *testing.T) {
	calls := make(chan string, 1)
	g := mockGateway(t, func(path, body string) string {
		calls <- path + " " + strings.TrimSpace(body)
		return "{}"
	})
	record, err := os.ReadFile("../../../../testdata/formats/revocation-vault-pki-v1.json")
	if err != nil {
		t.Fatal(err)
	}
	record = bytes.Replace(record, []byte("SERVER"), []byte(g.config.Address), 1)
	if err := (CertificateProvider{Provider{Gateway: g}}).Revoke(t.Context(), record, nil); err != nil {
		t.Fatal(err)
	}
	if got := <-calls; got != `teams/pki/revoke-with-key {"certificate":"the certificate","private_key":"its key"}` {
		t.Error(got)
	}
}

func TestVaultIsDownWhileItRefusesTheLogin(t *testing.T) {
	var refuses atomic.Bool
	vault := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if refuses.Load() && strings.HasSuffix(r.URL.Path, "/login") {
			w.WriteHeader(http.StatusBadRequest)
		}
		_, _ = io.WriteString(w, `{"auth": {"client_token": "gateway-token"}}`)
	}))
	defer vault.Close()
	secretFile := t.TempDir() + "/secret-id"
	g := NewGateway(Config{Address: vault.URL, Method: methodAppRole, Role: "role", SecretFile: secretFile})
	defer g.Close()
	g.isUsed.Store(true)
	for _, isWrong := range []bool{true, false} {
		refuses.Store(isWrong)
		if err := os.WriteFile(secretFile, fmt.Append(nil, "secret-", isWrong), 0o600); err != nil {
			t.Fatal(err)
		}
		s, err := g.open()
		if err != nil {
			t.Fatal(err)
		}
		s.failedAt = time.Time{} // This skips the pause between tries.
		_, loginErr := s.token(t.Context())
		_, err = g.Health(t.Context())
		if (loginErr != nil) != isWrong || !errors.Is(err, loginErr) {
			t.Errorf("after the login's %v, the health is %v", loginErr, err)
		}
	}
}
