package login

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/exeat/exeat/internal/statefile"
	"github.com/exeat/exeat/internal/upstream"
	"github.com/exeat/exeat/rules"
	"github.com/exeat/exeat/rules/credentials"
)

func TestALoginGivesPlaceholdersAndServesLaterRuns(t *testing.T) {
	m := newMachine(t)
	first := m.start()
	wantEqual(t, "files before the login", len(first.AddFiles(nil)), 0)
	a := first.logInAs("ann")
	wantOK(t, a)
	wantEqual(t, "members", namesOf(a.message), "access_token expires_in id_token organization refresh_token scope")
	wantEqual(t, "claim", claimsOf(a.text(idToken)).text("email"), "ann@example.com")
	wantEqual(t, "prefix", strings.HasPrefix(a.text(refreshToken), "1//"), true)
	wantTexts(t, first.asked, "log in to acme as ann@example.com, with the scopes read write")
	wantTexts(t, first.Summary(), "logged in to acme as ann@example.com")
	wantTexts(t, first.records, "login true")
	stored, err := os.ReadFile(first.file.path)
	must(t, err)
	m.checkNoSecretIn(string(stored))

	later := m.start(unattended)
	wantEqual(t, "token", later.AccessToken(true), m.provider.access)
	wantTexts(t, later.scrubbed, m.provider.access, m.provider.refresh)
	files := later.AddFiles([]rules.SetupFile{{Path: ".acme.json", InHome: true, Content: "a preset's"}})
	wantEqual(t, "files", len(files), 1)
	var file struct {
		Access, Refresh, Plan, Org string
		Scopes                     []string
		Until                      int64
	}
	must(t, json.Unmarshal([]byte(files[0].Content), &file))
	wantEqual(t, "placeholders", file.Access+file.Refresh, a.text(accessToken)+a.text(refreshToken))
	wantEqual(t, "values", fmt.Sprint(file.Plan, file.Org, file.Scopes), `proA "B"[read write]`)
	wantEqual(t, "expiry", file.Until, later.stored.Expires.UnixMilli())
}

func TestADeviceFlowWithFormsAsksOnlyAtItsEnd(t *testing.T) {
	m := newMachine(t)
	r := m.start()
	const poll = "client_id=cli&device_code=d&grant_type=" + deviceGrant
	m.provider.before = answerWith(http.StatusOK, "error=slow_down&interval=10")
	wantEqual(t, "pending", string(r.post(poll).Body), "error=slow_down&interval=10")
	wantEqual(t, "questions", len(r.asked), 0)
	m.provider.before = answerWith(http.StatusOK, "access_token=real-token&scope=read%2Cwrite&token_type=bearer")
	a := r.post(poll)
	wantOK(t, a)
	wantEqual(t, "type", a.ContentType, "application/x-www-form-urlencoded")
	wantEqual(t, "token", r.AccessToken(true), "real-token")

	r.NoteStatus(http.StatusUnauthorized, func() bool { return true })
	wantEqual(t, "token after a 401", r.AccessToken(true), "real-token")
	wantTexts(t, r.Summary(), `run "exeat logout acme", then run "acme login"`)
}

func TestARefreshHasNothingOfTheSandboxs(t *testing.T) {
	m := loggedIn(t)
	r := m.start(unattended)
	old := r.tokenResponse(r.stored, false).text(accessToken)
	body := strings.Replace(r.refreshBody(), "{", `{"scope": "admin", "client_id": "other", "audience": "x",`, 1)
	a := r.post(body)
	wantOK(t, a)
	sent := m.provider.requests[1]
	wantEqual(t, "parameters", namesOf(sent), "client_id client_secret grant_type refresh_token")
	wantEqual(t, "client", sent.text("client_id"), "cli")
	wantEqual(t, "encoding", sent.isForm, false)
	wantEqual(t, "new claims", claimsOf(a.text(accessToken)).text("n"), "2")
	wantEqual(t, "old placeholder", r.FindPlaceholder("Bearer "+old), old)
	wantEqual(t, "a key beside it", r.IsPlaceholder("key,"+old), false)
	wantEqual(t, "token", r.AccessToken(true), m.provider.access)
	wantOK(t, r.post(body))
	wantEqual(t, "tokens issued", m.provider.issued, 3)
}

