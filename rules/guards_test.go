package rules

import (
	"strings"
	"testing"
)

func TestUnsetSlots(t *testing.T) {
	for keys, want := range map[string]int{"": 1, "credential: none": 0, "dial: 127.0.0.1:8443": 1} {
		t.Run(keys, func(t *testing.T) {
			policy := bindService(t, "preset: huggingface, "+keys, Options{})
			slots, hint := policy.UnsetSlots(Destination{Host: hostNamed(t, "huggingface.co"), Port: 443, TLS: true})
			if len(slots) != want || strings.Contains(hint, "HF_TOKEN") != (want > 0) {
				t.Errorf("{%s}: got %v, %q", keys, slots, hint)
			}
		})
	}
}

func TestALookupIsHeldToRepos(t *testing.T) {
	policy := bindService(t, `preset: github, repos: ["acme/*", ann/site]`, Options{})
	for _, field := range []string{
		"createPullRequest", "addComment", "markPullRequestReadyForReview", "updatePullRequest",
	} {
		words := strings.Fields(githubMutation + field)
		r, err := ParseWords(words, Details{Args: `{"input": {"pullRequestId": "PR_1"}}`})
		if err != nil || !policy.Decide(r).Denied() {
			t.Fatalf("%s passes with no answer: %v", field, err)
		}
		for answer, want := range map[string]bool{
			"acme/app":  true,
			"ann/site":  true,
			"ann/site2": false,
			"acme2/app": false,
		} {
			r.AssumeAnswer(answer)
			if policy.Decide(r).Allowed() != want {
				t.Errorf("%s in %s: want allowed to be %t", field, answer, want)
			}
		}
	}
}

func TestGuardKeysThatWouldDoNothingAreErrors(t *testing.T) {
	const lookup = "lookup: {ids: id, is: a, query: 'query($ids: [ID!]!) { n(ids: $ids) }'}"
	for keys, want := range map[string]string{
		"allow: [{rule: graphql /q query, selects: [a]}]":                  "move the rule under deny or ask",
		"deny: [{rule: POST /q, selects: [a]}]":                            "go with a GraphQL query",
		"deny: [{rule: graphql /q query, selects: [a.b]}]":                 "not the name of a field",
		"deny: [{rule: graphql /q mutation, " + lookup + "}]":              "only narrows a rule under allow",
		"allow: [{rule: graphql /q mutation, lookup: {ids: id, is: a}}]":   `has no "query"`,
		"allow: [GET /**], redirect_hosts: [b.test]":                       "redirects: follow",
		"allow: [GET /**], secret_fields: [a]":                             "needs a credential",
		"credential: {from: {env: A}, always: true, path_style: true}":     "as: sigv4",
		"credential: {from: {env: A}, always: true}, secret_fields: [a.b]": "not a field's name",
	} {
		t.Run(keys, func(t *testing.T) {
			_, err := Parse("p.yaml", []byte("version: 1\nservices:\n  it: {hosts: [a.test], "+keys+"}\n"))
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("{%s}: got %v, want %q", keys, err, want)
			}
		})
	}
}

func TestAHostWithACredentialGuardsItsOtherPorts(t *testing.T) {
	policy := bindService(t, "hosts: [a.test], allow: [GET /**], credential: {from: {env: A}, always: true}", Options{})
	if len(policy.Slots(Destination{Host: hostNamed(t, "a.test"), Port: 8443, TLS: true})) == 0 {
		t.Error("a foreign key would pass on another port")
	}
}
