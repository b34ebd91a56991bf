package redact

import (
	"slices"
	"strings"
	"testing"

	"github.com/exeat/exeat/internal/profile/tree"
)

// redacted returns a JSON file without its secrets, and the keys that had them.
func redacted(t *testing.T, text string) (string, []string) {
	t.Helper()
	settings, err := tree.JSON.Decode([]byte(text))
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	keys := Settings(settings, false)
	data, err := tree.JSON.Encode(settings)
	if err != nil {
		t.Fatal(err)
	}
	return string(data), keys
}

func TestASecretIsFoundByItsPlace(t *testing.T) {
	for _, text := range []string{
		`{"env": {"GITHUB_TOKEN": "sesame"}}`,
		`{"env": {"ANYTHING": "sesame-and-more"}}`,
		`{"env": {"ANTHROPIC_CUSTOM_HEADERS": "X-Team: sesame 7"}}`,
		`{"env": {"DATABASE_URL": "postgres://app:sesame@db/app"}}`,
		`{"env": {"KEY": "${KEY:-sesame}"}}`,
		`{"env": {"PGPASSWORD": "sesame"}}`,
		`{"s": {"headers": {"Authorization": "Bearer sesame"}}}`,
		`{"s": {"http_headers": {"X-Whatever": "sesame!"}}}`,
		`{"s": {"headers": {"Cookie": "session=sesame"}}}`,
		`{"s": {"url": "https://mcp.test/mcp?apiKey=sesame&x=1"}}`,
		`{"s": {"args": ["--api-key", "sesame"]}}`,
		`{"s": {"args": ["--token=sesame"]}}`,
		`{"s": {"args": ["run", "-e", "OTHER=sesame-and-more"]}}`,
		`{"s": {"args": ["--header", "Authorization: Bearer sesame"]}}`,
		`{"s": {"args": ["--header", "X-Api-Key:sesame"]}}`,
		`{"s": {"args": ["--config", "{\"apiKey\": \"sesame\"}"]}}`,
		`{"s": {"oauth": {"clientSecret": "sesame"}}}`,
		`{"providers": {"p": {"experimental_bearer_token": "sesame", "query_params": {"code": "sesame=="}}}}`,
		`{"shell_environment_policy": {"set": {"NPM_TOKEN": "sesame"}}}`,
		`{"hooks": [{"command": "API_KEY=sesame notify --password 'a sesame'; curl -u me:sesame x"}]}`,
		`{"permissions": {"allow": ["Bash(curl -H \"Authorization: token sesame\" *)"]}}`,
	} {
		if got, keys := redacted(t, text); strings.Contains(got, "sesame") || len(keys) == 0 {
			t.Errorf("%s gives %s with the keys %q", text, got, keys)
		}
	}
}

func TestASecretIsFoundByItsLook(t *testing.T) {
	for _, secret := range []string{
		"9f86d081884c7d659a2feaa0", "123e4567-e89b-12d3-a456-426614174000", "wJalrXUtnFEMIqKxMDENGbPxRfiCYzQpLmKEy",
		"ghp_" + strings.Repeat("Ab3", 12),
	} {
		for _, text := range []string{
			`{"s": {"args": ["serve", "@"]}}`,
			`{"s": {"args": ["-k", "@"]}}`,
			`{"s": {"url": "https://mcp.test/s/@/mcp"}}`,
			`{"s": {"url": "https://mcp.test/?k=@"}}`,
			`{"env": {"LOG_LEVEL": "@"}}`,
			`{"hooks": [{"command": "curl https://chat.test/hooks/@"}]}`,
			`{"license": "@"}`,
		} {
			text = strings.ReplaceAll(text, "@", secret)
			if got, _ := redacted(t, text); strings.Contains(got, secret) {
				t.Errorf("%s gives %s", text, got)
			}
		}
	}
}

