package main

import (
	"strings"
	"testing"
)

func TestAnAgentsArgumentsNeedNoDashes(t *testing.T) {
	for line, want := range map[string]string{
		"claude --continue":                         "claude | --continue",
		"claude --allow npm --keep-home -p hi":      "claude --allow npm --keep-home | -p hi",
		"--log-level debug codex --ttl=1h resume":   "codex --log-level debug --ttl=1h | resume",
		"codex --profile fast":                      "codex | --profile fast",
		"gemini --allow npm -- --policy p":          "gemini --allow npm -- --policy p",
		"gemini --help":                             "gemini --help",
		"run --allow anthropic claude --continue":   "run --allow anthropic claude --continue",
		"claude mcp add notes -- npx --allow notes": "claude | mcp add notes -- npx --allow notes",
	} {
		got := strings.Join(markAgentArguments(newRoot(), strings.Fields(line)), " ")
		got = strings.ReplaceAll(got, agentArguments, "|")
		if got != want {
			t.Errorf("%s: got %s", line, got)
		}
	}
}
