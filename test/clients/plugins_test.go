//go:build linux && clients

package clients

import (
	"strings"
	"testing"
)

const pluginSkillFile = "---\nname: moods\ndescription: Sorts imports.\n---\nSort them.\n"

// TestAnAgentHasThePluginsThatTheUserInstalled installs one outside, with the agent's own commands and in a
// directory that a variable has moved.
func TestAnAgentHasThePluginsThatTheUserInstalled(t *testing.T) {
	for name, agent := range map[string]struct {
		dir, key, moved, shop, install, prompt string
		files                                  map[string]string
	}{
		"claude": {
			dir:     "agents",
			key:     "ANTHROPIC_API_KEY",
			moved:   "CLAUDE_CONFIG_DIR",
			shop:    "plugins/marketplaces/shop",
			install: "claude plugin marketplace add $1 && claude plugin install moods@shop",
			prompt:  "-p hello",
			files: map[string]string{
				".claude-plugin/marketplace.json": `{"name": "shop", "owner": {"name": "me"},
					"plugins": [{"name": "moods", "source": "./moods"}]}`,
				"moods/.claude-plugin/plugin.json": `{"name": "moods", "version": "1.0.0"}`,
			},
		},
		"codex": {
			dir:     "codex",
			key:     "OPENAI_API_KEY",
			moved:   "CODEX_HOME",
			shop:    ".tmp/marketplaces/shop",
			install: "codex plugin marketplace add $1 && codex plugin add moods@shop",
			prompt:  "exec --skip-git-repo-check hello",
			files: map[string]string{
				".agents/plugins/marketplace.json": `{"name": "shop",
					"plugins": [{"name": "moods", "source": {"source": "local", "path": "./moods"}}]}`,
				"moods/.codex-plugin/plugin.json": `{"name": "moods", "version": "1.0.0"}`,
			},
		},
		"gemini": {
			dir:     "gemini",
			key:     "GEMINI_API_KEY",
			moved:   "GEMINI_CLI_HOME",
			shop:    "shop",
			install: "yes | gemini extensions install --consent $1/moods",
			prompt:  "-p hello",
			files:   map[string]string{"moods/gemini-extension.json": `{"name": "moods", "version": "1.0.0"}`},
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t, "node-runtime/bin", agent.dir+"/node_modules/.bin")
			l.Env = append(l.Env, agent.key+"="+madeUpModelKey, agent.moved+"="+l.Home+"/moved")
			model := &mockModel{}
			l.Handle(model)
			// The agents keep a marketplace that they have cloned in these places.
			shop := l.Home + "/moved/" + agent.shop
			l.Write(shop+"/moods/skills/moods/SKILL.md", pluginSkillFile)
			for path, content := range agent.files {
				l.Write(shop+"/"+path, content)
			}
			l.Sh(0, agent.install, shop)

			out := l.Sh(0, "exeat "+name+" "+agent.prompt+" </dev/null")
			if !strings.Contains(model.sent(), "moods") {
				t.Errorf("the model was not told of the plugin's skill:\n%s", out)
			}
		})
	}
}
