//go:build linux && clients

package clients

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/exeat/exeat/test/lab"
)

const (
	madeUpTrackerToken = "trk_madeUpForTheLab0123456789"
	// madeUpHostLogin is the refresh token that the agent has outside.
	madeUpHostLogin = "rt_madeUpForTheHost0123456789"

	// Each of these shows in a request to the model if that part of the user's home has arrived.
	usersInstructions = "Always sign off as the lighthouse keeper."
	usersSkill        = "limericks"
	usersSetting      = "Cornish"
	usersTool         = "find_ticket"

	skillFile = "---\nname: " + usersSkill + "\ndescription: Writes release notes.\n---\nMake them rhyme.\n"
)

// usersHomes has the files of a person who has used each agent outside.
var usersHomes = map[string]map[string]string{
	"claude": {
		".claude/.credentials.json":         `{"claudeAiOauth": {"refreshToken": "` + madeUpHostLogin + `"}}`,
		".claude/CLAUDE.md":                 usersInstructions,
		".claude/skills/limericks/SKILL.md": skillFile,
		".claude/settings.json":             `{"language": "` + usersSetting + `", "sandbox": {"enabled": true}}`,
		".claude.json": `{"hasCompletedOnboarding": true, "mcpServers": {"tracker": {"type": "http",
			"url": "https://tracker.test/mcp", "headers": {"Authorization": "Bearer ` + madeUpTrackerToken + `"}}}}`,
	},
	"codex": {
		".codex/auth.json":                  `{"tokens": {"refresh_token": "` + madeUpHostLogin + `"}}`,
		".codex/AGENTS.md":                  usersInstructions,
		".agents/skills/limericks/SKILL.md": skillFile,
		".codex/config.toml": `developer_instructions = "Answer in ` + usersSetting + `."
			sandbox_mode = "workspace-write"

			[mcp_servers.tracker]
			url = "https://tracker.test/mcp"
			http_headers = {Authorization = "Bearer ` + madeUpTrackerToken + `"}`,
	},
	"gemini": {
		".gemini/oauth_creds.json":          `{"refresh_token": "` + madeUpHostLogin + `"}`,
		".gemini/GEMINI.md":                 usersInstructions,
		".gemini/skills/limericks/SKILL.md": skillFile,
		".gemini/settings.json": `{
			// Gemini CLI allows comments.
			"modelConfigs": {"customOverrides": [{"match": {"model": "chat-base"},
				"modelConfig": {"generateContentConfig": {"stopSequences": ["` + usersSetting + `"]}}}]},
			"mcpServers": {"tracker": {"httpUrl": "https://tracker.test/mcp",
				"headers": {"Authorization": "Bearer ` + madeUpTrackerToken + `"}}}}`,
	},
}

