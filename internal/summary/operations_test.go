package summary_test

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/exeat/exeat/internal/summary"
	"github.com/exeat/exeat/internal/task"
	"github.com/exeat/exeat/proxy"
	"github.com/exeat/exeat/rules"
)

const overSSH = "version: 1\nservices: {code: {hosts: [git.test], protocol: ssh, allow: [git fetch /**]}}"

func sshEvent(verb rules.Verb, name string) proxy.Event {
	to, _ := rules.ParseDestination("git.test:22", false)
	operations := []rules.Operation{{Verb: verb, Name: name}}
	r := rules.NewOperationRequest(rules.SSH, to, "acme/app.git", operations)
	return proxy.Event{Request: r, InConnection: true}
}

func TestARefusedOperationNamesTheRuleThatItLacks(t *testing.T) {
	u := user{t: t, file: overSSH}
	text, _ := u.run(func(policy *rules.Policy, s *summary.Summary) bool {
		e := sshEvent(rules.GitPush, "refs/heads/x")
		e.Verdict = policy.Decide(e.Request)
		s.Add(task.RecordOf(e), e.Request)
		s.ForgetAllowed(policy)
		return false
	})
	for _, want := range []string{
		"ssh://git.test/acme/app.git, git push refs/heads/x (operation_not_allowed)",
		"under allow or ask of service code in policy.yaml: git push /acme/app refs/heads/x\n",
	} {
		if !strings.Contains(text, want) || strings.Contains(text, "--allow") {
			t.Errorf("%q is not the advice in:\n%s", want, text)
		}
	}
}

func TestOnlyOperationsThatWroteCountAsWrites(t *testing.T) {
	var activity summary.Activity
	failed := sshEvent(rules.GitPush, "refs/heads/x")
	failed.Verdict.Message = "the origin answered with exit status 1"
	for _, e := range []proxy.Event{sshEvent(rules.GitFetch, ""), sshEvent(rules.GitPush, "refs/heads/x"), failed} {
		e.Verdict.Action = rules.Allow
		e.Address = netip.MustParseAddr("192.0.2.1")
		activity.AddRequest(e)
	}
	if text := activity.Text(nil, false); !strings.Contains(text, "sent writes: 1 to ssh://git.test/acme/app.git") {
		t.Errorf("the summary is %q", text)
	}
}
