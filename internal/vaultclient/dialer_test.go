package vaultclient

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/exeat/exeat/internal/upstream"
)

func TestOnlyA412IsTriedAgain(t *testing.T) {
	for last, want := range map[int]string{http.StatusOK: "<nil>", http.StatusInternalServerError: "500"} {
		var calls atomic.Int32
		client := newTestClient(t, func(w http.ResponseWriter, r *http.Request) {
			status := last
			if calls.Add(1) == 1 {
				status = http.StatusPreconditionFailed
			} else if r.ContentLength == 0 {
				t.Error("the second try has no body")
			}
			w.WriteHeader(status)
			_, _ = fmt.Fprint(w, "{}")
		})
		err := client.Call(t.Context(), "token", "mint", map[string]string{"ttl": "1h"}, new(struct{}))
		if !strings.Contains(fmt.Sprint(err), want) || calls.Load() != 2 {
			t.Errorf("got %v after %d calls", err, calls.Load())
		}
	}
}

func TestAVaultThatTheUpstreamProxyCannotReachGetsTheRemedy(t *testing.T) {
	var tunnels atomic.Int32
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		tunnels.Add(1)
		w.WriteHeader(http.StatusForbidden)
	}))
	defer proxy.Close()
	dialer := upstream.Dialer{Proxy: &url.URL{Scheme: "http", Host: proxy.Listener.Addr().String()}}
	own, err := New("https://vault.test:8200", dialer)
	if err != nil {
		t.Fatal(err)
	}
	// A process that revokes after a crash has only the route.
	routed, err := own.Route().Client(dialer)
	if err != nil {
		t.Fatal(err)
	}
	for _, client := range []*Client{own, routed} {
		got := fmt.Sprint(client.Call(t.Context(), "token", "secret", nil, nil))
		if !strings.Contains(got, "answered 403") || !strings.Contains(got, "--upstream-bypass") {
			t.Error(got)
		}
	}
	if _, err := New("http://vault.test:8200", dialer); !strings.Contains(fmt.Sprint(err), "add vault.test to") {
		t.Errorf("plain HTTP: %v", err)
	}
	dialer.Bypass = ".test"
	for _, address := range []string{"http://vault.test:8200", "http://127.0.0.1:8200", "http://localhost:8200"} {
		if _, err := New(address, dialer); err != nil {
			t.Errorf("%s: %v", address, err)
		}
	}
	if tunnels.Load() != 2 {
		t.Errorf("the proxy saw %d requests", tunnels.Load())
	}
}