func TestRunsThatRefreshAtOnceSpendOneToken(t *testing.T) {
	m := loggedIn(t)
	runs := []*run{m.start(), m.start(), m.start(), m.start()}
	answers := make([]answer, len(runs))
	var refreshing sync.WaitGroup
	for i, r := range runs {
		refreshing.Go(func() { answers[i] = r.post(r.refreshBody()) })
	}
	refreshing.Wait()
	for i, r := range runs {
		wantOK(t, answers[i])
		wantEqual(t, "token", r.AccessToken(true), m.provider.access)
		wantTexts(t, r.scrubbed, m.provider.refresh)
	}
	wantEqual(t, "requests", m.provider.requestCount(), 2)

	// A token that the origin has rejected is not handed out again.
	wantOK(t, runs[0].post(runs[0].refreshBody()))
	runs[1].Sync()
	runs[1].NoteStatus(http.StatusUnauthorized, func() bool { return true })
	wantOK(t, runs[1].post(runs[1].refreshBody()))
	wantEqual(t, "tokens issued", m.provider.issued, 4)
}

func TestARefreshOutlastsItsClient(t *testing.T) {
	m := loggedIn(t)
	r := m.start()
	ctx, hangUp := context.WithCancel(t.Context())
	m.provider.before = func(http.ResponseWriter, *http.Request) bool {
		hangUp()
		return false
	}
	r.postTo(ctx, "/oauth/token", r.refreshBody())
	wantEqual(t, "tokens issued", m.provider.issued, 2)
	later := m.start()
	wantOK(t, later.post(later.refreshBody()))
	wantEqual(t, "tokens issued", m.provider.issued, 3)
}

func TestAVersionThatWasWrittenBeforeACrashIsUsed(t *testing.T) {
	m := loggedIn(t)
	r := m.start()
	old := r.content
	wantOK(t, r.post(r.refreshBody()))
	must(t, os.Rename(r.file.path, statefile.DraftPath(r.file.path)))
	must(t, os.WriteFile(r.file.path, old, 0o600))
	later := m.start()
	wantOK(t, later.post(later.refreshBody()))
	wantEqual(t, "token", later.AccessToken(true), m.provider.access)
}

func TestOnlyAFinalRefusalEndsALogin(t *testing.T) {
	for _, c := range []struct {
		status int
		body   string
		ends   bool
	}{
		{http.StatusBadRequest, `{"error": "invalid_grant"}`, true},
		{http.StatusUnauthorized, `{"error": {"code": "token_expired"}}`, true},
		{http.StatusOK, "error=bad_refresh_token", true},
		{http.StatusServiceUnavailable, `{"error": "invalid_grant"}`, false},
		{http.StatusTooManyRequests, `{"error": "slow_down"}`, false},
		{http.StatusUnauthorized, "<html>a proxy</html>", false},
		{http.StatusFound, "", false},
	} {
		t.Run(fmt.Sprint(c.status, c.body), func(t *testing.T) {
			m := loggedIn(t)
			r := m.start()
			m.provider.before = answerWith(c.status, c.body)
			a := r.post(r.refreshBody())
			m.provider.before = nil
			wantTexts(t, r.records, "refresh false")
			if !c.ends {
				wantOK(t, r.post(r.refreshBody()))
				return
			}
			wantRefusal(t, a, invalidGrant, `to log in again, run "acme login"`)
			wantTexts(t, r.Summary(), "login acme has ended", `run "acme login"`)
			wantEqual(t, "token", r.AccessToken(true), "")
			later := m.start()
			wantTexts(t, later.Warnings(), `run "acme login"`)
			wantEqual(t, "files", len(later.AddFiles(nil)), 0)
			wantOK(t, r.logInAs("ann"))
			wantEqual(t, "questions", len(r.asked), 1)
			wantEqual(t, "the other run's token", later.AccessToken(true), m.provider.access)
		})
	}
}

func TestOtherRequestsAreNotSent(t *testing.T) {
	m := newMachine(t)
	r := m.start()
	for body, code := range map[string]string{
		"grant_type=refresh_token&refresh_token=foreign":                             invalidGrant,
		"grant_type=urn:ietf:params:oauth:grant-type:token-exchange&subject_token=x": unsupportedGrant,
		"grant_type=client_credentials":                                              unsupportedGrant,
		"grant_type=authorization_code&code=c&refresh_token=foreign":                 unsupportedGrant,
		`{"grant_type": "authorization_code", "Grant_Type": "password"}`:             unsupportedGrant,
		`{"grant_type": ["password"], "code": "c"}`:                                  unsupportedGrant,
		"grant_type=authorization_code&grant_type=password":                          invalidRequest,
		"grant_type=authorization_code&code=" + strings.Repeat("c", maxMessage):      invalidRequest,
	} {
		wantRefusal(t, r.post(body), code)
	}
	spellings := []string{"/oauth/token/", "/OAuth/Token", "//oauth/token", "/oauth/%74oken", "/oauth/token.json"}
	for _, path := range spellings {
		wantEqual(t, path, r.At(r.endpoint.Host, path), r.Session)
		wantRefusal(t, r.postTo(t.Context(), path, "grant_type=authorization_code&code=c"), invalidRequest)
	}
	wantRefusal(t, r.postTo(t.Context(), "/oauth/token?grant_type=password", "code=c"), invalidRequest)
	wantEqual(t, "another path", r.At(r.endpoint.Host, "/oauth/tokeninfo"), nil)
	wantEqual(t, "requests", m.provider.requestCount(), 0)
	wantOK(t, r.logInAs("ann"))
}

