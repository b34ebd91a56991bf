package rules_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/exeat/exeat/rules"
)

// inEveryForm returns a policy with one more rule: as a grant, as a flag, and saved.
func inEveryForm(t *testing.T, text, rule string) map[string]*rules.Policy {
	t.Helper()
	plain, _ := bindForGrants(t, text, rules.Options{})
	granted, refused := plain.WithGrants([]string{rule}, rules.Options{})
	flagged, _ := bindForGrants(t, text, rules.Options{Allow: []string{rule}})
	saved, _ := bindForGrants(t, fmt.Sprintf("%sallow: [%q]\n", text, rule), rules.Options{})
	forms := map[string]*rules.Policy{"flag": flagged, "saved": saved}
	if len(refused) == 0 {
		forms["grant"] = granted
	}
	return forms
}

func TestAnExtraRuleKeepsTheGuardsOfItsHost(t *testing.T) {
	const policy = `version: 1
services:
  a:
    hosts: [api.test]
    allow: [GET /a]
    credential: &key {placeholder: KEY, from: {env: KEY}}
    reveal_fields: [secret]
  b: {hosts: [api.test], allow: [GET /b], credential: *key, secret_fields: [secret], token_paths: [/mint]}
  c: {hosts: [api.test], credential: *key, login: {name: acme, token_url: "https://api.test/token"}}
`
	forms := inEveryForm(t, policy, "POST api.test/mint")
	if len(forms) != 3 {
		t.Error("the grant was refused")
	}
	for form, p := range forms {
		v := verdictOn(t, p, "POST api.test/mint")
		s := v.Service
		hidesSecret := slices.Contains(s.SecretFields(), "secret") && len(s.RevealedFields()) == 0
		if !v.Allowed() || !s.DefinesLogin() || !s.IsTokenPath("/mint") || !hidesSecret {
			t.Errorf("%s: %v by a service that lacks a guard:\n%s", form, v.Action, p.YAML())
		}
	}
}

func TestAnExtraRuleTakesNoRequestFromALimit(t *testing.T) {
	const policy = `version: 1
services:
  cheap: {hosts: [two.test, "*.two.test", asks.test], allow: [GET /cheap]}
  dear: {hosts: [two.test, "*.two.test"], allow: [GET /dear], limits: {requests: 1}}
  pay: {hosts: [asks.test], ask: [POST /pay], limits: {requests: 1}}
`
	for form, p := range inEveryForm(t, policy, "two.test") {
		name, limits := verdictOn(t, p, "GET two.test/dear").Service.Budget()
		if limits.Requests != 1 || !verdictOn(t, p, "GET two.test/new").Allowed() {
			t.Errorf("%s: the request is charged to %s, or the rule does not apply", form, name)
		}
	}
	file, err := rules.Parse("policy.yaml", []byte(policy))
	if err != nil {
		t.Fatal(err)
	}
	for _, rule := range []string{"POST a.two.test/new", "POST asks.test/**"} {
		_, err := file.Bind(rules.Options{Allow: []string{rule}})
		if err == nil || !strings.Contains(err.Error(), "different limits") {
			t.Errorf("%s: %v", rule, err)
		}
	}
}

func TestAGrantIsNotSavedIfItWouldGainByThat(t *testing.T) {
	const policy = `version: 1
services:
  api: {hosts: [api.test], allow: [GET /a], credential: {placeholder: KEY, from: {env: KEY}}}
  unset: {hosts: [unset.test], allow: [GET /a], credential: {first_of: [{placeholder: NO, from: {env: NO}}]}}
`
	base, _ := bindForGrants(t, policy, rules.Options{})
	for grant, want := range map[string]string{
		"docs.test":                   "saved: ",
		"POST docs.test/a":            "saved: ",
		"POST api.test/b":             "saved: ",
		"pypi":                        "saved: once saved, a preset also applies",
		"git fetch github.com/a/b":    "saved: once saved, these requests carry your credential for github",
		"github":                      "refused: in a policy the preset github brings your credential",
		"POST api.github.com/graphql": "refused: once saved, these requests carry your credential for github",
		"DELETE unset.test/b":         "refused: once saved, these requests carry your credential for unset",
		"8.8.8.8":                     "refused: in a policy an address is open",
	} {
		effect, err := base.TryGrant(grant, rules.Options{}, nil)
		if err != nil {
			t.Fatal(grant, err)
		}
		notice, err := effect.Policy.CheckSave(grant)
		got := "saved: " + notice
		if err != nil {
			got = "refused: " + err.Error()
		}
		if !strings.HasPrefix(got, want) || (want == "saved: " && got != want) {
			t.Errorf("%s: got %q, want %q", grant, got, want)
		}
	}
}
