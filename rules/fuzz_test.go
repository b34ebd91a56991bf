package rules_test

import (
	"encoding/json"
	"fmt"
	"math/big"
	"net"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/exeat/exeat/rules"
)

func seed(f *testing.F, inputs ...string) {
	for _, input := range inputs {
		f.Add(input)
	}
}

// inYAML quotes a value. JSON's strings are YAML's too.
func inYAML(value string) string {
	text, _ := json.Marshal(value)
	return string(text)
}

func bindText(source string, o rules.Options) (*rules.Policy, error) {
	file, err := rules.Parse("policy.yaml", []byte(source))
	if err != nil {
		return nil, err
	}
	return file.Bind(o)
}

func actionOn(p *rules.Policy, method, address string) rules.Action {
	r, _ := rules.ParseRequest(method, address)
	return p.Decide(r).Action
}

var (
	normalName = regexp.MustCompile(`^([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}$`)
	// A URL parser takes a host that ends like this for an address (WHATWG URL, section 3.5).
	endsInNumber = regexp.MustCompile(`(^|\.)(\d+|0x[0-9a-f]*)$`)
)

func FuzzHost(f *testing.F) {
	seed(f, "API.Example.test.", "bücher.test", "ａ。test", "_dmarc.a--b.test", "192.0.2.1", "::ffff:192.0.2.1",
		"2001:DB8::1", "0x7f.1", "１２７.１", "fe80::1%eth0", "a..b")
	f.Fuzz(func(t *testing.T, text string) {
		host, err := rules.ParseHost(text)
		if ip := net.ParseIP(text); ip != nil && (err != nil || host.String() != ip.String()) {
			t.Fatalf("the address %s became %q, %v", ip, host, err)
		}
		if err != nil {
			return
		}
		if again, err := rules.ParseHost(strings.ToUpper(host.String())); err != nil || again != host {
			t.Fatalf("%q became %q, and then %q, %v", text, host, again, err)
		}
		_, isAddress := host.Addr()
		name := host.String()
		if !isAddress && (!normalName.MatchString(name) || len(name) > 253 || endsInNumber.MatchString(name)) {
			t.Fatalf("%q passed as the name %q", text, host)
		}
	})
}

func FuzzDestination(f *testing.F) {
	for _, text := range []string{
		"a.test", "A.test:0443", "[2001:db8::1]:80", "[::ffff:192.0.2.1]", "a.test:", "a.test:65536",
		"user@a.test", "[a.test]",
	} {
		f.Add(text, len(text)%2 == 0)
	}
	f.Fuzz(func(t *testing.T, text string, tls bool) {
		d, err := rules.ParseDestination(text, tls)
		if err != nil {
			return
		}
		for _, example := range []string{d.Authority(), d.HostPort()} {
			if again, err := rules.ParseDestination(example, tls); err != nil || again != d {
				t.Fatalf("%q became %v, and %q then %v, %v", text, d, example, again, err)
			}
		}
		if u, err := url.Parse("//" + text); err == nil {
			host, _ := rules.ParseHost(u.Hostname())
			if port, err := strconv.Atoi(u.Port()); host != d.Host || (err == nil && port != int(d.Port)) {
				t.Fatalf("%q is %v, and %q to net/url", text, d, u.Host)
			}
		}
	})
}

func FuzzNetwork(f *testing.F) {
	seed(f, "10.2.0.0/16", "10.2.0.1/16", "192.0.2.1", "2001:db8::/32", "::ffff:10.0.0.0/104", "::/0", "10.0.0.0/08")
	f.Fuzz(func(t *testing.T, text string) {
		network, err := rules.ParseNetwork(text)
		if err != nil {
			return
		}
		ip, want, err := net.ParseCIDR(text)
		agrees := network.IsSingleIP() && net.ParseIP(text).Equal(network.Addr().AsSlice())
		if err == nil {
			agrees = want.String() == network.String() && ip.Equal(want.IP)
		}
		if !agrees {
			t.Fatalf("%q is %v, and %v to package net", text, network, want)
		}
	})
}

