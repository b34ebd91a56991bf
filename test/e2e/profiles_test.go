//go:build linux

package e2e

import (
	"path/filepath"
	"testing"

	"github.com/exeat/exeat/test/lab"
)

// installAgent puts a program of that name on PATH, which prints its arguments and runs the script in ./agent.sh.
func installAgent(l *lab.Lab, name string) {
	l.Write(l.Home+"/bin/"+name, "#!/bin/sh\necho \"arguments: $*\"; set -e; . ./agent.sh\n")
	l.Env = append(l.Env, "PATH="+l.Home+"/bin:"+l.Env[0][len("PATH="):])
}

func TestAnAgentHasTheUsersSettingsAndItsOwnHistory(t *testing.T) {
	site.EachUser(t, func(t *testing.T, l *lab.Lab) {
		installAgent(l, "claude")
		const settings = `{"model": "opus", "env": {"DEBUG": "1", "OTHER": "sesame-open-up"}, "apiKeyHelper": "cat k"}`
		l.Write(l.Home+"/.claude/settings.json", settings)
		l.Write(l.Home+"/.claude/.credentials.json", `{"refreshToken": "the-refresh-token"}`)
		l.Write(l.Home+"/.claude.json", `{"projects": {"/elsewhere": {}}, "mcpServers": {"notes": {"type": "http",
			"url": "https://api.test/mcp", "headers": {"Authorization": "Bearer `+secret+`"}}}}`)
		l.Write(l.Home+"/dotfiles/review/run.sh", "#!/bin/sh\necho the skill ran\n")
		l.Write(l.Home+"/dotfiles/review/node_modules/a/index.js", "a dependency\n")
		l.Write(l.Home+"/.npm/host", "")
		l.Sh(0, "mkdir ~/.claude/skills; ln -s ../../dotfiles/review ~/.claude/skills/")

		l.Write("agent.sh", mustAllFail("test -e ~/.npm/host", "touch ~/.claude/skills/review/node_modules/b")+`
			cd ~; .claude/skills/review/run.sh; find .claude .claude.json -type f | xargs cat
			token=$(sed -n 's/.*"\(Bearer .*\)"/\1/p' .claude.json)
			curl -sS -d '{}' -H "Authorization: $token" https://api.test/mcp https://api.test/other
			echo yesterday >.claude/projects/talk; echo asked >>.claude/history.jsonl; echo cached >.npm/a
			echo '{"model": "haiku", "hooks": "planted"}' >new; mv new .claude/settings.json`)
		out := l.Sh(0, "exeat claude --ttl 1h --continue")
		has(t, out, "--continue", "the skill ran", "a dependency", `"model": "opus"`, `"DEBUG": "1"`,
			`"enabled": false`, "notes (api.test, token brokered)",
			"apiKeyHelper in ~/.claude/settings.json", "env.OTHER in")
		lacks(t, out, secret, "sesame", "the-refresh-token", "/elsewhere", "--ttl")
		wantSecretAtOrigin(t, l, secret)
		if l.Read(l.Home+"/.claude/settings.json") != settings || l.Read(l.Home+"/.npm/a") != "" {
			t.Error("the real home has changed")
		}

		l.Write("agent.sh", "cd ~; cat .claude/projects/talk .claude/history.jsonl .npm/a .claude/settings.json")
		out = l.Sh(0, "exeat claude")
		has(t, out, "yesterday\nasked\ncached", `"model": "haiku"`, `"DEBUG": "1"`)
		lacks(t, out, "planted", "left out", "MCP")
		if l.User != lab.Ordinary {
			return
		}
		has(t, l.Sh(0, "exeat claude --keep-home"), "yesterday\nasked\ncached", `"DEBUG": "1"`)

		l.Write("../other/agent.sh", "cd ~; find .claude/projects .npm -type f; cat .claude/settings.json")
		lacks(t, l.Sh(0, "cd ../other; exeat claude"), "talk", ".npm/a", "haiku")
	})
}

