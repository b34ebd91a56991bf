//go:build linux && clients

package clients

import (
	"testing"

	"github.com/exeat/exeat/test/lab"
)

// codexAnnouncement is a path that Codex asks for at each start, whatever its settings are.
const codexAnnouncement = "/openai/codex/main/announcement_tip.toml"

func TestTheREADMEsCommandWorksForEachAgent(t *testing.T) {
	eachAgent(t, func(t *testing.T, agent codingAgent) {
		l, model := agent.newLabWithKey(t)
		l.Env = append(l.Env, "GH_TOKEN="+madeUpGitHubToken)
		s := agent.newSession(t, l, model)
		s.start("exeat run --allow " + agent.preset + " --allow npm --allow github -- " + agent.command)
		s.trustFolder()
		has(t, s.run("env >environment; expr 6000 + 42"), "6042")
		lab.Lacks(t, s.quit(), "did not get through")
		s.wantOnlyExpectedRefusals()

		model.wantCredential(t)
		has(t, l.Read("environment"), agent.keyVariable+"=", "GH_TOKEN=")
		lab.Lacks(t, l.Read("environment"), madeUpModelKey, madeUpGitHubToken)
	})
}

func TestClaudeCodeWithItsOwnSandboxOn(t *testing.T) {
	const claude = `claude -p "$1" --allowedTools Bash`
	prompt := runPrompt("expr 6000 + 42")
	for name, start := range map[string]string{
		"run":     "exeat run --allow anthropic -- " + claude,
		"profile": `exeat claude -- -p "$1" --allowedTools Bash`,
	} {
		t.Run(name, func(t *testing.T) {
			l, model := claudeCode.newLabWithKey(t)
			const settings = `{"sandbox": {"enabled": true, "failIfUnavailable": true}}`
			l.Write(l.Home+"/.claude/settings.json", settings)
			l.Write(".claude/settings.local.json", `{"sandbox": {"enabled": true}}`)
			l.Sh(0, start, prompt)
			has(t, model.output(1), "6042")
			nothingRefused(t, l)

			l.Sh(0, "exeat run --profile none --allow anthropic -- "+claude, prompt)
			has(t, model.output(2), "bwrap:")
		})
	}
}

func TestGeminiWithAPrompt(t *testing.T) {
	const command = "exeat run --allow gemini -- gemini -p hi"
	t.Run("in a script", func(t *testing.T) {
		l, model := geminiCLI.newLabWithKey(t)
		logVersion(t, l, "gemini --version")
		has(t, l.Sh(0, command), greeting)
		model.wantCredential(t)
		nothingRefused(t, l)
		wantMetered(t, l, model.replies())
	})
	t.Run("at a terminal", func(t *testing.T) {
		l, model := geminiCLI.newLabWithKey(t)
		s := geminiCLI.newSession(t, l, model)
		s.start(command)
		s.await(greeting)
		if status := s.awaitExit(); status != 0 {
			t.Errorf("the exit status is %d", status)
		}
		s.wantOnlyExpectedRefusals()
	})
	t.Run("with its own sandboxes on", func(t *testing.T) {
		l, model := geminiCLI.newLabWithKey(t)
		l.Write(l.Home+"/.gemini/settings.json", `{"tools": {"sandbox": true}, "security": {"toolSandboxing": true}}`)
		l.Sh(0, `exeat gemini -- --yolo -p "$1"`, runPrompt("expr 6000 + 42"))
		has(t, model.output(1), "6042")
	})
	t.Run("in a folder that the user distrusts", func(t *testing.T) {
		l, _ := geminiCLI.newLabWithKey(t)
		l.Write(l.Home+"/.gemini/trustedFolders.json", `{"`+l.Dir+`": "DO_NOT_TRUST"}`)
		has(t, l.Sh(55, "exeat gemini -- -p hi"), "not running in a trusted directory")
	})
}
