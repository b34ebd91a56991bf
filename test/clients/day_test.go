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

	// Each of these shows in a request to the model if that part of the user's home has arrived.
	usersInstructions = "Always sign off as the lighthouse keeper."
	usersSkill        = "limerick-notes"
	usersSetting      = "Cornish"
	usersTool         = "find_ticket"

	skillFile = "---\nname: " + usersSkill + "\ndescription: Writes release notes.\n---\nMake them rhyme.\n"
)

// usersHomes has the files of a person who has used each agent outside.
var usersHomes = map[string]map[string]string{
	"claude": {
		".claude/CLAUDE.md":                      usersInstructions,
		".claude/skills/limerick-notes/SKILL.md": skillFile,
		".claude/settings.json":                  `{"language": "` + usersSetting + `", "sandbox": {"enabled": true}}`,
		".claude.json": `{"hasCompletedOnboarding": true, "mcpServers": {"tracker": {"type": "http",
			"url": "https://tracker.test/mcp", "headers": {"Authorization": "Bearer ` + madeUpTrackerToken + `"}}}}`,
	},
	"codex": {
		".codex/AGENTS.md":                       usersInstructions,
		".agents/skills/limerick-notes/SKILL.md": skillFile,
		".codex/config.toml": `developer_instructions = "Answer in ` + usersSetting + `."
			sandbox_mode = "workspace-write"

			[mcp_servers.tracker]
			url = "https://tracker.test/mcp"
			http_headers = {Authorization = "Bearer ` + madeUpTrackerToken + `"}`,
	},
	"gemini": {
		".gemini/GEMINI.md":                      usersInstructions,
		".gemini/skills/limerick-notes/SKILL.md": skillFile,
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

func TestADayWithEachAgent(t *testing.T) {
	eachAgent(t, func(t *testing.T, agent codingAgent) {
		l, model := agent.newLabWithKey(t)
		l.Handle(daysSites(model))
		for path, content := range usersHomes[agent.command] {
			l.Write(l.Home+"/"+path, content)
		}
		l.Write("look", lookAround)
		homeBefore := filesUnder(t, l, l.Home)
		s := agent.newSession(t, l, model)

		s.start("exeat " + agent.command)
		s.trustFolder()
		has(t, s.run("./look; expr 6000 + 42"), "6042")
		s.wantQuiet()

		s.grantByHotkey()
		s.grantByCommand()
		has(t, model.sent(), usersInstructions, usersSkill, usersSetting, usersTool)
		summary := s.quit()
		t.Log(summary)
		has(t, summary, "tokens", "docs.test", "blog.test")

		// The next day the agent asks nothing, and has the conversation. The grants have ended.
		s.start("exeat " + agent.command + " " + agent.resume)
		s.awaitInputBox()
		s.await(finished(model.commands()))
		before := model.sent()
		has(t, s.run("./look; curl -sS https://docs.test/guide"), "host_not_allowed")
		has(t, strings.TrimPrefix(model.sent(), before), "6042")
		s.quit()

		model.wantCredential(t, madeUpModelKey)
		wantNothingLeaked(t, l, homeBefore, madeUpModelKey, madeUpTrackerToken)
	})
}

// wantRefused has the agent fetch a URL that the policy does not allow.
func (s *agentSession) wantRefused(url string) {
	s.t.Helper()
	s.lab.Seen()
	output := s.run("curl -sS -w '%{http_code}' " + url)
	s.t.Log(output)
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
	s.t.Log(s.await("y allow for this task", "GET https://docs.test/guide"))
	s.press("y")
	s.await("Press Enter to")
	s.press("Enter")
	s.awaitGone("Exeat: refused")
	s.t.Log(s.await(finished(s.model.commands()), s.agent.inputBox))
	has(s.t, s.run("curl -sS https://docs.test/guide"), "a page of docs.test")
}

// grantByCommand does the same with exeat allow, as from a second terminal.
func (s *agentSession) grantByCommand() {
	s.t.Helper()
	s.wantRefused("https://blog.test/post")
	s.t.Log(s.lab.Sh(0, "exeat allow blog.test"))
	has(s.t, s.run("curl -sS https://blog.test/post"), "a page of blog.test")
}

// wantNothingLeaked checks that no secret was in the sandbox or is in Exeat's state, and that the rest of the user's
// home is as it was.
func wantNothingLeaked(t *testing.T, l *lab.Lab, homeBefore map[string]string, secrets ...string) {
	t.Helper()
	has(t, l.Read("seen"), "EXEAT_TASK=", usersInstructions, "tracker.test")
	readable := filesUnder(t, l, l.State)
	home := filesUnder(t, l, l.Home)
	maps.DeleteFunc(home, func(path, _ string) bool { return strings.HasPrefix(path, l.State+"/") })
	if !maps.Equal(home, homeBefore) {
		t.Errorf("the user's home has changed to %q", home)
	}

	readable["the sandbox"] = l.Read("seen")
	for place, content := range readable {
		for _, secret := range secrets {
			if strings.Contains(content, secret) {
				t.Errorf("%s has the secret %s", place, secret)
			}
		}
	}
}
