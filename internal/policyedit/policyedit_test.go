package policyedit

import (
	"slices"
	"strings"
	"testing"

	"github.com/exeat/exeat/internal/dotenv"
	"github.com/exeat/exeat/rules"
)

const (
	rule      = "GET docs.test/guide"
	commented = "# Ours.\nversion: 1   # the format\n\nservices:\n" +
		"  # The API.\n  api: {hosts: [api.test], allow: [GET /**]}\n"
	added = "\n" + keyComment + "\nallow:\n  - " + rule + "\n"
)

func TestAddRuleOnlyInserts(t *testing.T) {
	crlf := strings.NewReplacer("\n", "\r\n").Replace
	for _, c := range []struct{ name, before, after string }{
		{"no key", commented, commented + added},
		{"no final newline", strings.TrimSpace(commented), commented + added},
		{"CRLF and a mark", "\ufeff" + crlf(commented), "\ufeff" + crlf(commented+added)},
		{"empty key", "allow: # none yet\nversion: 1\n", "allow: # none yet\n  - " + rule + "\nversion: 1\n"},
		{"empty key last", "version: 1\nallow:\n", "version: 1\nallow:\n  - " + rule + "\n"},
		{
			"block list",
			"allow:\n- a.test  # why\n# The rest.\nversion: 1\n",
			"allow:\n- a.test  # why\n- " + rule + "\n# The rest.\nversion: 1\n",
		},
		{"brackets", "version: 1\nallow: [a.test] # é\n", "version: 1\nallow: [\"" + rule + "\", a.test] # é\n"},
		{"empty brackets", "version: 1\nallow: []\n", "version: 1\nallow: [\"" + rule + "\"]\n"},
		{"there already", commented + added, commented + added},
	} {
		t.Run(c.name, func(t *testing.T) {
			got, err := AddRule("policy.yaml", []byte(c.before), rule)
			if err != nil || string(got) != c.after {
				t.Errorf("got %q, %v\nwant %q", got, err, c.after)
			}
		})
	}
}

func TestAddRuleKeepsUTF16(t *testing.T) {
	mark := []byte{0xff, 0xfe}
	got, err := AddRule("policy.yaml", dotenv.EncodeLike(mark, commented), rule)
	if err != nil || !slices.Equal(got, dotenv.EncodeLike(mark, commented+added)) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestSavedRuleMeansWhatTheFlagDoes(t *testing.T) {
	const policy = "version: 1\nservices:\n  api:\n    hosts: [api.test, other.test]\n    allow: [GET /**]\n" +
		"    credential: {placeholder: KEY, from: {env: KEY}}\n"
	for _, rule := range []string{"POST api.test/things", "*.docs.test", "github", "GET,PUT  new.test:8443/a:b"} {
		t.Run(rule, func(t *testing.T) {
			saved, err := AddRule("policy.yaml", []byte(policy), rule)
			if err != nil {
				t.Fatal(err)
			}
			if digestOf(t, saved) != digestOf(t, []byte(policy), rule) {
				t.Errorf("the policy differs from the one with the flag:\n%s", saved)
			}
		})
	}
}

func digestOf(t *testing.T, text []byte, allow ...string) string {
	t.Helper()
	file, err := rules.Parse("policy.yaml", text)
	if err != nil {
		t.Fatal(err)
	}
	policy, err := file.Bind(rules.Options{Allow: allow})
	if err != nil {
		t.Fatal(err)
	}
	return policy.Digest()
}

func TestAddRuleRefuses(t *testing.T) {
	for _, c := range []struct{ name, policy, rule, want string }{
		{"JSON", `{"version": 1}`, rule, "under its top-level allow key"},
		{"one value", "version: 1\nallow: a.test\n", rule, "under its top-level allow key"},
		{"a broken policy", "version: 7\n", rule, "version"},
		{"a rule that is none", commented, "x.test\nservices: {}", "would not be valid"},
	} {
		t.Run(c.name, func(t *testing.T) {
			_, err := AddRule("policy.yaml", []byte(c.policy), c.rule)
			if err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}

func FuzzAddRule(f *testing.F) {
	f.Add(commented, rule)
	f.Add("version: 1\nallow: [a.test]\n...\n", "GET b.test/#x")
	f.Add("  version: 1\n  allow:\n    - >-\n      a.test\n", "npm")
	f.Fuzz(func(t *testing.T, policy, rule string) {
		saved, err := AddRule("policy.yaml", []byte(policy), rule)
		if err != nil {
			return
		}
		file, err := rules.Parse("policy.yaml", saved)
		if err != nil || !slices.Contains(file.Allow(), normalForm(rule)) {
			t.Errorf("saved as %q: %v", saved, err)
		}
	})
}
