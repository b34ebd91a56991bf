package cmdline

import (
	"strings"
	"testing"

	"github.com/exeat/exeat/internal/safetext"
)

// overwriteKnown knows one secret, and the start of one shape.
var overwriteKnown = strings.NewReplacer(
	"known s3cr3t value", strings.Repeat("X", 18),
	"ghp_01234567", strings.Repeat("X", 12),
).Replace

// Each command has its words separated by |, and s3cr3t in each secret.
var withSecrets = []string{
	"echo|a known s3cr3t value here",
	"echo|ghp_01234567s3cr3t",
	"git|clone|https://ada:s3cr3t@git.test/app",
	"git|clone|https://s3cr3t:x-oauth-basic@git.test/app",
	"git|clone|https://s3cr3t@git.test/app",
	"psql|postgres://ada:a/b@s3cr3t@db.test/app",
	"curl|https://api.test/?a=1&access_token=s3cr3t",
	"curl|https://api.test/callback?code=s3cr3t",
	"curl|api.test/?key=s3cr3t",
	"curl|-H|Authorization: Bearer s3cr3t",
	"curl|-HX-Api-Key:s3cr3t",
	"curl|--header=Cookie: a=1; b=s3cr3t",
	"curl|-u|ada:s3cr3t",
	"curl|-sSu|ada:s3cr3t",
	"curl|-uada:s3cr3t",
	"curl|--user=ada:s3cr3t",
	"curl|-u|s3cr3t:",
	`curl|-d|{"password":"a s3cr3t"}`,
	`curl|-d|{"user": "ada", "apiKey": "s3cr3t"}`,
	`curl|-d|{ "user" : "ada", "password" : "s3cr3t" }`,
	`curl|-d|{"masterKey":"s3cr3t"}`,
	`python|-c|token = "s3cr3t"`,
	"tool|--dbPass|s3cr3t",
	"tool|--api-key|s3cr3t",
	"tool|--password|-s3cr3t",
	"tool|--password=a b&s3cr3t",
	"tool|--env=DB_PASS=s3cr3t",
	"env|PGPASSWORD=a s3cr3t|psql",
	"env|SECRET_KEY_BASE=s3cr3t|rails",
	"java|-Dspring.datasource.password=s3cr3t",
	"mysql|-uada|-ps3cr3t",
	"docker|login|-p|s3cr3t",
	"redis-cli|-a|s3cr3t",
	"aws|configure|set|aws_secret_access_key|s3cr3ts3cr3t",
	"npm|config|set|//registry.test/:_authToken|s3cr3ts3cr3t",
	"tool|eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.s3cr3t",
	"tool|-----BEGIN RSA PRIVATE KEY-----\ns3cr3t\n-----END RSA PRIVATE KEY-----",
	`sh|-c|TOKEN="a s3cr3t" make`,
	`sh|-c|cd app;TOKEN=s3cr3t make`,
	`bash|-lc|make && curl -H 'Authorization: token s3cr3t' https://api.test`,
	`sh|-c|ssh host "sh -c 'tool --token \"s3cr3t\"'"`,
	`sh|-c|curl -d '{"a": 1, "token": "s3cr3t"}' https://api.test`,
	"sh|-c|tool --token \\\n s3cr3t",
	"claude|-p|don't log in with Bearer s3cr3ts3cr3t please",
}

func TestSecretsAreMasked(t *testing.T) {
	for _, command := range withSecrets {
		words := strings.Split(command, "|")
		got := Text(words, overwriteKnown)
		if strings.Contains(got, "s3cr3t") || !strings.Contains(got, masked) || !strings.HasPrefix(got, words[0]) {
			t.Errorf("%q became %s", command, got)
		}
	}
}

func TestTheRestStaysReadable(t *testing.T) {
	for command, want := range map[string]string{
		"claude|-p|fix the token refresh|--max-tokens|100": "claude -p 'fix the token refresh' --max-tokens 100",
		"tool|--token-file|t.txt|--no-auth|build":          "tool --token-file t.txt --no-auth build",
		"git|commit|--author|Ada|":                         "git commit --author Ada ''",
		"python|-u|check_token.py|fixtures/a":              "python -u check_token.py fixtures/a",
		"curl|https://auth.test:8443/@scope/name":          "curl https://auth.test:8443/@scope/name",
		"git|clone|https://ada:pw@git.test/app":            "git clone https://XXXXXXXX@git.test/app",
		"sh|-c|TOKEN=abc make deploy":                      "sh -c 'TOKEN=XXXXXXXX make deploy'",
		"echo|\x1b[2J\n":                                   "echo '%1B[2J%0A'",
	} {
		if got := Text(strings.Split(command, "|"), overwriteKnown); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestASecretAtTheCutIsMaskedFirst(t *testing.T) {
	got := Text([]string{strings.Repeat("a", MaxLength-16) + " known s3cr3t value and more", "rest"}, overwriteKnown)
	if strings.Contains(got, "s3cr3t") || !strings.HasSuffix(got, "...") {
		t.Errorf("the end is %q", got[MaxLength-30:])
	}
}

func FuzzText(f *testing.F) {
	for _, command := range withSecrets {
		f.Add(command)
	}
	f.Fuzz(func(t *testing.T, command string) {
		const longest = MaxLength + 16
		got := Text(strings.Split(command, "|"), overwriteKnown)
		if safetext.Text(got, longest) != got {
			t.Errorf("%q is too long or not printable", got)
		}
	})
}
