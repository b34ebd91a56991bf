//go:build linux && clients

package clients

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/exeat/exeat/internal/contentcoding"
	"github.com/exeat/exeat/rules"
	"github.com/exeat/exeat/test/lab"
)

// headlessArgs make each agent answer one prompt with no terminal.
var headlessArgs = map[string]string{"claude": "-p Hi.", "codex": "exec Hi.", "gemini": "-p Hi."}

// plans has what each agent shows once it knows the subscription. Claude Code picks its default model by that.
var plans = map[string]string{"claude": "Claude Max", "gemini": "Signed in with Google"}

// credentialFiles are where the agents keep a login.
const credentialFiles = "~/.claude/.credentials.json ~/.codex/auth.json ~/.gemini/oauth_creds.json"

// headless returns a script in which the agent answers one prompt, in a project of the given name.
func (agent codingAgent) headless(project string) string {
	return fmt.Sprintf("git init -q ../%s && cd ../%[1]s && exeat %s %s </dev/null",
		project, agent.command, headlessArgs[agent.command])
}

// failHeadless returns the output of such a run, which must fail.
func (agent codingAgent) failHeadless(l *lab.Lab) string {
	return l.Sh(0, "! { "+agent.headless("one")+"; }")
}

func wantCounts(t *testing.T, server *mockLogin, want loginCounts) {
	t.Helper()
	if got := server.counted(); got != want {
		t.Fatalf("the vendor has counted %+v, want %+v", got, want)
	}
}

// wantOnlyExpectedRefusals checks that the bell has not rung, and that nothing was refused which the agent needs.
func (s *agentSession) wantOnlyExpectedRefusals() {
	s.t.Helper()
	if s.rang() {
		s.t.Error("the bell rang")
	}
	expected := map[string]rules.Reason{
		"raw.githubusercontent.com" + codexAnnouncement: rules.HostNotAllowed,
		"www.googleapis.com/oauth2/v2/userinfo":         rules.HostNotAllowed,
	}
	for _, r := range s.lab.Records() {
		if r.Path != "" && r.Reason != "" && r.Reason != expected[r.Host+r.Path] {
			s.t.Errorf("%s %s%s: %s", r.Method, r.Host, r.Path, r.Message)
		}
	}
}

func TestASubscriptionsLoginLastsUntilLogout(t *testing.T) {
	eachAgent(t, func(t *testing.T, agent codingAgent) {
		l, server, model := agent.newLabWithSubscription(t)
		l.Write("look", lookAround)
		s := agent.newSession(t, l, model)

		// The model answers only a request with the real token.
		s.start("exeat " + agent.command)
		s.logIn(server)
		s.trustFolder()
		has(t, s.run("./look; expr 6000 + 42"), "6042")
		screens := s.quit()
		has(t, screens, "logged in to "+agent.command+" as "+subscriber)
		wantMetered(t, l, model.replies())

		s.start("git init -q ../other; cd ../other; exeat " + agent.command)
		s.trustFolder()
		s.await(plans[agent.command])
		s.run("cat " + credentialFiles + " >seen")
		screens += s.quit()
		wantCounts(t, server, loginCounts{logins: 1})
		s.wantOnlyExpectedRefusals()

		for _, path := range []string{"seen", "../other/seen"} {
			has(t, l.Read(path), "efresh")
			server.wantNoToken("the sandbox", l.Read(path))
		}
		server.wantNoToken("the terminal", screens)
		server.wantNoToken("a prompt", model.sent())
		for path, content := range filesUnder(t, l, l.Home) {
			server.wantNoToken(path, content)
		}

		has(t, l.Sh(0, "exeat logout "+agent.command), "revoked")
		wantCounts(t, server, loginCounts{logins: 1, revocations: 1})
		has(t, agent.failHeadless(l), `log in once by running "exeat `+agent.command+`"`)
	})
}