func TestALoginIsRefreshedOnlyWhereItWasMade(t *testing.T) {
	m := newMachine(t)
	const tokenURL = "https://auth.test/oauth/token"
	m.policy = strings.Replace(m.policy, tokenURL, "[https://auth.test/token, "+tokenURL+"]", 1)
	r := m.start()
	wantOK(t, r.logInAs("ann"))
	wantOK(t, r.post(r.refreshBody()))
	wantRefusal(t, r.postTo(t.Context(), "/token", r.refreshBody()), invalidRequest, tokenURL)
	wantEqual(t, "requests", m.provider.requestCount(), 2)
}

func TestAWorkingLoginIsNeverReplaced(t *testing.T) {
	m := newMachine(t)
	startedEarlier := m.start()
	wantOK(t, m.start().logInAs("ann"))
	wantRefusal(t, m.start().logInAs("mallory"), invalidGrant, "as ann@example.com", "exeat logout acme")

	a := startedEarlier.logInAs("mallory")
	wantOK(t, a)
	wantEqual(t, "account", claimsOf(a.text(idToken)).text("email"), "ann@example.com")
	wantTexts(t, startedEarlier.Summary(), "the stored login to acme as ann@example.com, and not a new one")
	wantEqual(t, "requests", m.provider.requestCount(), 1)
}

func TestALoginNeedsConsent(t *testing.T) {
	justStarted := func(l *Logins) { l.HasJustStarted = func(credentials.Agent) bool { return true } }
	notStored := func(t *testing.T, m *machine) {
		t.Helper()
		names, err := Names(m.state)
		must(t, err)
		wantEqual(t, "stored logins", len(names), 0)
	}
	t.Run("unattended", func(t *testing.T) {
		m := newMachine(t)
		wantRefusal(t, m.start(unattended, justStarted).logInAs("mallory"), invalidGrant, "terminal")
		wantEqual(t, "requests", m.provider.requestCount(), 0)
	})
	t.Run("rejected", func(t *testing.T) {
		m := newMachine(t)
		r := m.start()
		r.refusal = &rules.Refusal{Reason: rules.ApprovalRejected, Message: "it was rejected"}
		wantRefusal(t, r.logInAs("mallory"), invalidGrant, "rejected")
		notStored(t, m)
	})
	t.Run("wider scopes", func(t *testing.T) {
		m := newMachine(t)
		m.policy = strings.Replace(m.policy, "[read, write]", "[read]", 1)
		wantRefusal(t, m.start().logInAs("ann"), invalidGrant, "the scope write")
		notStored(t, m)
	})
	t.Run("another client", func(t *testing.T) {
		m := newMachine(t)
		m.policy += "      client_id: official\n"
		wantRefusal(t, m.start().logInAs("ann"), invalidGrant, "client_id")
		wantEqual(t, "requests", m.provider.requestCount(), 0)
	})
	t.Run("an agent that has just started, and only once", func(t *testing.T) {
		m := newMachine(t)
		r := m.start(justStarted)
		wantOK(t, r.logInAs("ann"))
		wantEqual(t, "questions", len(r.asked), 0)
		later := m.start(justStarted)
		_, err := Remove(t.Context(), m.state, "acme", upstream.Dialer{})
		must(t, err)
		wantOK(t, later.logInAs("mallory"))
		wantEqual(t, "questions", len(later.asked), 1)
	})
	for service, questions := range map[string]int{"auth": 0, "api": 1} {
		t.Run("an agent that has posted to "+service, func(t *testing.T) {
			r := newMachine(t).start(justStarted)
			services := r.policy.Services()
			i := slices.IndexFunc(services, func(s *rules.Service) bool { return s.Name() == service })
			r.NoteWrite(services[i])
			wantOK(t, r.logInAs("ann"))
			wantEqual(t, "questions", len(r.asked), questions)
		})
	}
}

