package rules

import (
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/exeat/exeat/internal/errtext"
	"github.com/exeat/exeat/internal/strictyaml"
	"github.com/exeat/exeat/rules/internal/collections"
	"github.com/exeat/exeat/rules/internal/policyfile"
	"github.com/exeat/exeat/test/golden"
)

// reloaded fails the test unless p's YAML loads as the same policy but for names.
func reloaded(t *testing.T, p *Policy) *Policy {
	t.Helper()
	text := p.YAML()
	file, err := Parse("/elsewhere/effective.yaml", []byte(text))
	if err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	q, err := file.Bind(Options{})
	if err != nil || q.services.Len() != p.services.Len() {
		t.Fatalf("%v\n%s", err, text)
	}
	for i, name := range uniqueNames(p.Services()) {
		want := *p.Services()[i]
		want.name = name
		// A file cannot say that services share a budget, or that one lacks a credential.
		want.budget.name = name
		want.unsetSlots = nil
		if !want.HasCredential() {
			want.guards.TokenPaths = nil
			want.guards.SecretFields = nil
		}
		got := q.Services()[slices.IndexFunc(q.Services(), func(s *Service) bool { return s.name == name })]
		if got.canonicalForm() != want.canonicalForm() || !reflect.DeepEqual(got.credentials, want.credentials) {
			t.Errorf("got  %s\nwant %s", got.canonicalForm(), want.canonicalForm())
		}
	}
	placeholders := map[string]string{}
	for _, s := range p.Services() {
		if c, ok := s.Credential(); ok {
			placeholders[c.Placeholder.Env] = "held-in-" + c.Placeholder.Env
		}
	}
	got := q.Setup(placeholders, "/files")
	want := p.Setup(placeholders, "/files")
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %#v\nwant %#v", got, want)
	}
	if q.Limits() != p.Limits() || !slices.Equal(q.Canaries(), p.Canaries()) {
		t.Errorf("limits or canaries differ:\n%s", text)
	}
	return q
}

func outcome(v Verdict) string {
	return fmt.Sprint(v.Action, v.Reason, v.Approvers, v.MaxBody, len(v.Calls), v.Wildcard,
		v.Service != nil && v.Service.HasCredential())
}

func checkRoundTrip(t *testing.T, file *File, o Options) {
	t.Helper()
	// The first stands for a file without tests.
	tests := []policyfile.Test{{Request: strictyaml.Text{Value: "GET https://unnamed.test/"}}}
	for _, test := range append(tests, file.content.Tests...) {
		o.Params = file.SampleParams(test.Params)
		p, err := file.Bind(o)
		if err != nil {
			t.Fatal(err)
		}
		request, _ := parseTest(test, o)
		got := outcome(reloaded(t, p).Decide(request))
		want := outcome(p.Decide(request))
		if got != want {
			t.Errorf("%s: got %s, want %s", test.Request.Value, got, want)
		}
	}
}

func TestTheEffectivePolicyLoadsAgain(t *testing.T) {
	paths, _ := filepath.Glob("../testdata/policies/valid/*.yaml")
	if len(paths) == 0 {
		t.Fatal("no policies")
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			file, err := Load(path)
			if err != nil {
				t.Fatal(err)
			}
			checkRoundTrip(t, file, Options{IsSet: everySet, FindMirror: sampleMirror})
		})
	}
	for _, preset := range Presets() {
		t.Run(preset.String(), func(t *testing.T) {
			own := mustParse(t, preset.Text)
			checkRoundTrip(t, own, Options{IsSet: everySet})
			for _, isSet := range []func(string) bool{nil, everySet} {
				onlyTests := &File{content: policyfile.File{Tests: own.content.Tests}}
				options := Options{Allow: []string{preset.String()}, IsSet: isSet, FindMirror: sampleMirror}
				checkRoundTrip(t, onlyTests, options)
			}
		})
	}
	reloaded(t, new(Policy))
}

