package grant_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/grant"
	"github.com/exeat/exeat/internal/grant/grantinfo"
	"github.com/exeat/exeat/rules"
)

const policyText = `version: 1
services:
  api:
    hosts: [api.test]
    allow: [GET /v1/**, mcp /mcp search, {rule: GET /find, query: {scope: mine}}]
    deny: [ANY /admin/**]
    credential: {placeholder: TOKEN, from: {env: API_KEY}}
  narrow: {hosts: ["narrow.test:443"], deny: [ANY /admin]}
  inside: {hosts: [inside.test], networks: [10.0.0.0/8], allow: [GET /a]}
`

// A fixture is a queue with the task that it belongs to.
type fixture struct {
	grant.Queue
	t     testing.TB
	state grant.TaskState
	// branch is the one that the project is on.
	branch string
}

func newFixture(t testing.TB) *fixture {
	file, err := rules.Parse("policy.yaml", []byte(policyText))
	if err != nil {
		t.Fatal(err)
	}
	policy, err := file.Bind(rules.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return &fixture{t: t, state: grant.TaskState{Policy: policy}}
}

// refuse adds a request that is written like a rule with a URL.
func (f *fixture) refuse(line string) grant.Outcome {
	f.t.Helper()
	r, err := rules.ParseWords(strings.Fields(line), rules.Details{})
	if err != nil {
		f.t.Fatal(err)
	}
	return f.refuseRequest(r)
}

func (f *fixture) refuseRequest(r rules.Request) grant.Outcome {
	record := audit.Record{Kind: audit.HTTP, Protocol: r.Scheme(), Host: r.Host.String()}
	record.SetVerdict(f.state.Policy.Decide(r))
	refused := grant.Refused{Record: record, Wanted: r, ToolPreset: grant.ToolPreset(r), Branch: f.branch}
	return f.Add(f.state, refused)
}

func (f *fixture) lookUp(name string) {
	f.Add(f.state, grant.Refused{Record: audit.Record{Kind: audit.DNS, Host: name, Reason: rules.HostNotAllowed}})
}

func (f *fixture) grant(rule string) {
	f.t.Helper()
	effect, err := f.state.Policy.TryGrant(rule, f.state.Options, nil)
	if err != nil {
		f.t.Fatal(err)
	}
	f.state.Policy = effect.Policy
}

func (f *fixture) list() []grantinfo.Refusal { return f.List(f.state).Refusals }

// offered returns the choices of all entries, with a + before a credential.
func (f *fixture) offered() string {
	var all []string
	for _, r := range f.list() {
		for _, c := range r.Choices {
			all = append(all, strings.TrimSuffix(c.Rule+"+"+c.Credential, "+"))
		}
	}
	return strings.Join(all, "; ")
}

func TestTheChoicesForARefusal(t *testing.T) {
	for request, want := range map[string]string{
		"GET docs.test/a?b=c":           "GET docs.test/a; docs.test",
		"POST docs.test/a":              "POST docs.test/a",
		"GET pypi.org/simple/x/":        "GET pypi.org/simple/x/; pypi.org; pypi",
		"GET pypi.org/other":            "GET pypi.org/other; pypi.org",
		"GET narrow.test/a":             "GET narrow.test:443/a; narrow.test:443",
		"GET wiki/a":                    "GET wiki:443/a; wiki:443",
		"GET аpple.test/":               "GET xn--pple-43d.test/; xn--pple-43d.test",
		"GET api.test/v2":               "GET api.test/v2+TOKEN",
		"mcp api.test/mcp send":         "mcp api.test/mcp send+TOKEN",
		"POST api.anthropic.com/v1/foo": "POST api.anthropic.com/v1/foo",

		"GET forge.test/a/b.git/info/refs?service=git-upload-pack": "git fetch forge.test/a/b",

		"GET api.test/admin/a": "", "GET api.test/find?scope=all": "", "POST api.test/mcp": "",
		"GET api.test:8443/admin/a": "", "GET inside.test/b": "", "GET 10.0.0.7/": "", "GET localhost:80/": "",
		"GET docs.test/*": "", "GET docs.test/a/**": "", "ANY docs.test/a": "", "mcp api.test/mcp s*": "",
	} {
		f := newFixture(t)
		f.refuse(request)
		if got := f.offered(); got != want {
			t.Errorf("%s: got %q, want %q", request, got, want)
		}
	}
}

func TestAPackageManagersOwnRegistryOffersItsPreset(t *testing.T) {
	f := newFixture(t)
	f.state.Options.FindMirror = func(string) (rules.Mirror, error) {
		return rules.Mirror{URLs: []string{"https://mirror.test"}}, nil
	}
	for _, host := range []string{"mirror.test", "other.test"} {
		r, _ := rules.ParseWords([]string{"GET", host + "/a"}, rules.Details{Headers: []string{"User-Agent: npm/11"}})
		f.refuseRequest(r)
	}
	if got := f.offered(); got != "GET mirror.test/a; mirror.test; npm; GET other.test/a; other.test" {
		t.Error(got)
	}
}

func TestABodyDoesNotEarnEveryMethod(t *testing.T) {
	f := newFixture(t)
	r, _ := rules.ParseRequest("GET", "api.test/v1/things/7")
	r.HasBody = true
	if outcome := f.refuseRequest(r); outcome != grant.NotQueued {
		t.Error(f.offered())
	}
}

// FuzzTheFirstChoiceAllowsOnlyItsRequest tries text of the sandbox's in a path and in an operation's name.
func FuzzTheFirstChoiceAllowsOnlyItsRequest(f *testing.F) {
	for _, text := range []string{
		"a", "*", "**", "%2A", "a b", "a,b", "a\nb", "${task}", "а", "\u202e", "..", "a/../v2", "a;b", "8", "tool",
		"resource", "prompt", "tools", "search send", "a#b", "://other.test/", "@other.test",
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		byPath, _ := rules.ParseRequest("PUT", "api.test/")
		byPath.Target += text
		byName, _ := rules.ParseWords([]string{"mcp", "api.test/mcp", "x"}, rules.Details{})
		byName.Operations[0].Name = text
		queue := newFixture(t)
		queue.refuseRequest(byPath)
		queue.refuseRequest(byName)
		for _, r := range queue.list() {
			rule := r.Choices[0].Rule
			if strings.ContainsFunc(rule+r.Request, func(c rune) bool { return c < ' ' || c > '~' }) {
				t.Errorf("%q is not printable ASCII", rule+r.Request)
			}
			granted := newFixture(t)
			granted.grant(rule)
			for _, other := range []string{"PUT api.test/zq", "PUT api.test/zq/zq", "mcp api.test/mcp zq"} {
				if !strings.Contains(strings.ToLower(text), "zq") && granted.refuse(other) != grant.Added {
					t.Errorf("%q allows %s", rule, other)
				}
			}
		}
	})
}

