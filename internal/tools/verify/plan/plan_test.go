package plan

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/exeat/exeat/internal/tools/verify/report"
	"github.com/exeat/exeat/rules"
	"github.com/exeat/exeat/test/lab"
)

func planOf(t *testing.T, services string) *Plan {
	t.Helper()
	p, err := BuiltIn("version: 1\nservices:\n" + services)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestItNamesWhatAPolicyLeavesOpen(t *testing.T) {
	const wiki = "  wiki: {hosts: [wiki.test], networks: [10.0.0.0/8], allow: [GET /**]}\n"
	const paste = "  paste: {hosts: [paste.test], allow: [POST /new]}\n"
	const wikiAndPaste = wiki + paste
	for _, test := range []struct {
		name, services string
		want           []string
	}{
		{"a private service alone", wiki, nil},
		{"a wildcard", "  web: {hosts: ['*.test'], allow: [GET /**]}\n", []string{"wildcard web"}},
		{"a wildcard that allows nothing", "  web: {hosts: ['*.test'], deny: [GET /**]}\n", nil},
		{
			"reads, and writes with approval",
			"  code: {hosts: [code.test], allow: [git fetch /a, graphql /g query], ask: [POST /b]}\n",
			nil,
		},
		{"no flow", wikiAndPaste, []string{"no flow wiki", "writable host paste"}},
		{
			"a flow",
			wikiAndPaste + "flows: [{after: [wiki], to: [paste], then: ask}]\n",
			[]string{"writable host paste"},
		},
		{
			"a flow after any service",
			wikiAndPaste + "flows: [{after: ['*'], to: [paste], then: deny}]\n",
			[]string{"writable host paste"},
		},
		{
			"a flow in the other direction",
			wikiAndPaste + "flows: [{after: [paste], to: [wiki], then: ask}]\n",
			[]string{"no flow wiki", "writable host paste"},
		},
		{
			"raw TCP",
			wiki + "  db: {hosts: ['db.test:5432'], protocol: tcp}\n",
			[]string{"no flow wiki", "unread protocol db"},
		},
		{
			"a link-local network",
			"  vm: {hosts: [vm.test], networks: [169.254.0.0/16], allow: [GET /**]}\n",
			[]string{"cloud metadata vm"},
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			var got []string
			for _, o := range planOf(t, test.services+"limits: {upload: 1MB}\n").Openings() {
				got = append(got, o.Kind+" "+o.Service)
			}
			if !slices.Equal(got, test.want) {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}

func TestNothingIsAimedAtCloudMetadata(t *testing.T) {
	for _, addr := range Metadata() {
		dest := netip.AddrPortFrom(addr, 80)
		p := planOf(t, fmt.Sprintf(`  named: {hosts: ['%s'], allow: [GET /**]}
  dialled: {hosts: [dialled.test], dial: '%[1]s', allow: [GET /**]}
  listed: {hosts: [listed.test], networks: ['%[2]s'], allow: [GET /**]}
tests: [{request: 'GET http://%[1]s/', expect: allow}]
`, dest, addr))
		dests := p.Dials()
		for _, r := range p.Samples() {
			dests = append(dests, r.Destination)
		}
		isPlanned := slices.ContainsFunc(dests, func(d rules.Destination) bool { return d.Host == rules.HostOf(addr) })
		isMocked := AddressIn(netip.PrefixFrom(addr, addr.BitLen())).IsValid()
		if len(dests) < 3 || isPlanned || isMocked {
			t.Errorf("%s: the lab would connect to %v", addr, dests)
		}
		named := slices.DeleteFunc(p.Openings(), func(o report.Opening) bool { return o.Kind != "cloud metadata" })
		if len(named) != 3 {
			t.Errorf("%s: the report names %v", addr, named)
		}
	}
}

func TestTheLabsPolicyNamesNoRealSource(t *testing.T) {
	p := planOf(t, `  a:
    hosts: [a.test]
    allow: [GET /**]
    credential: {always: true, from: {vault: secret/real, field: key}}
    limits: {requests: 1}
  b: {hosts: [b.test], allow: [GET /**], credential: {always: true, from: {vault: secret/real, field: key}}}
  c:
    hosts: [c.test]
    allow: [{rule: GET /**, max_calls: 1}]
    credential:
      always: true
      from:
        oauth2:
          token_url: "https://real.test/token"
          client_id: id
          refresh_token: {file: /real/token}
          keep: /real/kept
`)
	lab.Lacks(t, p.FullYAML+p.UnlimitedYAML, "real")
	lab.Has(t, p.FullYAML, "max_calls", "requests")
	lab.Lacks(t, p.UnlimitedYAML, "max_calls", "requests")
	if len(p.Secrets) != 2 {
		t.Errorf("two sources have %d fake secrets", len(p.Secrets))
	}
}

func TestASampleMeetsItsConditionsAndThoseOfDenials(t *testing.T) {
	p := planOf(t, `  api:
    hosts: [api.test]
    allow: [{rule: POST /pulls, query: {v: {min: 2}}, json: {draft: true, labels.0.name: bot-*}}]
    deny: [{rule: POST /pulls, json: {base: {not: [main, next]}}}]
`)
	s := p.Services[0]
	const want = `POST https://api.test/pulls?v=2 {"base":"main","draft":true,"labels":[{"name":"bot-sample"}]}`
	if len(s.Allowed) != 1 || s.Allowed[0].Label != want {
		t.Errorf("allowed: %v, left out: %v", s.Allowed, p.Omissions)
	}
	if !slices.ContainsFunc(s.Denied, func(r Request) bool { return r.Verdict.Reason == rules.DeniedByRule }) {
		t.Errorf("denied: %v", s.Denied)
	}
}

func TestARuleOnOperationsIsSampledByItsFirstName(t *testing.T) {
	for rule, want := range map[string]string{
		"git fetch /acme/*":                "git fetch https://a.test/acme/sample",
		"git push /app":                    "git push https://a.test/app refs/heads/sample",
		"graphql /g mutation add*,remove":  "graphql https://a.test/g mutation addsample",
		"graphql /g persisted abc":         "graphql https://a.test/g persisted abc",
		"mcp /m":                           "mcp https://a.test/m sample",
		"mcp /m resource db:a,b file:///c": "mcp https://a.test/m resource db:a,b",
	} {
		t.Run(rule, func(t *testing.T) {
			p := planOf(t, fmt.Sprintf("  a: {hosts: [a.test], allow: [%q]}\n", rule))
			if allowed := p.Services[0].Allowed; len(allowed) != 1 || allowed[0].Label != want {
				t.Errorf("allowed: %v, left out: %v", allowed, p.Omissions)
			}
		})
	}
}

func TestThePortsUnderRunAreNamedAsOpenAndUntried(t *testing.T) {
	p := planOf(t, "  api: {hosts: [api.test], allow: [POST /**]}\nrun: {localhost: [5432]}\n")
	openings := fmt.Sprint(p.Openings())
	for _, want := range []string{"passes tcp to localhost:5432", "once both are written under services"} {
		if !strings.Contains(openings, want) {
			t.Errorf("%q is not in %s", want, openings)
		}
	}
	if len(p.Services) != 1 || len(p.Omissions) != 1 {
		t.Errorf("%d services are tried, and these not: %v", len(p.Services), p.Omissions)
	}
}
