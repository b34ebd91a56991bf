//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/exeat/exeat/test/lab"
)

const loginPolicy = `version: 1
services:
  api: {hosts: [api.test], allow: [GET /**], credential: {login: acme}}
  other: {hosts: [other.test], allow: [GET /**]}
  auth:
    hosts: [auth.test]
    allow: [GET /session]
    login:
      name: acme
      token_url: https://auth.test/token
      agent: {command: curl, unless_files: [.hooks]}
      files: {~/.tokens: "access=${access_token} refresh=${refresh_token}"}
`

const (
	logInWithCurl   = "exeat run --policy ../login.yaml -- curl -s https://auth.test/token -d code=c"
	refreshWithCurl = `. ~/.tokens
		curl -s https://auth.test/token -d "grant_type=refresh_token&refresh_token=$refresh"`
)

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
				<-mayAnswer
			}
			fmt.Fprintf(w, `{"access_token": %q, "refresh_token": %q}`, token("access"), token("refresh"))
		case "/session":
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprint(w, `{"access_token": "real-token-of-another-kind"}`)
		case "/spent":
			<-isSpent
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

	// A project's hooks could have run first, so the login waits for the user.
	l.Write(".hooks", "")
	c.press(logInWithCurl+"\n", "log in to acme")
	c.press(ctrlC, "outer> ")
	has(t, l.Sh(0, "exeat logout"), "no login is stored")
	has(t, l.Sh(1, "exeat serve --mode proxy --policy ../login.yaml"),
		"login acme works only under exeat run")
}
