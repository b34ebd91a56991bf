//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/exeat/exeat/internal/pki"
	"github.com/exeat/exeat/test/lab"
)

const loginPolicy = `version: 1
services:
  api: {hosts: [api.test], allow: [GET /**], credential: {login: acme}}
  other: {hosts: [other.test], allow: [GET /**, POST /ask]}
  auth:
    hosts: [auth.test]
    allow: [GET /session]
    login:
      name: acme
      token_url: https://auth.test/token
      agent: {command: curl, unless_files: [.hooks]}
      files: {~/.tokens: "access=${access_token} refresh=${refresh_token} until=${expires_at}"}
`

const (
	logInWithCurl   = "exeat run --policy ../login.yaml -- curl -s https://auth.test/token -d code=c"
	refreshWithCurl = `. ~/.tokens
		curl -s https://auth.test/token -d "grant_type=refresh_token&refresh_token=$refresh"`
)

// awaitOrEnd waits in a handler until the channel is closed, or the test has ended.
func awaitOrEnd(t *testing.T, closed <-chan struct{}) {
	select {
	case <-closed:
	case <-t.Context().Done():
	}
}

func TestALoginOutlastsItsRunAndAClientThatHangsUp(t *testing.T) {
	l := site.New(t, lab.Ordinary)
	l.Write("../login.yaml", loginPolicy)
	var issued atomic.Int32
	token := func(kind string) string { return fmt.Sprint("real-", kind, "-token-", issued.Load()) }
	isSpent := make(chan struct{})
	mayAnswer := make(chan struct{})
	l.Handle(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/token":
			if r.FormValue("code") == "" && r.FormValue("refresh_token") != token("refresh") {
				http.Error(w, `{"error": "invalid_grant"}`, http.StatusBadRequest)
				return
			}
			if issued.Add(1) == 2 {
				close(isSpent)
				awaitOrEnd(t, mayAnswer)
			}
			fmt.Fprintf(w, `{"access_token": %q, "refresh_token": %q}`, token("access"), token("refresh"))
		case "/session":
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprint(w, `{"access_token": "real-token-of-another-kind"}`)
		case "/spent":
			awaitOrEnd(t, isSpent)
		default:
			isValid := r.Header.Get("Authorization") == "Bearer "+token("access")
			fmt.Fprintln(w, r.Host, "valid:", isValid, token("refresh"))
		}
	}))
	has(t, l.Sh(0, logInWithCurl), "nobody is at this run's terminal")
	c := openConsole(t, l)
	c.press(logInWithCurl+"\n", `"access_token":"exeat_`, "logged in to acme", "outer> ")

	// The client is killed, and its run ends, while the provider has spent the refresh token.
	const flags = "--policy ../login.yaml"
	run := l.Start(`exeat run `+flags+` -- sh -c "$1"`,
		refreshWithCurl+` & curl -s https://other.test/spent; kill $!; wait; echo hung up`)
	lab.Await(t, "the client to hang up", func() bool { return strings.Contains(run.Output(), "hung up") })
	close(mayAnswer)
	run.Finish()

	out := l.Run(flags, refreshWithCurl+`; curl -s https://auth.test/session
		curl -s -H "Authorization: Bearer $access" https://api.test/ https://other.test/`)
	has(t, out, "api.test valid: true XXXXXXXX", "other.test valid: false XXXXXXXX")
	lab.Lacks(t, out, "real-")

	has(t, l.Sh(0, "exeat logout"), "the stored logins are: acme")
	has(t, l.Sh(1, "exeat logout acne"), `no login called "acne"; the stored logins are: acme`)
	has(t, l.Sh(0, "exeat logout acme"), "forgot login acme, but did not revoke it")
	var operations []string
	for _, r := range l.Records() {
		if r.Kind == "lease" && r.Operation != "scrub" {
			operations = append(operations, r.Operation)
		}
	}
	if got := strings.Join(operations, " "); got != "login refresh refresh logout" {
		t.Errorf("the log has %s", got)
	}

	// A request that may have reached a model comes first, so the login waits for the user.
	c.press(strings.Replace(logInWithCurl, "-s ", "-s https://other.test/ask ", 1)+"\n", "log in to acme")
	c.press(ctrlC, "outer> ")

	// A project's hooks could have run first, so the login waits for the user.
	l.Write(".hooks", "")
	c.press(logInWithCurl+"\n", "log in to acme")
	c.press(ctrlC, "outer> ")
	has(t, l.Sh(0, "exeat logout"), "no login is stored")
	has(t, l.Sh(1, "exeat serve --mode proxy --policy ../login.yaml"),
		"login acme works only under exeat run")
}

