package summary_test

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/exeat/exeat/internal/grant/grantinfo"
	"github.com/exeat/exeat/internal/summary"
	"github.com/exeat/exeat/proxy"
	"github.com/exeat/exeat/rules"
)

const openPolicy = `version: 1
services:
  web: {hosts: ["*"], allow: [ANY /**]}
  model: {hosts: [model.test], allow: [ANY /**], meter: anthropic}
prices:
  small-*: {input: 1, output: 2, cached_input: 0.1}
`

// An exchange is a request, as "METHOD URL", with its response.
type exchange struct {
	line, body string
	status     int
	response   string
}

// addTo gives the activity the event that the proxy would. The response is compressed.
func (x exchange) addTo(a *summary.Activity, policy *rules.Policy) {
	method, address, _ := strings.Cut(x.line, " ")
	e := proxy.Event{Address: netip.MustParseAddr("203.0.113.7"), Status: cmp.Or(x.status, http.StatusOK)}
	e.Request, _ = rules.ParseRequest(method, address)
	e.Verdict = policy.Decide(e.Request)
	if method == http.MethodPost && a.WantsExcerpt(e.Request, e.Verdict) {
		e.Excerpt = new(proxy.Excerpt)
		e.Excerpt.Request.Header = http.Header{"Content-Type": {"application/json"}}
		fmt.Fprint(&e.Excerpt.Request, x.body)
		e.Excerpt.Response.Header = http.Header{"Content-Encoding": {"gzip"}}
		var compressed bytes.Buffer
		w := gzip.NewWriter(&compressed)
		fmt.Fprint(w, x.response)
		_ = w.Close() // A buffer cannot fail.
		fmt.Fprint(&e.Excerpt.Response, compressed.String())
	}
	a.AddRequest(e)
}

// didOf returns the lines under the heading, with a semicolon between them.
func didOf(a *summary.Activity, grants ...grantinfo.Grant) string {
	_, lines, _ := strings.Cut(a.Text(grants, false), "\n")
	return strings.ReplaceAll(strings.TrimSpace(lines), "\n  ", "; ")
}

func pktLines(lines ...string) (text string) {
	for _, line := range lines {
		text += fmt.Sprintf("%04x%s", len(line)+4, line)
	}
	return text + "0000"
}

const (
	oneWrite = "sent writes: 1 to api.test"
	graphql  = "POST api.test/graphql"
	openPull = `{"query": "mutation { createPullRequest(input: {}) { pullRequest { url } } }"}`
	rpc      = `{"jsonrpc": "2.0", "id": 1, `
	push     = "POST git.test/acme/app.git/git-receive-pack"
)

var (
	commit   = strings.Repeat("a", 40)
	commands = pktLines(commit+" "+commit+" refs/heads/a\x00report-status",
		commit+" "+strings.Repeat("0", 40)+" refs/heads/old")
)

var exchanges = []struct {
	exchange
	want string
}{
	{exchange{line: "GET api.test/a"}, ""},
	{exchange{line: "DELETE api.test/a", status: 204}, oneWrite},
	{exchange{line: "POST api.test/form", status: 303}, oneWrite},
	{exchange{line: "POST api.test/a", status: 307}, ""},
	{exchange{line: "POST api.test/a", status: 422}, ""},
	{exchange{line: "PUT api.test/token"}, oneWrite},

	{exchange{line: "POST api.test/oauth/token"}, ""},
	{exchange{line: "POST api.test/acme/app/git-upload-pack"}, ""},
	{exchange{line: "POST api.test/-/npm/v1/security/advisories/bulk"}, ""},
	{exchange{line: "POST model.test/v1/messages/count_tokens"}, ""},
	{exchange{line: "POST model.test/v1internal:loadCodeAssist"}, ""},
	{exchange{line: "POST model.test/v1/files"}, "sent writes: 1 to model.test"},
	{exchange{line: "POST api.test/v1/messages"}, oneWrite},

	{exchange{line: "DELETE api.test/mcp"}, ""},
	{exchange{line: "POST api.test/mcp", body: rpc + `"method": "tools/list"}`}, ""},
	{exchange{line: "POST api.test/mcp", body: rpc + `"method": "tools/call", "params": {"name": "a"}}`}, oneWrite},

	{exchange{line: graphql, body: `{"query": "{ viewer { login } }"}`}, ""},
	{exchange{line: graphql, body: `unreadable`}, oneWrite},
	{exchange{line: graphql, body: `{"query": "mutation { a }"}`, response: `{"data": {"a": 1}}`}, oneWrite},
	{pullAnswered(`{"data": {"a": null}, "errors": [{}]}`), ""},
	{pullAnswered(`{"data": null, "errors": [{}]}`), ""},
	{pullAnswered(`{"data": {"a": {"errors": ["exists"]}}}`), ""},
	{pullAnswered(`{"data": {"a": {"pullRequest": {"id": 1}}}}`), "opened a pull request at api.test"},
	{
		pullAnswered(`{"data": {"a": {"pullRequest": {"url": "https://test/a/b/pull/7"}}}}`),
		"opened pull request https://test/a/b/pull/7",
	},

	{exchange{line: "POST api.test/repos/a/b/pulls", status: 422}, ""},
	{
		exchange{line: "POST api.test/a/pulls", status: 201, response: `{"number": 7, "url": "https://evil.test/"}`},
		"opened pull request 7 at api.test/a",
	},
	{
		exchange{line: "POST api.test/1/merge_requests", status: 201, response: `{"web_url": "https://api.test/3"}`},
		"opened merge request https://api.test/3",
	},

	{exchange{line: push, body: "0000"}, ""},
	{exchange{line: push, body: commands, status: 401}, ""},
	{pushAnswered(), "sent a push to git.test/acme/app, whose result is not known in full"},
	{pushAnswered("unpack ok", "ng refs/heads/a no", "ng refs/heads/old no"), ""},
	{
		pushAnswered("unpack ok", "ok refs/heads/a", "ok refs/heads/old"),
		"pushed to git.test/acme/app: refs/heads/a; deleted from git.test/acme/app: refs/heads/old",
	},
}

