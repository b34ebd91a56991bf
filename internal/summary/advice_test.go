package summary_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/exeat/exeat/internal/audit"
	"github.com/exeat/exeat/internal/summary"
	"github.com/exeat/exeat/internal/task"
	"github.com/exeat/exeat/proxy"
	"github.com/exeat/exeat/rules"
)

// A user has the policy file and the flags of a run, and changes them as a summary says.
type user struct {
	t       *testing.T
	program string
	// file is empty if the run has none. Each service is on a line of its own.
	file  string
	allow []string
}

func (u *user) bind() (*rules.File, rules.Options, *rules.Policy) {
	u.t.Helper()
	file := new(rules.File)
	if u.file != "" {
		file, _ = bind(u.t, u.file)
	}
	options := rules.Options{Allow: u.allow, FindMirror: func(string) (rules.Mirror, error) {
		return rules.Mirror{URLs: []string{"mirror.test"}}, nil
	}}
	policy, err := file.Bind(options)
	if err != nil {
		u.t.Fatal(err)
	}
	return file, options, policy
}

// An attempt is something that a command tries. It gives the summary its records, and reports whether it passed.
type attempt func(*rules.Policy, *summary.Summary) bool

// run returns the summary of a run that makes an attempt.
func (u *user) run(try attempt) (text string, passed bool) {
	file, options, policy := u.bind()
	s := summary.Summary{Program: u.program}
	if u.file != "" {
		s.PolicyPath = "policy.yaml"
	}
	passed = try(policy, &s)
	return s.Text(file, options, "log"), passed
}

var (
	flagAdvice    = regexp.MustCompile(`--allow '?([^'\n]+)`)
	fileAdvice    = regexp.MustCompile(`add --policy FILE:\n +(.*)`)
	serviceAdvice = regexp.MustCompile(`under services in policy.yaml:\n +(.*)`)
	keyAdvice     = regexp.MustCompile(`to service (\S+) in policy.yaml: (.*)`)
)

// follow applies the last flag in a summary, or its change to the policy.
func (u *user) follow(text string) {
	if flags := flagAdvice.FindAllStringSubmatch(text, -1); flags != nil {
		u.allow = append(u.allow, strings.Replace(flags[len(flags)-1][1], "BRANCH", "topic", 1))
	} else if m := fileAdvice.FindStringSubmatch(text); m != nil {
		u.file = m[1]
	} else if m := serviceAdvice.FindStringSubmatch(text); m != nil {
		u.file += "  " + m[1] + "\n"
	} else if m := keyAdvice.FindStringSubmatch(text); m != nil {
		u.file = strings.Replace(u.file, m[1]+": {", m[1]+": {"+m[2]+", ", 1)
	}
}

func lookUp(name, queryType string) attempt {
	return func(policy *rules.Policy, s *summary.Summary) bool {
		host, _ := rules.ParseHost(name)
		r := audit.Record{Kind: audit.DNS, Host: name, Operation: queryType}
		v := policy.Resolve(host)
		r.SetVerdict(v)
		s.Add(r, rules.Request{})
		return v.Allowed() && (queryType == "A" || policy.ListsType(host, queryType))
	}
}

// send looks a request's host up, and sends the request with a JSON body if there is one.
func send(method, address, body string) attempt {
	return func(policy *rules.Policy, s *summary.Summary) bool {
		r, _ := rules.ParseRequest(method, address)
		if !lookUp(r.Host.String(), "A")(policy, s) {
			return false
		}
		if body != "" {
			r.HasBody = true
			r.Read = rules.PlainJSON
			r.JSON, _ = rules.ParseJSON([]byte(body))
		}
		v := policy.Decide(r)
		s.Add(task.RecordOf(proxy.Event{Request: r, Verdict: v}), r)
		return v.Allowed()
	}
}

// browse asks as Chromium does for https://app.test:8443/.
func browse(policy *rules.Policy, s *summary.Summary) bool {
	host, _ := rules.ParseHost("app.test")
	if !policy.Resolve(host).Allowed() {
		lookUp("_8443._https.app.test", "HTTPS")(policy, s)
	}
	return send("GET", "https://app.test:8443/", "")(policy, s)
}

// ssh connects as a client does whose protocol does not name the host.
func ssh(policy *rules.Policy, s *summary.Summary) bool {
	host, _ := rules.ParseHost("git.test")
	lookUp("git.test", "A")(policy, s)
	if policy.HasTCP(host) {
		return policy.Connect(host, 22).Allowed()
	}
	e := proxy.Event{Address: rules.EnclosedGateway(), Verdict: rules.Refuse(rules.ProtocolNotAllowed, "no HTTP", "")}
	e.Request.Port = 22
	s.Add(task.RecordOf(e), e.Request)
	return false
}

func both(first, second attempt) attempt {
	return func(policy *rules.Policy, s *summary.Summary) bool {
		firstPassed := first(policy, s)
		return second(policy, s) && firstPassed
	}
}

