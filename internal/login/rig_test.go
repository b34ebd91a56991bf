package login

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/exeat/exeat/rules"
	"github.com/exeat/exeat/rules/credentials"
)

const testPolicy = `
version: 1
services:
  api:
    hosts: [api.test]
    allow: [GET /**]
    meter: openai
    credential: {login: acme}
  auth:
    hosts: [auth.test]
    login:
      name: acme
      token_url: https://auth.test/oauth/token
      hint: run "acme login"
      scopes: [read, write]
      access_token: {format: jwt}
      refresh_token: {prefix: 1//}
      fields: [organization]
      agent: {command: acme}
      callback: {path: /callback}
`

const filesKey = `      files:
        ~/.acme.json: '{"access": "${access_token}", "refresh": "${refresh_token}", "scopes": ${scopes},
          "plan": "${id_token.https://acme.test/auth.plan}", "org": "${organization.name}", "until": ${expires_at_ms}}'
`

// A provider is a token endpoint whose refresh tokens can be spent once.
type provider struct {
	mu       sync.Mutex
	issued   int
	secrets  []string
	requests []message
	// access and refresh are the tokens that are valid.
	access, refresh string
	// before, if set, is called ahead of each answer, and may answer in its place.
	before func(w http.ResponseWriter, r *http.Request) (answered bool)
}

func jwtOf(claims string, n int) string {
	encode := base64.RawURLEncoding.EncodeToString
	signature := fmt.Appendf(nil, "the-real-signature-no-%08d", n)
	return "eyJhbGciOiJSUzI1NiJ9." + encode([]byte(claims)) + "." + encode(signature)
}

func (p *provider) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	request, _ := readMessage(r.Body)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.requests = append(p.requests, request)
	if p.before != nil && p.before(w, r) {
		return
	}
	isRefresh := request.text("grant_type") == refreshToken
	if isRefresh && request.text(refreshToken) != p.refresh {
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprint(w, `{"error": "invalid_grant"}`)
		return
	}
	p.issued++
	p.access = jwtOf(fmt.Sprintf(`{"n":%d}`, p.issued), p.issued)
	p.refresh = fmt.Sprint("real-refresh-token-", p.issued)
	answer := map[string]any{accessToken: p.access, refreshToken: p.refresh, "expires_in": 3600, "api_key": "real-key"}
	p.secrets = append(p.secrets, p.access, p.refresh, "real-key")
	if !isRefresh {
		claims := `{"email":"` + request.text("code") + `@example.com","https://acme.test/auth":{"plan":"pro"}}`
		answer[idToken] = jwtOf(claims, -p.issued)
		answer["scope"] = "read write"
		answer["organization"] = map[string]string{"name": `A "B"`}
		p.secrets = append(p.secrets, jwtOf(claims, -p.issued))
	}
	_ = json.NewEncoder(w).Encode(answer)
}

func (p *provider) requestCount() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.requests)
}

// A machine is a state directory and a provider, which several runs share.
type machine struct {
	t        *testing.T
	state    string
	policy   string
	provider provider
}

func newMachine(t *testing.T) *machine {
	return &machine{t: t, state: t.TempDir(), policy: testPolicy + filesKey}
}

// A run is the logins of one task, whose user approves unless refusal is set.
type run struct {
	*Logins
	*Session
	machine *machine
	refusal error
	policy  *rules.Policy
	// header has more headers for the client's requests.
	header http.Header

	mu                       sync.Mutex
	scrubbed, records, asked []string
}

func (m *machine) start(adjust ...func(*Logins)) *run {
	m.t.Helper()
	r := &run{machine: m}
	r.Logins = &Logins{StateDir: m.state, Attended: true, HasJustStarted: func(credentials.Agent) bool { return false }}
	for _, f := range adjust {
		f(r.Logins)
	}
	file, err := rules.Parse("policy.yaml", []byte(m.policy))
	must(m.t, err)
	r.policy, err = file.Bind(rules.Options{})
	must(m.t, err)
	must(m.t, r.Open(r.policy, Hooks{
		NewScrubList: func(string) func(string) { return func(secret string) { r.add(&r.scrubbed, secret) } },
		Record: func(_ string, operation Operation, _ string, err error) {
			r.add(&r.records, fmt.Sprint(operation, " ", err == nil))
		},
	}))
	r.Session = r.Named("acme")
	return r
}

func unattended(l *Logins) { l.Attended = false }

func (r *run) add(list *[]string, text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	*list = append(*list, text)
}

// An answer is a reply with its decoded body.
type answer struct {
	Reply
	message
	err error
}

// post sends a body to the token endpoint, and fails the test if a secret comes back.
func (r *run) post(body string) answer { return r.postTo(context.Background(), "/oauth/token", body) }

func (r *run) postTo(ctx context.Context, target, body string) answer {
	p := &r.machine.provider
	request := httptest.NewRequestWithContext(ctx, http.MethodPost, target, strings.NewReader(body))
	maps.Copy(request.Header, r.header)
	reply, err := r.Answer(Exchange{
		Judged:  rules.Request{Destination: r.endpoint, Method: http.MethodPost, Target: target},
		Request: request,
		Send: func(out *http.Request) (*http.Response, error) {
			w := httptest.NewRecorder()
			p.ServeHTTP(w, out)
			return w.Result(), out.Context().Err()
		},
		Ask: func(_, description string) error {
			r.add(&r.asked, description)
			return r.refusal
		},
	})
	r.machine.checkNoSecretIn(string(reply.Body))
	m, _ := readMessage(strings.NewReader(string(reply.Body)))
	return answer{Reply: reply, message: m, err: err}
}

func (m *machine) checkNoSecretIn(text string) {
	m.provider.mu.Lock()
	defer m.provider.mu.Unlock()
	for _, secret := range m.provider.secrets {
		if strings.Contains(text, secret[strings.LastIndexByte(secret, '.')+1:]) {
			m.t.Errorf("%q has the secret %s", text, secret)
		}
	}
}

func (r *run) logInAs(user string) answer {
	return r.post("grant_type=authorization_code&code_verifier=v&client_id=cli&client_secret=public&code=" + user)
}

func (r *run) refreshBody() string {
	return `{"grant_type": "refresh_token", "refresh_token": "` + r.placeholders[refreshToken].of("") + `"}`
}

// loggedIn returns a machine on which ann has logged in.
func loggedIn(t *testing.T) *machine {
	m := newMachine(t)
	wantOK(t, m.start().logInAs("ann"))
	return m
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantOK(t *testing.T, a answer) {
	t.Helper()
	if a.err != nil || a.Status != http.StatusOK || a.text(accessToken) == "" {
		t.Fatalf("got %d %s, %v; want tokens", a.Status, a.Body, a.err)
	}
}

func wantRefusal(t *testing.T, a answer, code string, texts ...string) {
	t.Helper()
	if a.Refusal == nil || a.Status != http.StatusBadRequest || a.text("error") != code {
		t.Fatalf("got %d %s, %v; want the gateway's %s", a.Status, a.Body, a.err, code)
	}
	wantTexts(t, []string{a.text("error_description")}, texts...)
}

func wantTexts(t *testing.T, lines []string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(strings.Join(lines, "\n"), text) {
			t.Errorf("%q lacks %q", lines, text)
		}
	}
}

func wantEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func answerWith(status int, body string) func(http.ResponseWriter, *http.Request) bool {
	return func(w http.ResponseWriter, _ *http.Request) bool {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
		return true
	}
}

func namesOf(m message) string { return strings.Join(slices.Sorted(maps.Keys(m.members)), " ") }