func TestOrdinarySettingsStay(t *testing.T) {
	const text = `{
		"model": "claude-sonnet-4-5-20250929", "model_auto_compact_token_limit": 9000, "key": "ctrl+a",
		"env": {"DEBUG": "1", "LOG_LEVEL": "debug", "MAX_THINKING_TOKENS": "31999", "AWS_REGION": "eu-west-1",
			"ANTHROPIC_MODEL": "us.anthropic.claude-opus-4-1-20250805-v1:0", "TOKEN": "${TOKEN}", "KEY_FILE": "/etc/k",
			"API_URL": "https://a1b2c3d4e5f6.api.test/v1", "NODE_OPTIONS": "--max-old-space-size=4096"},
		"security": {"auth": {"selectedType": "oauth-personal"}},
		"s": {"bearer_token_env_var": "MY_TOKEN", "env_key": "MY_KEY", "env_http_headers": {"X-Key": "MY_KEY"},
			"headers": {"X-MCP-Readonly": "true", "X-MCP-Toolsets": "repos,pull_requests", "Accept": "text/plain",
				"Authorization": "Bearer ${TOKEN}"},
			"args": ["-y", "@modelcontextprotocol/server-filesystem@2025.8.21", "/home/me/src", "-e", "GITHUB_TOKEN",
				"image@sha256:9f86d081884c7d659a2feaa0c55ad015", "--token-file", "token.txt",
				"--project-id", "a1b2c3d4e5f6", "git+ssh://git@git.test/a.git"]},
		"permissions": {"deny": ["Read(./.env)", "Read(./secrets/**)", "Bash(gh auth token:*)", "Bash(cat ~/key)"]},
		"hooks": [{"command": "/nix/store/9f86d081884c7d659a2feaa0-jq/bin/jq -r .tool_input | tee $HOME/log"}],
		"trusted_hash": "sha256:9f86d081884c7d659a2feaa0", "/home/me/auth": "TRUST_FOLDER",
		"instructions": "Never print a password: ask me."
	}`
	if got, keys := redacted(t, text); len(keys) > 0 {
		t.Errorf("%q were taken for secrets in %s", keys, got)
	}
}

func TestTheKeysOfSecretsAreNamed(t *testing.T) {
	_, keys := redacted(t, `{"a": {"env": {"TOKEN": "x", "DEBUG": "1"}, "args": ["--key", "x", "--token", "y"]}}`)
	if want := []string{"a.args", "a.env.TOKEN"}; !slices.Equal(keys, want) {
		t.Errorf("got %q, want %q", keys, want)
	}
}

func TestAScriptLosesOnlyEvidentSecrets(t *testing.T) {
	const code = "token = readToken2From3File4()\nkey: theNameOfTheKeyInTheMap,\ncommit 9f86d081884c7d659a2feaa0\n"
	if got := Script(code); got != code {
		t.Errorf("code became %q", got)
	}
	for _, text := range []string{"TOKEN=9f86d081884c7d65", `apiKey = "9f86d081884c7d65"`, "Bearer 9f86d081884c7d65"} {
		if got := Script(text); strings.Contains(got, "9f86") {
			t.Errorf("%q became %q", text, got)
		}
	}
}

func TestAScriptLosesKeysOfKnownShapes(t *testing.T) {
	key := "ghp_" + strings.Repeat("Ab3", 12)
	got := Script("first\nuse " + key + " here\n")
	if strings.Contains(got, key) || !strings.HasSuffix(got, " here\n") {
		t.Errorf("got %q", got)
	}
}

func FuzzText(f *testing.F) {
	f.Add(`curl -u a:b -H "Authorization: Bearer c" https://d:e@f/9f86d081884c7d65?token=g --key '`)
	f.Fuzz(func(t *testing.T, text string) {
		Script(text)
		if masked := Text(text + "\n\n. ; x; --password=sesame-1"); strings.HasSuffix(masked, "sesame-1") {
			t.Errorf("%q keeps the password", masked)
		}
	})
}
