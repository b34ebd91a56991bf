package rules_test

import (
	"errors"
	"net/netip"
	"strings"
	"testing"

	"github.com/exeat/exeat/rules"
	"github.com/exeat/exeat/rules/credentials"
)

const guardedPolicy = `version: 1
services:
  api:
    hosts: [api.test]
    allow:
      - GET /v1/**
      - graphql /graphql query
      - {rule: graphql /graphql mutation comment, args: {repo: mine}}
      - {rule: POST /messages, json: {channel: C1}}
      - {rule: POST /once, max_calls: 1}
    ask: [POST /refunds]
    deny: [ANY /admin/**]
    credential: {placeholder: TOKEN, from: {env: API_KEY}}
  forge: {hosts: [forge.test], allow: [git push /acme/app refs/heads/agent/**]}
  tls-only: {hosts: ["narrow.test:443"], allow: [GET /a], deny: [ANY /admin]}
  family: {hosts: ["*.family.test"], allow: [GET /**], ask: [POST /pay], limits: {requests: 5}}
  inside: {hosts: [inside.test], networks: [10.0.0.0/8], allow: [GET /a]}
  fixed: {hosts: [fixed.test], dial: "127.0.0.1:9", allow: [GET /a]}
  db: {hosts: ["db.test:5432"], protocol: tcp}
  cheap: {hosts: [two.test], allow: [GET /cheap]}
  dear: {hosts: [two.test], allow: [GET /dear], limits: {requests: 1}}
  index: {hosts: ["*.crates.io"], ask: [GET /**]}
  mail: {hosts: [mail.test], allow: [GET /inbox]}
flows:
  - {after: [mail], to: ["*"], then: deny}
`

