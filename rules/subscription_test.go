package rules

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/exeat/exeat/rules/credentials"
)

// subscriptionPresets has each preset with a login: its name, the hosts that get its token, and the preset's keys.
var subscriptionPresets = map[string]struct {
	login       string
	hosts, keys []string
}{
	"anthropic": {
		login: "claude",
		hosts: []string{"api.anthropic.com"},
		keys:  []string{"ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN", "ANTHROPIC_AUTH_TOKEN"},
	},
	"openai": {login: "codex", hosts: []string{"chatgpt.com"}, keys: []string{"OPENAI_API_KEY", "CODEX_API_KEY"}},
	"gemini": {
		login: "gemini",
		hosts: []string{"cloudcode-pa.googleapis.com", "oauth2.googleapis.com"},
		keys:  []string{"GEMINI_API_KEY", "GOOGLE_API_KEY"},
	},
}

func useEveryLogin(credentials.Login) bool { return true }

func bindAllowed(t *testing.T, preset string, o Options) *Policy {
	t.Helper()
	o.Allow = []string{preset}
	policy, err := new(File).Bind(o)
	if err != nil {
		t.Fatal(err)
	}
	return policy
}

func TestAPresetWithoutItsLoginMeansWhatItsFirstVersionDoes(t *testing.T) {
	for preset, c := range subscriptionPresets {
		cases := map[string]Options{"unattended": {}}
		for _, key := range c.keys {
			cases[key] = Options{IsSet: func(name string) bool { return name == key }, UseLogin: useEveryLogin}
		}
		for name, o := range cases {
			t.Run(preset+"/"+name, func(t *testing.T) {
				first := bindAllowed(t, preset+"@1", o)
				latest := bindAllowed(t, preset, o)
				hasSameSetup := reflect.DeepEqual(first.Setup(nil, ""), latest.Setup(nil, ""))
				if first.Digest() != latest.Digest() || !hasSameSetup {
					t.Errorf("got\n%s\nwant\n%s", latest.YAML(), first.YAML())
				}
			})
		}
	}
}

func TestWhereASubscriptionsTokenGoes(t *testing.T) {
	for preset, c := range subscriptionPresets {
		t.Run(preset, func(t *testing.T) {
			policy := bindAllowed(t, preset, Options{UseLogin: useEveryLogin})
			logins := policy.Logins()
			if len(logins) != 1 || logins[0].Name != c.login || !slices.Equal(logins[0].Hosts, c.hosts) {
				t.Errorf("the logins are %+v", logins)
			}
			for _, s := range policy.Services() {
				if hint, atStart := s.CredentialHint(); atStart {
					t.Errorf("%s starts with the hint %q", s.Name(), hint)
				}
			}
		})
	}
}

// The tests in a preset's text take it for a policy, and so miss what its expansion does.
func TestASubscriptionsPresetPassesItsTestsWhenExpanded(t *testing.T) {
	for name := range subscriptionPresets {
		t.Run(name, func(t *testing.T) {
			preset, _ := FindPreset(name)
			_, tests, _ := strings.Cut(preset.Text, "\ntests:\n")
			file := mustParse(t, fmt.Sprintf("version: 1\nservices: {model: {preset: %s}}\ntests:\n%s", preset, tests))
			results, err := file.Test(Options{UseLogin: useEveryLogin})
			if err != nil || len(results) == 0 {
				t.Fatal(err, results)
			}
			for _, r := range results {
				if !r.Passed() {
					t.Errorf("line %d: got %+v", r.Line, r.Verdict)
				}
			}
		})
	}
}

func TestServerToolsApplyToASubscription(t *testing.T) {
	const policy = `version: 1
services:
  openai: {preset: openai@2, server_tools: [web_search]}
  gemini: {preset: gemini@2, server_tools: [web_search]}
tests:
  - {request: POST https://chatgpt.com/backend-api/codex/alpha/search, expect: allow}
  - {request: &codex POST https://chatgpt.com/backend-api/codex/responses, json: {tools: [{type: web_search}]},
     expect: allow}
  - {request: *codex, json: {tools: [{type: mcp}]}, expect: denied_by_rule}
  - {request: &gemini "POST https://cloudcode-pa.googleapis.com/v1internal:generateContent",
     json: {request: {tools: [{googleSearch: {}}]}}, expect: allow}
  - {request: *gemini, json: {request: {tools: [{urlContext: {}}]}}, expect: denied_by_rule}
`
	results, err := mustParse(t, policy).Test(Options{UseLogin: useEveryLogin})
	if err != nil || len(results) != 5 {
		t.Fatal(err, results)
	}
	for _, r := range results {
		if !r.Passed() {
			t.Errorf("line %d: got %+v", r.Line, r.Verdict)
		}
	}
}

func TestARestrictionBesideAPresetDoesNotLapseUnderALogin(t *testing.T) {
	for service, logins := range map[string]int{
		"openai: {preset: openai@2, limits: {requests: 5}, allow: [GET /v1/files]}":     1,
		"openai: {preset: openai@2, deny: [WS /v1/responses]}":                          0,
		"openai: {preset: openai@1, deny: [WS /v1/responses]}":                          0,
		"openai: {preset: openai@2, allow: [{rule: POST /v1/responses, max_calls: 1}]}": 0,
		"gemini: {preset: gemini@2, ask: [POST /**]}":                                   0,
		// This login uses the main service.
		"anthropic: {preset: anthropic@2, ask: [POST /**]}": 1,
	} {
		t.Run(service, func(t *testing.T) {
			// A profile adds its preset in this way.
			preset, _, _ := strings.Cut(service, ":")
			options := Options{UseLogin: useEveryLogin, Allow: []string{preset}}
			policy, err := mustParse(t, "version: 1\nservices:\n  "+service).Bind(options)
			if err != nil {
				t.Fatal(err)
			}
			if len(policy.Logins()) != logins {
				t.Errorf("the logins are %+v", policy.Logins())
			}
			hint, _ := policy.Services()[0].CredentialHint()
			if logins == 0 && strings.Contains(service, "@2") && !strings.Contains(hint, "login is off") {
				t.Errorf("the hint is %q", hint)
			}
		})
	}
}

func TestAPresetGoesByItsOwnLoginOnly(t *testing.T) {
	presets := []string{"anthropic", "openai", "gemini", "github"}
	keys := []string{"none", "ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY", "GH_TOKEN"}
	for _, key := range keys {
		t.Run(key, func(t *testing.T) {
			o := Options{Allow: presets, IsSet: func(name string) bool { return name == key }, UseLogin: useEveryLogin}
			together, err := new(File).Bind(o)
			if err != nil {
				t.Fatal(err)
			}
			for _, preset := range presets {
				for _, alone := range bindAllowed(t, preset, o).Services() {
					want := alone.canonicalForm()
					isSame := func(s *Service) bool { return reflect.DeepEqual(s.canonicalForm(), want) }
					if !slices.ContainsFunc(together.Services(), isSame) {
						t.Errorf("%s is another service beside the other presets", alone.Name())
					}
				}
			}
		})
	}
}

func TestASubscriptionCountsAsItsPreset(t *testing.T) {
	for _, s := range bindAllowed(t, "openai", Options{UseLogin: useEveryLogin}).Services() {
		if name, _ := s.Budget(); s.Meter() != "" && name != "openai" {
			t.Errorf("advice on %s would name the service %s", s.Name(), name)
		}
	}
}