func TestEachPieceOfAdviceWorks(t *testing.T) {
	const (
		services = "version: 1\nservices:\n  docs: {hosts: [docs.test], allow: [GET /**]}\n"
		messages = "https://api.anthropic.com/v1/messages"
		generate = "https://generativelanguage.googleapis.com/v1/models/m:generateContent"
	)
	search := send("POST", messages, `{"tools": [{"type": "web_search_20260318"}]}`)
	fetchOnly := services + "  git: {hosts: [git.test], allow: [git fetch /*/*]}\n"
	for _, c := range []struct {
		name string
		user
		try  attempt
		says string
	}{
		{"a host", user{}, send("GET", "new.test/a", ""), "to permit it: --allow new.test\n"},
		{"a model", user{}, send("POST", messages, "{}"), "to permit it: --allow anthropic\n"},
		{
			"a preset", user{},
			both(send("GET", "pypi.org/simple/a/", ""), send("GET", "files.pythonhosted.org/packages/a", "")),
			"need, with your key if one is set: --allow pypi\n",
		},
		{"the command's own preset", user{program: "/bin/pnpm"}, send("GET", "mirror.test/a", ""), "--allow npm\n"},
		{"a search, with flags", user{allow: []string{"anthropic@1"}}, search, "anthropic@1, server_tools"},
		{"a search, with both", user{file: services, allow: []string{"anthropic"}}, search, "under services"},
		{"a search, with a file", user{file: services + "  ai: {preset: anthropic}\n"}, search, "to service ai"},
		{
			"a search at OpenAI", user{allow: []string{"openai"}},
			send("POST", "api.openai.com/v1/responses", `{"tools": [{"type": "web_search"}]}`), "[web_search]",
		},
		{
			"a fetch at Google", user{allow: []string{"gemini"}},
			send("POST", generate, `{"tools": {"urlContext": {}}}`), "[web_fetch]",
		},
		{"SSH", user{allow: []string{"git.test"}}, ssh, "port 22, probably of git.test"},
		{"SSH, with a file", user{file: fetchOnly}, ssh, "https:// URL"},
		{"a browser's port", user{}, browse, "look-up of app.test:8443"},
		{"SRV", user{}, lookUp("_mongodb._tcp.db.test", "SRV"), "dns_types: [SRV]"},
		{
			"a push", user{file: fetchOnly},
			send("GET", "git.test/acme/app.git/info/refs?service=git-receive-pack", ""),
			"--allow 'git push git.test/acme/app refs/heads/BRANCH'",
		},
		{
			"a push under a preset", user{allow: []string{"github"}},
			send("GET", "github.com/acme/app/info/refs?service=git-receive-pack", ""), "git push github.com/acme/app",
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			c.t = t
			text, passed := c.run(c.try)
			if passed || !strings.Contains(text, c.says) {
				t.Fatalf("passed: %v, and %q is not in\n%s", passed, c.says, text)
			}
			c.follow(text)
			if after, passed := c.run(c.try); !passed || after != "" {
				t.Errorf("after following\n%s\nit passed: %v, with\n%s", text, passed, after)
			}
		})
	}
}

func TestNoAdviceIsGivenThatCannotWork(t *testing.T) {
	u := user{t: t, allow: []string{"anthropic"}}
	for name, try := range map[string]attempt{
		"a reverse look-up": lookUp("7.113.0.203.in-addr.arpa", "PTR"),
		"a plain deny rule": send("GET", "api.anthropic.com/v1/organizations/api_keys", ""),
	} {
		if text, _ := u.run(try); text == "" || strings.Contains(text, "to permit") {
			t.Errorf("%s:\n%s", name, text)
		}
	}
}

func TestAnAgentWithoutAModelIsToldItsCommandAndPreset(t *testing.T) {
	for _, agent := range []string{"claude", "codex", "gemini"} {
		u := user{t: t}
		_, _, policy := u.bind()
		text := summary.AgentAdvice("/usr/bin/"+agent, policy)
		if !strings.Contains(text, `"exeat `+agent+`"`) || summary.AgentAdvice("curl", policy) != "" {
			t.Errorf("%s: got %q", agent, text)
		}
		u.follow(text)
		_, _, policy = u.bind()
		if summary.AgentAdvice(agent, policy) != "" {
			t.Errorf("%s still has no model after %q", agent, text)
		}
	}
}

func TestAToolsNameForAPresetNamesThePreset(t *testing.T) {
	for tool, address := range map[string]string{
		"claude": "api.anthropic.com/v1/models",
		"codex":  "api.openai.com/v1/models",
		"gh":     "api.github.com/meta",
		"pip":    "pypi.org/simple/a/",
		"Yarn":   "mirror.test/a",
	} {
		_, err := new(rules.File).Bind(rules.Options{Allow: []string{tool}})
		if err == nil {
			t.Fatal(tool, "is a preset")
		}
		u := user{t: t, allow: regexp.MustCompile(`the preset for it is ([\w-]+)`).FindStringSubmatch(err.Error())[1:]}
		if text, passed := u.run(send("GET", address, "")); !passed {
			t.Errorf("after %v:\n%s", err, text)
		}
	}
}

func TestARefusalThatAGrantHasAnsweredIsLeftOut(t *testing.T) {
	u := user{t: t}
	file, options, policy := u.bind()
	var s summary.Summary
	both(send("GET", "granted.test/", ""), send("GET", "other.test/", ""))(policy, &s)
	u.allow = []string{"granted.test"}
	_, _, policy = u.bind()
	s.ForgetAllowed(policy)
	text := s.Text(file, options, "log")
	if strings.Contains(text, "granted") || !strings.Contains(text, "other.test") {
		t.Error(text)
	}
}

func TestALoggedLookUpSuggestsOnlyARuleThatOpensItsHost(t *testing.T) {
	for _, c := range []struct{ name, queryType, want string }{
		{"_8443._https.app.test", "HTTPS", "app.test:8443"},
		{"_http._tcp.app.test", "SRV", "app.test"},
		{"_ldap._tcp.app.test", "SRV", ""},
		{"7.113.0.203.in-addr.arpa", "PTR", ""},
	} {
		r := audit.Record{Kind: audit.DNS, Host: c.name, Operation: c.queryType, Reason: rules.HostNotAllowed}
		if got := summary.SuggestFromLog(new(rules.File), r); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}