func FuzzRequest(f *testing.F) {
	seed(f, "https://a.test/x?y=1#z", "a.test", "WSS://a.test:8443/é /%2e", "http://[2001:db8::1]?q", "a.test/x://y")
	f.Fuzz(func(t *testing.T, address string) {
		r, err := rules.ParseWords([]string{"GET", address}, rules.Details{})
		if err != nil {
			return
		}
		again, err := rules.ParseRequest(r.Method, r.Scheme()+"://"+r.Authority()+r.Target)
		if err != nil || again.Destination != r.Destination || again.Target != r.Target ||
			!strings.HasPrefix(r.Target, "/") || strings.ContainsAny(r.Target, "# ") {
			t.Fatalf("%q became %v%s, and then %v%s, %v",
				address, r.Destination, r.Target, again.Destination, again.Target, err)
		}
	})
}

// FuzzReadings has net/url and package path stand in for servers.
func FuzzReadings(f *testing.F) {
	seed(f, "a/b", "a/%2e%2E/b//c/", `a\..\b;x/c`, "a/%252e%252e/b", "a%2Fb/../c", "%00", "A/./%C3%89")
	loosen := func(s string) string { return strings.TrimRight(strings.ToLower(strings.ToUpper(s)), "/") }
	f.Fuzz(func(t *testing.T, rest string) {
		sent := "/" + rest
		readings := rules.Readings(sent)
		if len(readings) > 64 || slices.ContainsFunc(readings, func(r string) bool { return len(r) > 3*len(sent) }) {
			t.Fatalf("%q has the readings %q", sent, readings)
		}
		for meant, err := sent, error(nil); readings != nil && err == nil; {
			for _, want := range []string{meant, path.Clean(meant), path.Clean(strings.ReplaceAll(meant, `\`, "/"))} {
				if !slices.Contains(readings, loosen(want)) {
					t.Fatalf("%q may mean %q, which is not among %q", sent, want, readings)
				}
			}
			if !strings.Contains(meant, "%") {
				return
			}
			meant, err = url.PathUnescape(meant)
		}
	})
}

// checkSpelling loads a service, if it is valid, and then the policy's own spelling of it.
func checkSpelling(t *testing.T, service string, probes ...string) {
	p, err := bindText("{version: 1, services: {s: {"+service+"}}}", rules.Options{})
	if err != nil {
		return
	}
	again, err := bindText(p.YAML(), rules.Options{})
	if err != nil || again.YAML() != p.YAML() {
		t.Fatalf("%s is spelt so that it loads as something else (%v):\n%s", service, err, p.YAML())
	}
	for _, probe := range probes {
		before := actionOn(p, "GET", probe)
		after := actionOn(again, "GET", probe)
		if before != after {
			t.Fatalf("%s gives %s for %s, and %s when it is spelt out", service, before, probe, after)
		}
	}
}

func FuzzHostPattern(f *testing.F) {
	seed(f, "a.test", "*.A.test:8443", "*", "*:22", "10.0.0.0/8", "[2001:db8::1]:443", "2001:db8::/32", "bücher.test",
		"a.*.test", "*-eu.a.test", "Web*.a.test:8443", "a*b.a.test", "*a.com")
	f.Fuzz(func(t *testing.T, pattern string) {
		checkSpelling(t, "allow: GET /**, hosts: "+inYAML(pattern),
			pattern, strings.ReplaceAll(pattern, "*", "x"), "other.test")
	})
}

func FuzzRule(f *testing.F) {
	seed(f, "GET /v1/**", "post, put /a/*/b*", "WS /é%20x/", "git push /a/b refs/heads/agent/**",
		"graphql /graphql mutation createIssue", "mcp /mcp search_*", "GET /a/../b")
	f.Fuzz(func(t *testing.T, rule string) {
		_, place, _ := strings.Cut(rule, "/")
		checkSpelling(t, "hosts: a.test, allow: "+inYAML(rule),
			"a.test/"+place, "a.test/"+strings.ReplaceAll(place, "*", "x"))
	})
}

func FuzzCondition(f *testing.F) {
	f.Add("a.b", "x*")
	f.Add(`tools[*].type`, "5")
	f.Add(`a\.b[0]`, "<= 10")
	f.Fuzz(func(t *testing.T, key, value string) {
		for _, part := range []string{"json", "query", "headers"} {
			service := fmt.Sprintf("hosts: a.test, allow: [{rule: ANY /x, %s: {%s: %s}}]",
				part, inYAML(key), inYAML(value))
			checkSpelling(t, service, "a.test/x?"+url.Values{key: {value}}.Encode())
		}
	})
}

func FuzzLimit(f *testing.F) {
	seed(f, "20_000", "1.5GiB", "500 mb", "4096", "90s", "1h 30m", "10/s", "5/10s", "100/day", "$0.50", "1,500", "-1",
		"0", "9999999999TB")
	sized := regexp.MustCompile(`^([\d.]+) ?([kmgt]?)(i?)b?$`)
	f.Fuzz(func(t *testing.T, text string) {
		for _, key := range []string{"requests", "upload", "time", "rate", "spend"} {
			source := fmt.Sprintf(`{version: 1, prices: {m: {input: 1, output: 1}},
			  services: {s: {hosts: a.test, allow: POST /x, meter: openai}}, limits: {%s: %s}}`, key, inYAML(text))
			p, err := bindText(source, rules.Options{})
			if err != nil {
				continue
			}
			l := p.Limits()
			if l.Requests <= 0 && l.Upload <= 0 && l.Time <= 0 && l.Spend <= 0 &&
				(l.Rate.Count <= 0 || l.Rate.Per <= 0) {
				t.Fatalf("%s: %q is taken, and sets no limit: %+v", key, text, l)
			}
			if again, err := bindText(p.YAML(), rules.Options{}); err != nil || again.Limits() != l {
				t.Fatalf("%s: %q is %+v, and is spelt as something else (%v):\n%s", key, text, l, err, p.YAML())
			}
			if parts := sized.FindStringSubmatch(strings.ToLower(text)); key == "upload" && parts != nil {
				checkSize(t, parts, l.Upload)
			}
		}
	})
}

// checkSize works in fractions, and allows for the rounding of a float.
func checkSize(t *testing.T, parts []string, got int64) {
	want, _ := new(big.Rat).SetString(parts[1])
	for range strings.LastIndex(" kmgt", parts[2]) % 5 {
		want.Mul(want, big.NewRat(1000+24*int64(len(parts[3])), 1))
	}
	if off := want.Sub(want, big.NewRat(got, 1)); off.Abs(off).Cmp(big.NewRat(1+got>>50, 1)) > 0 {
		t.Fatalf("%q is not %d bytes", parts[0], got)
	}
}

func FuzzParameter(f *testing.F) {
	seed(f, "acme/widget", "é", "a*", "..", "a/../b", "%2e", "${p}", "a b", "a,b", "")
	f.Fuzz(func(t *testing.T, value string) {
		p, err := bindText(`{version: 1, params: [p], services: {s: {hosts: a.test, allow: "GET /r/${p}/x"}}}`,
			rules.Options{Params: map[string]string{"p": value}})
		if err != nil {
			return
		}
		if actionOn(p, "GET", "a.test/r/"+value+"/x") != rules.Allow {
			t.Fatalf("%q does not match itself", value)
		}
		for _, other := range []string{
			"/x", "/r/x", "/r/other/x", "/r/" + value + "z/x", "/r/z" + value + "/x", "/r/" + value,
			"/r/" + value + "/x/y",
		} {
			if other != "/r/"+value+"/x" && actionOn(p, "GET", "a.test"+other) != rules.Deny {
				t.Fatalf("%q lets %s through", value, other)
			}
		}
	})
}

// FuzzAllow holds --allow to its promise: it adds, and lifts no deny or ask.
func FuzzAllow(f *testing.F) {
	seed(f, "a.test", "POST, put https://x.w.test/**",
		"ANY *", "ANY *.w.test/admin", "git push a.test/r refs/heads/x", "POST 10.0.0.0/8/x", "github",
		"ANY a.test:443/**")
	const source = `{version: 1, services: {s: {hosts: [a.test, "*.w.test"],
	  allow: GET /v1/**, ask: POST /pay, deny: ANY /admin}}}`
	f.Fuzz(func(t *testing.T, word string) {
		p, err := bindText(source, rules.Options{Allow: []string{word}})
		if err != nil {
			return
		}
		for _, host := range []string{"a.test", "x.w.test"} {
			got := [3]rules.Action{
				actionOn(p, "GET", host+"/v1/x"), actionOn(p, "POST", host+"/pay"),
				actionOn(p, "GET", host+"/admin"),
			}
			if got != [3]rules.Action{rules.Allow, rules.Ask, rules.Deny} {
				t.Fatalf("--allow %q changed the verdicts on %s to %v", word, host, got)
			}
		}
	})
}
