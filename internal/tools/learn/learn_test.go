package learn

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v4"
	"pgregory.net/rapid"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/audit/read"
	"github.com/exeat/exeat/internal/audit/show"
	"github.com/exeat/exeat/rules"
)

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// allowedRecord returns the record of an allowed request, which is given as "METHOD HOST/PATH OPERATION".
func allowedRecord(request string) audit.Record {
	words := append(strings.SplitN(request, " ", 3), "")
	host, path, _ := strings.Cut(words[1], "/")
	return audit.Record{
		V: 1, Time: time.Unix(1e9, 0), Kind: audit.HTTP, Phase: audit.Done, Task: "t", Protocol: "https", Port: 443,
		Method: words[0], Host: host, Path: "/" + path, Operation: words[2], Verdict: "allow",
	}
}

func refusedRecord(request string, reason rules.Reason) audit.Record {
	r := allowedRecord(request)
	r.Verdict = "deny"
	r.Reason = reason
	return r
}

func learnPolicy(t failer, config Config, records ...audit.Record) (policy, notes string) {
	t.Helper()
	l, err := New(config)
	must(t, err)
	for _, r := range records {
		must(t, l.Add(r))
	}
	text, err := l.Policy()
	must(t, err)
	return string(text), strings.Join(l.Notes(), "\n")
}

