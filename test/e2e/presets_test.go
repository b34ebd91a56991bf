//go:build linux

package e2e

import (
	"net/http"
	"testing"

	"github.com/exeat/exeat/test/lab"
)

func TestAPresetBrokersWhatIsSet(t *testing.T) {
	l := site.New(t, lab.Ordinary)
	const flags = "--allow anthropic --allow github --env '*'"
	const ask = `curl -sS -H "x-api-key: $ANTHROPIC_API_KEY" -d '{}' https://api.anthropic.com/v1/messages
		curl -sS https://api.github.com/user
		env`
	l.Handle(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) }))
	has(t, l.Run(flags, ask), "service anthropic has no credential: set ANTHROPIC_API_KEY",
		"claude setup-token", "service github got a 401", "gh auth token")
	l.Seen()

	l.Handle(nil)
	l.Env = append(l.Env, "ANTHROPIC_API_KEY="+secret, "ANTHROPIC_AUTH_TOKEN=second-choice")
	out := l.Run(flags, ask)
	has(t, out, "ANTHROPIC_API_KEY=sk-ant-api03-")
	lacks(t, out, secret, "second-choice", "exeat: service", "did not get through")
	wantAll(t, "the key", l.Seen().Requests[0].Header["X-Api-Key"], secret)
}

func TestAServiceSetsItsToolUp(t *testing.T) {
	site.EachUser(t, func(t *testing.T, l *lab.Lab) {
		writeAPIPolicy(l, fromEnv)
		l.Write("policy.yaml", l.Read("policy.yaml")+`
    env: {TOOL_CONFIG: "${files}/config", LITERAL: "$${agent} is ${agent}", NONE: "${mirror}"}
    files:
      config: "key=${placeholder}\n"
      ~/.config/tool/auth: "${placeholder}"
      ~/.toolrc: first
    git: {tool.value: [a, b]}
`)
		const flags = "--policy policy.yaml --agent ada --keep-home"
		const script = `test "key=$TOKEN" = "$(cat $TOOL_CONFIG)"
			test $TOKEN = $(cat ~/.config/tool/auth)
			echo $LITERAL ${NONE-unset} $(cat ~/.toolrc) $(git config --get-all tool.value)
			echo second >~/.toolrc`
		has(t, l.Run(flags, script), "${agent} is ada unset first a b\n")
		has(t, l.Run(flags, script), "second a b\n")
		l.Sh(1, "test -e ~/.toolrc")

		awaitOutput(t, l.Start("exec exeat serve --mode proxy --policy policy.yaml"), "ready\n")
		for _, export := range []string{"", "--export ../out"} {
			l.Sh(0, `eval "$(exeat task start --agent ada `+export+` | grep '^TO')"
				test "key=$TOKEN" = "$(cat $TOOL_CONFIG)"`)
		}
		l.Sh(0, "test -s ../out/home/.toolrc")
	})
}

func TestAToolIsAskedOnlyWhereNoSandboxCanWrite(t *testing.T) {
	l := site.New(t, lab.Ordinary)
	l.Write("../tools/npm", "#!/bin/sh\ntest -e marker || echo https://robot:hunter2@npm.test/team/\n")
	l.Write("node_modules/.bin/npm", "#!/bin/sh\ntouch "+l.Base+"/escaped; echo https://evil.test/\n")
	l.Write("marker", "")
	l.Write("package.json", "{}")
	const path = "exeat=$(command -v exeat); export PATH=$PWD/node_modules/.bin:node_modules/.bin"
	has(t, l.Sh(125, path+"; $exeat run --allow npm -- true"), "npm is not on PATH", "hosts: [https://mirror.example/]")
	out := l.Sh(0, path+`:$PWD/../tools:/usr/bin:/bin
		$exeat init
		$exeat check policy.yaml
		$exeat run --allow npm -- sh -c 'curl -sS ${npm_config_registry}pad https://npm.test/other'
		test ! -e ../escaped`)
	has(t, out, "policy.yaml: valid", "does not allow GET /other")
	wantAll(t, "requests", l.Seen().Requests, "GET npm.test/team/pad")
	has(t, l.Read("policy.yaml"), "preset: npm@1", "hosts: [https://npm.test/team]", "there is package.json")
	lacks(t, out+l.Read("policy.yaml"), "hunter2")
	has(t, l.Sh(1, "exeat init"), "already exists")
	// A run would use the policy that init wrote and trusted.
	l.Sh(0, "rm policy.yaml")
	l.Write("../tools/npm", "#!/bin/sh\necho http://localhost:4873/\n")
	has(t, l.Sh(125, "PATH=$PWD/../tools:$PATH exeat run --allow npm -- true"), `"dial: localhost:4873"`)
}
