//go:build linux

package e2e

import (
	"net/http"
	"regexp"
	"testing"

	"github.com/exeat/exeat/test/lab"
)

// adviceIn returns the first group of a pattern in a run's output.
func adviceIn(t *testing.T, out, pattern string) string {
	t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(out)
	if match == nil {
		t.Fatalf("no %s in:\n%s", pattern, out)
	}
	return match[1]
}

func TestTheAdviceForAnAgentLeadsToItsModelAndItsWebSearch(t *testing.T) {
	l := site.New(t, lab.Ordinary)
	installAgent(l, "claude")
	l.Env = append(l.Env, "ANTHROPIC_API_KEY="+secret)
	l.Write("agent.sh", `ask() { curl -s -H "X-Api-Key: $ANTHROPIC_API_KEY" --json "$1" https://api.anthropic.com/$2; }
		ask '{}' v1/messages
		ask '{"tools": [{"type": "web_search_20260318"}]}' v1/messages`)
	const asked = "POST api.anthropic.com/v1/messages"

	command := adviceIn(t, l.Sh(6, "exeat run -- claude"), `start it with "(.*?)"`)
	wantNoTraffic(t, l)
	out := l.Sh(0, command)
	wantAll(t, "requests", l.Seen().Requests, asked)

	l.Write("search.yaml", adviceIn(t, out, `add --policy FILE:\n +(.*)`))
	lacks(t, l.Sh(0, command+" --policy search.yaml"), "did not get through")
	wantAll(t, "requests", l.Seen().Requests, asked, asked)
}

func TestTheHintsForAPrivateServerLeadToIt(t *testing.T) {
	l := site.New(t, lab.Ordinary)
	// The gateway trusts the lab's CA only if it is told to.
	l.Env = append(l.Env, "SSL_CERT_FILE=")
	get := func(key, flags string) string {
		l.Write("wiki.yaml", "{version: 1, services: {wiki: {hosts: [private.test], allow: [GET /**], "+key+"}}}")
		return l.Run("--policy wiki.yaml "+flags, "curl -sS https://private.test/")
	}
	key := adviceIn(t, get("", ""), `its range under the service's (\w+)`) + ": [" + lab.Private + "/32]"
	flag := adviceIn(t, get(key, ""), `private CA with ([\w-]+)`)
	wantAll(t, "requests", l.Seen().Requests)
	has(t, get(key, flag+" "+l.Roots()), "hello from private.test")
}

func TestAWriteIsListedThoughItsCommandDoesNotWait(t *testing.T) {
	l := site.New(t, lab.Ordinary)
	arrived := make(chan struct{})
	l.Handle(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodDelete {
			close(arrived)
			<-r.Context().Done()
		}
		select {
		case <-arrived:
		case <-r.Context().Done():
		}
	}))
	// The refused look-up makes the summary appear without a terminal.
	out := l.Run("--allow 'GET,DELETE api.test/**'", `curl -s https://other.test/ || true
		curl -s -X DELETE https://api.test/a & curl -s https://api.test/arrived`)
	has(t, out, "sent writes: 1 to api.test")
}
