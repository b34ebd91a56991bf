package rules

import (
	"fmt"
	"strings"
	"testing"

	"github.com/exeat/exeat/rules/credentials"
)

func bindCredentialPolicy(service string) (*Policy, error) {
	file, err := Parse("policy.yaml", []byte("version: 1\nservices:\n  api: {"+service+"}"))
	if err != nil {
		return nil, err
	}
	return file.Bind(Options{})
}

func TestAListOfOneIsThatCredential(t *testing.T) {
	const service = "hosts: [api.test], allow: [GET /**], "
	const one = "{placeholder: A, from: {env: A}}"
	digests := map[string]bool{}
	for _, key := range []string{
		"credential: " + one,
		"credentials: [" + one + "]",
		"credentials: [" + one + ", {placeholder: B, from: {env: B}}]",
	} {
		p, err := bindCredentialPolicy(service + key)
		if err != nil {
			t.Fatal(err)
		}
		digests[p.Digest()] = true
	}
	if len(digests) != 2 {
		t.Errorf("got %d digests, want 2", len(digests))
	}
}

func TestCredentialsThatConflict(t *testing.T) {
	for _, c := range []struct{ first, second, want string }{
		{"placeholder: A", "placeholder: B", ""},
		{"always: true", "placeholder: B, as: {header: X-Key}", ""},
		{"placeholder: A", "placeholder: A, as: basic", "have the variable A"},
		{"placeholder: A, as: sigv4", "placeholder: A_SECRET", "have the variable A_SECRET"},
		{"always: true", "placeholder: B, as: basic", "one fills it always"},
		{"placeholder: A, as: {header: x_key}", "always: true, as: {header: X-Key}", "one fills it always"},
		{"placeholder: A, as: path", "placeholder: B, as: sigv4", "sign the path"},
	} {
		t.Run(c.first+" and "+c.second, func(t *testing.T) {
			const from = "from: {env: SECRET_ACCESS_KEY}"
			const format = "hosts: [api.test], allow: [GET /**], credentials: [{%s, %s}, {%s, %s}]"
			_, err := bindCredentialPolicy(fmt.Sprintf(format, c.first, from, c.second, from))
			if (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}

func TestOnlyTheFirstCredentialGoesToAPresetsOtherServices(t *testing.T) {
	p, err := bindCredentialPolicy("preset: github, credentials: [{from: {env: MINE}}, " +
		"{placeholder: EDGE, from: {env: EDGE}, as: {header: X-Edge}}]")
	if err != nil {
		t.Fatal(err)
	}
	for _, s := range p.Services() {
		all := s.Credentials()
		if (s.Name() == "api") != (len(all) == 2) || (len(all) > 0 && all[0].Source.Location != "MINE") {
			t.Errorf("service %s has %+v", s.Name(), all)
		}
	}
}

func TestThePlaceOfASecretInThePath(t *testing.T) {
	for _, c := range []struct{ rules, as, want string }{
		{"POST /bot*/send, PUT /bot*/files/*, GET /health", "path", "[{path /bot*}]"},
		{"POST /hooks/7/*", "path", "[{path /hooks/7/*}]"},
		{"POST /v2/**", "path", "[{path /v2/*}]"},
		{"GET /**", "path", "[{path /*} {path /bot*}]"},
		{"GET /**", "[{path: /bot*}, {path: /file/bot*}]", "[{path /bot*} {path /file/bot*}]"},
		{"POST /bot*/send, PUT /files/*", "path", `could be at "/bot*" or at "/files/*"`},
		{"POST /bot*/send, PUT /**", "path", "could be at"},
		{"POST /send", "path", "no rule has a *"},
		{"GET /**", "{path: /*/keys/*}", "not a plain path"},
		{"GET /**", "{path: /a/../*}", "not a plain path"},
		{"GET /**", "{path: /**}", "not a plain path"},
	} {
		t.Run(c.rules+" as "+c.as, func(t *testing.T) {
			const format = "hosts: [api.test], allow: [%s], credential: {placeholder: A, from: {env: A}, as: %s}"
			p, err := bindCredentialPolicy(fmt.Sprintf(format, c.rules, c.as))
			got := fmt.Sprint(err)
			if err == nil {
				got = fmt.Sprint(p.Services()[0].Credentials()[0].Slots)
			}
			if !strings.Contains(got, c.want) {
				t.Errorf("got %s, want %s", got, c.want)
			}
		})
	}
}

func FuzzCutPath(f *testing.F) {
	f.Add("/bot*", "/bot1:a/send")
	f.Add("/a/*.json", "/a/.json/b")
	f.Fuzz(func(t *testing.T, place, path string) {
		before, value, after, found := credentials.Slot{Kind: credentials.AsPath, Name: place}.CutPath(path)
		if found && (before+value+after != path || value == "" || strings.Contains(value, "/")) {
			t.Errorf("got %q, %q, %q", before, value, after)
		}
	})
}

func TestALoginThatIsOffLeavesTheOtherCredentials(t *testing.T) {
	file, err := Parse("policy.yaml", []byte(`version: 1
services:
  auth: {hosts: [auth.test], login: {name: mine, token_url: "https://auth.test/token", unless_set: [OFF]}}
  api:
    hosts: [api.test]
    allow: [GET /**]
    credentials: [{login: mine}, {placeholder: EDGE, from: {env: EDGE}, as: {header: X-Edge}}]
`))
	if err != nil {
		t.Fatal(err)
	}
	for isOff, want := range map[bool]string{false: "[mine EDGE] 1", true: "[EDGE] 0"} {
		p, err := file.Bind(Options{IsSet: func(string) bool { return isOff }})
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(p.Services()[0].CredentialNames(), " ", len(p.Logins())); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestEveryCommandIsListedAndWarnedOf(t *testing.T) {
	file, err := Parse("policy.yaml", []byte(`version: 1
signing: {from: {command: [signer]}}
services:
  api:
    hosts: [api.test]
    allow: [GET /**]
    client_certificate: {cert: {command: [cert]}, key: {command: [key]}}
    credentials:
      - {placeholder: A, from: {env: A}, as: {header: X-A}}
      - {placeholder: B, from: {command: [second]}}
  code:
    hosts: ["git.test:22"]
    protocol: ssh
    allow: [git fetch /app]
    credential: {user: git, from: {command: [identity]}}
`))
	if err != nil {
		t.Fatal(err)
	}
	commands := file.Commands()
	if got := fmt.Sprint(commands); got != "[signer second key cert identity]" {
		t.Errorf("got %s", got)
	}
	warnings := fmt.Sprint(file.Review())
	for _, command := range commands {
		if !strings.Contains(warnings, "as the gateway's user: "+command) {
			t.Errorf("no warning of %s in %s", command, warnings)
		}
	}
}
