package profile

import (
	"os"
	"strings"
	"testing"

	"github.com/exeat/exeat/internal/profile/tree"
	"github.com/exeat/exeat/rules"
)

const (
	withToken    = `{"url": "https://mcp.test/mcp", "headers": {"Authorization": "Bearer sesame"}}`
	withoutToken = `{"url": "https://mcp.test/mcp"}`
)

// admitted adds the server "notes" to a policy. It returns the result, the server's entry, and the error.
func admitted(t *testing.T, policy, entryText string) (*policyDraft, string, error) {
	t.Helper()
	t.Setenv("EXEAT_MCP_NOTES_TOKEN", "")
	t.Setenv("MY_TOKEN", "sesame")
	file, err := rules.Parse("policy.yaml", []byte("version: 1\n"+policy))
	if err != nil {
		t.Fatal(err)
	}
	d := &policyDraft{file: file}
	d.policy, err = file.Bind(d.options)
	entry, decodeErr := tree.JSON.Decode([]byte(entryText))
	if err != nil || decodeErr != nil {
		t.Fatal(err, decodeErr)
	}
	d.original = d.policy
	_, err = d.admit(newServer("notes", entry))
	data, _ := tree.JSON.Encode(entry)
	return d, string(data), err
}

// outcome returns the action for a request, followed by "+token" if it gets a credential.
func outcome(t *testing.T, p *rules.Policy, request string) string {
	t.Helper()
	r, err := rules.ParseWords(strings.Fields(request), rules.Details{})
	if err != nil {
		t.Fatal(err)
	}
	v, err := p.DecideAfter(r, nil)
	switch {
	case err != nil || v.Denied():
		return "deny"
	case v.Service.HasCredential():
		return v.Action.String() + "+token"
	}
	return v.Action.String()
}

func TestATokenIsBrokeredFromWhereverItStands(t *testing.T) {
	for _, entry := range []string{
		withToken,
		`{"httpUrl": "https://mcp.test/mcp", "headers": {"X-Api-Key": "$MY_TOKEN"}}`,
		`{"url": "https://mcp.test/mcp", "headers": {"Authorization": "Basic ${MY_TOKEN}", "X-Team": "a-b"}}`,
		`{"url": "https://mcp.test/mcp", "bearer_token_env_var": "MY_TOKEN"}`,
		`{"url": "https://mcp.test/mcp", "env_http_headers": {"X-Key": "MY_TOKEN"}}`,
		`{"url": "https://mcp.test/mcp?v=1&apiKey=sesame"}`,
		`{"url": "https://mcp.test/mcp?k=${MY_TOKEN}"}`,
		`{"url": "https://me:sesame@mcp.test/mcp"}`,
	} {
		d, got, err := admitted(t, "", entry)
		if err != nil || strings.Contains(got, "sesame") || !strings.Contains(got, "MCP_NOTES_TOKEN") {
			t.Errorf("%s became %s, %v", entry, got, err)
		}
		if os.Getenv("EXEAT_MCP_NOTES_TOKEN") != "sesame" {
			t.Errorf("%s: the gateway lacks the token", entry)
		}
		endpoint := outcome(t, d.policy, "POST https://mcp.test/mcp")
		other := outcome(t, d.policy, "GET https://mcp.test/api")
		if endpoint != "allow+token" || other != "deny" {
			t.Errorf("%s: the endpoint has %s, and another path %s", entry, endpoint, other)
		}
	}
}

