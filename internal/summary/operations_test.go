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

func TestOperationsThatMayHaveWrittenAreListed(t *testing.T) {
	failed := sshEvent("ssh exec", "deploy")
	failed.Verdict.Message = "the origin answered with exit status 1"
	rolledBack := sshEvent("sql insert", "users")
	rolledBack.Request.Protocol = rules.Postgres
	rolledBack.Verdict.Message = "the origin answered with SQLSTATE 23505"
	push := func(report string) proxy.Event {
		e := sshEvent(rules.GitPush, "refs/heads/x")
		e.Excerpt = new(proxy.Excerpt)
		_, _ = e.Excerpt.Response.Write([]byte(report))
		return e
	}
	var activity summary.Activity
	for _, e := range []proxy.Event{
		sshEvent(rules.GitFetch, ""), failed, rolledBack, push(""),
		push("000eunpack ok\n0014ok refs/heads/x\n0000"), push("000eunpack ok\n0017ng refs/heads/x no\n0000"),
	} {
		e.Verdict.Action = rules.Allow
		e.Address = netip.MustParseAddr("192.0.2.1")
		activity.AddRequest(e)
	}
	const want = `exeat: what the command did:
  sent a push to git.test/acme/app, whose result is not known in full
  pushed to git.test/acme/app: refs/heads/x
  sent writes: 1 to ssh://git.test/acme/app.git
`
	if text := activity.Text(nil, false); text != want {
		t.Errorf("the summary is %q", text)
	}
}
