package rules_test

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"github.com/exeat/exeat/rules"
)

func TestAWildcardInALabelMatchesOnlyThatLabel(t *testing.T) {
	p, err := new(rules.File).Bind(rules.Options{
		Allow: []string{"*-AIplatform.example.", "*-aiplatform.googleapis.com", "web*.corp.example", "ab*ba.w.test"},
	})
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]bool{
		"us-central1-aiplatform.example": true,
		"eu-aiplatform.googleapis.com":   true,
		"web.corp.example":               true,
		"web12.corp.example":             true,
		"abba.w.test":                    true,
		"aba.w.test":                     false,
		"aiplatform.example":             false,
		"a.eu-aiplatform.example":        false,
		"eu-aiplatform.example.test":     false,
		"web.evil.corp.example":          false,
	} {
		host, _ := rules.ParseHost(name)
		lookup := p.Resolve(host)
		isAllowed := actionOn(p, "GET", name+"/") == rules.Allow
		if lookup.Allowed() != want || lookup.Wildcard != want || isAllowed != want {
			t.Errorf("%s: look-up %+v, request allowed: %v, want %v", name, lookup, isAllowed, want)
		}
	}
}

func TestMistakesWithAWildcardInALabelAreErrors(t *testing.T) {
	for host, want := range map[string]string{
		"*example.com":         `write "*.example.com"`,
		"*example.test":        `write "*.example.test"`,
		"*shop.herokuapp.com":  `write "*.shop.herokuapp.com"`,
		"*-example.co.uk":      "other-example.co.uk, which anybody may own",
		"example*.com":         "exampleother.com, which anybody may own",
		"example*.co.ck":       "anybody may own",
		"example.*":            "one wildcard, in its first part",
		"example*":             "one wildcard, in its first part",
		"**.example.com":       "one wildcard, in its first part",
		"*-a-*.example.com":    "one wildcard, in its first part",
		"*.a-*.example.com":    "one wildcard, in its first part",
		"1*.2.3.4":             "cannot end in a number",
		"a*.192.0.2.1":         "as a CIDR",
		"*-bücher.example.com": "cannot hold",
	} {
		for _, service := range []string{"{hosts: [%q]}", "{hosts: [a.test], redirect_hosts: [%q]}"} {
			_, err := bindText("version: 1\nservices:\n  s: "+fmt.Sprintf(service, host), rules.Options{})
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s in %s: got %v, want %s", host, service, err, want)
			}
		}
	}
}

func TestACredentialOnAWildcardInALabelNeedsAllowWildcard(t *testing.T) {
	const policy = `version: 1
services:
  s: {hosts: ["api-*.w.test"], allow: [GET /], credential: {placeholder: KEY, from: {env: KEY}%s}}`
	if _, err := bindText(fmt.Sprintf(policy, ", allow_wildcard: true"), rules.Options{}); err != nil {
		t.Fatal(err)
	}
	_, err := bindText(fmt.Sprintf(policy, ""), rules.Options{})
	if err == nil || !strings.Contains(err.Error(), `every host under "api-*.w.test"`) {
		t.Errorf("got %v", err)
	}
}

func TestAnExtraRuleKeepsTheRulesOfAWildcardInALabel(t *testing.T) {
	const policy = "version: 1\nservices:\n  s: {hosts: ['*-eu.w.test'], allow: [PUT /a], ask: [GET /held]}"
	for _, extra := range []string{"api-eu.w.test", "api*-eu.w.test", "*.w.test"} {
		p, err := bindText(policy, rules.Options{Allow: []string{extra}})
		if err != nil {
			t.Fatal(err)
		}
		isAllowed := actionOn(p, "PUT", "api-eu.w.test/a") == rules.Allow
		if !isAllowed || actionOn(p, "GET", "api-eu.w.test/held") != rules.Ask {
			t.Errorf("--allow %s has replaced the rules of the service", extra)
		}
	}
	_, err := bindText(policy, rules.Options{Allow: []string{"api-*.w.test"}})
	if err == nil || !strings.Contains(err.Error(), `also under "*-eu.w.test"`) {
		t.Errorf("a wildcard that crosses the policy's: got %v", err)
	}
}