func TestASubscriptionsLoginIsRefreshed(t *testing.T) {
	eachAgent(t, func(t *testing.T, agent codingAgent) {
		l, server, model := agent.newLabWithSubscription(t)
		s := agent.newSession(t, l, model)
		server.setLifetime(time.Second)
		s.start("exeat " + agent.command)
		s.logIn(server)
		s.trustFolder()
		s.quit()

		// The next morning two runs start at once. The vendor fails the test if it sees a refresh token twice.
		server.expire()
		server.setLifetime(time.Hour)
		want := server.counted()
		want.refreshes++
		for _, run := range []*lab.Process{l.Start(agent.headless("one")), l.Start(agent.headless("two"))} {
			if run.Finish() != 0 || !strings.Contains(run.Output(), greeting) {
				t.Errorf("a run failed:\n%s", run.Output())
			}
			server.wantNoToken("the output", run.Output())
		}
		wantCounts(t, server, want)
		s.wantOnlyExpectedRefusals()

		// Gemini CLI goes by the clock alone. The others also refresh a token that is refused before its time.
		if agent != geminiCLI {
			server.expire()
			has(t, l.Sh(0, agent.headless("one")), greeting)
			want.refreshes++
			wantCounts(t, server, want)
		}
	})
}

func TestASubscriptionsLoginThatHasEndedSaysHowToLogInAgain(t *testing.T) {
	eachAgent(t, func(t *testing.T, agent codingAgent) {
		l, server, model := agent.newLabWithSubscription(t)
		s := agent.newSession(t, l, model)
		server.setLifetime(time.Second)
		s.start("exeat " + agent.command)
		s.logIn(server)
		s.trustFolder()
		s.quit()

		server.end()
		server.setLifetime(time.Hour)
		out := agent.failHeadless(l)
		has(t, out, "login "+agent.command+" has ended", `to log in again, start "exeat `+agent.command+`"`)

		s.start("exeat " + agent.command)
		s.logIn(server)
		has(t, s.run("expr 6000 + 42"), "6042")
		s.quit()

		// A budget holds for a subscription too.
		l.Write("../policy.yaml", "version: 1\nlimits: {model_tokens: 1000}\nservices: {}\n")
		replies := model.replies()
		script := "for i in 1 2; do " + agent.command + " " + headlessArgs[agent.command] + "; done; true"
		out = l.Sh(0, `exeat run --policy ../policy.yaml --profile "$1" -- sh -c "$2"`, agent.command, script)
		if !strings.Contains(out, budgetSpent) || model.replies() != replies+1 {
			t.Errorf("the model gave %d replies:\n%s", model.replies()-replies, out)
		}
	})
}

// Without a WebSocket, Codex compresses its requests to ChatGPT.
func TestCodexLogsInByDeviceCodeAndDoesWithoutWebSockets(t *testing.T) {
	l, server, model := codexCLI.newLabWithSubscription(t)
	model.noSockets = true
	l.Handle(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if coding := r.Header.Get("Content-Encoding"); coding != "" {
			body, err := contentcoding.NewReader(r.Body, coding)
			if err != nil {
				t.Error(err)
				return
			}
			defer body.Close()
			r.Body = body
		}
		server.ServeHTTP(w, r)
	}))
	term := openTerminal(t, l)
	term.start("exeat codex login --device-auth")
	if status := term.awaitExit(); status != 0 {
		t.Fatalf("the exit status is %d", status)
	}
	has(t, term.screen(), deviceUserCode, "logged in to codex as "+subscriber)

	has(t, l.Sh(0, codexCLI.headless("one")), greeting)
	has(t, model.received()[0].header.Get("Content-Encoding"), "zstd")
	wantMetered(t, l, model.replies())

	l.Seen()
	out := l.Sh(1, "exeat codex -- exec -m gpt-5.5 -c web_search=live Hi. </dev/null")
	has(t, out, string(rules.DeniedByRule), "web_search")
	lab.Lacks(t, fmt.Sprint(l.Seen().Requests), "POST chatgpt.com")
}
