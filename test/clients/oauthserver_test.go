//go:build linux && clients

package clients

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/exeat/exeat/test/lab"
)

// An oauthServer is the authorization server of a remote MCP server, with discovery, dynamic registration,
// PKCE, and refresh tokens that can be spent once.
type oauthServer struct {
	mu sync.Mutex
	// challenges has the PKCE challenge of each code.
	challenges map[string]string
	// clients and issued count the registrations and the token responses.
	clients, issued int
	// owner is the client to which the valid tokens were issued.
	owner, access, refresh string
	reused                 bool
}

const (
	oauthOrigin = "https://tracker.example.com"
	// realToken starts each token of an oauthServer.
	realToken = "real-made-up-token-"
)

// protect serves the authorization server, and passes requests with the valid access token on to resource.
func (s *oauthServer) protect(resource http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /.well-known/oauth-protected-resource/mcp", func(w http.ResponseWriter, _ *http.Request) {
		writeOAuth(w, http.StatusOK, map[string]any{
			"resource":              oauthOrigin + "/mcp",
			"authorization_servers": []string{oauthOrigin},
		})
	})
	mux.HandleFunc("GET /.well-known/oauth-authorization-server", func(w http.ResponseWriter, _ *http.Request) {
		writeOAuth(w, http.StatusOK, map[string]any{
			"issuer":                                oauthOrigin,
			"authorization_endpoint":                oauthOrigin + "/authorize",
			"token_endpoint":                        oauthOrigin + "/token",
			"registration_endpoint":                 oauthOrigin + "/register",
			"response_types_supported":              []string{"code"},
			"code_challenge_methods_supported":      []string{"S256"},
			"token_endpoint_auth_methods_supported": []string{"client_secret_basic", "none"},
		})
	})
	mux.HandleFunc("POST /register", s.register)
	mux.HandleFunc("GET /authorize", s.authorize)
	mux.HandleFunc("POST /token", s.token)
	mux.HandleFunc("POST /revoke", func(_ http.ResponseWriter, r *http.Request) {
		s.update(func() {
			if r.FormValue("token") == s.refresh {
				s.access = ""
				s.refresh = ""
			}
		})
	})
	mux.HandleFunc("/mcp", func(w http.ResponseWriter, r *http.Request) {
		var isValid bool
		s.update(func() { isValid = s.access != "" && r.Header.Get("Authorization") == "Bearer "+s.access })
		if isValid {
			resource.ServeHTTP(w, r)
			return
		}
		metadata := oauthOrigin + "/.well-known/oauth-protected-resource/mcp"
		w.Header().Set("WWW-Authenticate", `Bearer resource_metadata="`+metadata+`"`)
		writeOAuth(w, http.StatusUnauthorized, map[string]any{"error": "invalid_token"})
	})
	return mux
}

func (s *oauthServer) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

func writeOAuth(w http.ResponseWriter, status int, body map[string]any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}

func (s *oauthServer) register(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	client := map[string]any{}
	_ = json.NewDecoder(r.Body).Decode(&client)
	s.clients++
	client["client_id"] = fmt.Sprint("client-", s.clients)
	if client["token_endpoint_auth_method"] != "none" {
		client["client_secret"] = fmt.Sprint("secret-of-client-", s.clients)
	}
	writeOAuth(w, http.StatusCreated, client)
}

// authorize stands for a user who is signed in, and agrees.
func (s *oauthServer) authorize(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.challenges == nil {
		s.challenges = map[string]string{}
	}
	code := fmt.Sprint("code-", len(s.challenges))
	s.challenges[code] = r.FormValue("code_challenge")
	query := url.Values{"code": {code}, "state": {r.FormValue("state")}}
	http.Redirect(w, r, r.FormValue("redirect_uri")+"?"+query.Encode(), http.StatusFound)
}

func (s *oauthServer) token(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	client, _, isBasic := r.BasicAuth()
	if !isBasic {
		client = r.FormValue("client_id")
	}
	digest := sha256.Sum256([]byte(r.FormValue("code_verifier")))
	isValid := s.challenges[r.FormValue("code")] == base64.RawURLEncoding.EncodeToString(digest[:])
	if r.FormValue("grant_type") == "refresh_token" {
		isValid = r.FormValue("refresh_token") == s.refresh && client == s.owner
		s.reused = s.reused || (!isValid && s.refresh != "")
	}
	if !isValid || r.FormValue("resource") != oauthOrigin+"/mcp" {
		writeOAuth(w, http.StatusBadRequest, map[string]any{"error": "invalid_grant"})
		return
	}
	s.issued++
	s.owner = client
	s.access = fmt.Sprint(realToken, s.issued, "-access")
	s.refresh = fmt.Sprint(realToken, s.issued, "-refresh")
	writeOAuth(w, http.StatusOK, map[string]any{
		"access_token": s.access, "refresh_token": s.refresh, "token_type": "Bearer", "expires_in": 3600,
	})
}

// check fails the test unless the server has issued tokens so many times, and none was spent twice.
func (s *oauthServer) check(t *testing.T, issued int) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.issued != issued || s.reused {
		t.Errorf("tokens were issued %d times, want %d; one was spent twice: %t", s.issued, issued, s.reused)
	}
}

// startBrowser opens the authorization URL that is on the screen, as the user's browser on the host would.
func (term *terminal) startBrowser() *lab.Process {
	term.t.Helper()
	_, rest, _ := strings.Cut(term.await(oauthOrigin+"/authorize?", "redirect_uri="), oauthOrigin+"/authorize?")
	address := oauthOrigin + "/authorize?" + strings.Fields(rest)[0]
	return term.lab.Start(`curl -sSL --retry 30 --retry-connrefused --retry-delay 1 "$1"`, address)
}

// approveLogin approves a login at the hotkey's screen, which must show the description.
func (term *terminal) approveLogin(description string) {
	term.t.Helper()
	lab.Await(term.t, "the login to wait for approval", func() bool {
		return strings.Contains(term.lab.Sh(0, "exeat approvals list"), "log in to")
	})
	term.press("C-]")
	term.await("y approve", description)
	term.press("y")
	term.await("Press Enter to")
	term.press("Enter")
}