func pullAnswered(response string) exchange {
	return exchange{line: graphql, body: openPull, response: response}
}

func pushAnswered(report ...string) exchange {
	return exchange{line: push, body: commands, response: pktLines(report...)}
}

func TestOnlyWritesThatAnOriginTookAreListed(t *testing.T) {
	_, policy := bind(t, openPolicy)
	for _, x := range exchanges {
		var a summary.Activity
		x.addTo(&a, policy)
		if got := didOf(&a); got != x.want {
			t.Errorf("%+v:\n got %q", x, got)
		}
	}
}

func TestTheListsAreBoundedAndPrintable(t *testing.T) {
	_, policy := bind(t, openPolicy)
	a := summary.Activity{Policy: func() *rules.Policy { return policy }}
	for i := range 100 {
		exchange{line: fmt.Sprintf("PUT h%d.test/", i)}.addTo(&a, policy)
		exchange{line: fmt.Sprintf("POST git.test/%d/git-receive-pack", i)}.addTo(&a, policy)
		exchange{line: fmt.Sprintf("POST api.test/%d/pulls", i), status: 201}.addTo(&a, policy)
		a.AddUsage(rules.Usage{Model: fmt.Sprint("\x1b[2J\n", i), Output: 1})
	}
	text := a.Text(nil, false)
	if strings.Count(text, "\n") > 16 || strings.Contains(text, "\x1b") {
		t.Error(text)
	}
	for _, part := range []string{"more pushes: 95", "merge requests: 95", "95 to other hosts", "used 100 tokens"} {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in\n%s", part, text)
		}
	}
}

func TestSpendIsOnlyOfModelsWithAPrice(t *testing.T) {
	_, policy := bind(t, openPolicy)
	small := rules.Usage{Model: "small-1", Input: 100_000, CacheRead: 1_000_000, Output: 50_000}
	big := rules.Usage{Model: "big", Input: 3, Output: 4}
	for want, calls := range map[string][]rules.Usage{
		"": {{}},
		"used 1,150,000 tokens (100,000 in, 50,000 out, 1,000,000 cached) of small-1; " +
			"spent 0.3 by the policy's prices": {small},
		"used 14 tokens (6 in, 8 out) of big; spend unknown: the policy has no price for big": {big, big},
		"used 1,150,007 tokens (100,003 in, 50,004 out, 1,000,000 cached) of small-1, big; " +
			"spent 0.3 by the policy's prices, and an unknown amount on big": {small, big},
	} {
		a := summary.Activity{Policy: func() *rules.Policy { return policy }}
		for _, u := range calls {
			a.AddUsage(u)
		}
		if got := didOf(&a); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestPlainWritesAloneLeaveAScriptQuiet(t *testing.T) {
	_, policy := bind(t, openPolicy)
	var a summary.Activity
	exchange{line: "POST api.test/a"}.addTo(&a, policy)
	if text := a.Text(nil, true); text != "" {
		t.Error(text)
	}
	grants := []grantinfo.Grant{{Rule: "GET docs.test/a", By: "ada", Saved: true}}
	const want = "\n  " + oneWrite + "\n  was granted --allow 'GET docs.test/a' by ada, saved to the policy\n"
	if text := a.Text(grants, true); !strings.HasSuffix(text, want) {
		t.Error(text)
	}
}

func FuzzActivity(f *testing.F) {
	for _, x := range exchanges {
		f.Add(x.line, x.body, x.response)
	}
	policy, _ := new(rules.File).Bind(rules.Options{Allow: []string{"ANY */**"}})
	f.Fuzz(func(t *testing.T, line, body, response string) {
		var a summary.Activity
		exchange{line: line, body: body, status: http.StatusCreated, response: response}.addTo(&a, policy)
		if text := a.Text(nil, false); len(text) > 2000 || strings.ContainsAny(text, "\x1b\r") {
			t.Errorf("%q", text)
		}
	})
}
