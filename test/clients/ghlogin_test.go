//go:build linux && clients

package clients

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/exeat/exeat/test/lab"
)

// A deviceFlow is GitHub with one user, who logs in by the device flow.
type deviceFlow struct {
	polls   atomic.Int32
	isValid atomic.Bool
}

const deviceToken = "gho_madeUpForTheLab0123456789abcdefghijklm"

func (f *deviceFlow) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_, password, _ := r.BasicAuth()
	hasToken := password == deviceToken || strings.HasSuffix(r.Header.Get("Authorization"), " "+deviceToken)
	w.Header().Set("Content-Type", "application/x-www-form-urlencoded; charset=utf-8")
	switch route := r.Host + r.URL.Path; {
	case route == "github.com/login/device/code":
		fmt.Fprint(w, "device_code=0a1b&expires_in=900&interval=1&user_code=WDJB-MJHT",
			"&verification_uri=https%3A%2F%2Fgithub.com%2Flogin%2Fdevice")
	case route == "github.com/login/oauth/access_token":
		if f.polls.Add(1) == 1 {
			fmt.Fprint(w, "error=authorization_pending")
			return
		}
		f.isValid.Store(true)
		fmt.Fprint(w, "access_token="+deviceToken+"&scope=gist%2Cread%3Aorg%2Crepo%2Cworkflow&token_type=bearer")
	case route == "api.github.com/credentials/revoke":
		var body struct{ Credentials []string }
		_ = json.NewDecoder(r.Body).Decode(&body)
		f.isValid.Store(!slices.Contains(body.Credentials, deviceToken))
		w.WriteHeader(http.StatusAccepted)
	case !hasToken || !f.isValid.Load():
		w.WriteHeader(http.StatusUnauthorized)
	case r.Host == "github.com":
		w.Header().Set("Content-Type", "application/x-git-upload-pack-advertisement")
		ref := strings.Repeat("0a1b", 10) + " refs/heads/private\n"
		fmt.Fprintf(w, "001e# service=git-upload-pack\n0000%04x%s0000", len(ref)+4, ref)
	default:
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("X-Oauth-Scopes", "gist, read:org, repo, workflow")
		fmt.Fprint(w, `{"login": "ada", "data": {"viewer": {"login": "ada"}}}`)
	}
}

func TestGhAuthLogin(t *testing.T) {
	l := newLab(t, "github/bin")
	github := new(deviceFlow)
	l.Handle(github)
	l.Write(l.Home+"/.gitconfig", "[user]\nname = Ada\nemail = ada@example.com\n")
	const run = "exeat run --allow github --env GH_TELEMETRY=false -- "
	term := openTerminal(t, l)

	term.start(run + "gh auth login")
	for _, question := range []string{"Where do you use GitHub?", "preferred protocol", "Authenticate Git",
		"How would you like to authenticate", "Press Enter"} {
		term.await(question)
		term.press("Enter")
	}
	term.approveLogin("log in to github, with the scopes gist read:org repo workflow")
	term.await("Logged in as ada", "logged in to github")
	if status := term.awaitExit(); status != 0 {
		t.Errorf("gh exited with %d", status)
	}

	t.Log("A later run has the login, for gh and for git.")
	l.Write("../other/use.sh", `set -e; gh auth status; gh auth token; gh api user --jq '"user: " + .login' | cat
		git ls-remote https://github.com/team/widget.git; cat ~/.config/gh/hosts.yml`)
	term.start("(cd ../other; " + run + "sh use.sh)")
	term.await("user: ada", "refs/heads/private", "oauth_token")
	term.awaitExit()
	lab.Lacks(t, term.scrollback(), deviceToken)
	nothingRefused(t, l)

	t.Log("Away from a terminal, and with GH_TOKEN, the preset does without the login.")
	l.Seen()
	has(t, l.Sh(4, run+"gh api user"), "gh auth login")
	has(t, l.Sh(0, run+"curl -s https://api.github.com/user"), "export GH_TOKEN")
	has(t, l.Sh(0, run+"curl -s -X POST https://github.com/login/device/code"), "denied_by_rule")
	term.start("GH_TOKEN=" + githubToken + " " + run + "gh api user")
	term.await("401")
	term.awaitExit()
	for _, r := range l.Seen().Requests {
		if r.Host == "github.com" || strings.Contains(r.Header.Get("Authorization"), deviceToken) {
			t.Errorf("%s got the stored token, or a login", r.Host)
		}
	}

	t.Log("A logout reaches a run that is under way.")
	l.Write("wait.sh", `gh api user --jq '"user: " + .login' | cat; read -r line; gh api user`)
	term.start(run + "sh wait.sh")
	term.await("user: ada")
	has(t, l.Sh(0, "exeat logout github"), "forgot login github, and revoked it")
	if github.isValid.Load() {
		t.Error("the token is still valid")
	}
	github.isValid.Store(true)
	term.press("Enter")
	term.await("401", "you are not logged in to github", "gh auth login")
	l.Sh(1, `grep -r "$1" "$2"`, deviceToken, l.Base)
}