func has(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

func TestThePolicyIsNarrow(t *testing.T) {
	approved := allowedRecord("POST api.test/v1/refunds")
	attempt := allowedRecord("POST inner.test/x")
	approved.Approver = "lead"
	attempt.Phase = audit.Attempt
	records := []audit.Record{
		allowedRecord("GET api.test/v1/things/7"),
		allowedRecord("HEAD api.test/v1/things/550e8400-e29b-41d4-a716-446655440000"),
		allowedRecord("PUT api.test/v1/things/8"),
		allowedRecord("PUT api.test/v1/things/9"),
		allowedRecord("POST api.test/12"),
		allowedRecord("GET api.test/live WS"),
		allowedRecord("GET api.test/@a%2fb/*/${task}"),
		approved,
		allowedRecord("POST api.test/graphql graphql query viewer (2 times),graphql mutation star"),
		allowedRecord("POST api.test/mcp mcp session initialize"),
		allowedRecord("POST api.test/mcp mcp tool search"),
		allowedRecord("GET git.test/a/b.git/info/refs git prepare"),
		allowedRecord("POST git.test/a/b.git/git-upload-pack git fetch"),
		allowedRecord("POST git.test/a/b.git/git-receive-pack git push refs/heads/x"),
		allowedRecord("GET pypi.org/simple/six/"),
		allowedRecord("GET api.github.com/repos/a/b"),
		attempt,
		refusedRecord("POST inner.test/x", rules.PrivateAddress),
		refusedRecord("GET api.test/admin", rules.DeniedByRule),
		allowedRecord("GET 10.0.0.1/"),
		allowedRecord("ANY api.test/x"),
		allowedRecord("GET api.test/a/../b"),
		allowedRecord("POST api.test/mcp mcp tool *"),
	}
	for _, name := range strings.Fields("a b c d e f g h i j") {
		records = append(records, allowedRecord("GET docs.test/pages/"+name))
	}
	policy, notes := learnPolicy(t, Config{}, records...)
	want := `# Learnt from an audit log. Read each line marked "review" before you rely on it.
version: 1
services:
  # review: the preset allows more than was seen; see exeat presets github
  github:
    preset: github@2
    credential: none # review: remove this line to give it the preset's key
  # review: the preset allows more than was seen; see exeat presets pypi
  pypi:
    preset: pypi@1
  api.test:
    hosts: [api.test]
    allow:
      - GET /@a%2fb/%2A/%24%7Btask%7D
      - GET /v1/things/*
      - graphql /graphql query viewer
      - POST /12 # review: a write, seen once
      - WS /live # review: a write, seen once
      - PUT /v1/things/* # review: a write, seen 2 times
      - graphql /graphql mutation star # review: a write, seen once
      - mcp /mcp tool search # review: a write, seen once
    ask:
      - POST /v1/refunds # review: a write, seen once
  docs.test:
    hosts: [docs.test]
    allow:
      - GET /pages/*
  git.test:
    hosts: [git.test]
    allow:
      - git fetch /a/b
      - git push /a/b refs/heads/x # review: a write, seen once
`
	if policy != want {
		t.Errorf("got:\n%s\n%s", policy, notes)
	}
	has(t, notes,
		"2 of the requests, those that were refused",
		"1 of the requests, those that went to a private address",
		"3 of the requests, those that have a method, path or operation")
}

func TestNoNumberOfWritesOpensAnother(t *testing.T) {
	var records []audit.Record
	for i := range 2 * maxSiblings {
		records = append(records, allowedRecord(fmt.Sprintf("DELETE api.test/v1/name%d", i)))
	}
	if policy, _ := learnPolicy(t, Config{}, records...); strings.Contains(policy, "*") {
		t.Error(policy)
	}
}

func configWithBase(t *testing.T, policy string) Config {
	t.Helper()
	base := filepath.Join(t.TempDir(), "base.yaml")
	must(t, os.WriteFile(base, []byte("version: 1\n"+policy), 0o600))
	return Config{Base: base}
}

func onPort(port uint16, request string) audit.Record {
	r := allowedRecord(request)
	r.Port = port
	return r
}

func TestANewServiceIsNoWayRoundItsHostsGuards(t *testing.T) {
	policy, notes := learnPolicy(t, configWithBase(t, `services:
  api: {hosts: [api.test], allow: [GET /a, {rule: POST /pay, json: {amount: {max: 10}}}],
    ask: [GET /v1/keys], deny: [ANY /v1/admin], limits: {requests: 5}}
  range: {hosts: [8.0.0.0/8], ask: [GET /v1/secrets]}
  r: {hosts: ["*.corp.test"], allow: [GET /a]}
  s: {hosts: ["*.corp.test"], ask: [GET /v1/secrets]}
  pypi: {preset: pypi@1}
flows: [{after: [range], to: [api], then: deny}]
tests:
  - {request: "GET api.test:8443/v1/1", expect: allow}
  - {request: "GET api.test:8443/a", expect: operation_not_allowed}
  - {request: "GET api.test:8443/v1/keys", expect: ask}
  - {request: "GET api.test:8443/v1/admin", expect: denied_by_rule}
  - {request: "GET api.test:8443/v1/1", after: range, expect: flow_denied}
  - {request: GET 8.8.8.8/v1/1, expect: allow}
  - {request: GET 8.8.8.8/v1/secrets, expect: ask}
`),
		onPort(8443, "GET api.test/v1/7"),
		onPort(8443, "GET api.test/v1/admin"),
		allowedRecord("POST api.test/%70ay"),
		allowedRecord("GET 8.8.8.8/v1/7"),
		allowedRecord("GET x.corp.test/v1/7"),
		onPort(8443, "GET pypi.org/"))
	has(t, policy, "service api has this host on another port", "\n    limits: {requests: 5}")
	has(t, notes,
		"2 of the requests, those that are refused by the given policy",
		"2 of the requests, those that went to a host whose guards")
	if strings.Contains(policy, "x.corp") || strings.Contains(policy, "pypi.org") || strings.Contains(policy, "%70") {
		t.Error(policy)
	}
}

func TestAPresetTakesNoHostFromAWildcard(t *testing.T) {
	for wildcard, want := range map[string]string{
		"*.test":             "preset: pypi",
		"*.pythonhosted.org": "- GET /simple/six/",
	} {
		policy, _ := learnPolicy(t, configWithBase(t, "services: {w: {hosts: ['"+wildcard+"'], ask: [GET /**]}}"),
			allowedRecord("GET pypi.org/simple/six/"))
		has(t, policy, want)
	}
}

func TestOnlyATaskThatARequestNamesGetsAPolicyOfItsOwn(t *testing.T) {
	l, err := New(configWithBase(t, `services: {web: {hosts: ["*.test"], allow: ["GET /${task}/**"]}}`))
	must(t, err)
	for i, request := range []string{"GET a.test/job0/x", "GET a.test/job0/y", "POST a.test/w", "POST b.test/w"} {
		r := allowedRecord(request)
		r.Task = fmt.Sprint("job", i)
		must(t, l.Add(r))
	}
	policy, err := l.Policy()
	must(t, err)
	has(t, string(policy), "GET /job0/y", "POST /w")
	if len(l.base.bound) != 1 || strings.Contains(string(policy), "/job0/x") {
		t.Errorf("%d policies were bound for:\n%s", len(l.base.bound), policy)
	}
}

func TestRequestsThatAreHardToExpressAsRules(t *testing.T) {
	unread := allowedRecord("POST b.test/rpc")
	unread.Sent = 9
	partial := allowedRecord("POST c.test/graphql graphql query a,graphql query b,and 3 more")
	partial.OmittedOperations = 3
	policy, notes := learnPolicy(t, Config{},
		allowedRecord("POST a.test/mcp mcp session initialize"),
		allowedRecord("POST a.test/mcp mcp session tools/list"),
		unread,
		allowedRecord("POST b.test/rpc mcp tool search"),
		partial,
		allowedRecord("POST d.test/r.git/git-receive-pack git push refs/heads/fix#12"),
		allowedRecord("GET e.test/botXXXXXXXXXXXX/x"),
		allowedRecord("POST f.test/s/550e8400-e29b-41d4-a716-446655440000/mcp mcp tool a"),
		allowedRecord("POST f.test/hooks/1/a"),
		allowedRecord("POST f.test/hooks/1/a"))
	has(t, policy,
		"- mcp /mcp method exeat/none # review: lets a session",
		"- mcp /rpc tool search",
		"- graphql /graphql query a,b",
		"- git push /r refs/heads/fix#12 #",
		"- mcp /s/*/mcp tool a",
		"- POST /hooks/*/a # review: a write, seen 2 times, with a * for what was a single value")
	has(t, notes, "more operations than a record names", "which the log masks")
	if strings.Contains(policy, "XXX") || strings.Contains(policy, "POST /rpc") || strings.Contains(notes, "b.test") {
		t.Error(policy, notes)
	}
}

func TestFolding(t *testing.T) {
	for path, want := range map[string]string{
		"api/createOAuth2Application": "", "api/describeEc2Instances20161115": "", "rest/api/3/issue": "",
		"a/sha-256": "", "a/get_recommendations": "",
		"api/3": "api/*", "a/cus_NffrFeUfNV2Hib": "a/cus_*", "a/file-XjGxS3KTG0uNmNOK362iJua3": "a/file-*",
		"a/PROJ-123": "a/PROJ-*", "a/01ARZ3NDEKTSV4RRFFQ69G5FAV": "a/*",
		"p/ab/12/" + strings.Repeat("0f", 30) + "/x.whl": "p/*/*/*/x.whl",
	} {
		if got := strings.Join(foldIDs(strings.Split(path, "/"), false), "/"); got != cmp.Or(want, path) {
			t.Errorf("%s became %s", path, got)
		}
	}
	var records []audit.Record
	for _, name := range strings.Fields("a b c d e f g h i j") {
		records = append(records, allowedRecord("GET a.test/@types%2f"+name), allowedRecord("GET b.test/@"+name+"%2fx"))
	}
	policy, notes := learnPolicy(t, Config{}, records...)
	has(t, policy+notes, "allow:\n      - GET /@types%2F*\n  b.test", "- GET /*%2F*\n")
}

func asReadFromLog(t *testing.T, r audit.Record) audit.Record {
	t.Helper()
	line, err := json.Marshal(r)
	must(t, err)
	r, err = read.Parse(line)
	must(t, err)
	return r
}

func TestReplayDoesNotAllowWhatWasRefusedForItsBody(t *testing.T) {
	replay, err := NewReplay(new(rules.File), rules.Options{Allow: []string{"a.test"}})
	must(t, err)
	request, _ := requestOf(allowedRecord("GET a.test/"))
	request.HasBody = true
	flagged := allowedRecord("GET a.test/")
	own := refusedRecord("GET a.test/", rules.OperationNotAllowed)
	flagged.SetVerdict(replay.binder.sample.Decide(request))
	own.Policy = replay.binder.sample.Digest()
	for _, r := range []audit.Record{flagged, own, refusedRecord("GET a.test/", rules.OperationNotAllowed)} {
		must(t, replay.Add(asReadFromLog(t, r)))
	}
	has(t, replay.Changes().String(), "1 newly allowed, 0 still refused, 2 unchanged")
}

func TestAPolicyIsAddedTo(t *testing.T) {
	base := configWithBase(t, `services:
  # Ours.
  api: {hosts: [api.test], allow: "GET /${task}/**", deny: [ANY /admin/**],
    credential: {from: {env: KEY}, always: true}}
  web: {hosts: ["*"], allow: [GET /**], limits: {rate: 5/s}}
flows: [{after: api, to: web, then: deny}]
tests:
  - {request: GET forum.test/other, expect: allow}
  - {request: POST forum.test/reply, after: api, expect: flow_denied}
`)
	policy, notes := learnPolicy(t, base,
		allowedRecord("GET api.test/t/a"),
		allowedRecord("POST api.test/v1"),
		allowedRecord("POST api.test/admin/x"),
		allowedRecord("GET news.test/"),
		allowedRecord("GET forum.test/topics"),
		allowedRecord("POST forum.test/reply"))
	has(t, policy,
		"# Ours.",
		"- POST /v1 # review: a write, seen once; learnt, and gets any credential",
		"takes the host from service web",
		"- GET /**\n      - POST /reply",
		"\n    limits: {rate: 5/s}",
		"to: [web, forum.test]")
	has(t, notes, "1 of the requests, those that are refused by the given policy")
	if strings.Contains(policy, "news") || strings.Contains(policy, "/t/a") || strings.Contains(policy, "/admin/x") {
		t.Error(policy)
	}
}

func TestBoundsAreKeptAndReported(t *testing.T) {
	var records []audit.Record
	for i := range maxShapes + 1 {
		records = append(records, allowedRecord(fmt.Sprintf("GET crawl.test/wiki/page%d", i)))
	}
	for i := range maxHosts + 4 {
		records = append(records, allowedRecord(fmt.Sprintf("GET h%d.test/", i)))
	}
	policy, notes := learnPolicy(t, Config{NoPresets: true}, records...)
	has(t, policy, "- GET /wiki/*\n")
	has(t, notes, "5 of the requests, those that came after the bound of 1000 hosts")
}

func TestALogAddsNoStructure(t *testing.T) {
	pieces := rapid.SampledFrom([]string{
		"a", "b.test", "/", "/", "*", "**", "*.", "${task}", "$", "\n", "\r", "\n  evil: {hosts: ['*']}\n",
		" #", ": ", "'", `"`, ",", " ", "%2A", "%2f", "%0A", "%", "..", "\\",
		"\u2028", "\x00", "\xff", "é", "npm", "null", "<<", "&x", "!!x", "[", "{", "?", ";",
		"ANY", "refs/heads/", "-", "~", "/git-receive-pack", ":",
	})
	text := rapid.Map(rapid.SliceOfN(pieces, 0, 4), func(parts []string) string { return strings.Join(parts, "") })
	either := func(usual ...string) *rapid.Generator[string] {
		return rapid.OneOf(rapid.SampledFrom(usual), rapid.SampledFrom(usual), rapid.SampledFrom(usual), text)
	}
	rapid.Check(t, func(t *rapid.T) {
		records := []audit.Record{allowedRecord("GET b.test/")}
		for range manySiblings - 2 {
			r := allowedRecord("GET b.test/")
			r.Host = either("b.test", "npm", "null", "true", "-", "8.0.0.0/8", "2606:4700::1").Draw(t, "host")
			r.Method = either("GET", "POST", "POST", "WS").Draw(t, "method")
			r.Path += text.Draw(t, "path")
			verb := rapid.SampledFrom([]string{"", "", "", "git push ", "mcp tool ", "mcp resource ",
				"graphql query "}).Draw(t, "verb")
			if verb != "" {
				r.Operation = verb + either("x", "refs/heads/x").Draw(t, "name")
			}
			records = append(records, r)
		}
		policy, _ := learnPolicy(t, Config{NoPresets: true}, records...)
		var got struct {
			Services map[string]map[string][]string
		}
		must(t, yaml.Unmarshal([]byte(policy), &got))
		// Too few paths for siblings, and none with an id: so any * would be the log's own.
		if strings.ContainsAny(policy, "*$") || strings.Contains(policy, "- ANY") || strings.Contains(policy, "- WS") {
			t.Fatalf("%s", policy)
		}
		for _, service := range got.Services {
			if len(service) != 2 || len(service["hosts"]) != 1 || len(service["allow"]) == 0 ||
				!slices.ContainsFunc(records, func(r audit.Record) bool {
					host, err := rules.ParseHost(r.Host)
					return err == nil && host.String() == service["hosts"][0]
				}) {
				t.Fatalf("%s", policy)
			}
		}
	})
}

func TestReplay(t *testing.T) {
	file, err := rules.Parse("p", []byte(`version: 1
services:
  api:
    hosts: [api.test]
    allow: [GET /v1/**, "PUT /${task}", {rule: GET /search, query: {q: "*"}}, graphql /graphql query]
    ask: [POST /v1/refunds]
  wiki: {hosts: [wiki.test], allow: [GET /**]}
flows: [{after: [wiki], to: [api], then: deny}]
`))
	must(t, err)
	replay, err := NewReplay(file, rules.Options{})
	must(t, err)
	unlearnt := allowedRecord("GET other.test/\x1b[2J")
	lookup := refusedRecord("A wiki.test/", rules.HostNotAllowed)
	unlearnt.WouldRefuse = rules.HostNotAllowed
	lookup.Kind = audit.DNS
	lookup.Port = 0
	unread := allowedRecord("POST api.test/graphql")
	same := allowedRecord("GET api.test/search")
	unread.Sent = 10
	same.Policy = replay.binder.policy(identityOf(same)).Digest()
	for _, r := range []audit.Record{
		allowedRecord("GET api.test/v1/a"),
		allowedRecord("PUT api.test/t"),
		allowedRecord("DELETE api.test/v1/things/1"),
		allowedRecord("DELETE api.test/v1/things/2"),
		allowedRecord("POST api.test/v1/refunds"),
		refusedRecord("GET api.test/v1/b", rules.DeniedByRule),
		refusedRecord("GET api.test/v1/c", rules.SecretInRequest),
		allowedRecord("GET api.test/search"),
		same,
		unread,
		unlearnt,
		lookup,
		allowedRecord("POST api.test/graphql graphql mutation star"),
		allowedRecord("GET wiki.test/"),
		allowedRecord("GET api.test/v1/late"),
	} {
		must(t, replay.Add(r))
	}
	has(t, replay.Changes().String(),
		"2  DELETE https://api.test/v1/things/* (was allow, now operation_not_allowed)",
		"graphql mutation star (was allow, now operation_not_allowed)",
		"/v1/late (was allow, now flow_denied by api: flow after wiki to api)",
		"(was allow, now ask by api: POST /v1/refunds)",
		"/v1/b (was denied_by_rule, now allow",
		"look-up of wiki.test (was host_not_allowed, now allow)",
		"still refused: 1\n       1  GET https://other.test/%1B[2J",
		"/search (was allow)",
		"4 newly refused, 1 newly asked, 2 newly allowed, 1 still refused, 4 unchanged; "+
			"2 cannot be told, 1 not compared")
}

// BenchmarkStream takes b.N records through a pipe, each with a path of its own.
func BenchmarkStream(b *testing.B) {
	for name, start := range map[string]func() (add func(audit.Record) error, finish func()){
		"learn": func() (func(audit.Record) error, func()) {
			learner, err := New(Config{})
			must(b, err)
			return learner.Add, func() { _, err := learner.Policy(); must(b, err) }
		},
		"replay": func() (func(audit.Record) error, func()) {
			replay, err := NewReplay(new(rules.File), rules.Options{Allow: []string{"h1.test"}})
			must(b, err)
			return replay.Add, func() { replay.Changes() }
		},
		"summary": func() (func(audit.Record) error, func()) {
			var summary show.Summary
			return func(r audit.Record) error { summary.Add(r); return nil }, func() {}
		},
	} {
		b.Run(name, func(b *testing.B) {
			var peak uint64
			sample := func() {
				var stats runtime.MemStats
				runtime.ReadMemStats(&stats)
				peak = max(peak, stats.HeapInuse)
			}
			add, finish := start()
			count := 0
			must(b, show.Selection{}.Each([]string{generate(b)}, func(r audit.Record) error {
				count++
				if count%10_000 == 0 {
					sample()
				}
				return add(r)
			}))
			finish()
			sample()
			b.ReportMetric(float64(peak)/(1<<20), "peak-heap-MiB")
		})
	}
}

func generate(b *testing.B) (path string) {
	b.Helper()
	from, to, err := os.Pipe()
	must(b, err)
	b.Cleanup(func() { _ = from.Close() })
	go func() {
		defer to.Close()
		out := bufio.NewWriter(to)
		encoder := json.NewEncoder(out)
		for i := range b.N {
			_ = encoder.Encode(allowedRecord(fmt.Sprintf("%s h%d.test/v1/things/%d/name%d",
				[]string{"GET", "GET", "POST"}[i%3], i%50, i, i)))
		}
		_ = out.Flush()
	}()
	return fmt.Sprintf("/dev/fd/%d", from.Fd())
}

func TestARefusedBodyIsKnownByItsTypedField(t *testing.T) {
	r := refusedRecord("GET api.test/search", rules.OperationNotAllowed)
	r.Message = "service api does not allow GET /search with a body"
	if request, _ := requestOf(r); request.HasBody {
		t.Error("the message was taken for a fact")
	}
	r.BodyRefused = true
	if request, _ := requestOf(r); !request.HasBody {
		t.Error("the field was ignored")
	}
}

func TestAHostWithASavedRuleKeepsItsService(t *testing.T) {
	const saved = "allow: [POST a.docs.test/saved]\n"
	for name, services := range map[string]string{
		"no service": "",
		"a wildcard": `services: {web: {hosts: ["*.docs.test"], allow: [GET /**], limits: {requests: 7}}}`,
		"a credential": "services: {web: {hosts: [a.docs.test, b.test], allow: [GET /**], " +
			"credential: {placeholder: KEY, from: {env: KEY}}}}",
	} {
		t.Run(name, func(t *testing.T) {
			config := configWithBase(t, saved+services)
			policy, _ := learnPolicy(t, config, allowedRecord("POST a.docs.test/new"))
			has(t, policy, "- POST a.docs.test/saved", "- POST a.docs.test/new # review")
			if strings.Contains(policy, "a.docs.test:") {
				t.Errorf("the host has a new service:\n%s", policy)
			}
		})
	}
}
