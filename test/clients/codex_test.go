//go:build linux && clients

package clients

import (
	"strings"
	"testing"
)

func TestCodex(t *testing.T) {
	command := "codex exec '" + runPrompt("./task") + "'"
	for name, sockets := range map[string]bool{"WebSocket": true, "HTTP": false} {
		t.Run(name, func(t *testing.T) {
			l := newAgentLab(t)
			logVersion(t, l, "codex --version 2>/dev/null")
			l.Env = append(l.Env, "OPENAI_API_KEY="+madeUpModelKey)
			l.Write("task", "#!/bin/sh\nenv >environment; cat ~/.codex/auth.json >>environment; echo the-output")
			model := &mockModel{noSockets: !sockets}
			l.Handle(model)
			out := l.Sh(0, "exeat run --allow openai -- "+command)
			has(t, out, finished(1))
			has(t, model.output(1), "the-output")
			model.wantCredential(t)
			if strings.Contains(out+l.Read("environment"), madeUpModelKey) {
				t.Error("the sandbox saw the key")
			}
			if originSaw(l, "POST ") == sockets {
				t.Error("Codex took the other transport")
			}
			nothingRefused(t, l)
			wantMetered(t, l, model.replies())

			before := model.replies()
			has(t, l.Sh(1, "exeat run "+smallBudget(l, "openai")+" -- "+command), budgetSpent)
			// Codex tries six times by each transport, whatever the refusal.
			replies := model.replies() - before
			refused := refusedForBudget(l)
			if replies != 1 || refused > 12 {
				t.Errorf("the model gave %d replies, and %d tries were refused", replies, refused)
			}
			wantMetered(t, l, model.replies())
		})
	}
}

func TestCodexKeepsItsApprovals(t *testing.T) {
	for name, settings := range map[string]string{
		"sandbox_mode":        `sandbox_mode = "read-only"`,
		"default_permissions": `default_permissions = ":read-only"`,
	} {
		t.Run("read-only by "+name, func(t *testing.T) {
			l, model := codexCLI.newLabWithKey(t)
			l.Write(l.Home+"/.codex/config.toml", settings)
			has(t, l.Sh(0, `exeat codex -- exec "$1"`, runPrompt("echo changed >file")), finished(1))
			if l.Read("file") != "" {
				t.Errorf("Codex wrote a file: %s", model.output(1))
			}
		})
	}
	t.Run("a dangerous command", func(t *testing.T) {
		l, model := codexCLI.newLabWithKey(t)
		l.Write(l.Home+"/.codex/config.toml", `sandbox_mode = "workspace-write"`)
		s := codexCLI.newSession(t, l, model)
		s.start("exeat codex")
		s.trustFolder()
		s.run("echo changed >file")
		s.say(runPrompt("rm -rf file"))
		s.await(codexCLI.approval.question)
		has(t, l.Read("file"), "changed")
	})
}

func TestAFlagOverridesAProjectsSandboxForCodex(t *testing.T) {
	l, model := codexCLI.newLabWithKey(t)
	l.Write(l.Home+"/.codex/config.toml", `projects."`+l.Dir+`".trust_level = "trusted"`)
	l.Write(".codex/config.toml", `sandbox_mode = "workspace-write"`)
	prompt := runPrompt("expr 6000 + 42")
	l.Sh(0, `exeat codex exec "$1"`, prompt)
	has(t, model.output(1), "bwrap:")
	l.Sh(0, `exeat codex --sandbox danger-full-access exec "$1"`, prompt)
	has(t, model.output(2), "6042")
}