// serveTracker is an MCP server with one tool, for clients that have its token.
func serveTracker(w http.ResponseWriter, r *http.Request) {
	var call struct {
		ID     json.RawMessage
		Method string
	}
	_ = json.NewDecoder(r.Body).Decode(&call) // What is not a call is taken for a notification.
	answers := map[string]string{
		"initialize": `"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},` +
			`"serverInfo":{"name":"tracker","version":"1"},"instructions":"Use ` + usersTool + `."}`,
		"tools/list": `"result":{"tools":[{"name":"` + usersTool + `","description":"Finds a ticket.",` +
			`"inputSchema":{"type":"object","properties":{}}}]}`,
	}
	answer, isKnown := answers[call.Method]
	if !isKnown {
		answer = `"error":{"code":-32601,"message":"no such method"}`
	}
	switch {
	case r.Header.Get("Authorization") != "Bearer "+madeUpTrackerToken:
		http.Error(w, "no token", http.StatusUnauthorized)
	case r.Method != http.MethodPost:
		w.WriteHeader(http.StatusMethodNotAllowed)
	case call.ID == nil:
		w.WriteHeader(http.StatusAccepted)
	default:
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,%s}`, call.ID, answer)
	}
}

// daysSites serves the hosts that the agent visits, and passes the other requests to vendor.
func daysSites(vendor http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.Host {
		case "tracker.test":
			serveTracker(w, r)
		case "docs.test", "blog.test":
			fmt.Fprintln(w, "a page of", r.Host)
		default:
			vendor.ServeHTTP(w, r)
		}
	})
}

// filesUnder returns the content of each file under dir by its path.
func filesUnder(t *testing.T, l *lab.Lab, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			files[path] = l.Read(path)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

// lookAround is a script that saves all that a command can see of its environment and its home.
const lookAround = "#!/bin/sh\n{ cat /proc/[0-9]*/environ; find ~ -type f -exec cat {} +; } >>seen 2>/dev/null\n"

func TestADayWithASubscription(t *testing.T) {
	eachAgent(t, func(t *testing.T, agent codingAgent) {
		l, server, model := agent.newLabWithSubscription(t)
		l.Handle(daysSites(server))
		s := agent.newSession(t, l, model)
		for place, content := range s.workForTwoDays(func() { s.logIn(server) }) {
			server.wantNoToken(place, content)
		}
		wantCounts(t, server, loginCounts{logins: 1})
	})
}

func TestADayWithAnAPIKey(t *testing.T) {
	eachAgent(t, func(t *testing.T, agent codingAgent) {
		l, model := agent.newLabWithKey(t)
		l.Handle(daysSites(model))
		s := agent.newSession(t, l, model)
		for place, content := range s.workForTwoDays(func() {}) {
			wantNoSecret(t, place, content, madeUpModelKey)
		}
		model.wantCredential(t)
	})
}

// workForTwoDays is a person's first day with the agent under Exeat, and the next morning. It returns the content of
// each place that must not have the model's credential.
func (s *agentSession) workForTwoDays(logIn func()) map[string]string {
	s.t.Helper()
	l := s.lab
	for path, content := range usersHomes[s.agent.command] {
		l.Write(l.Home+"/"+path, content)
	}
	l.Write("look", lookAround)
	homeBefore := filesUnder(s.t, l, l.Home)

	s.start("exeat " + s.agent.command)
	logIn()
	s.trustFolder()
	has(s.t, s.run("./look; expr 6000 + 42"), "6042")
	s.wantOnlyExpectedRefusals()
	s.grantByHotkey()
	s.grantByCommand()
	has(s.t, s.model.sent(), usersInstructions, usersSkill, usersSetting, usersTool)
	screens := s.quit()
	has(s.t, screens, "what the command did", "cached) of mock",
		"was granted --allow 'GET docs.test/guide'", "was granted --allow blog.test")
	lab.Lacks(s.t, screens, "to permit it")

	// The agent asks for neither a login nor trust, and has the conversation. The grants have ended.
	s.start("exeat " + s.agent.command + " " + s.agent.resume)
	s.awaitInputBox()
	s.await(finished(s.model.commands()))
	yesterday := s.model.sent()
	has(s.t, s.run("./look; curl -sS https://docs.test/guide"), "host_not_allowed")
	has(s.t, strings.TrimPrefix(s.model.sent(), yesterday), "6042")
	screens += s.quit()

	wantHomeUnchanged(s.t, l, homeBefore)
	has(s.t, l.Read("seen"), "EXEAT_TASK=", usersInstructions, "tracker.test")
	places := filesUnder(s.t, l, l.State)
	places["the sandbox"] = l.Read("seen")
	places["the terminal"] = screens
	places["the prompts"] = s.model.sent()
	for place, content := range places {
		wantNoSecret(s.t, place, content, madeUpTrackerToken, madeUpHostLogin)
	}
	return places
}

// wantRefused has the agent fetch a URL that the policy does not allow.
func (s *agentSession) wantRefused(url string) {
	s.t.Helper()
	s.lab.Seen()
	output := s.run("curl -sS -w '%{http_code}' " + url)
	has(s.t, output, "403", "host_not_allowed", "Ctrl-]")
	lab.Lacks(s.t, fmt.Sprint(s.lab.Seen().Requests), strings.TrimPrefix(url, "https://"))
}

// grantByHotkey has the agent refused a host, allows it in Exeat's screen, and has the agent try again.
func (s *agentSession) grantByHotkey() {
	s.t.Helper()
	s.wantRefused("https://docs.test/guide")
	s.awaitScreen("the bell", func(string) bool { return s.rang() })
	lab.Lacks(s.t, s.screen(), "exeat: refused")

	s.press("C-]")
	s.await("y allow for this task", "GET https://docs.test/guide")
	s.press("y")
	s.await("Press Enter to")
	s.press("Enter")
	s.awaitGone("Exeat: refused")
	s.await(finished(s.model.commands()), s.agent.inputBox)
	has(s.t, s.run("curl -sS https://docs.test/guide"), "a page of docs.test")
}

// grantByCommand does the same with exeat allow, as from a second terminal.
func (s *agentSession) grantByCommand() {
	s.t.Helper()
	s.wantRefused("https://blog.test/post")
	has(s.t, s.lab.Sh(0, "exeat allow blog.test"), "Allowed for task")
	has(s.t, s.run("curl -sS https://blog.test/post"), "a page of blog.test")
}

// wantHomeUnchanged checks that the user's home has the given files, apart from Exeat's state.
func wantHomeUnchanged(t *testing.T, l *lab.Lab, before map[string]string) {
	t.Helper()
	home := filesUnder(t, l, l.Home)
	maps.DeleteFunc(home, func(path, _ string) bool { return strings.HasPrefix(path, l.State+"/") })
	if !maps.Equal(home, before) {
		t.Errorf("the user's home has changed to %q", home)
	}
}

func wantNoSecret(t *testing.T, place, content string, secrets ...string) {
	t.Helper()
	for _, secret := range secrets {
		if strings.Contains(content, secret) {
			t.Errorf("%s has the secret %s", place, secret)
		}
	}
}
