package gateway_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/exeat/exeat/internal/task"
)

// quotedKey matches a key with its value, as a hint quotes it. A hint may first say what else would do.
var quotedKey = regexp.MustCompile(`"(\w+: [^"]+)"`)

// TestTheKeyInAHintLiftsItsRefusal puts the key that a hint quotes in the place of %s.
func TestTheKeyInAHintLiftsItsRefusal(t *testing.T) {
	const api = "hosts: [api.test], dial: ORIGIN, "
	r := newHarness(t, "services: {}")
	s := r.start(task.Identity{})
	for _, c := range []struct{ name, service, before, line, body string }{
		{
			"server_tools", "preset: anthropic, " + api + "%s", "",
			"POST https://api.test/v1/messages", `{"tools": [{"type": "web_search_20260318"}]}`,
		},
		{
			"foreign_credentials", api + "allow: POST /, credential: {from: {env: TEST_API_KEY}, always: true}, %s", "",
			"POST https://api.test/", `{"api_key": "of-the-sandbox"}`,
		},
		{
			"reveal_fields", api + "allow: graphql /graphql query, " +
				"deny: [{rule: graphql /graphql query, selects: [runnersToken]}], %s", "",
			"POST https://api.test/graphql", `{"query": "{ project { runnersToken } }"}`,
		},
		{"uploads", api + "allow: PUT /**, %s", "uploads: given", "PUT https://api.test/object", "{}"},
	} {
		t.Run(c.name, func(t *testing.T) {
			sendWith := func(key string) string {
				r.write("main.yaml", "services:\n  api: {"+fmt.Sprintf(c.service, key)+"}")
				must(r.Reload(t.Context()))
				return s.send(c.line, c.body, "Content-Type", "application/json")
			}
			refusal := sendWith(c.before)
			keys := quotedKey.FindAllStringSubmatch(refusal, -1)
			if !strings.HasPrefix(refusal, "403") || keys == nil {
				t.Fatal(refusal)
			}
			if outcome := sendWith(keys[len(keys)-1][1]); outcome != "200" {
				t.Errorf("after %s\ngot %s", refusal, outcome)
			}
		})
	}
}