const everyKey = `version: 1
params: [repo]
services:
  go: {preset: go, hosts: [https://mirror.test/go, sums.test], limits: {download: 5GB},
    credential: {from: {file: key}, always: true, as: {basic: ci}}}
  go-2: {hosts: ["[2001:db8::1]:8443", 10.0.0.0/8], deny: ANY /**}
  db: {hosts: db.test:5432, protocol: tcp, networks: [10.2.0.0/16], dns_types: [SRV]}
  wide:
    hosts: "*.wide.test"
    dial: 127.0.0.1:8080
    allow: [{rule: "GET,POST /${repo}/**", max_url: 2KiB, max_body: 1001}, graphql /graphql query,
      {rule: "mcp /mcp a,b", args: {"x.y": {not: [1, "${user}"], optional: true}, z: {min: 1}}, query: {}},
      git push /a.git refs/heads/**]
    meter: openai
    ask: [DELETE /**, {rule: PUT /refunds, approvers: 2, max_calls: 3}]
    redirects: follow
    foreign_credentials: allow
    refuse_keys: true
    token_paths: [/login]
    limits: {rate: 5/10s, concurrent: 2}
    credential:
      placeholder: {env: WIDE, prefix: w_, suffix: _z, format: jwt}
      from: {vault: "db/${user}", field: password,
        write: {ttl: 10m, n: 5, text: "5", on: true, none: null, list: [a, {}], "<<": x}}
      as: [bearer, {header: X-Key}, {query: key}]
      allow_wildcard: true
      allow_plaintext: true
    env: {CONFIG: "${files}/wide.conf", LITERAL: "$${HOME}", EMPTY: ""}
    files: {wide.conf: "[wide]\nkey = ${placeholder}\n"}
    git: {credential.helper: ["", store]}
  s3: {hosts: s3.test, allow: GET /**,
    credential: {placeholder: AWS_ACCESS_KEY_ID, as: sigv4, from: {vault: aws/sts/a, field: secret_key, write: {}}}}
  sts: {hosts: sts.test, allow: GET /**,
    credential: {placeholder: ID, as: sigv4, from: {env: S, access_key_id: I, session_token: T}}}
  app:
    hosts: app.test
    allow: GET /**
    credential: {always: true,
      from: {github_app: {app_id: 7, key: {env: PEM}, repositories: ["${repo}"], permissions: {contents: read}}}}
  refresh:
    hosts: refresh.test
    allow: GET /**
    credential:
      always: true
      from:
        oauth2: {token_url: "https://login.test/t", revoke_url: "https://login.test/r", client_id: c,
          client_secret: {file: c.json, field: s},
          client_auth: body, refresh_token: {env: R}, keep: kept, scopes: [b, a], form: {resource: [x, y], audience: z}}
  signed:
    hosts: signed.test
    allow: GET /**
    credential: {always: true,
      from: {oauth2: {token_url: "https://login.test/t", key: {env: PEM}, key_id: k,
        issuer: i, subject: "${user}", audience: a}}}
limits: {time: 90m, requests: 20000, upload: 1.5GiB, refusals: 500, model_tokens: 7, spend: 0.25}
flows: [{after: go, to: "*", then: ask, approvers: 2}, {after: [wide, db], to: s3, then: deny}]
prices: {"m*": {input: 1, output: 2.5}}
canaries: [BAIT]
`

func TestTheEffectivePolicySpellsEveryKey(t *testing.T) {
	p, err := mustParse(t, everyKey).Bind(Options{
		Params: map[string]string{"repo": "acme/site", "user": "ada"},
		Allow: []string{
			"POST app.test/issues", "PATCH one.wide.test/a", "*.docs.test", "other.test:8443",
			"[2001:db8::2]:443", "192.0.2.0/24",
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	reloaded(t, p)
	// The preset's own rules are pinned elsewhere.
	shown := *p
	shown.services = collections.SharedListOf[*Service]()
	for _, s := range p.Services() {
		short := *s
		if s.name == "go" {
			short.rulebook = &rulebook{allow: collections.SharedListOf(s.allow.Slice()[0]), ask: s.ask}
			short.settings = nil
		}
		shown.services.Insert(&short, 0)
	}
	golden.Check(t, "../testdata/formats/effective.yaml", shown.YAML())
}

func TestNoValueAddsStructureOrReachesTheTerminal(t *testing.T) {
	files := map[string]string{}
	for i, value := range []string{
		"x\n  evil:\n    hosts: ['*']\n", "\n\n  indented\n", " a", "a \nb ", "a\n\n\n", "a\n---\nb", "\ta\n",
		"a\r\nb", "# b", "*a", "&a", "!!a", "{a: b}",
		"null", "~", "true", "0x10", "<<", "'\"", "\x1b[2J", "\u009b2J", "a\u0085b", "a\u2028b", "\ufeffa",
		"a\u202eb", "a\ufffdb", "é😀", "\n",
	} {
		files[fmt.Sprint("f", i)] = value
	}
	quoted := "{"
	for _, name := range slices.Sorted(maps.Keys(files)) {
		quoted += fmt.Sprintf("%s: %+q, ", name, files[name])
	}
	file := mustParse(t,
		"version: 1\nservices: {a: {hosts: a.test, allow: \"GET /a:b,'c'&d\", files: "+quoted+`who: "${user}"}}}`)
	p, err := file.Bind(Options{Params: map[string]string{"user": "a\nb: [c]"}})
	if err != nil {
		t.Fatal(err)
	}
	reloaded(t, p)
	if text := p.YAML(); strings.ContainsFunc(text, func(c rune) bool { return c != '\n' && errtext.IsInvisible(c) }) {
		t.Errorf("a control character is in %q", text)
	}
}

func TestWhatCouldNotBeSpeltDoesNotLoad(t *testing.T) {
	for rule, want := range map[string]string{
		`"GET /a\ufffd"`:                  "invisible character",
		`{rule: PUT /a, json: {".": b}}`:  "is not a path such as",
		`{rule: PUT /a, json: {"$.": b}}`: "is not a path such as",
	} {
		t.Run(rule, func(t *testing.T) {
			_, err := Parse("p.yaml", []byte("version: 1\nservices: {a: {hosts: a.test, allow: ["+rule+"]}}"))
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: %v", rule, err)
			}
		})
	}
}
