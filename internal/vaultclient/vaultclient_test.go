package vaultclient

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/exeat/exeat/internal/upstream"
)

const planted = "planted-0123456789"

func newTestClient(t *testing.T, handle http.HandlerFunc) *Client {
	server := httptest.NewServer(handle)
	t.Cleanup(server.Close)
	client, err := New(server.URL, upstream.Dialer{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return client
}

func TestAFailedCallIsClassifiedAndNeitherRepeatedNorQuoted(t *testing.T) {
	for message, want := range map[string]StatusError{
		"internal error":    {Status: http.StatusInternalServerError},
		"permission denied": {Status: http.StatusForbidden},
		"invalid token":     {Status: http.StatusForbidden, TokenGone: true},
		"invalid accessor":  {Status: http.StatusForbidden, LeaseGone: true},
		"lease not found":   {Status: http.StatusBadRequest, LeaseGone: true},
	} {
		t.Run(message, func(t *testing.T) {
			var calls atomic.Int32
			client := newTestClient(t, func(w http.ResponseWriter, _ *http.Request) {
				calls.Add(1)
				w.WriteHeader(want.Status)
				fmt.Fprintf(w, `{"errors": [%q, %q]}`, message, planted)
			})
			err := client.Call(t.Context(), "token", "path", nil, new(struct{}))
			got, ok := errors.AsType[*StatusError](err)
			if !ok || *got != want || calls.Load() != 1 || strings.Contains(err.Error(), planted) {
				t.Errorf("got %#v after %d calls", err, calls.Load())
			}
		})
	}
}

func TestAReplyIsBounded(t *testing.T) {
	client := newTestClient(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, "%q", planted) })
	var reply string
	if err := client.Call(t.Context(), "", "path", nil, &reply); err != nil || reply != planted {
		t.Fatalf("got %q, %v", reply, err)
	}
	client.MaxReplySize = 10
	if err := client.Call(t.Context(), "", "path", nil, &reply); !errors.Is(err, ErrBadReply) {
		t.Errorf("past the bound: %v", err)
	}
}

func TestACallSendsOnlyItsOwnToken(t *testing.T) {
	t.Setenv("VAULT_TOKEN", planted)
	client := newTestClient(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "%q", r.Header.Get("X-Vault-Token"))
	})
	for _, token := range []string{"own", ""} {
		var sent string
		if err := client.Call(t.Context(), token, "path", nil, &sent); err != nil || sent != token {
			t.Errorf("with %q the server got %q, %v", token, sent, err)
		}
	}
}