func TestThePagesOfASiteTakeOneAnswer(t *testing.T) {
	f := newFixture(t)
	f.refuse("GET docs.test/0")
	shown := f.list()[0]
	for i := range 100 {
		f.refuse(fmt.Sprint("GET docs.test/", i))
	}
	f.refuse("GET http://docs.test/0")
	f.refuse("POST docs.test/search")
	list := f.list()
	if len(list) != 4 || list[0].Count != 3 || list[2].Similar != 97 {
		t.Fatalf("%+v", list)
	}
	f.grant(list[1].Choices[0].Rule)
	if now := f.list(); len(now) != 3 || now[0].ID != shown.ID || !slices.Equal(now[0].Choices, shown.Choices) {
		t.Fatalf("shown as %+v, and now %+v", shown, now)
	}
	f.grant(shown.Choices[1].Rule)
	if got := f.offered(); got != "POST docs.test/search" {
		t.Error(got)
	}
}

func TestAnEntryThatWouldChangeGetsAnotherID(t *testing.T) {
	f := newFixture(t)
	withCredential := f.state.Policy
	f.state.Policy = new(rules.Policy)
	f.refuse("PUT api.test/a")
	shown := f.list()[0]
	f.state.Policy = withCredential
	if now := f.list()[0]; now.ID == shown.ID || now.Choices[0].Credential != "TOKEN" {
		t.Errorf("shown as %+v, and now %+v", shown, now)
	}
}

func TestADeclinedRefusalStaysQuiet(t *testing.T) {
	f := newFixture(t)
	for i := range 3 {
		request := fmt.Sprint("POST stats.test/", i)
		if f.refuse(request) != grant.Added {
			t.Fatal(request, "was not queued")
		}
		id := f.list()[0].ID
		if _, err := f.Decline(id); err != nil || f.refuse(request) != grant.Declined {
			t.Fatal(request, "came back: ", err)
		}
		if _, err := f.Decline(id); !errors.Is(err, grantinfo.ErrUnknown) {
			t.Error(err)
		}
	}
	if f.refuse("POST stats.test/another") != grant.Declined || f.refuse("GET stats.test/docs") != grant.Added {
		t.Error(f.offered())
	}
}

func TestAFloodPushesNothingOut(t *testing.T) {
	f := newFixture(t)
	f.refuse("GET first.test/")
	for i := range 500 {
		f.refuse(fmt.Sprintf("PUT n%d.flood.test/", i))
	}
	if f.refuse("GET later.test/") != grant.Added {
		t.Error("one domain has filled the queue")
	}
	for i := range 500 {
		f.refuse(fmt.Sprintf("PUT flood%d.test/", i))
	}
	queue := f.List(f.state)
	if len(queue.Refusals) != 50 || queue.Dropped != 952 || queue.Refusals[0].Request != "GET https://first.test/" {
		t.Errorf("%d entries from %+v, and %d dropped", len(queue.Refusals), queue.Refusals[0], queue.Dropped)
	}
}

func TestALookUpOffersItsHostAndNotItsSearchList(t *testing.T) {
	f := newFixture(t)
	for _, name := range []string{"docs.test.svc.cluster.local", "docs.test", "docs.test"} {
		f.lookUp(name)
	}
	if got := f.offered(); got != "docs.test" {
		t.Error(got)
	}
}

func TestAPushOffersOnlyTheProjectsBranch(t *testing.T) {
	const listing = "GET forge.test/a/b.git/info/refs?service=git-receive-pack"
	const push = "POST forge.test/a/b/git-receive-pack"
	const rule = "git push forge.test/a/b refs/heads/fix/login"
	for _, earlier := range []string{"other.test", "git fetch forge.test/a/b", "git push forge.test/a/c"} {
		for branch, want := range map[string]string{
			"fix/login": rule,

			"": "", "*": "", "a,refs/heads/main": "", "a refs/heads/main": "", "a\nb": "", "../a": "",
		} {
			f := newFixture(t)
			f.grant(earlier)
			f.branch = branch
			f.refuse(listing)
			f.refuse(push)
			if got := f.offered(); got != want {
				t.Errorf("on branch %q, after %q: got %q, want %q", branch, earlier, got, want)
			}
		}
	}
}
