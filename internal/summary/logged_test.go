package summary_test

import (
	"testing"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/summary"
	"github.com/exeat/exeat/rules"
)

func TestNoSuggestionFromALogLiftsACondition(t *testing.T) {
	file, err := rules.Parse("policy.yaml", []byte("version: 1\nservices: {api: {hosts: [api.test], allow: [{rule: GET /search, query: {scope: mine}}]}}"))
	if err != nil {
		t.Fatal(err)
	}
	policy, err := file.Bind(rules.Options{})
	if err != nil {
		t.Fatal(err)
	}
	for target, want := range map[string]string{"/other?scope=all": "GET api.test/other", "/search?scope=all": "", "/search": ""} {
		request, _ := rules.ParseRequest("GET", "https://api.test"+target)
		r := audit.Record{Kind: audit.HTTP, Protocol: "https", Host: "api.test", Port: 443, Method: "GET", Path: request.Path()}
		r.SetVerdict(policy.Decide(request))
		// The second stands for a policy that is no longer known.
		for _, known := range []*rules.File{file, new(rules.File)} {
			if got := summary.SuggestFromLog(known, r); got != want || r.Verdict != "deny" {
				t.Errorf("%s (%s): got %q, want %q", target, r.Message, got, want)
			}
		}
	}
}