func TestALoginThatCannotBeUsedIsNamedAndLeftAlone(t *testing.T) {
	rewrite := func(change func([]byte) []byte) func(*machine) {
		return func(m *machine) {
			content, err := os.ReadFile(pathOf(m.state, "acme"))
			must(m.t, err)
			must(m.t, os.WriteFile(pathOf(m.state, "acme"), change(content), 0o600))
		}
	}
	replace := func(from, to string) func(*machine) {
		return func(m *machine) { m.policy = strings.ReplaceAll(m.policy, from, to) }
	}
	for name, c := range map[string]struct {
		change func(*machine)
		says   string
	}{
		"empty":             {rewrite(func([]byte) []byte { return nil }), "acme.json is damaged"},
		"truncated":         {rewrite(func(b []byte) []byte { return b[:len(b)/2] }), "acme.json is damaged"},
		"another key":       {func(m *machine) { must(m.t, os.Remove(statefile.KeyPath(m.state))) }, "store.key"},
		"another host":      {replace("[api.test]", "[api.test, evil.test]"), "not made for evil.test"},
		"another token URL": {replace("auth.test", "evil.test"), "not made for https://evil.test/oauth/token"},
	} {
		t.Run(name, func(t *testing.T) {
			m := loggedIn(t)
			c.change(m)
			before, err := os.ReadFile(pathOf(m.state, "acme"))
			must(t, err)
			r := m.start()
			wantTexts(t, r.Warnings(), c.says, "exeat logout acme")
			wantEqual(t, "token", r.AccessToken(true), "")
			wantRefusal(t, r.post(r.refreshBody()), invalidGrant, c.says)
			wantRefusal(t, r.logInAs("ann"), invalidGrant, c.says)
			wantEqual(t, "requests", m.provider.requestCount(), 1)
			after, err := os.ReadFile(pathOf(m.state, "acme"))
			must(t, err)
			wantEqual(t, "file", string(after), string(before))

			_, err = Remove(t.Context(), m.state, "acme", upstream.Dialer{})
			must(t, err)
			wantOK(t, r.logInAs("ann"))
		})
	}
}

func TestALogoutEndsALoginAtOnceAndRevokesIt(t *testing.T) {
	for name, key := range map[string]string{
		"form": "",
		"JSON": `      revoke_json: '{"token": "${token}", "token_type_hint": "${token_type}",
        "client_id": "${client_id}"}'`,
	} {
		t.Run(name, func(t *testing.T) {
			revocation := &provider{before: answerWith(http.StatusServiceUnavailable, "")}
			server := httptest.NewServer(revocation)
			defer server.Close()
			m := newMachine(t)
			m.policy += "      revoke_url: " + server.URL + "\n" + key
			r := m.start()
			wantOK(t, r.logInAs("ann"))

			socket := r.UntilEnded(strings.NewReader("ab"))
			_, err := socket.Read(make([]byte, 1))
			must(t, err)

			logout, err := Remove(t.Context(), m.state, "acme", upstream.Dialer{})
			must(t, err)
			_, err = socket.Read(make([]byte, 1))
			wantTexts(t, []string{fmt.Sprint(err)}, "you have logged out")
			wantEqual(t, "pending", logout.IsPending, true)
			wantEqual(t, "token", r.AccessToken(true), "")
			wantRefusal(t, r.post(r.refreshBody()), invalidGrant, "you have logged out")

			revocation.mu.Lock()
			revocation.before = answerWith(http.StatusOK, "")
			revocation.mu.Unlock()
			logout, err = Remove(t.Context(), m.state, "acme", upstream.Dialer{})
			must(t, err)
			wantEqual(t, "logout", logout, Logout{})
			wantEqual(t, "requests", revocation.requestCount(), 3)
			for i, token := range []string{m.provider.refresh, m.provider.access} {
				sent := revocation.requests[1+i]
				wantEqual(t, "revoked", sent.text("token")+sent.text("client_id"), token+"cli")
				wantEqual(t, "is a form", sent.isForm, key == "")
			}
			wantTexts(t, r.Summary(), "you are not logged in to acme")
		})
	}
}

func TestACallbackIsWantedOnlyWhileAClientMayLogIn(t *testing.T) {
	wanted := func(r *run) int {
		callbacks, _ := r.Callbacks()
		return len(callbacks)
	}
	m := newMachine(t)
	r := m.start()
	wantEqual(t, "before the login", wanted(r), 1)
	wantEqual(t, "unattended", wanted(m.start(unattended)), 0)
	wantOK(t, r.logInAs("ann"))
	wantEqual(t, "after the login", wanted(r), 0)
	wantEqual(t, "with the login's files", wanted(m.start()), 0)
	m.policy = testPolicy
	wantEqual(t, "for a client that keeps its own", wanted(m.start()), 1)
}