func TestThePolicyRulesOverAServer(t *testing.T) {
	const search, erase = "mcp https://mcp.test/mcp search", "mcp https://mcp.test/mcp erase"
	for name, c := range map[string]struct{ policy, entry, search, erase string }{
		"a denial": {
			"services: {s: {hosts: mcp.test, deny: [mcp /mcp erase]}}", withToken, "allow+token", "deny"},
		"a wildcard's denial": {
			"services: {s: {hosts: '*', deny: [POST /**]}}", withToken, "deny", "deny"},
		"a list of tools": {
			"services: {s: {hosts: mcp.test, allow: [mcp /mcp search]}}", withToken, "allow+token", "deny"},
		"a list of tools under a wildcard": {
			"services: {s: {hosts: '*.test', allow: [mcp /mcp search]}}", withToken, "allow", "deny"},
		"a wildcard that asks": {
			"services: {s: {hosts: '*', ask: [POST /**]}}", withToken, "ask", "ask"},
		"a wildcard that reads": {
			"services: {s: {hosts: '*', allow: [GET /**]}}", withToken, "allow+token", "allow+token"},
		"a service that only reads": {
			"services: {s: {hosts: mcp.test, allow: [GET /docs/**]}}", withoutToken, "deny", "deny"},
		"a service with another host": {
			"services: {s: {hosts: [mcp.test, b.test], allow: [ANY /**]}}", withToken, "allow", "allow"},
		"an extra rule that would get the token": {"allow: [mcp.test]", withToken, "deny", "deny"},
		"an extra rule and no token":             {"allow: [mcp.test]", withoutToken, "allow", "allow"},
		"an extra rule for the server": {
			"allow: [POST mcp.test/mcp]", withToken, "allow+token", "allow+token"},
	} {
		t.Run(name, func(t *testing.T) {
			d, _, err := admitted(t, c.policy, c.entry)
			// A child task binds its parent's policy from the recipe.
			_, recipe, _ := d.file.BindWithRecipe(d.options)
			policy, bindErr := recipe.Bind()
			if bindErr != nil {
				t.Fatal(bindErr)
			}
			if got := outcome(t, policy, search) + " " + outcome(t, policy, erase); got != c.search+" "+c.erase {
				t.Errorf("got %s, with %v", got, err)
			}
		})
	}
}

func TestServersThatGetNoService(t *testing.T) {
	for entry, want := range map[string]string{
		`{"url": "http://mcp.test/mcp?token=sesame"}`:      "without TLS",
		`{"url": "https://mcp.test/9f86d081884c7d65/mcp"}`: "path has a secret",
		`{"url": "https://mcp.test/${MY_TOKEN}/mcp"}`:      "path has a secret",
		`{"url": "https://mcp.test/**"}`:                   "cannot be written",
		`{"url": "https://*.test/mcp"}`:                    "cannot be written",
		`{"url": "http://localhost:3845/mcp"}`:             "--localhost 3845",
		`{"url": "http://169.254.0.1/mcp"}`:                "link-local",
	} {
		d, _, err := admitted(t, "", entry)
		if err == nil || !strings.Contains(err.Error(), want) || len(d.policy.Services()) > 0 {
			t.Errorf("%s: got %v, want %q", entry, err, want)
		}
	}
}

func TestServersShareAHostAndItsLogin(t *testing.T) {
	d, _, _ := admitted(t, "", withToken)
	d.callback = "/callback"
	for _, name := range []string{"a", "b"} {
		if _, err := d.admit(newServer(name, tree.Tree{"url": "https://mcp.test/" + name})); err != nil {
			t.Fatal(err)
		}
	}
	for _, request := range []string{"POST /a", "POST /b", "POST /mcp", "GET /.well-known/x", "POST /oauth/token"} {
		if got := outcome(t, d.policy, strings.Replace(request, "/", "https://mcp.test/", 1)); got != "allow+token" {
			t.Errorf("%s: got %s", request, got)
		}
	}
	if logins := d.policy.Logins(); len(logins) != 1 || logins[0].Name != "mcp.test" {
		t.Errorf("got the logins %v", logins)
	}
}

func TestTheOlderTransportHasASecondEndpoint(t *testing.T) {
	d, _, err := admitted(t, "", `{"type": "sse", "url": "https://mcp.test/v1/sse"}`)
	for request, want := range map[string]string{
		"GET https://mcp.test/v1/sse":               "allow",
		"POST https://mcp.test/v1/messages/?id=1":   "allow",
		"POST https://mcp.test/v1/sse/message?id=1": "allow",
		"POST https://mcp.test/message":             "allow",
		"POST https://mcp.test/v1/users":            "deny",
	} {
		if got := outcome(t, d.policy, request); got != want {
			t.Errorf("%s: got %s, with %v", request, got, err)
		}
	}
}
