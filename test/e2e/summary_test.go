//go:build linux

package e2e

import (
	"crypto/ed25519"
	"encoding/pem"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/test/lab"
)

func TestTheSummaryListsOnlyThePushesThatTheServerTook(t *testing.T) {
	s, _ := newCILab(t)
	s.Write("policy.yaml", `{version: 1, services: {code: {hosts: [git.example.com], allow: [ANY /**],
  credential: {from: {env: GIT_TOKEN}, as: basic, always: true}}}}`)
	s.Sh(0, "git -C ../served/acme/app config receive.hideRefs refs/heads/locked")
	out := s.Run("--policy policy.yaml", cloneAndCommit+"! git push -q origin HEAD:topic HEAD:refs/heads/locked :v1")
	s.wantRefs("main=first", "topic=second")
	const want = `exeat: what the command did:
  pushed to git.example.com/acme/app: refs/heads/topic
  deleted from git.example.com/acme/app: refs/tags/v1
`
	if !strings.HasSuffix(out, want) {
		t.Error(out)
	}
}

func TestTheSummaryListsPullRequestsWritesAndTokens(t *testing.T) {
	l := site.New(t, lab.Ordinary)
	l.Write("policy.yaml", `version: 1
services:
  api: {hosts: [api.test], allow: [ANY /**]}
  model: {hosts: [model.test], allow: [POST /v1/messages], meter: anthropic}
prices: {small: {input: 1000, output: 2000}}
`)
	l.Handle(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if strings.HasSuffix(r.URL.Path, "/pulls") {
			w.WriteHeader(http.StatusCreated)
		}
		fmt.Fprint(w, `{"html_url": "https://api.test/acme/app/pull/7", "model": "small", `+
			`"usage": {"input_tokens": 100, "output_tokens": 20}}`)
	}))
	out := l.Run("--policy policy.yaml", `post() { curl -fsS -o /dev/null --json "$2" "https://$1"; }
		post api.test/repos/acme/app/pulls '{}'
		post api.test/graphql '{"query": "{ viewer { login } }"}'
		post api.test/notes '{}'
		post model.test/v1/messages '{"model": "small"}'`)
	const want = `exeat: what the command did:
  opened pull request https://api.test/acme/app/pull/7
  sent writes: 1 to api.test
  used 120 tokens (100 in, 20 out) of small
  spent 0.14 by the policy's prices
`
	if out != want {
		t.Error(out)
	}
}

func TestATaskNamesItsCommandWithoutItsSecrets(t *testing.T) {
	l := site.New(t, lab.Ordinary)
	const vaultToken = "of-the-gateway-0123456789"
	shaped := "ghp_" + strings.Repeat("a1B2", 9)
	flags := writeAPIPolicy(l, fromEnv)
	p := l.Start(`exeat run --id job -- sh -c 'echo ready; sleep 600' tool --password hunter2 "$1"`, shaped)
	awaitOutput(t, p, "ready")
	const command = "sh -c 'echo ready; sleep 600' tool --password XXXXXXXX XXXXXXXX"
	has(t, l.Sh(0, "exeat task list"), "DIRECTORY", l.Dir, command[:50])
	has(t, l.Sh(0, "exeat task show job; exeat task list --json"), command+"\n", `"directory": "`+l.Dir+`"`)
	l.Sh(0, "exeat task end job")
	p.Finish()

	// A command that is refused for its secrets is on record too.
	l.Sh(125, `VAULT_TOKEN=$2 exeat run `+flags+` -- echo "$1" "$2"`, secret, vaultToken)
	var commands []string
	for _, r := range l.Records() {
		if r.Kind == audit.Task && r.Directory == l.Dir {
			commands = append(commands, r.Operation+" "+r.Command)
		}
	}
	const refused = "echo XXXXXXXX XXXXXXXX"
	wantAll(t, "commands", commands, "start "+command, "end "+command, "start "+refused, "end "+refused)
	has(t, l.Sh(0, "exeat audit verify; exeat audit tail"), "command="+command)
}

func TestTheAdviceForSSHOpensItsPort(t *testing.T) {
	l := site.New(t, lab.Ordinary)
	_, key, _ := ed25519.GenerateKey(nil)
	block, err := ssh.MarshalPrivateKey(key, "")
	if err != nil {
		t.Fatal(err)
	}
	l.Write(l.Home+"/.ssh/id_ed25519", string(pem.EncodeToMemory(block)))
	const script = `bash -c 'exec 3<>/dev/tcp/git.test/22; echo SSH-2.0-client >&3; head -n1 <&3'`
	out := l.Run("--allow git.test", script)
	has(t, out, "connection to port 22, probably of git.test")
	advice := regexp.MustCompile(`add --policy FILE:\n +(.*)`).FindStringSubmatch(out)
	if advice == nil {
		t.Fatal(out)
	}
	l.Write("ssh.yaml", advice[1])
	if out := l.Run("--allow git.test --policy ssh.yaml", script); !strings.HasPrefix(out, "SSH-2.0-") {
		t.Error(out)
	}
}