func TestOnlyAFileWithTheLoginsValuesReplacesAKeptOne(t *testing.T) {
	m := loggedIn(t)
	m.policy += "        ~/.settings: onboarded\n"
	var replaces []string
	for _, file := range m.start().AddFiles(nil) {
		replaces = append(replaces, fmt.Sprint(file.Path, " ", file.PerTask))
	}
	wantEqual(t, "files", strings.Join(replaces, ", "), ".acme.json true, .settings false")
}

func TestAnotherProgramIsToldOfTheMissingKey(t *testing.T) {
	m := newMachine(t)
	m.policy += "      unless_set: [ACME_KEY]\n"
	wantTexts(t, m.start().Warnings(), "ACME_KEY is not set, and you are not logged in to acme")
	agent := m.start(func(l *Logins) { l.Program = "acme" })
	wantEqual(t, "the agent's warnings", len(agent.Warnings()), 0)
	wantOK(t, agent.logInAs("ann"))
	wantEqual(t, "warnings after the login", len(m.start().Warnings()), 0)
}

func TestALogoutIsPendingUntilBothTokensAreRevoked(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("token_type_hint") == accessToken {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer server.Close()
	m := newMachine(t)
	m.policy += "      revoke_url: " + server.URL + "\n"
	wantOK(t, m.start().logInAs("ann"))
	logout, err := Remove(t.Context(), m.state, "acme", upstream.Dialer{})
	must(t, err)
	wantEqual(t, "pending", logout.IsPending, true)
}

func TestTheStoredFormatOpens(t *testing.T) {
	const sample = "../../testdata/formats/login-v1"
	m := newMachine(t)
	must(t, os.CopyFS(m.state, os.DirFS(sample)))
	r := m.start()
	wantEqual(t, "account", r.stored.Account, "ann@example.com")
	wantEqual(t, "token", r.stored.Tokens[refreshToken], "real-refresh-token-1")
	// A client's own file may have kept it.
	wantEqual(t, "placeholder", r.placeholders[refreshToken].of(""), "1//d53e9d0b1480eda3b8d19e989414f1a120eb")
}

// A message that was written anew reads as the one that was checked, and no claims make a placeholder unknown.
func FuzzMessage(f *testing.F) {
	f.Add(`{"grant_type": "a", "grant_type": "b", "expires_in": 1e99, "a.b": {"c": null}}`)
	f.Add("\ufeffgrant_type=authorization_code&code=%ff+&expires_in=NaN")
	f.Add("access_token=" + jwtOf(`{"exp":99999999999}`, 1))
	f.Fuzz(func(t *testing.T, body string) {
		m, err := readMessage(strings.NewReader(body))
		if err != nil {
			return
		}
		p := placeholder{shape: credentials.Placeholder{JWT: true}, mark: "mark"}
		if !p.matches(p.of(m.token(accessToken))) {
			t.Error("a placeholder is not recognised")
		}
		m.lookUp("a.b.c")
		_, encoded := m.encode()
		again, err := readMessage(strings.NewReader(string(encoded)))
		if err != nil {
			return // Escapes have made it too long.
		}
		differs := func(name string) bool { return m.text(name) != again.text(name) }
		if isLogin(m) != isLogin(again) || slices.ContainsFunc([]string{"grant_type", refreshToken}, differs) {
			t.Errorf("%q was sent as %q", body, encoded)
		}
	})
}

func TestALogoutGoesThroughTheUpstreamProxy(t *testing.T) {
	asked := make(chan string, 1)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked <- r.Method + " " + r.Host
		w.WriteHeader(http.StatusForbidden)
	}))
	defer proxy.Close()
	m := newMachine(t)
	m.policy += "      revoke_url: https://auth.test/revoke\n"
	wantOK(t, m.start().logInAs("ann"))
	dialer := upstream.Dialer{Proxy: &url.URL{Scheme: "http", Host: proxy.Listener.Addr().String()}}
	logout, err := Remove(t.Context(), m.state, "acme", dialer)
	must(t, err)
	wantTexts(t, []string{fmt.Sprint(logout.NotRevoked)}, "the upstream proxy answered 403")
	wantEqual(t, "pending", logout.IsPending, true)
	close(asked)
	wantEqual(t, "the proxy's request", <-asked, "CONNECT auth.test:443")
}
