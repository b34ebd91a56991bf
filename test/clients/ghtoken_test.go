//go:build linux && clients

package clients

import (
	"slices"
	"strings"
	"testing"
)

func TestASecretFromGhAuthToken(t *testing.T) {
	l := ghLab(t)
	l.Env = slices.DeleteFunc(l.Env, func(variable string) bool { return strings.HasPrefix(variable, "GH_TOKEN=") })
	l.Write("policy.yaml", `version: 1
services:
  github:
    preset: github
    credential: {from: {command: [gh, auth, token]}}
`)
	has(t, l.Sh(0, "exeat trust --yes"), "as you: gh auth token")
	has(t, l.Sh(125, "exeat run -- true"), "gh auth token: exit status 1")

	l.Write(l.Home+"/.config/gh/config.yml", "version: 1\n")
	l.Write(l.Home+"/.config/gh/hosts.yml", "github.com:\n  user: ada\n  oauth_token: "+githubToken+"\n")
	out := l.Run("", "gh api repos/team/widget; gh auth token; env")
	has(t, out, "hello from REST")
	if strings.Contains(out, githubToken) {
		t.Error("the token is in the sandbox")
	}
}
