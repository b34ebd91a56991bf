package rules_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/exeat/exeat/rules"
	"github.com/exeat/exeat/rules/credentials"
)

const loginPolicy = `
version: 1
services:
  api:
    hosts: [api.test]
    allow:
      - GET /always
      - {if: login, rule: GET /profile}
      - {unless: login, rule: GET /usage}
    credential:
      first_of:
        - {placeholder: KEY, from: {env: KEY}}
        - {login: acme}
  chat: {hosts: [chat.test], allow: [GET /**], credential: {login: acme, as: [basic, bearer], always: true}}
  auth:
    hosts: [auth.test]
    login:
      name: acme
      token_url: https://auth.test/token
      unless_set: KEY
      hint: run "acme login"
      client_id: cli
      scopes: [read]
      access_token: {format: jwt}
      refresh_token: {prefix: 1//}
      fields: [account]
      account: account.email
      revoke_url: https://auth.test/revoke
      revoke_json: '{"token": "${token}"}'
      callback: {path: /callback, ports: [1455]}
      agent: {command: acme, unless_files: [.acme]}
      terminal_only: true
      files: {~/.acme.json: '{"token": "${access_token}"}'}
`

func bindLoginPolicy(t *testing.T, text string, o rules.Options) *rules.Policy {
	t.Helper()
	file, err := rules.Parse("policy.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	policy, err := file.Bind(o)
	if err != nil {
		t.Fatal(err)
	}
	return policy
}

// loginVerdicts returns, for each request, its reason or else the login that it would get.
func loginVerdicts(t *testing.T, policy *rules.Policy, requests ...string) string {
	t.Helper()
	var verdicts []string
	for _, words := range requests {
		request, err := rules.ParseWords(strings.Fields(words), rules.Details{})
		if err != nil {
			t.Fatal(err)
		}
		v := policy.Decide(request)
		if v.Denied() {
			verdicts = append(verdicts, string(v.Reason))
			continue
		}
		c, _ := v.Service.Credential()
		verdicts = append(verdicts, "allow:"+c.Login)
	}
	return strings.Join(verdicts, " ")
}

func TestAVariableTurnsALoginOff(t *testing.T) {
	for hasKey, want := range map[bool]string{
		false: "allow:acme allow:acme operation_not_allowed allow:acme allow:",
		true:  "allow: operation_not_allowed allow: host_not_allowed host_not_allowed",
	} {
		policy := bindLoginPolicy(t, loginPolicy, rules.Options{IsSet: func(string) bool { return hasKey }})
		got := loginVerdicts(t, policy, "GET https://api.test/always", "GET https://api.test/profile",
			"GET https://api.test/usage", "GET https://chat.test/", "POST https://auth.test/token")
		if got != want {
			t.Errorf("with a key %t: got %s, want %s", hasKey, got, want)
		}
	}
}

func TestTheEffectivePolicyAndTheDigestHaveALogin(t *testing.T) {
	policy := bindLoginPolicy(t, loginPolicy, rules.Options{})
	if hosts := policy.Logins()[0].Hosts; !slices.Equal(hosts, []string{"api.test", "chat.test"}) {
		t.Errorf("the login's hosts are %q", hosts)
	}
	again := bindLoginPolicy(t, policy.YAML(), rules.Options{})
	// The effective policy leaves out the variables that were asked about.
	logins := slices.Clone(policy.Logins())
	logins[0].UnlessSet = nil
	if again.Digest() != policy.Digest() || fmt.Sprint(again.Logins()) != fmt.Sprint(logins) {
		t.Errorf("the effective policy is another:\n%s", policy.YAML())
	}
	for _, part := range []string{"auth.test/token", "auth.test/revoke", "client_id: cli"} {
		changed := bindLoginPolicy(t, strings.Replace(loginPolicy, part, part+"x", 1), rules.Options{})
		if changed.Digest() == policy.Digest() {
			t.Errorf("the digest does not cover %s", part)
		}
	}
}

func TestMistakesInALoginAreNamed(t *testing.T) {
	for _, c := range []struct{ from, to, want string }{
		{"{login: acme, as", "{login: acne, as", "no service has a login called acne"},
		{"name: acme", "name: ../acme", "a login's name may hold only"},
		{"https://auth.test/token", "https://other.test/token", "add other.test to hosts"},
		{"https://auth.test/token", "http://auth.test/token", "with https"},
		{"https://auth.test/token", "[https://auth.test/token, https://api.test/token]", "must have one host"},
		{"[chat.test]", `["*.chat.test"]`, "list exact hosts"},
		{"always: true", "allow_plaintext: true", "allow_plaintext does not go with login"},
		{"fields: [account]", "fields: [account, id_token]", "a token cannot be one of fields"},
		{"${access_token}", "${acess_token}", "${acess_token} is not a value"},
		{`"${token}"`, "${token}", "is JSON such as"},
		{"ports: [1455]", "ports: [80]", "from 1024"},
		{"- {login: acme}", "- {login: acme}\n        - {placeholder: B, from: {env: B}}", "must be the last"},
	} {
		_, err := rules.Parse("policy.yaml", []byte(strings.Replace(loginPolicy, c.from, c.to, 1)))
		if !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("with %s: got %v, want %q", c.to, err, c.want)
		}
	}
}

func TestGitHubsLoginIsOnOnlyWhereItCanBeUsed(t *testing.T) {
	const off = "denied_by_rule denied_by_rule allow: allow:"
	const on = "allow:github allow:github allow:github allow:github"
	yes := func(credentials.Login) bool { return true }
	hasToken := func(variable string) bool { return variable == "GH_TOKEN" }
	for name, c := range map[string]struct {
		keys    string
		options rules.Options
		want    string
	}{
		"at a terminal":     {"", rules.Options{UseLogin: yes}, on},
		"unattended":        {"", rules.Options{}, off},
		"with a token":      {"", rules.Options{UseLogin: yes, IsSet: hasToken}, off},
		"with a credential": {", credential: {from: {file: token}}", rules.Options{UseLogin: yes}, off},
		"with none":         {", credential: none", rules.Options{UseLogin: yes}, off},
	} {
		t.Run(name, func(t *testing.T) {
			c.options.Allow = []string{"GET github.com/team/widget"}
			text := "version: 1\nservices: {github: {preset: github@2, repos: [a/b], push: [c]" + c.keys + "}}"
			policy := bindLoginPolicy(t, text, c.options)
			got := loginVerdicts(t, policy, "POST https://github.com/login/device/code",
				"POST https://github.com/login/oauth/access_token", "GET https://api.github.com/user",
				"GET https://github.com/team/widget")
			if got != c.want {
				t.Errorf("got %s, want %s", got, c.want)
			}
			first := bindLoginPolicy(t, strings.Replace(text, "@2", "@1", 1), c.options)
			if isSame := first.Digest() == policy.Digest(); isSame != (c.want == off) {
				t.Errorf("github@2 is the same as github@1: %t; a correction belongs in both", isSame)
			}
		})
	}
}