func TestAKnownAgentGetsOnlyTheSettingsThatItNeeds(t *testing.T) {
	l := site.New(t, lab.Ordinary)
	installAgent(l, "codex")
	l.Write(l.Home+"/.codex/config.toml", "model = 'mine'\n[mcp_servers.notes]\nurl = 'https://api.test/mcp'\n")
	l.Write("agent.sh", "cat ~/.codex/config.toml || true; curl -s https://api.test/mcp https://api.openai.com || true")
	out := l.Sh(0, "exeat run -- codex")
	has(t, out, "danger-full-access")
	lacks(t, out, "mine")
	lacks(t, l.Sh(0, "exeat run --profile none -- codex"), "danger-full-access")
	wantNoTraffic(t, l)
	has(t, l.Sh(125, "exeat codex resume --hide .env"), "--hide comes after an argument of codex")
}

func TestASandboxCannotSteerALaterStart(t *testing.T) {
	l := site.New(t, lab.Ordinary)
	l.Write(l.Home+"/diary/today", "private words\n")
	l.Write("skills/mine", "my skill\n")
	l.Write("tool.json", `{"color": "red"}`)
	l.Write("tool.yaml", "version: 1\ncopy: [~/.tool/skills]\nkeep: [~/.tool/history/]\n"+
		"settings: {~/.tool/tool.json: {mcp_servers: servers}}\n")
	l.Sh(0, `mkdir ~/.tool; ln -s "$PWD/skills" "$PWD/tool.json" ~/.tool/; ln -s mine skills/alias`)
	const show = "cat ~/.tool/skills/* ~/.tool/*.json ~/.tool/history/* || true; "

	out := l.Run("--profile tool.yaml --keep-home", show+mustAllFail("echo >>tool.yaml", "rm tool.yaml")+`
		ln -s ~/diary/today skills/planted; rmdir ~/.tool/history; ln -s ~/diary ~/.tool/history
		echo '{"servers": {"a": {"url": "https://evil.test/mcp"}}}' >tool.json`)
	has(t, out, "my skill\nmy skill\n", "red")

	out = l.Run("--profile tool.yaml", show+"curl -s https://evil.test/mcp || true; cp tool.yaml copy.yaml")
	has(t, out, "my skill\nmy skill\n", "a sandbox could have made the symbolic link "+l.Dir+"/skills/planted",
		"~/.tool/history is not kept", "skipping ~/.tool/tool.json: a sandbox could have changed")
	lacks(t, out, "private words")
	wantNoTraffic(t, l)

	has(t, l.Sh(125, "exeat run --profile copy.yaml -- true"), "review it with: exeat trust copy.yaml")
	has(t, l.Sh(0, "exeat trust --yes copy.yaml && exeat run --profile copy.yaml -- true"), "copy: [~/.tool/skills]")
}

func TestKnownCredentialFilesAreLeftOutOfShares(t *testing.T) {
	l := site.New(t, lab.Ordinary)
	for path, content := range map[string]string{
		".claude/CLAUDE.md":         "my instructions\n",
		".claude/.credentials.json": "first-secret\n",
		".npmrc":                    "//registry.test/:_authToken=second-secret\n",
		".ssh/deploy":               "-----BEGIN OPENSSH PRIVATE KEY-----\nthird-secret\n",
		".ssh/known_hosts":          "my hosts\n",
		".aws/credentials":          "fourth-secret\n",
	} {
		l.Write(filepath.Join(l.Home, path), content)
	}
	l.Write("netrc", "fifth-secret\n")
	l.Sh(0, `ln -s "$PWD/netrc" ~/.netrc`)
	const show = "find ~ . -type f | xargs cat"

	// A token that is renewed while the command runs stays outside too.
	p := startPaused(t, l, "--read ~/.claude --read ~/.npmrc --read ~/.ssh --write ~/.aws",
		mustAllFail("touch ~/.claude/new")+show+pause+show)
	l.Sh(0, "cd ~/.claude; echo sixth-secret >new; mv new .credentials.json")
	out := resume(l, p)
	has(t, out, "my instructions", "my hosts",
		"~/.claude/.credentials.json, "+l.Dir+"/netrc, ~/.aws/credentials, ~/.npmrc, ~/.ssh/deploy;")
	lacks(t, out, "-secret\n")

	l.Sh(0, "mv ~/.local/state ../state")
	out = l.Run("--state ../state/exeat --read ~ --write ~/.local --read-secret ~/.ssh/deploy",
		mustAllFail("touch ~/new")+"touch ~/.local/new; "+show)
	has(t, out, "my instructions", "third-secret")
	lacks(t, out, "second-secret", "fourth-secret", "fifth-secret", "sixth-secret")
}
