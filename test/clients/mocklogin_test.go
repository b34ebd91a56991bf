//go:build linux && clients

package clients

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// A mockLogin is a vendor's OAuth server, in front of its API. It checks PKCE, takes each code once, and ends a
// login whose refresh token is used twice. Only a request with a live access token reaches the API.
type mockLogin struct {
	t      *testing.T
	vendor *vendor
	api    http.Handler

	mu       sync.Mutex
	lifetime time.Duration // what new access tokens claim; only expire ends them
	pages    int           // the visits to the login page
	codes    map[string]authorization
	access   map[string]bool // whether each is live
	refresh  map[string]bool
	secrets  []string
	counts   loginCounts
}

// loginCounts is how often each thing has succeeded at a [mockLogin].
type loginCounts struct{ logins, refreshes, revocations int }

// An authorization is what the user has agreed to in the browser.
type authorization struct{ challenge, redirect string }

// newMockLogin returns the servers of a vendor, with model behind them. They serve any other host as model does.
func newMockLogin(t *testing.T, v *vendor, model http.Handler) *mockLogin {
	return &mockLogin{
		t:        t,
		vendor:   v,
		api:      model,
		lifetime: time.Hour,
		codes:    map[string]authorization{},
		access:   map[string]bool{},
		refresh:  map[string]bool{},
	}
}

// authorize does what the vendor's login page does for the address that a client has printed. It returns the code.
func (m *mockLogin) authorize(query url.Values) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if query.Get("client_id") != m.vendor.clientID || query.Get("code_challenge_method") != "S256" {
		m.t.Errorf("the login page got %v", query)
	}
	// Gemini CLI takes a digit in a pasted code for the answer to its next question.
	m.pages++
	code := "CODE-" + strings.Repeat("X", m.pages)
	m.codes[code] = authorization{challenge: query.Get("code_challenge"), redirect: query.Get("redirect_uri")}
	return code
}

// setLifetime sets what the next access tokens say about their expiry.
func (m *mockLogin) setLifetime(lifetime time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.lifetime = lifetime
}

// expire makes the API refuse all access tokens that have been issued.
func (m *mockLogin) expire() {
	m.mu.Lock()
	defer m.mu.Unlock()
	clear(m.access)
}

// end ends the login, as the user can on the vendor's site.
func (m *mockLogin) end() {
	m.mu.Lock()
	defer m.mu.Unlock()
	clear(m.access)
	clear(m.refresh)
}

func (m *mockLogin) counted() loginCounts {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.counts
}

// wantNoToken fails the test if text has the secret part of any token that has been issued.
func (m *mockLogin) wantNoToken(where, text string) {
	m.t.Helper()
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.secrets) == 0 {
		m.t.Error("no token has been issued")
	}
	if slices.ContainsFunc(m.secrets, func(secret string) bool { return strings.Contains(text, secret) }) {
		m.t.Errorf("a real token is in %s", where)
	}
}

func (m *mockLogin) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	address := r.Host + r.URL.Path
	reply, isOpen := m.vendor.openRoutes[address]
	switch {
	case address == m.vendor.tokenURL:
		status, body := m.grant(readParameters(r))
		sendJSON(w, status, body)
	case address == m.vendor.revokeURL:
		sendJSON(w, m.revoke(readParameters(r)), "{}")
	case isOpen:
		sendJSON(w, http.StatusOK, reply(m))
	case !slices.Contains(m.vendor.apiHosts, r.Host):
		m.api.ServeHTTP(w, r)
	case !m.isLive(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")):
		sendJSON(w, http.StatusUnauthorized, m.vendor.unauthorized)
	case m.vendor.accountRoutes[address] != "":
		sendJSON(w, http.StatusOK, m.vendor.accountRoutes[address])
	default:
		m.api.ServeHTTP(w, r)
	}
}

func (m *mockLogin) isLive(token string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.access[token]
}

