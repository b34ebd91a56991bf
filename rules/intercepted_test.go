package rules_test

import (
	"strings"
	"testing"

	"github.com/exeat/exeat/rules"
)

const sshPolicy = `version: 1
services:
  code:
    hosts: [git.example]
    protocol: ssh
    allow:
      - git fetch /acme/*
      - {rule: "git push /acme/app refs/heads/agent/**", max_calls: 5}
    ask: [{rule: "git push /acme/app refs/heads/release", approvers: 2}]
    deny: [git fetch /acme/secret]
    credential: {user: "${agent}", from: {env: KEY}}
  db:
    hosts: [db.example]
    protocol: postgres
    credential: {placeholder: PGPASSWORD, from: {vault: database/creds/app, field: password}}
  web:
    hosts: [git.example]
    allow: [GET /**]
`

func bindIntercepted(t *testing.T, text string, o rules.Options) (*rules.Policy, error) {
	t.Helper()
	f, err := rules.Parse("policy.yaml", []byte(text))
	if err != nil {
		return nil, err
	}
	o.Params = map[string]string{"agent": "bot"}
	return f.Bind(o)
}

func mustBindIntercepted(t *testing.T, text string, o rules.Options) *rules.Policy {
	t.Helper()
	p, err := bindIntercepted(t, text, o)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func decideLine(t *testing.T, p *rules.Policy, line string) rules.Verdict {
	t.Helper()
	r, err := rules.ParseWords(strings.Fields(line), rules.Details{})
	if err != nil {
		t.Fatal(err)
	}
	v, err := p.DecideAfter(r, nil)
	if err != nil {
		t.Fatal(err)
	}
	return v
}

func outcomeOf(v rules.Verdict) string {
	if v.Denied() {
		return string(v.Reason)
	}
	return v.Action.String()
}

func TestGitRulesApplyUnderSSH(t *testing.T) {
	for _, o := range []rules.Options{{}, {Learn: true}} {
		p := mustBindIntercepted(t, sshPolicy, o)
		for line, want := range map[string]string{
			"git fetch ssh://git@git.example/acme/app.git":                           "allow",
			"git fetch ssh://git.example:22/acme/app/":                               "allow",
			"git fetch ssh://git.example/other/app":                                  "operation_not_allowed",
			"git fetch ssh://git.example/acme/secret":                                "denied_by_rule",
			"git fetch ssh://git.example/acme/SECRET.git/.git":                       "denied_by_rule",
			"git fetch ssh://git.example/acme/app/../secret":                         "ambiguous_request",
			"git fetch ssh://git.example/acme/%73ecret":                              "ambiguous_request",
			"git fetch ssh://git.example:2222/acme/app":                              "host_not_allowed",
			"git fetch ssh://git.example:443/acme/app":                               "host_not_allowed",
			"git fetch ssh://db.example:5432/acme/app":                               "protocol_not_allowed",
			"git push ssh://git.example/acme/app":                                    "allow",
			"git push ssh://git.example/acme/other":                                  "operation_not_allowed",
			"git push ssh://git.example/acme/app refs/heads/agent/x":                 "allow",
			"git push ssh://git.example/acme/app refs/heads/agent/x refs/heads/main": "operation_not_allowed",
			"git delete ssh://git.example/acme/app refs/heads/agent/x":               "operation_not_allowed",
			"git push ssh://git.example/acme/app refs/heads/release":                 "ask",
			"GET https://git.example:22/acme/app":                                    "protocol_not_allowed",
			"postgres://db.example/app SELECT 1":                                     "operation_not_allowed",
		} {
			if got := outcomeOf(decideLine(t, p, line)); got != want {
				t.Errorf("with %+v, %s gets %s, not %s", o.Learn, line, got, want)
			}
		}
	}
}

func TestOperationsOnAConnectionHaveTheTermsOfTheirRules(t *testing.T) {
	p := mustBindIntercepted(t, sshPolicy, rules.Options{})
	const refs = "refs/heads/agent/a refs/heads/agent/b refs/heads/release"
	v := decideLine(t, p, "git push ssh://git.example/acme/app "+refs)
	if v.Approvers != 2 || len(v.Calls) != 1 || v.Calls[0].Times != 2 {
		t.Errorf("the verdict is %+v", v)
	}
	if got := v.Descriptions(1)[0]; got != "push to refs/heads/release in acme/app" {
		t.Errorf("the first operation is %q", got)
	}
	if c, _ := v.Service.Credential(); c.User != "bot" {
		t.Errorf("the user is %q", c.User)
	}
}

func TestABoundLimitsOperationsOnAConnection(t *testing.T) {
	const fetch, push = "git fetch ssh://git.example/acme/app", "git push ssh://git.example/acme/app refs/heads/agent/x"
	const refused = "protocol_not_allowed"
	own := mustBindIntercepted(t, sshPolicy, rules.Options{})
	for service, want := range map[string][2]string{
		`{hosts: [git.example], protocol: ssh, allow: [git fetch /**]}`: {"allow", "operation_not_allowed"},
		`{hosts: ["git.example:22"], protocol: tcp}`:                    {"allow", "allow"},
		`{hosts: ["git.example:22"], allow: [ANY /**]}`:                 {refused, refused},
	} {
		bound := mustBindIntercepted(t, "version: 1\nservices: {s: "+service+"}", rules.Options{})
		p := own.Within(rules.Bound{Owner: "parent", Policy: bound})
		if got := [2]string{outcomeOf(decideLine(t, p, fetch)), outcomeOf(decideLine(t, p, push))}; got != want {
			t.Errorf("within %s the verdicts are %v, not %v", service, got, want)
		}
	}
}

func TestInterceptedServicesRefuseWhatHasNoEffect(t *testing.T) {
	const ssh, postgres = "a: {hosts: [h.example], protocol: ssh, ", "a: {hosts: [h.example], protocol: postgres, "
	for services, want := range map[string]string{
		ssh + "allow: [GET /**]}":                                      "is not one of protocol ssh",
		postgres + "allow: [git fetch /a]}":                            "is not one of protocol postgres",
		ssh + "allow: [{rule: git fetch /a, headers: {X: y}}]}":        "only for HTTP",
		ssh + "redirects: pass}":                                       "only for HTTP",
		ssh + "credential: {from: {env: K}}}":                          "user",
		ssh + "credential: {user: u, placeholder: P, from: {env: K}}}": "placeholder",
		postgres + "credential: {placeholder: P, from: {env: K}}}":     "user",
		postgres + "credential: {user: u, from: {env: K}}}":            "placeholder",
		ssh + "}, b: {hosts: [h.example], protocol: ssh}":              "belongs to one service",
		ssh + `}, b: {hosts: ["h.example:22"], protocol: tcp}`:         "belongs to one service",

		"a: {hosts: [h.example], credential: {user: u, always: true, from: {env: K}}}": "user is for protocols",
	} {
		_, err := bindIntercepted(t, "version: 1\nservices: {"+services+"}", rules.Options{})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: the error is %v, and lacks %q", services, err, want)
		}
	}
}

func TestNoExtraRuleAddsToAnInterceptedService(t *testing.T) {
	for _, line := range []string{"git fetch git.example:22/other/app", "git fetch ssh://git.example/other/app"} {
		_, err := bindIntercepted(t, sshPolicy, rules.Options{Allow: []string{line}})
		if err == nil || !strings.Contains(err.Error(), "add the rule there, in the policy") {
			t.Errorf("--allow %s: %v", line, err)
		}
		_, refused := mustBindIntercepted(t, sshPolicy, rules.Options{}).WithGrants([]string{line}, rules.Options{})
		if refused[line] == nil {
			t.Errorf("%s is granted", line)
		}
	}
}