func TestAKillLetsARefreshFinish(t *testing.T) {
	l := site.New(t, lab.Ordinary)
	l.Write("../login.yaml", loginPolicy+"      revoke_url: https://auth.test/revoke\n")
	var issued atomic.Int32
	mayAnswer := make(chan struct{})
	l.Handle(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		token := func(kind string) string { return fmt.Sprint("real-", kind, "-token-", issued.Load()) }
		if r.URL.Path != "/token" {
			fmt.Fprintln(w, "valid:", r.Header.Get("Authorization") == "Bearer "+token("access"))
			return
		}
		if issued.Add(1) == 2 {
			awaitOrEnd(t, mayAnswer)
		}
		fmt.Fprintf(w, `{"access_token": %q, "refresh_token": %q}`, token("access"), token("refresh"))
	}))
	openConsole(t, l).press(logInWithCurl+"\n", "logged in to acme", "outer> ")

	const flags = "--policy ../login.yaml"
	run := l.Start(`exeat run `+flags+` -- sh -c "$1"`, `trap : TERM; `+refreshWithCurl+`; echo cut off`)
	lab.Await(t, "the refresh", func() bool { return issued.Load() == 2 })
	kill := l.Start("exeat kill")
	lab.Await(t, "the client's end", func() bool { return strings.Contains(run.Output(), "cut off") })
	close(mayAnswer)
	kill.Finish()
	run.Finish()
	l.Sh(0, "exeat resume")
	has(t, l.Run(flags, `. ~/.tokens; curl -s -H "Authorization: Bearer $access" https://api.test/`), "valid: true")

	// The revocation goes the way that the login did.
	parent := new(corporateProxy)
	parent.authority, _ = pki.New()
	listener := l.Listen(3128)
	go func() { _ = http.Serve(listener, parent) }()
	l.Write("../corporate.pem", string(parent.authority.PEM()))
	l.Env = append(l.Env, "EXEAT_UPSTREAM_PROXY=http://robot:p%40ssword@private.test:3128")
	has(t, l.Sh(1, "exeat logout acme"), "not revoked yet", "certificate is not trusted")
	has(t, l.Sh(0, "exeat logout --upstream-ca ../corporate.pem acme"), "and revoked it")
	const connect = "CONNECT auth.test:443"
	wantAll(t, "the proxy", parent.take(), connect, connect, connect)
}

func TestARedirectIsNotFollowedToATokenEndpoint(t *testing.T) {
	l := site.New(t, lab.Ordinary)
	follows := strings.NewReplacer(
		"other: {", "other: {redirects: follow, redirect_hosts: [storage.test], ",
		"GET /session", "GET /**")
	l.Write("../login.yaml", follows.Replace(loginPolicy))
	l.Handle(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The gateway follows only what starts with a redirect that the client may not.
		if next := map[string]string{"other.test": "storage.test", "storage.test": "auth.test"}[r.Host]; next != "" {
			http.Redirect(w, r, "https://"+next+r.URL.Path, http.StatusFound)
			return
		}
		fmt.Fprintln(w, "reached", r.URL.Path)
	}))
	out := l.Run("--policy ../login.yaml", "curl -s https://other.test/page https://other.test/token")
	has(t, out, "reached /page", "the token endpoint of a login")
	lab.Lacks(t, out, "reached /token")
}

func TestAChildAndAFleetHaveNoLogins(t *testing.T) {
	s := newServeLab(t)
	s.Write("../login.yaml", loginPolicy)
	const refusal = "login acme works only under exeat run, in a task without a parent"
	s.Sh(0, `openssl req -x509 -config /dev/null -subj /CN=fleet -nodes -keyout ca.key -out ca.pem \
		-newkey ec -pkeyopt ec_paramgen_curve:P-256`)
	const fleet = "--store postgres://127.0.0.1:1/none --ca-cert ca.pem --ca-key ca.key"
	has(t, s.Sh(1, "exeat serve --mode proxy --policy ../login.yaml "+fleet), refusal)

	// Any stored file turns a preset's login on, even without a terminal.
	s.policy("models", "services: {anthropic: {preset: anthropic@2}}\n")
	s.serve("")
	s.Write(s.State+"/logins/claude.json", "damaged")
	s.startTask("--id parent --policy models")
	const hello = "curl -sS https://platform.claude.com/v1/oauth/hello || true"
	has(t, s.Run("--allow anthropic", hello), "login claude cannot be used", "hello from")
	lacks(t, s.Run("--parent parent --allow anthropic", hello), "login claude", "hello from")
	has(t, s.Sh(125, "exeat run --parent parent --policy ../login.yaml -- true"), refusal)
}