// grant answers a request to the token endpoint.
func (m *mockLogin) grant(p url.Values) (status int, body string) {
	const invalidGrant = `{"error":"invalid_grant"}`
	m.mu.Lock()
	defer m.mu.Unlock()
	if p.Get("client_id") != m.vendor.clientID || p.Has("client_secret") != m.vendor.hasClientSecret {
		m.t.Errorf("the grant %q does not name its client", p.Get("grant_type"))
		return http.StatusUnauthorized, `{"error":"invalid_client"}`
	}
	switch p.Get("grant_type") {
	case "authorization_code":
		agreed, ok := m.codes[p.Get("code")]
		delete(m.codes, p.Get("code"))
		if !ok || agreed != (authorization{pkceChallenge(p.Get("code_verifier")), p.Get("redirect_uri")}) {
			m.t.Error("a code came twice, or with the wrong verifier or address")
			return http.StatusBadRequest, invalidGrant
		}
		m.counts.logins++
		return http.StatusOK, m.issue(true)
	case "refresh_token":
		token := p.Get("refresh_token")
		isUnused, isKnown := m.refresh[token]
		if isKnown && !isUnused {
			m.t.Error("a refresh token was used twice")
			clear(m.access)
			clear(m.refresh)
		}
		if !isUnused {
			return http.StatusBadRequest, invalidGrant
		}
		m.refresh[token] = !m.vendor.rotates
		m.counts.refreshes++
		return http.StatusOK, m.issue(m.vendor.rotates)
	}
	// OpenAI would trade the ID token for an API key here.
	m.t.Errorf("the grant %q reached the vendor", p.Get("grant_type"))
	return http.StatusBadRequest, `{"error":"unsupported_grant_type"}`
}

// issue returns a reply with new tokens. The caller holds the lock.
func (m *mockLogin) issue(withRefreshToken bool) string {
	newToken := func(prefix string) string {
		secret := rand.Text() + rand.Text()
		m.secrets = append(m.secrets, secret)
		return prefix + secret
	}
	reply := m.vendor.tokenReply(time.Now().Add(m.lifetime), newToken)
	reply["token_type"] = "Bearer"
	reply["expires_in"] = int(m.lifetime.Seconds())
	m.access[fmt.Sprint(reply["access_token"])] = true
	if withRefreshToken {
		m.refresh[fmt.Sprint(reply["refresh_token"])] = true
	} else {
		delete(reply, "refresh_token")
	}
	data, _ := json.Marshal(reply) // It holds only strings, numbers and maps of them.
	return string(data)
}

// revoke answers a request to the revocation endpoint. Only the live refresh token ends the login.
func (m *mockLogin) revoke(p url.Values) (status int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.refresh[p.Get("token")] {
		m.counts.revocations++
		clear(m.access)
		clear(m.refresh)
	}
	return http.StatusOK
}

// readParameters reads a body that is a form or a JSON object. A damaged one has no parameters.
func readParameters(r *http.Request) url.Values {
	body, _ := io.ReadAll(r.Body)
	if !strings.Contains(r.Header.Get("Content-Type"), "json") {
		parameters, _ := url.ParseQuery(string(body))
		return parameters
	}
	var members map[string]any
	_ = json.Unmarshal(body, &members)
	parameters := url.Values{}
	for name, value := range members {
		parameters.Set(name, fmt.Sprint(value))
	}
	return parameters
}

func sendJSON(w http.ResponseWriter, status int, body string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	fmt.Fprint(w, body)
}

func pkceChallenge(verifier string) string {
	sum := sha256.Sum256([]byte(verifier))
	return base64.RawURLEncoding.EncodeToString(sum[:])
}

// unsignedJWT returns a JWT with the claims, up to where its signature starts.
func unsignedJWT(claims string) string {
	encode := base64.RawURLEncoding.EncodeToString
	return encode([]byte(`{"alg":"RS256","typ":"JWT"}`)) + "." + encode([]byte(claims)) + "."
}
