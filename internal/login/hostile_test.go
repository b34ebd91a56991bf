package login

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/exeat/exeat/rules/credentials"
)

func TestASandboxsHeadersDoNotReachTheProvider(t *testing.T) {
	m := loggedIn(t)
	r := m.start()
	r.header = http.Header{
		"X-Api-Key":  {"one that gets a 401"},
		"Cookie":     {"account=mallory"},
		"User-Agent": {"acme/1" + strings.Repeat("0", maxMessage)},
	}
	var sent http.Header
	m.provider.before = func(_ http.ResponseWriter, r *http.Request) bool {
		sent = r.Header
		return false
	}
	wantOK(t, r.post(r.refreshBody()))
	names := strings.Join(slices.Sorted(maps.Keys(sent)), " ")
	wantEqual(t, "headers", names, "Accept Accept-Encoding Content-Type User-Agent")
	wantEqual(t, "the client's name", sent.Get("User-Agent"), "acme/1"+strings.Repeat("0", 250))
}

func TestAnEncodingThatTheProviderCannotReadEndsNoLogin(t *testing.T) {
	m := loggedIn(t)
	r := m.start()
	m.provider.before = answerWith(http.StatusUnauthorized, `{"error": "invalid_client"}`)
	wantEqual(t, "status", r.post(r.refreshBody()).Status, http.StatusUnauthorized)
	wantEqual(t, "works after JSON", r.works(), true)
	r.post("grant_type=refresh_token&refresh_token=" + r.placeholders[refreshToken].of(""))
	wantEqual(t, "works after a form, as at the login", r.works(), false)
}

func TestACodeStaysOutsideAndServesOnlyItsOwnLogin(t *testing.T) {
	m := newMachine(t)
	r := m.start()
	const code = "real/code"
	lastCode := func() string { return m.provider.requests[len(m.provider.requests)-1].text("code") }
	m.provider.before = answerWith(http.StatusBadRequest,
		`{"error": "invalid_grant", "error_description": "real\/code has another challenge"}`)

	anothers := r.HideCode(code, []credentials.Callback{{Path: "/callback", Ports: []uint16{1455}}})
	r.logInAs(anothers)
	wantEqual(t, "the code of another callback", lastCode(), anothers)

	own := r.HideCode(code, []credentials.Callback{r.spec.Callback})
	wantEqual(t, "the error", string(r.logInAs(own).Body), `{"error":"invalid_grant"}`)
	m.provider.before = nil
	wantOK(t, r.logInAs(own))
	wantEqual(t, "the code", lastCode(), code)
}

func TestTheTradeOfAnIDTokenIsRefusedQuietly(t *testing.T) {
	m := newMachine(t)
	r := m.start()
	id := r.logInAs("ann").text(idToken)
	a := r.post("grant_type=urn:ietf:params:oauth:grant-type:token-exchange&subject_token=" + id)
	wantEqual(t, "error", a.text("error"), unsupportedGrant)
	wantEqual(t, "refusal for the summary", a.Refusal, nil)
	wantEqual(t, "records", len(r.records), 2)
	wantEqual(t, "requests", m.provider.requestCount(), 1)
}