func TestRedirectHostsTakeAWildcardInALabel(t *testing.T) {
	p, err := bindText("version: 1\nservices:\n  s: {hosts: [a.test], allow: [GET /], redirects: follow, "+
		"redirect_hosts: ['cdn-*-eu.w.test']}", rules.Options{})
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{"cdn-7-eu.w.test": "7", "cdn-7.x-eu.w.test": "", "cdn-eu.w.test": ""} {
		host, _ := rules.ParseHost(name)
		if open, listed := p.Services()[0].RedirectHost(host); open != want || listed != (want != "") {
			t.Errorf("%s: got %q, %v", name, open, listed)
		}
	}
}

// naiveRank orders the patterns that match a name as the reference words it. It is empty for any other.
func naiveRank(pattern, name string) string {
	kind := 3
	wildcard := "[^.]*"
	if pattern == "*" || strings.HasPrefix(pattern, "*.") {
		kind = 1
		wildcard = ".+"
	} else if strings.Contains(pattern, "*") {
		kind = 2
	}
	expression := strings.Replace(regexp.QuoteMeta(pattern), `\*`, wildcard, 1)
	if !regexp.MustCompile("^" + expression + "$").MatchString(name) {
		return ""
	}
	return fmt.Sprintf("%d %02d %02d", kind, len(pattern), strings.Index(pattern, "*")+1)
}

// naiveClosest returns the most specific of the patterns that match a name, and whether pattern 0 matches.
func naiveClosest(patterns []string, name string) (closest string, matchesFirst bool) {
	best := ""
	for _, pattern := range patterns {
		if rank := naiveRank(pattern, name); rank > best {
			best = rank
			closest = pattern
		}
	}
	return closest, naiveRank(patterns[0], name) != ""
}

func TestHostsMatchAsANaiveMatcherSays(t *testing.T) {
	random := rand.New(rand.NewPCG(20, 20))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	piece := func() string { return pick("", "", "a", "b", "ab", "a-", "-b") }
	parent := func() string { return pick(".w.test", ".w.test", ".w.test", ".ab.w.test") }
	byLabel := 0
	for range 60 {
		var patterns []string
		source := "version: 1\nparams: [zone]\nservices:\n"
		for i := range 6 {
			pattern := piece() + pick("*", "*", "*", "a") + piece() + parent()
			patterns = append(patterns, pattern)
			// A parameter puts a service into the index that extends the file's.
			written := strings.Replace(pattern, ".w.", pick(".w.", ".${zone}."), 1)
			source += fmt.Sprintf("  s%d:\n    hosts: [%q]\n    allow: [GET /%s, GET /denied]\n",
				i, written, strings.Replace(pattern, "*", "_", 1))
			if i == 0 {
				source += "    deny: [GET /denied]\n"
			}
		}
		p, err := bindText(source, rules.Options{Params: map[string]string{"zone": "w"}})
		if err != nil {
			t.Fatalf("%v in\n%s", err, source)
		}
		for range 12 {
			name := piece() + pick("a", "b", "a.b") + piece() + parent()
			closest, isDenied := naiveClosest(patterns, name)
			for _, pattern := range patterns {
				got := actionOn(p, "GET", name+"/"+strings.Replace(pattern, "*", "_", 1)) == rules.Allow
				if got != (pattern == closest) {
					t.Fatalf("%s: %s decides: %v, but the closest is %q, by\n%s", name, pattern, got, closest, source)
				}
			}
			host, _ := rules.ParseHost(name)
			passes := actionOn(p, "GET", name+"/denied") == rules.Allow
			if p.Resolve(host).Allowed() != (closest != "") || passes != (closest != "" && !isDenied) {
				t.Fatalf("%s: wrong look-up or denial, by\n%s", name, source)
			}
			if strings.HasPrefix(naiveRank(closest, name), "2") {
				byLabel++
			}
		}
	}
	if byLabel < 100 {
		t.Errorf("only %d names matched a wildcard in a label", byLabel)
	}
}
