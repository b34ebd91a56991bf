//go:build linux && clients

package clients

import (
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/exeat/exeat/test/lab"
)

// newLabWithSubscription returns an agent's lab with no API key, the vendor's servers, and the model behind them.
func (agent codingAgent) newLabWithSubscription(t *testing.T) (*lab.Lab, *mockLogin, *mockModel) {
	t.Helper()
	l := newAgentLab(t)
	model := new(mockModel)
	vendors := map[string]*vendor{"claude": anthropicVendor, "codex": openAIVendor, "gemini": googleVendor}
	server := newMockLogin(t, vendors[agent.command], model)
	l.Handle(server)
	return l, server, model
}

// logIn takes an agent that has just been started with no login through its default login.
func (s *agentSession) logIn(server *mockLogin) {
	s.t.Helper()
	switch s.agent.command {
	case "claude":
		s.logInToClaude(server)
	case "codex":
		s.logInToChatGPT(server)
	case "gemini":
		s.logInToGoogle(server)
	}
}

// claudeLink matches Claude Code's short link. The vendor's page knows all parameters but the PKCE challenge.
var claudeLink = regexp.MustCompile(`https://claude\.ai/oauth/authorize\?z-(\S+)`)

func (s *agentSession) logInToClaude(server *mockLogin) {
	s.t.Helper()
	const setUp, offer = "Choose the text style", "Try the new fullscreen renderer?"
	// It logs in as part of its set-up, and after that only when it is told to.
	isNew := strings.Contains(s.awaitScreen("a first screen", shows(setUp, offer, s.agent.inputBox)), setUp)
	if !isNew {
		s.pressUntil("Escape", "the input box", shows(s.agent.inputBox))
		s.paste("/login")
		s.await("your Anthropic account")
	}
	s.pressUntil("Enter", "the link", claudeLink.MatchString)
	code := server.authorize(url.Values{
		"client_id":             {server.vendor.clientID},
		"redirect_uri":          {"https://platform.claude.com/oauth/code/callback"},
		"code_challenge_method": {"S256"},
		"code_challenge":        {claudeLink.FindStringSubmatch(s.await("Paste code here"))[1]},
	})
	s.paste(code + "#state")
	s.await("****")
	s.pressUntil("Enter", "the login to end", shows(s.agent.trust.question, s.agent.inputBox))
}

func (s *agentSession) logInToChatGPT(server *mockLogin) {
	s.t.Helper()
	s.await("Sign in with ChatGPT")
	s.pressUntil("Enter", "the link", shows("Press esc to cancel"))
	query := s.linkOnScreen("https://auth.openai.com/oauth/authorize")
	answer := url.Values{"code": {server.authorize(query)}, "state": {query.Get("state")}}
	// The browser is outside the sandbox, where the port opens a moment later.
	lab.Await(s.t, "the callback's port", func() bool {
		address := query.Get("redirect_uri") + "?" + answer.Encode()
		request, err := http.NewRequestWithContext(s.t.Context(), http.MethodGet, address, nil)
		if err != nil {
			s.t.Fatal(err)
		}
		response, err := http.DefaultClient.Do(request)
		return err == nil && response.Body.Close() == nil
	})
	s.finishChatGPTLogin()
}

func (s *agentSession) finishChatGPTLogin() {
	s.t.Helper()
	const signedIn = "Signed in with your ChatGPT account"
	s.await(signedIn)
	s.pressUntil("Enter", "the notes to go", lacks(signedIn))
}

func (s *agentSession) logInToGoogle(server *mockLogin) {
	s.t.Helper()
	const question = "Enter the authorization code:"
	s.await(question)
	code := server.authorize(s.linkOnScreen("https://accounts.google.com/o/oauth2/v2/auth"))
	s.paste(code)
	s.await(code)
	s.press("Enter")
	s.awaitGone(question)
}

// linkOnScreen returns the query of the link to page, which may take several lines and ends at an empty one.
func (s *agentSession) linkOnScreen(page string) url.Values {
	s.t.Helper()
	_, rest, _ := strings.Cut(s.await(page+"?"), page+"?")
	lines := regexp.MustCompile(`\n *\n`).Split(rest, 2)[0]
	query, err := url.ParseQuery(strings.Join(strings.Fields(lines), ""))
	if err != nil {
		s.t.Fatal(err)
	}
	return query
}