func bindForGrants(t *testing.T, text string, o rules.Options) (*rules.Policy, rules.Recipe) {
	t.Helper()
	file, err := rules.Parse("policy.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	policy, recipe, err := file.BindWithRecipe(o)
	if err != nil {
		t.Fatal(err)
	}
	return policy, recipe
}

// verdictOn judges a request that is written like a rule with a URL.
func verdictOn(t *testing.T, p *rules.Policy, line string) rules.Verdict {
	t.Helper()
	r, err := rules.ParseWords(strings.Fields(line), rules.Details{})
	if err != nil {
		t.Fatal(err)
	}
	return p.Decide(r)
}

func mirrorAt(url string) rules.Options {
	find := func(string) (rules.Mirror, error) { return rules.Mirror{URLs: []string{url}}, nil }
	return rules.Options{FindMirror: find}
}

func TestAGrantAllowsWhatItNames(t *testing.T) {
	policy, _ := bindForGrants(t, guardedPolicy, rules.Options{})
	for grant, c := range map[string]struct{ request, credential string }{
		"docs.test":                              {request: "GET docs.test/any/page"},
		"*.docs.test":                            {request: "GET a.docs.test/"},
		"GET new.test:8443/a":                    {request: "GET new.test:8443/a"},
		"8.8.8.8":                                {request: "GET 8.8.8.8/"},
		"GET narrow.test:443/b":                  {request: "GET narrow.test/b"},
		"forge.test":                             {request: "GET forge.test/acme/app/issues"},
		"PUT a.family.test/x":                    {request: "PUT a.family.test/x"},
		"pypi":                                   {request: "GET pypi.org/simple/requests/"},
		"npm":                                    {request: "GET mirror.test/left-pad"},
		"DELETE api.test/v1/things/*":            {"DELETE api.test/v1/things/7", "TOKEN"},
		"graphql api.test/graphql mutation star": {"graphql api.test/graphql mutation star", "TOKEN"},
		"git fetch forge.test/acme/other":        {request: "git fetch forge.test/acme/other"},
		"git push forge.test/acme/app refs/heads/a/**": {request: "git push forge.test/acme/app refs/heads/a/b"},
		"mcp tools.test/mcp search":                    {request: "mcp tools.test/mcp search"},
	} {
		t.Run(grant, func(t *testing.T) {
			effect, err := policy.TryGrant(grant, mirrorAt("https://mirror.test"), nil)
			if err != nil {
				t.Fatal(err)
			}
			before := verdictOn(t, policy, c.request)
			after := verdictOn(t, effect.Policy, c.request)
			if !before.Denied() || !after.Allowed() || effect.Credential != c.credential {
				t.Errorf("before: %v; after: %v %s; credential %q", before.Action, after.Action, after.Message,
					effect.Credential)
			}
			if effect.Policy.Digest() == policy.Digest() {
				t.Error("the digest is the same")
			}
		})
	}
}

func TestAGrantThatWouldGetRoundThePolicyOrDoNothingSaysWhy(t *testing.T) {
	policy, _ := bindForGrants(t, guardedPolicy, rules.Options{})
	const private, sidestep, port = "never opens a private address", "would get round", "on another port"
	for grant, why := range map[string]string{
		"10.0.0.7": private, "10.0.0.0/8": private, "0.0.0.0/0": private, "169.254.169.254": private,
		"[::1]:80": private, "[::ffff:10.0.0.7]:80": private, "[64:ff9b::a00:7]:80": private,
		"localhost:3000": private, "app.localhost": private, "*.localhost": private,
		"GET inside.test/b": private, "GET fixed.test/b": private, "npm": private,

		"POST api.test/graphql": sidestep, "api.test": sidestep, "WS api.test/graphql": sidestep,
		"PUT api.test/GraphQL/": sidestep, "POST api.test/mess*": sidestep, "ANY api.test/**": sidestep,
		"graphql api.test/graphql mutation":         sidestep,
		"graphql api.test/graphql mutation comment": sidestep,
		"graphql api.test/graphql mutation com*":    sidestep,
		"mcp api.test/messages send":                sidestep,
		"POST forge.test/**":                        sidestep,
		"POST forge.test/acme/app/git-receive-pack": sidestep,

		"GET api.test:8443/admin": port, "GET narrow.test/admin": port, "POST a.family.test:8443/pay": port,
		"*:8443": port, "*.test": port,

		"GET api.test/admin/users": `by its rule "ANY /admin/**"`,
		"POST api.test/refunds":    "wants approval",
		"POST a.family.test/pay":   "wants approval",
		"GET api.test/v1/a":        "allowed that already",
		"POST api.test/once":       "allowed that already",
		"GET two.test/**":          "treat its requests differently",
		"GET db.test:5432/":        "protocol tcp",
		"cargo":                    "belongs to service index",
		"anthropic":                "needs its credential",
		"nonesuch":                 "nonesuch:443",
		"GET new.test/${task}":     "{name}",
	} {
		t.Run(grant, func(t *testing.T) {
			_, err := policy.TryGrant(grant, mirrorAt("https://10.0.0.7/npm"), nil)
			if err == nil || !strings.Contains(err.Error(), why) {
				t.Errorf("got %v, want an error with %q", err, why)
			}
		})
	}
}

func TestAWideGrantLeavesRestrictionsInForce(t *testing.T) {
	policy, _ := bindForGrants(t, guardedPolicy, rules.Options{})
	grants := []string{
		"ANY a.family.test/**", "ANY narrow.test:443/**", "POST api.test/o*", "POST api.test/r*", "new.test",
	}
	granted, refused := policy.WithGrants(grants, rules.Options{})
	if len(refused) > 0 {
		t.Fatal(refused)
	}
	for request, want := range map[string]rules.Action{
		"PUT narrow.test/b": rules.Allow, "PUT narrow.test/admin": rules.Deny,
		"POST a.family.test/a": rules.Allow, "POST a.family.test/pay": rules.Ask,
		"POST api.test/reports": rules.Allow, "POST api.test/refunds": rules.Ask,
	} {
		if got := verdictOn(t, granted, request).Action; got != want {
			t.Errorf("%s: got %v, want %v", request, got, want)
		}
	}
	if name, limits := verdictOn(t, granted, "POST a.family.test/a").Service.Budget(); limits.Requests != 5 {
		t.Errorf("the request is charged to %s, with %+v", name, limits)
	}
	if calls := verdictOn(t, granted, "POST api.test/once").Calls; len(calls) != 1 {
		t.Errorf("the request counts against %v", calls)
	}
	marks := []string{"mail"}
	if v := granted.AfterMarks(verdictOn(t, granted, "GET new.test/"), marks); v.Reason != rules.FlowDenied {
		t.Errorf("after the mark: %+v", v.Refusal)
	}
	if _, err := policy.TryGrant("new.test", rules.Options{}, marks); err == nil {
		t.Error("a grant that the flow denies was taken")
	}
}

func TestAGrantTakesNoRequestFromAService(t *testing.T) {
	policy, _ := bindForGrants(t, `version: 1
services:
  a: {hosts: [api.test], allow: [GET /a]}
  b: {hosts: [api.test], allow: [GET /b], redirects: follow}
`, rules.Options{})
	granted, _ := policy.WithGrants([]string{"api.test"}, rules.Options{})
	if !verdictOn(t, granted, "GET api.test/c").Allowed() {
		t.Error("the grant does not apply")
	}
	if s := verdictOn(t, granted, "GET api.test/b").Service; s.Name() != "b" {
		t.Errorf("service %s has the request", s.Name())
	}
}

func TestPushesCanBeGrantedBesideTheForgesPresets(t *testing.T) {
	for _, forge := range []string{"github", "gitlab"} {
		for _, hasToken := range []bool{true, false} {
			policy, _ := bindForGrants(t, "version: 1", rules.Options{
				Allow:    []string{forge},
				IsSet:    func(string) bool { return hasToken },
				UseLogin: func(credentials.Login) bool { return true },
			})
			push := "git push " + forge + ".com/acme/app refs/heads/fix"
			effect, err := policy.TryGrant(push, rules.Options{}, nil)
			if err != nil || !verdictOn(t, effect.Policy, push).Allowed() || (hasToken && effect.Credential == "") {
				t.Errorf("%s, with a token: %v: %+v, %v", push, hasToken, effect, err)
			}
		}
	}
}

func TestAGrantStaysWithinItsParent(t *testing.T) {
	parent, _ := bindForGrants(t, "version: 1", rules.Options{Allow: []string{"GET docs.test/a"}})
	own, _ := bindForGrants(t, "version: 1", rules.Options{})
	child := own.Within(rules.Bound{Owner: "parent task p", Policy: parent})
	effect, err := child.TryGrant("GET docs.test/a/**", rules.Options{}, nil)
	if err != nil || !verdictOn(t, effect.Policy, "GET docs.test/a").Allowed() {
		t.Fatal(err)
	}
	if verdictOn(t, effect.Policy, "GET docs.test/a/b").Allowed() {
		t.Error("the grant has widened the parent's policy")
	}
	if _, err := child.TryGrant("other.test", rules.Options{}, nil); !strings.Contains(err.Error(), "parent task p") {
		t.Error(err)
	}
}

func TestAGrantedAddressIsNotTheGatewaysOwn(t *testing.T) {
	address := netip.MustParseAddr("8.8.8.8")
	isLocal := func(netip.Addr) bool { return true }
	named, _ := bindForGrants(t, "version: 1", rules.Options{Allow: []string{"8.8.8.8"}})
	empty, _ := bindForGrants(t, "version: 1", rules.Options{})
	granted, _ := empty.WithGrants([]string{"8.8.8.8"}, rules.Options{})
	for policy, wantOpen := range map[*rules.Policy]bool{named: true, granted: false} {
		err := verdictOn(t, policy, "GET 8.8.8.8/").Service.CheckAddress(rules.HostOf(address), address, isLocal)
		if (err == nil) != wantOpen {
			t.Errorf("want it open: %v; got %v", wantOpen, err)
		}
	}
}

func TestAGrantedPresetHasNoCredentialOrSettings(t *testing.T) {
	options := rules.Options{IsSet: func(string) bool { return true }}
	policy, _ := bindForGrants(t, "version: 1", options)
	effect, err := policy.TryGrant("github", options, nil)
	if err != nil {
		t.Fatal(err)
	}
	for _, s := range effect.Policy.Services() {
		if s.HasCredential() {
			t.Errorf("service %s has a credential", s.Name())
		}
	}
	if env := effect.Policy.Setup(nil, "/files").Env; len(env) > 0 || len(effect.Notices) == 0 {
		t.Errorf("variables %v, notices %q", env, effect.Notices)
	}
	if _, err := effect.Policy.TryGrant("github@1", options, nil); !errors.Is(err, rules.ErrAllowedAlready) {
		t.Errorf("a second time: %v", err)
	}
}

func TestGrantsMeanTheSameInAnyOrderAndInAnotherProcess(t *testing.T) {
	policy, recipe := bindForGrants(t, "version: 1", rules.Options{Learn: true})
	recipe.Grants = []string{"POST a.docs.test/x", "*.docs.test"}
	granted, _ := policy.WithGrants([]string{recipe.Grants[1], recipe.Grants[0]}, rules.Options{})
	rebound, err := recipe.Bind()
	if err != nil || rebound.Digest() != granted.Digest() {
		t.Fatal("the recipe gives another policy: ", err)
	}
	for request, isLearnt := range map[string]bool{"GET a.docs.test/y": false, "GET other.test/": true} {
		if v := verdictOn(t, rebound, request); !v.Allowed() || (v.WouldRefuse != "") != isLearnt {
			t.Errorf("%s: %+v", request, v)
		}
	}
}
